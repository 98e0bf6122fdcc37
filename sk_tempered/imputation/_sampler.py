"""A fitted table as chains: one for its rows, and one for each grouping's groups."""

from collections import defaultdict

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._chain import Chain, Node
from sk_tempered.imputation._levels import Level
from sk_tempered.imputation._links import Link, Sticks, propose_link
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._order import choose_order, direct_partners, usual_order
from sk_tempered.imputation._ties import Ties
from sk_tempered.imputation._variables import (
    Categorical,
    Continuous,
    feature_spans,
    features_of,
)


class Sampler:
    """Draws the holes of ``table``, whose first ``n_fitted`` rows inform the model.

    In a wide table the factors are more columns, which no row has.
    """

    def __init__(
        self,
        model: Model,
        table: Array,
        n_fitted: int,
        bounds: Array,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self.alpha, self.rng, self.width = model.factors.alpha, rng, table.shape[1]
        self.cells, self.holes = model.start(table, bounds, workers), np.isnan(table)
        self.links = _plan(model, self.cells[:n_fitted], self.holes[:n_fitted], bounds)
        self.partners: dict[int, set[int]] | None = None
        if model.normal is None and self.links:
            self._add_factors(model, model.rows(table, workers), n_fitted, workers)
        # A constant belongs to the coarsest grouping that it is constant in.
        homes = {j: g for g in model.groupings for j in g.constants.tolist()}
        self.columns = [j for j in self.links if j not in homes]
        self.hubs = {*homes, *range(self.width, self.cells.shape[1])}
        nodes = [self._node(j, slice(None)) for j in self.columns]
        nodes = self._joined(nodes, self.columns)
        self.rows = Chain(nodes, len(table), n_fitted, self.alpha, rng)
        if not model.groupings:  # with which even a complete column has intercepts
            self.rows.first = [*(len(n.holes) > 0 for n in nodes), True].index(True)
        self.ties = Ties(self.rows)
        owners = [j for j in self.columns for _ in range(self.links[j].n_responses)]
        self.levels: dict[Level, list[int]] = {}
        for grouping in model.groupings:
            codes = grouping.codes(self.cells)
            constants = [j for j in self.links if homes.get(j) is grouping]
            nodes = [self._constant(j, codes) for j in constants]
            size = codes.max() + 1
            nodes += [Node(Link(), np.zeros(size), np.arange(size))] * len(owners)
            nodes = self._joined(nodes, constants + owners)
            groups = Chain(nodes, size, len(grouping.ids), self.alpha, rng)
            self.levels[Level(self.rows, groups, grouping, codes, table)] = constants
        for level in reversed(self.levels):
            level.start(self._offsets())
        self.rows.draw_parameters(self._offsets())
        self.rows.draw_latents()

    def step(self) -> None:
        """Draw every unknown once."""
        self.rows.draw_parameters(self._offsets())
        for level in self.levels:
            level.step()
        self.rows.draw_holes()
        self.ties.step()
        self.rows.draw_latents()

    def values(self) -> Array:
        """Return the cells as they stand, with NaN in columns that have no part."""
        values = np.full(self.cells.shape, np.nan)
        for k, j in enumerate(self.columns):
            values[:, j] = self.rows.values(k)
        for level, constants in self.levels.items():
            grouping = level.grouping
            values[:, grouping.column] = grouping.ids.take(level.codes, mode="clip")
            for k, j in enumerate(constants):
                values[:, j] = level.groups.values(k)[level.codes]
        return values[:, : self.width]

    def _offsets(self) -> Array | float:
        return sum(level.offsets() for level in self.levels)

    def _node(self, j: int, rows: Array | slice) -> Node:
        holes = np.flatnonzero(self.holes[rows, j])
        return Node(self.links[j], self.cells[rows, j], holes)

    def _constant(self, j: int, codes: Array) -> Node:
        """Make a node of a column that has one cell for each group."""
        order = np.argsort(self.holes[:, j], kind="stable")
        return self._node(j, order[np.unique(codes[order], return_index=True)[1]])

    def _joined(self, nodes: list[Node], columns: list[int]) -> list[Node]:
        """Let each node follow all before it or, if wide, the hubs and its partners."""
        if self.partners is None:
            return [node._replace(parents=range(k)) for k, node in enumerate(nodes)]
        joined, earlier = [], defaultdict[int, list[int]](list)
        for k, (node, j) in enumerate(zip(nodes, columns, strict=True)):
            tied = self.hubs | self.partners.get(j, set())
            parents = sorted(m for i in tied for m in earlier[i])
            joined.append(node._replace(parents=parents))
            earlier[j].append(k)
        return joined

    def _add_factors(
        self, model: Model, rows: Array, n_fitted: int, workers: Workers
    ) -> None:
        scores = model.factors.scores(rows, workers)
        residuals = model.factors.residuals(rows[:n_fitted], workers)
        self.partners = direct_partners(residuals, model.owners)
        factors = range(self.width, self.width + scores.shape[1])
        self.links = dict.fromkeys(factors, Link()) | self.links
        scores = scores / (scores[:n_fitted].std(axis=0) + 1e-12)
        self.cells = np.hstack([self.cells, scores])
        self.holes = np.hstack([self.holes, np.ones(scores.shape, bool)])


def _plan(model: Model, cells: Array, holes: Array, bounds: Array) -> dict[int, Link]:
    """Return the link of each column that varies, in the order of the regressions."""
    columns, scaling = np.unique(model.owners), model.scaling
    features = feature_spans(model.columns)
    links, lines = list[Link](), list[Link | None]()
    rows = np.nan_to_num(scaling.standardise(features_of(cells, model.columns)))
    for j in columns:
        variable, k, limits = model.columns[j], features[j].start, tuple(bounds[:, j])
        if isinstance(variable, Continuous):
            limits = variable.draw_bounds(*limits)
        line = Link(scaling.offset[k], scaling.scale[k], limits)
        if isinstance(variable, Categorical) and len(variable.support) > 2:
            others, own = rows[:, model.owners != j], cells[:, j]
            links.append(Sticks.outermost_first(variable.support, own, others))
        else:
            links.append(propose_link(variable, cells[:, j], holes[:, j], line))
        lines.append(line if isinstance(variable, Continuous) else None)
    order = usual_order(links, holes[:, columns])
    if model.normal is not None:
        order, links = choose_order(links, lines, cells[:, columns], holes[:, columns])
    return {int(columns[k]): links[k] for k in order}
