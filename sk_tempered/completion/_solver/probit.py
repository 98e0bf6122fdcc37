"""Ordered levels: a value is the interval in which its cell plus normal noise falls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import norm

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.probit import edge_derivatives, probit_sites
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.entries import Entries
from sk_tempered.completion._solver.moments import Moments, cell_moments
from sk_tempered.completion._solver.noise import Misfit, NoiseFit
from sk_tempered.completion._solver.problem import Problem
from sk_tempered.completion._solver.scales import ScaleModel, Scales

_ENTRIES_PER_CALL = 2**19  # about a tenth of a second, so that Ctrl-C is heard
_LEAST_START = 0.1  # of the noise variance, lest the first sites be all but flat
_SETBACK = 0.1  # a relative fall of the log-likelihood that halves the step
_LEAST_STEP = 1 / 16
_RAREST = 1e-12


class OrdinalState(NamedTuple):
    """All that is learned about the noise."""

    scales: Scales
    edges: Array  # -inf, the cutpoints, and inf
    sites: tuple[Array, Array] | None  # None in the first sweep, which fits scores
    log_likelihood: float = -np.inf
    step: float = 1.0  # of the way from the last sites to the new ones


def marginal_levels(entries: Entries) -> tuple[Array, Array]:
    """Cut a standard normal into the levels' shares, and score each by its mean there.

    Return the edges, and the scores scaled to unit variance.
    """
    shares = np.bincount(entries.values.astype(np.intp), entries.weights)
    shares = (shares / shares.sum()).clip(_RAREST)
    below = np.append(0.0, shares.cumsum())
    edges = ndtri(below / below[-1])
    scores = -np.diff(norm.pdf(edges)) / shares
    return edges, scores / np.sqrt(shares @ scores**2)


@dataclass(frozen=True, eq=False)
class OrdinalNoise:
    """The ordered probit model of ``model.entries``, whose values number the levels.

    The sweeps solve normal problems, so each observation is stood in for by a *site*:
    a weight and a weighted value with the same expected slope and curvature.
    """

    model: ScaleModel
    edges: Array  # to start from
    resumed: OrdinalState | None = None

    per_column, is_monotone = False, False

    def start(self, guess: Array) -> OrdinalState:
        """Return the state of the first sweep."""
        scales = Scales.even(max(guess[0], _LEAST_START), self.model.entries.shape)
        return self.resumed or OrdinalState(scales, self.edges, None)

    def weigh(
        self, problem: Problem, state: OrdinalState, side: int
    ) -> tuple[Cells, float]:
        """Return the sites as one side's cells."""
        if state.sites is None:
            return problem.cells[side], state.scales.variance
        return self.model.entries.cells(side, *state.sites), 1.0

    def midway(
        self, problem: Problem, state: OrdinalState, misfit: Misfit
    ) -> OrdinalState:
        """Learn nothing: the sites' misfit says little about the latent noise."""
        return state

    def refit(
        self,
        problem: Problem,
        state: OrdinalState,
        moments: Sequence[Moments],
        misfit: Misfit,
        learn: bool,
        workers: Workers,
    ) -> NoiseFit:
        """Update the cutpoints, the scales and the sites."""
        state = self.reweighed(state, moments, learn, workers)
        objective = state.log_likelihood + self.model.objective(state.scales)
        error = np.exp(-self.model.mean_log_precision(state.scales))
        return NoiseFit(state, objective, error)

    def reweighed(
        self,
        state: OrdinalState,
        moments: Sequence[Moments],
        learn: bool,
        workers: Workers,
    ) -> OrdinalState:
        """Renew the sites and the expected log-likelihood."""
        entries = self.model.entries
        mean, variance = cell_moments(moments, entries.codes, workers)
        scales, edges = (
            self._learned(state, mean, variance, workers) if learn else state[:2]
        )
        precision = scales.precision(entries)
        weight, total, log_p = (np.empty(len(mean)) for _ in range(3))

        def fill(span: slice) -> None:
            cells = mean[span], variance[span], precision[span]
            out = weight[span], total[span], log_p[span]
            probit_sites(frozen(entries.values[span]), frozen(edges), *cells, out)

        workers.map(fill, spans(len(mean), _ENTRIES_PER_CALL))
        weight *= entries.weights
        total *= entries.weights
        log_likelihood = float(entries.weights @ log_p)
        # Newton's steps overshoot where the cells all but separate the levels.
        has_fallen = log_likelihood < (1 + _SETBACK) * state.log_likelihood
        step = max(state.step / 2, _LEAST_STEP) if has_fallen else state.step
        if step < 1 and state.sites:
            weight += (1 - step) * (state.sites[0] - weight)
            total += (1 - step) * (state.sites[1] - total)
        return OrdinalState(scales, edges, (weight, total), log_likelihood, step)

    def _learned(
        self, state: OrdinalState, mean: Array, variance: Array, workers: Workers
    ) -> tuple[Scales, Array]:
        """Take an EM step in the scales, and a Newton step in the cutpoints."""
        entries, (scales, edges) = self.model.entries, state[:2]
        precision, squares = scales.precision(entries), np.empty(len(mean))

        def derivatives(span: slice) -> Array:
            sums = np.zeros((3, len(edges)))
            given = frozen(entries.values[span]), frozen(entries.weights[span])
            cells = mean[span], variance[span], precision[span]
            edge_derivatives(*given, frozen(edges), *cells, squares[span], sums)
            return sums

        sums = np.sum(workers.map(derivatives, spans(len(mean), _ENTRIES_PER_CALL)), 0)
        squares *= entries.weights
        for side in (0, 1):
            other = scales.factors[1 - side][entries.codes[1 - side]]
            scales = self.model.refitted(
                scales, side, entries.sums(side, other * squares)
            )
        return scales, _newton_step(edges, *sums[:, 1:-1])


def _newton_step(
    edges: Array, gradient: Array, diagonal: Array, beside: Array
) -> Array:
    """Move the cutpoints, by so little that no gap is more than halved."""
    hessian = np.diag(diagonal) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)
    step = np.pad(np.linalg.lstsq(hessian, gradient, rcond=None)[0], 1)
    closing = np.max(-np.diff(step) / np.diff(edges))
    return edges + step / max(1.0, 2 * closing)
