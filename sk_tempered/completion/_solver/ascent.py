"""Coordinate ascent on the ELBO of the matrix model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._solver.half_sweep import Update, half_sweep
from sk_tempered.completion._solver.moments import FACTORS, DiagonalMoments, Moments
from sk_tempered.completion._solver.noise import Misfit, NoiseModel
from sk_tempered.completion._solver.prior import Hyperprior, Prior, Regression
from sk_tempered.completion._solver.problem import Problem
from sk_tempered.completion._solver.rotation import (
    best_basis,
    break_even_share,
    factor_mean_squares,
)
from sk_tempered.completion._solver.start import Start

_DEAD_SHARE = 0.005  # a component with less signal than this is dropped


@dataclass(frozen=True)
class Settings:
    """How to fit."""

    family: type[Moments]
    hyperprior: Hyperprior
    noise: NoiseModel
    held_sweeps: int  # before the noise variance is learned
    max_iter: int
    tol: float
    verbose: int


class State(NamedTuple):
    """The variational posterior. Pairs hold the rows' entry, then the columns'."""

    moments: Sequence[Moments]
    priors: Sequence[Prior]
    scatters: Sequence[Array]  # of the vectors about their prior means
    noise: Any  # the noise model's state
    elbo: float
    error: float = np.inf  # the expected squared error of the observations
    totals: Sequence[Array] = ()  # the means of E[zz'], weighted by observations


class Solution(NamedTuple):
    """What the solver found. The first ``rank`` components stand clear of the noise."""

    state: State
    rank: int
    strengths: Array
    elbo_path: Array
    converged: bool

    def rescaled(self, problem: Problem, scale: Array) -> "Solution":
        """Restate the ELBO for values that are ``scale`` times the problem's."""
        log_jacobian = np.sum(problem.weights[1] * np.log(scale))
        return self._replace(elbo_path=self.elbo_path - log_jacobian)


def solve(
    problem: Problem,
    regressions: Sequence[Regression],
    start: Start,
    settings: Settings,
    workers: Workers,
) -> Solution:
    """Sweep until the fit has settled, or for ``max_iter`` sweeps."""
    solver = _Solver(problem, regressions, settings, start.means[0].shape[1], workers)
    state, path, converged = solver.first_state(start), [], False
    for count in iterations(settings.max_iter, "sweeps", settings.verbose):
        previous, learn_noise = state, count >= settings.held_sweeps
        state, rank = solver.step(state, learn_noise)
        path.append(state.elbo)
        if learn_noise and _settled(previous, state, settings, sum(problem.shape)):
            converged = True
            break
    return Solution(state, rank, _strengths(problem, state), np.array(path), converged)


def _strengths(problem: Problem, state: State) -> Array:
    """Return the root mean square of what each component adds to the biases."""
    squares = 1.0
    for side, weights in enumerate(problem.weights):
        means = state.moments[side].mean[:, FACTORS]
        if problem.has_bias[1 - side]:
            means = means - weights @ means / weights.sum()
        squares *= weights @ means**2 / weights.sum()
    return np.sqrt(squares)


def _settled(before: State, after: State, settings: Settings, n_ids: int) -> bool:
    gain, tol = (after.elbo - before.elbo) / n_ids, settings.tol
    gain = gain if settings.noise.is_monotone else abs(gain)
    # With few cells per id the ELBO can crawl while the error still falls briskly.
    falling = before.error - after.error > tol / 4 * before.error
    return bool(gain < (tol / 10 if falling else tol))


