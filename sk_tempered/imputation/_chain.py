"""A Gibbs sampler for a table in which each column is regressed on those before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sk_tempered._kernels.sequential import (
    STEPS,
    Regressions,
    Site,
    draw_cells,
    draw_regressions,
    set_cells,
)
from sk_tempered._typing import Array
from sk_tempered.imputation._links import Curve, Link, Steps
from sk_tempered.imputation._normal import JITTER

_INTERCEPT_PRECISION = 0.01
_OFFSET = 0.3  # degrees of freedom for each slope; a whole one inflates pooled slopes


class Node(NamedTuple):
    """A column of a chain."""

    link: Link
    cells: Array  # with first guesses in the holes
    holes: Array  # the rows that lack it
    parents: Sequence[int] = ()  # the earlier nodes that it follows, in their order


class Chain:
    """The terms and responses of every row. The first ``n_fitted`` inform the model."""

    def __init__(
        self,
        nodes: list[Node],
        n_rows: int,
        n_fitted: int,
        alpha: float,
        rng: np.random.Generator,
    ) -> None:
        self.nodes, self.n_fitted, self.alpha, self.rng = nodes, n_fitted, alpha, rng
        blocks = [node.link.terms(node.cells) for node in nodes]
        self.terms = np.vstack([np.ones(n_rows), *blocks])
        responses = [node.link.responses(node.cells) for node in nodes]
        self.responses = np.vstack([np.empty((0, n_rows)), *responses])
        self.residuals = np.empty(self.responses.shape)
        self.sites, self.model = _wire(nodes, n_fitted, alpha)
        sizes = np.diff(self.model.starts)
        self.regressions = np.repeat(np.arange(len(sizes)), sizes)  # of each slope
        self.first = 0  # the nodes before it are given, and need no regressions
        self.levels = {
            k: node.link.levels(node.cells)
            for k, node in enumerate(nodes)
            if isinstance(node.link, Steps)
        }

    def draw_parameters(self, offsets: Array | float = 0.0) -> None:
        """Draw the regressions of the responses, less any known ``offsets``."""
        np.subtract(self.responses, offsets, out=self.residuals)
        if self.first < len(self.nodes):
            rows = self.sites[self.first].response, self.n_fitted, self.alpha
            draw_regressions(self.model, self.terms, self.residuals, *rows, self.rng)

    def draw_holes(self, n_nodes: int | None = None) -> None:
        """Move each hole of all nodes, or of the first few, given its row."""
        state = self.responses, self.terms, self.residuals
        for k, (link, _, holes, _) in enumerate(self.nodes[:n_nodes]):
            if len(holes):
                where = self.sites[k], holes, *link.limits(self.sites[k].knots)
                self.put(k, holes, draw_cells(*where, self.model, *state, self.rng))

    def put(self, k: int, rows: Array, new: Array) -> None:
        """Give node k new responses in some rows, and bring all else up to date."""
        state = self.responses, self.terms, self.residuals
        levels = set_cells(self.sites[k], rows, new, self.model.slopes, *state)
        if k in self.levels:
            self.levels[k][rows] = levels

    def draw_latents(self) -> None:
        """Draw the cuts of the probits, then their responses between those cuts.

        This leaves the residuals out of date, until the next draw of the parameters.
        """
        for k, levels in self.levels.items():
            if k < self.first:
                continue
            link, site = self.nodes[k].link, self.sites[k]
            assert isinstance(link, Steps)
            for at, intervals in enumerate(link.intervals(levels)):
                self._draw_latent(site.response + at, intervals, site.knots[at])

    def slopes(self) -> Array:
        """Return the slopes as a matrix, of responses by terms."""
        model = self.model
        matrix = np.zeros((len(self.responses), len(self.terms)))
        matrix[self.regressions, model.parents] = model.slopes
        return matrix

    def span(self, k: int) -> slice:
        """Return where node k's responses lie among all."""
        site = self.sites[k]
        return slice(site.response, site.response + len(site.knots))

    def values(self, k: int) -> Array:
        """Return the cells of node k. Only those in its holes are exact."""
        terms = self.terms[self.sites[k].term :]
        return self.nodes[k].link.values(terms, self.levels.get(k, np.empty(0)))

    def _draw_latent(self, k: int, intervals: Array, cuts: Array) -> None:
        """Cut responses that the regression simulates into the table's own shares.

        The simulation's noise stands for the cuts' uncertainty. A latent response has
        no origin or unit, so it is kept standardised.
        """
        n, std = self.n_fitted, np.sqrt(self.model.variance[k])
        mean, told = self.responses[k] - self.residuals[k], intervals >= 0
        simulated = (mean[:n] + std * self.rng.standard_normal(n))[told[:n]]
        if len(simulated):
            simulated.sort()
            below = np.bincount(intervals[:n] + 1, minlength=len(cuts))[1:-1].cumsum()
            ends = simulated.take([below - 1, below], mode="clip")
            cuts[1:-1] = (ends[0] + ends[1]) / 2
        lower = (np.where(told, cuts[intervals], -np.inf) - mean) / std
        upper = (np.where(told, cuts[intervals + 1], np.inf) - mean) / std
        latent = mean + std * truncated_normal(lower, upper, self.rng)
        centre, scale = latent[:n].mean(), latent[:n].std() + JITTER
        self.responses[k], cuts[:] = (latent - centre) / scale, (cuts - centre) / scale


