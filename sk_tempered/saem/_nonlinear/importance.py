"""Each subject's likelihood and conditional distribution, by importance sampling.

Along each axis of the conditional covariance the proposal has tails like Student's with
four degrees of freedom. So the weights are bounded, and a subject's long tail is found.
Its points are a Sobol sequence, shifted at random for each subject and replicate.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats import qmc

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.information import transposed
from sk_tempered.saem._nonlinear.problem import ROWS_AT_ONCE, Problem
from sk_tempered.saem._nonlinear.structure import Population

_PLAUSIBLE = 4.0  # an effect's size, in the population's sds


class Conditional(NamedTuple):
    """Weighted draws of ``u`` given ``y``, with subjects along the first axis."""

    draws: Array  # (n_subjects, n_draws, q), one replicate after another
    weights: Array  # each subject's add up to one
    log_likelihoods: Array
    variances: Array  # of those estimates
    is_hard: Array  # whether the subject has needed a mixture for its proposal

    @property
    def log_likelihood(self) -> float:
        # The log of an unbiased estimate is too low by half its variance.
        return float(np.sum(self.log_likelihoods + self.variances / 2))

    @property
    def log_likelihood_std(self) -> float:
        return float(np.sqrt(self.variances.sum()))

    def mean(self) -> Array:
        return (self.weights[:, None] @ self.draws)[:, 0]

    def covariance(self) -> Array:
        centred = self.draws - self.mean()[:, None]
        scatter = transposed(centred) * self.weights[:, None] @ centred
        return scatter + (1e-12 * scatter + 1e-30) * np.eye(centred.shape[2])

    def resample(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws without weights, as (count, n_subjects, q).

        They are stratified over the weights, and then shuffled.
        """
        n, n_draws, q = self.draws.shape
        strata = rng.permuted(np.tile(np.arange(count), (n, 1)), axis=1).T
        points = np.arange(n) + (strata + rng.random((count, n))) / count
        picked = np.searchsorted(self.weights.cumsum(), points).clip(
            max=n * n_draws - 1
        )
        return self.draws.reshape(-1, q)[picked]

    def seeds(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws around which to build a proposal, as :meth:`resample` does.

        The largest weights are capped, so that a few draws can't take over. Far draws
        are favoured, since a small mode that gets no seed is lost for good.
        """
        capped = self._reweighted(np.minimum(self.weights, 0.1))
        centred = self.draws - capped.mean()[:, None]
        squares = np.sum(centred @ np.linalg.pinv(capped.covariance()) * centred, 2)
        weights = capped.weights * (centred.shape[2] + abs(squares))
        return self._reweighted(weights).resample(count, rng)

    def is_uneven(self) -> Array:
        """Mark the subjects whose draws are worth under an eighth of their number."""
        return self.effective_sizes() < self.weights.shape[1] / 8

    def effective_sizes(self) -> Array:
        return 1 / np.sum(self.weights**2, axis=1)

    def _reweighted(self, weights: Array) -> Self:
        return self._replace(weights=weights / weights.sum(axis=1, keepdims=True))


def sample_conditional(
    problem: Problem,
    population: Population,
    mean: Array,
    covariance: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Adapt a proposal with these first moments, and return its last sample."""
    for attempt in range(4):
        trial = sample_around(problem, population, mean, covariance, n_draws, rng)
        if attempt and trial.is_uneven().mean() < 0.1:
            break
        sizes = trial.effective_sizes()
        trust = (sizes / (sizes + 2 * mean.shape[1]))[:, None, None]
        mean = trial.mean()
        covariance = trust * trial.covariance() + (1 - trust) * covariance
    return trial


def heavy_tailed(uniform: Array) -> tuple[Array, Array]:
    """Map points of the unit cube to a proposal for N(0, I), with log-densities."""
    uniform = uniform.clip(1e-12, 1 - 1e-12)
    root = np.sqrt(np.sqrt(uniform / (1 - uniform)))
    slope = 0.3 * (root + 1 / root) / (uniform * (1 - uniform))
    return 1.2 * (root - 1 / root), -np.log(slope).sum(axis=-1)


def sample_around(
    problem: Problem,
    population: Population,
    mean: Array,
    covariance: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Draw once from the proposal with these moments."""
    (n, q), root = mean.shape, np.linalg.cholesky(covariance)
    count = _n_replicates(n_draws)
    points = qmc.Sobol(q, seed=rng).random(n_draws // count)
    uniform = points + rng.random((n, count, 1, q))
    uniform -= uniform >= 1
    z, log_proposal = heavy_tailed(uniform.reshape(n, n_draws, q))
    u = mean[:, None] + z @ transposed(root)
    log_proposal -= np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)[:, None]
    return weigh(u, log_joints(problem, population, u) - log_proposal)


def weigh(u: Array, log_weights: Array) -> Conditional:
    """Normalise the weights of draws that come in independent replicates."""
    n, n_draws = log_weights.shape
    top = log_weights.max(axis=1, keepdims=True)
    weights = np.exp(log_weights - top)
    replicates = weights.reshape(n, _n_replicates(n_draws), -1).mean(axis=2)
    means = replicates.mean(axis=1)
    variances = replicates.var(axis=1, ddof=1) / means**2 / replicates.shape[1]
    weights /= n_draws * means[:, None]
    return Conditional(
        u, weights, top[:, 0] + np.log(means), variances, np.zeros(n, bool)
    )


def log_joints(problem: Problem, population: Population, u: Array) -> Array:
    """Return ``log p(y, u)`` for draws of shape (n_subjects, n_draws, q).

    Where the curve is NaN, which must be rare, no response fits.
    """
    curve, values = problem.curve, np.empty(u.shape[:2])
    for batch in spans(u.shape[1], ROWS_AT_ONCE // curve.n_rows):
        phi = problem.phi(population, u[:, batch].swapaxes(0, 1))
        values[:, batch] = problem.log_likelihood(population, curve(phi)).T
    log_priors = -(np.einsum("isq,isq->is", u, u) + u.shape[2] * np.log(2 * np.pi)) / 2
    failed = ~np.isfinite(values)
    plausible = failed & (abs(u).max(axis=2) < _PLAUSIBLE) if failed.any() else failed
    worst = plausible.sum(axis=1).argmax()
    if plausible[worst].sum() > 3 + 0.03 * u.shape[1]:
        phi = problem.phi(population, u[:, [plausible[worst].argmax()]].swapaxes(0, 1))
        curves = curve(phi)
        if (bad := np.isnan(curves) & (problem.subjects.codes == worst)).any():
            curve.refuse(phi, curves, bad)
    return np.where(failed, -np.finfo(np.float32).max, values + log_priors)


def _n_replicates(n_draws: int) -> int:
    return int(np.clip(n_draws // 128, 2, 8))