class _Solver:
    def __init__(
        self,
        problem: Problem,
        regressions: Sequence[Regression],
        settings: Settings,
        width: int,
        workers: Workers,
    ) -> None:
        self.problem, self.regressions = problem, regressions
        self.settings, self.workers = settings, workers
        # Only the side that is updated last has to follow a change of basis, so that is
        # the smaller one. The other is recomputed, always into the same memory.
        rows, columns = problem.shape
        self.last = int(settings.noise.per_column or columns <= rows)
        size = len(settings.family.entries(width)[0])
        self.clear_share = max(break_even_share(problem.weights), _DEAD_SHARE)
        self.id_weights = []  # by observations, for the rank; and for the priors
        for weight, regression in zip(problem.weights, regressions, strict=True):
            each = regression.stretch**-2
            self.id_weights.append(np.stack([weight * each / (weight @ each), each]))
        self.memory = np.empty(problem.shape[1 - self.last] * size)

    def first_state(self, start: Start) -> State:
        moments = []
        for side in (0, 1):
            family = self.settings.family if side == self.last else DiagonalMoments
            moments.append(family.independent(start.means[side], start.variances[side]))
        state = self.fit_priors(moments, self.settings.noise.start(start.noise))
        return state._replace(elbo=-np.inf)

    def step(self, state: State, learn_noise: bool) -> tuple[State, int]:
        """Change basis and sweep; return the new state and its rank."""
        maps, rank = self.new_basis(state)
        scatters = [m.T @ s @ m for m, s in zip(maps, state.scatters, strict=True)]
        coefficients = [state.priors[s].coefficients @ maps[s] for s in (0, 1)]
        priors = self.priors(coefficients, scatters)
        given = state.moments[self.last].transformed(maps[self.last])
        new = self.sweep(given, priors, state.noise, learn_noise)
        if new.elbo < state.elbo:
            # Dropping components, or rotating the diagonal family, can lose a little.
            del new
            given = state.moments[self.last]
            new = self.sweep(given, state.priors, state.noise, learn_noise)
        return new, rank

    def new_basis(self, state: State) -> tuple[list[Array], int]:
        """Return maps onto the living components, and how many are clear of noise."""
        problem = self.problem
        maps = best_basis(
            state.scatters, problem.shape, problem.has_bias, self.settings.hyperprior
        )
        signal, total = self.mean_squares(state, maps)
        clear, alive = signal > self.clear_share * total, signal > _DEAD_SHARE * total
        order = np.lexsort((-signal, ~clear))
        slots = np.append([0, 1], FACTORS.start + order[alive[order]])
        return [matrix[:, slots] for matrix in maps], int(clear.sum())

    def mean_squares(self, state: State, maps: Sequence[Array]) -> Array:
        """Return each component's mean square, of its mean and with uncertainty too."""
        weights = [both[0] for both in self.id_weights]
        centred = self.problem.has_bias[::-1]
        rows, columns = map(
            factor_mean_squares, state.moments, weights, state.totals, maps, centred
        )
        return rows * columns

    def sweep(
        self, given: Moments, priors: Sequence[Prior], noise: Any, learn_noise: bool
    ) -> State:
        """Update both sides, starting from the ``given`` last one, then the rest."""
        problem, model = self.problem, self.settings.noise
        first = self.update(1 - self.last, given, priors, noise)
        if learn_noise:
            noise = model.midway(problem, noise, Misfit(1 - self.last, first.misfit))
        last = self.update(self.last, first.moments, priors, noise)
        moments = [first.moments, last.moments][:: 1 if self.last else -1]
        fit = model.refit(
            problem,
            noise,
            moments,
            Misfit(self.last, last.misfit),
            learn_noise,
            self.workers,
        )
        state = self.fit_priors(moments, fit.state)
        rest = fit.objective + first.entropy + last.entropy
        if not np.isfinite(state.elbo + rest):
            raise FloatingPointError(
                "The fit overflowed. Check for extreme values of alpha, sample_weight "
                "or noise_variance."
            )
        return state._replace(elbo=state.elbo + rest, error=fit.error)

    def update(
        self, side: int, other: Moments, priors: Sequence[Prior], noise: Any
    ) -> Update:
        cells, variance = self.settings.noise.weigh(self.problem, noise, side)
        x, stretch = self.regressions[side].covariates, self.regressions[side].stretch
        memory = None if side == self.last else self.memory
        return half_sweep(
            cells, other, x, priors[side], variance, self.workers, memory, stretch
        )

    def fit_priors(self, moments: Sequence[Moments], noise: Any) -> State:
        """Return a state whose ``elbo`` holds the priors' terms alone."""
        regressions, hyperprior = self.regressions, self.settings.hyperprior
        totals, sums = zip(
            *(moments[s].totals(self.id_weights[s]) for s in (0, 1)), strict=True
        )
        fits = map(Regression.fit, regressions, moments, sums)
        coefficients, scatters = zip(*fits, strict=True)
        shared = np.diag(sum(scatters))[FACTORS]
        elbo = hyperprior.log_evidence(shared, sum(self.problem.shape))
        for side, regression in enumerate(regressions):
            elbo += regression.log_det * (len(shared) + regression.has_bias) / 2
            if regression.has_bias:
                size = self.problem.shape[side]
                elbo += hyperprior.log_evidence(scatters[side][side, side], size)
        return State(
            moments,
            self.priors(coefficients, scatters),
            scatters,
            noise,
            elbo,
            totals=totals,
        )

    def priors(
        self, coefficients: Sequence[Array], scatters: Sequence[Array]
    ) -> list[Prior]:
        """Pair coefficients with variances: shared for factors, separate for biases."""
        shape, variance_of = self.problem.shape, self.settings.hyperprior.variance
        variances = np.zeros((2, len(scatters[0])))
        shared = np.diag(scatters[0] + scatters[1])[FACTORS]
        variances[:, FACTORS] = variance_of(shared, sum(shape))
        for side in np.flatnonzero(self.problem.has_bias).tolist():
            variances[side, side] = variance_of(scatters[side][side, side], shape[side])
        return list(map(Prior, coefficients, variances))