def truncated_normal(lower: Array, upper: Array, rng: np.random.Generator) -> Array:
    """Draw standard normals between limits, however far out in a tail."""
    sign = np.where(lower > 0, -1.0, 1.0)
    first, last = ndtr(sign * lower), ndtr(sign * upper)
    shares = first + (last - first) * rng.random(len(sign))
    drawn = sign * ndtri(shares.clip(1e-300, 1 - 1e-16))
    return np.minimum(np.maximum(drawn, lower), upper)


def _wire(nodes: list[Node], n: int, alpha: float) -> tuple[list[Site], Regressions]:
    """Lay out the regressions and their priors, and tell each node who follows it."""
    tables = [node.link.table for node in nodes]
    firsts = np.cumsum([1] + [table.shape[1] for table in tables]).tolist()
    rarity = list(map(_rarity, nodes))
    followers: list[list[tuple[int, int]]] = [[] for _ in nodes]
    noises: list[tuple[float, float]] = []
    starts, parents, precision, responses = [0], [], [], []
    for node in nodes:
        responses.append(len(noises))
        n_seen = alpha * (n - np.sum(node.holes < n))
        size = 1 + sum(firsts[j + 1] - firsts[j] for j in node.parents)
        # Slopes are all but free if rows are many, and too small to matter if few.
        usual = max(1.0, size * (size / (n_seen or alpha * n)) ** 2)
        is_deaf = isinstance(node.link, Curve) and not node.link.heeds_values
        for _ in range(node.link.n_responses):
            parents.append(0)
            precision.append(_INTERCEPT_PRECISION)
            for j in node.parents:
                followers[j].append((len(noises), len(parents)))
                parents.extend(range(firsts[j], firsts[j + 1]))
                precision.extend([max(usual, rarity[j])] * tables[j].shape[1])
                if is_deaf and isinstance(nodes[j].link, Curve):
                    precision[-2] = JITTER**-2
            starts.append(len(parents))
            noises.append(_noise_prior(node.link, size, n_seen, alpha * n))
    sites = []
    for k, (link, *_) in enumerate(nodes):
        children, places = np.array(followers[k], np.intp).reshape(-1, 2).T.copy()
        place = responses[k], firsts[k], children, places
        sites.append(Site(*place, link.shape, link.knots(), tables[k]))
    priors = np.reshape(noises, (-1, 2)).T.copy()
    layout = np.array(starts, np.intp), np.array(parents, np.intp)
    slopes, variance = np.zeros(len(parents)), np.full(len(noises), 0.1)
    return sites, Regressions(*layout, slopes, np.array(precision), variance, *priors)


def _rarity(node: Node) -> float:
    """Return the precision of a slope at which a rare step has an effect of 2 sds."""
    is_stepped = node.link.shape == STEPS
    return np.mean(node.link.standardise(node.cells) ** 4) / 4 if is_stepped else 0.0


def _noise_prior(link: Link, size: int, n_seen: float, n: float) -> tuple[float, float]:
    """Return what the prior adds to a sum of squares, and its degrees of freedom."""
    if isinstance(link, Steps):  # which must stay short of certainty, to mix
        return 0.5, n
    # The prior is flat in the deviation, which leaves room for exact rules. But noise
    # in many slopes spreads the draws and weakens their relations, so it is offset.
    offset = _OFFSET * size * (1 - size / n_seen) if n_seen > 2 * size else 0.0
    return JITTER * n, max(n - 1 + offset, 1.0)
