"""Adding and updating ids without a refit, in time that the other rows don't affect."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from sk_tempered._kernels.fold_in import Ids, solve_ids
from sk_tempered._kernels.jit import frozen
from sk_tempered._table.ids import batches, distinct
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.entries import Entries
from sk_tempered.completion._data.features import Features
from sk_tempered.completion._data.observations import Observations
from sk_tempered.completion._recommender.distributions import (
    Distribution,
    OrdinalDistribution,
)
from sk_tempered.completion._recommender.model import Model, Query
from sk_tempered.completion._recommender.side import (
    Block,
    IdTable,
    Side,
    SidePrior,
    covariates,
)
from sk_tempered.completion._solver.moments import FullMoments, Moments
from sk_tempered.completion._solver.stretch import stretches

_CELLS_PER_TASK = 2**15
_NONE = np.empty(0, np.intp)


def newcomers(model: Model, data: Observations) -> int:
    """Return 1 if ``data`` is about unobserved columns of known rows, and else 0."""
    rows, columns = model.sides
    positions = [block.index.position for block in rows.blocks]
    keys = chain.from_iterable(batches(data.ids[0]))
    if not all(any(key in held for held in positions) for key in keys):
        return 0
    return int(not rows.has_observed(columns.blocks[0].index.find(data.ids[1])))


def folded(
    model: Model,
    data: Observations,
    features: Sequence[Features | None],
    side: int,
    workers: Workers,
) -> Model:
    """Solve for ``data``'s ids on ``side``, then for the other side's new ones.

    Ids whose features have changed are solved again too.
    """
    weights = data.powers(model.alpha)
    totals = weights * model.distribution.encode(data.values)
    columns, column_codes, stale_columns = _admit_columns(
        model.sides[1], data.ids[1], features[1], side == 1
    )
    observers = model.sides[0].observers(stale_columns) if len(stale_columns) else []
    rows, row_codes, stale_rows = _admit(
        model.sides[0], data.ids[0], features[0], side == 0, observers
    )
    shape = len(rows.index), columns.size
    new = Cells.listed(row_codes, column_codes, weights, totals, shape)
    if new.merged() is not new:
        entries = Entries.collect(row_codes, column_codes, data.values, weights)
        entries.warn_of_copies(len(weights), model.alpha)
    cells = rows.table.cells.overwritten(new)
    tables = [rows.table._replace(cells=cells), columns.blocks[0].table]
    for s in (side, 1 - side):
        if len(stale := (stale_rows, stale_columns)[s]):
            own = _cells_of(cells, s, stale)
            prior, other = model.sides[s].prior, tables[1 - s]
            tables[s] = _solved(
                tables[s], stale, own, other, prior, model.distribution, workers
            )
    choices = model.choices
    if columns is not model.sides[1]:
        columns = replace(columns, blocks=(Block(columns.blocks[0].index, tables[1]),))
        choices = choices.with_columns(columns.size, stale_columns, cells)
    sides = model.sides[0], columns
    if len(rows.index):
        sides = model.sides[0].with_block(Block(rows.index, tables[0])), columns
    distribution = _widened(
        model, Query(tables, (row_codes, column_codes)), data.values
    )
    return replace(model, sides=sides, distribution=distribution, choices=choices)


def _widened(model: Model, query: Query, values: Array) -> Distribution:
    """Stretch the range of the predictions to the new values that the fit follows.

    Such a value's cell is nearer to it than to the old range. A typing error's is not.
    """
    if isinstance(distribution := model.distribution, OrdinalDistribution):
        return distribution
    low, high = distribution.value_range
    if low <= values.min(initial=low) and values.max(initial=high) <= high:
        return distribution
    means = model.mean(query)
    followed = values[np.abs(means - values) < np.abs(means - values.clip(low, high))]
    ends = float(followed.min(initial=low)), float(followed.max(initial=high))
    return replace(distribution, value_range=ends)


def _admit(
    side: Side,
    ids: Array,
    features: Features | None,
    solve_all: bool,
    bystanders: Sequence[Any] = (),
) -> tuple[Block, Array, Array]:
    """Copy out the ids concerned, and give new ones a position and their prior.

    Also return the codes of ``ids`` in the copy, and the codes to solve.
    """
    keys = distinct(ids, features.ids) if features else distinct(ids)
    block = side.gather([*keys, *bystanders])
    table, observed = block.table, np.zeros(len(block.index), bool)
    observed[codes := block.index.find(ids)] = True
    new = table.positions < 0
    table.positions[new] = np.arange(side.size, side.size + np.count_nonzero(new))
    stale = observed if solve_all else observed & new
    if features:
        given = side.prior.features.with_features(features, block.index, table.features)
        stale = stale | (~new & (given != table.features).any(axis=1))
        table = _at_prior(
            table._replace(features=given), np.flatnonzero(new), side.prior
        )
    return Block(block.index, table), codes, stale.nonzero()[0]


def _admit_columns(
    side: Side, ids: Array, features: Features | None, solve_all: bool
) -> tuple[Side, Array, Array]:
    """Return the side with all these columns, their positions, and those to solve."""
    codes = side.blocks[0].index.find(ids)
    if not solve_all and not features and (codes >= 0).all():
        return side, codes, _NONE
    block, _, stale = _admit(side, ids, features, solve_all)
    if len(block.index):
        side = side.with_block(block, compact=True)
    return side, side.blocks[0].index.find(ids), np.sort(block.table.positions[stale])


def _cells_of(cells: Cells, side: int, codes: Array) -> Cells:
    """Return the cells of some rows or some columns, grouped by those."""
    cells = cells.transposed() if side else cells
    return cells if len(codes) == cells.shape[0] else cells.take(codes)


def _at_prior(table: IdTable, codes: Array, prior: SidePrior) -> IdTable:
    moments = prior.unobserved(table.features[codes], type(table.moments))
    ones = np.ones(len(codes))
    return table.updated(codes, moments, ones, prior.scale_dof * ones)


def _solved(
    table: IdTable,
    codes: Array,
    cells: Cells,
    other: IdTable,
    prior: SidePrior,
    distribution: Distribution,
    workers: Workers,
) -> IdTable:
    """Update the ids at ``codes`` from their ``cells``, coded as in ``other``."""
    if not (observed := cells.counts > 0).all():
        table = _at_prior(table, codes[~observed], prior)
        codes, cells = codes[observed], cells.take(np.flatnonzero(observed))
        if len(codes) == 0:
            return table
    # The pattern goes by position, which need not ascend with the code.
    pattern = cells.relabelled(other.positions)
    x = covariates(prior.pattern, pattern, table.features[codes])
    moments, precision, weight = _posteriors(
        cells, other, x @ prior.vectors.coefficients, prior, distribution, workers
    )
    if other.moments.diagonal:
        moments = type(other.moments).independent(moments.mean, moments.variance)
    return table.updated(codes, moments, precision, prior.scale_dof + weight)


def _posteriors(
    cells: Cells,
    other: IdTable,
    prior_mean: Array,
    prior: SidePrior,
    distribution: Distribution,
    workers: Workers,
) -> tuple[Moments, Array, Array]:
    """Return each row's moments, its factor of the noise precision, and its weight."""
    given, precision, indices = other.moments, other.precision, cells.indices
    if diagonal := given.diagonal:
        used, indices = np.unique(indices, return_inverse=True)
        given, precision = given.take(used), precision[used]
        given = FullMoments.independent(given.mean, given.variance)
    fixed = Ids(frozen(given.mean), frozen(given.second), frozen(precision))
    n, noise = len(prior_mean), distribution.noise(prior.scale_dof)
    out = Ids(
        np.empty_like(prior_mean), np.empty((n, given.second.shape[1])), np.empty(n)
    )
    data = frozen(indices, np.int32), frozen(cells.weight), frozen(cells.total)
    indptr = frozen(cells.indptr, np.int64)
    stretch = stretches(cells, prior.std_limit)
    prior_std = frozen(stretch[:, None] * prior.vectors.variance**0.5)

    def solve(rows: slice) -> int:
        own = indptr[rows.start : rows.stop + 1], *data
        part = Ids(out.mean[rows], out.second[rows], out.precision[rows])
        mean, std = prior_mean[rows], prior_std[rows]
        return solve_ids(own, fixed, mean, std, diagonal, noise, part)

    if failures := sum(
        workers.map(solve, spans(n, _CELLS_PER_TASK * n // len(indices)))
    ):
        warn_unconverged(f"fold_in did not converge for {failures} ids. Refit instead.")
    if not np.isfinite(out.second).all():
        raise ValueError(
            "y or sample_weight has values so large that fold_in overflows."
        )
    weight = np.add.reduceat(cells.weight, cells.indptr[:-1])
    return FullMoments(out.mean, out.second), out.precision, weight
