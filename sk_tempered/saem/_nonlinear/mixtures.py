"""Importance sampling for subjects whose effects have several modes or a curved ridge.

Multiply a subject's conditional density by a normal kernel around a noisy draw from it.
Over all such draws, these products mix to the conditional itself. Each is local, so
Laplace's method suits it, and a mixture of their approximations follows any shape.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri, softmax

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.importance import (
    Conditional,
    log_joints,
    sample_around,
    weigh,
)
from sk_tempered.saem._nonlinear.information import transposed
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.structure import Population

N_STARTS = 8

_N_COMPONENTS = 64
_KERNEL_PRECISIONS = [0.25, 1.0, 1.0, 4.0]  # in turn; the effects' own is 1
_DEGREES = 5.0  # of the Student components
_SUBJECTS_AT_ONCE = 64
_TRIAL_DRAWS, _MOST_DRAWS = 1024, 4096
_MAX_REBUILDS = 3


class Peaks(NamedTuple):
    """Laplace's approximations, by copy and then subject."""

    centres: Array
    precisions: Array
    log_heights: Array


def explore(
    problem: Problem,
    population: Population,
    first: Conditional,
    rng: np.random.Generator,
) -> Conditional:
    """Search for modes, and sample again the subjects that ``first`` serves badly."""
    n, _, q = first.draws.shape
    # For each subject a Latin hypercube, half as wide again as the population.
    strata = rng.random((max(N_STARTS, 4 * (q - 1)), n, q)).argsort(axis=0)
    starts = 1.5 * ndtri((strata + 0.5) / len(strata))
    modes = _climb(problem, population, starts, 0.0, 12)
    log_masses = modes.log_heights - np.linalg.slogdet(modes.precisions)[1] / 2
    log_masses -= first.log_likelihoods
    offsets, precision = modes.centres - first.mean(), np.linalg.inv(first.covariance())
    distances = np.einsum("cia,iab,cib->ci", offsets, precision, offsets)
    is_missed = ((log_masses > np.log(0.002)) & (distances > 9 + q)).any(axis=0)
    # Any mode within reach gets a first chance, beside the draws so far.
    chances = softmax(log_masses.T / 4, axis=1)
    found = first._replace(draws=modes.centres.swapaxes(0, 1), weights=chances)
    seeds = np.vstack([c.resample(_N_COMPONENTS // 2, rng) for c in (found, first)])
    return _mend(problem, population, first, is_missed, seeds, _TRIAL_DRAWS, rng)


def sample_again(
    problem: Problem,
    population: Population,
    previous: Conditional,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Draw a new sample, from proposals that a previous one has shaped."""
    moments = previous.mean(), previous.covariance()
    plain = sample_around(problem, population, *moments, n_draws, rng)
    seeds = previous.seeds(_N_COMPONENTS, rng)
    n_mixed = min(4 * n_draws, _MOST_DRAWS)  # these points are not Sobol's
    return _mend(problem, population, plain, previous.is_hard, seeds, n_mixed, rng)


def _mend(
    problem: Problem,
    population: Population,
    result: Conditional,
    is_hard: Array,
    seeds: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Overwrite the draws of these subjects, and of any with uneven weights.

    Their mixture is rebuilt from its own draws, and again while those are uneven: a
    heavy draw has found a hole in the proposal, which the next one covers.
    """
    size = result.weights.shape[1]
    is_hard = is_hard | result.is_uneven()
    # Where many subjects need a mixture, the others have small modes that go unseen.
    hard = np.flatnonzero(is_hard | (is_hard.mean() > 1 / 3))
    for chosen in (hard[span] for span in spans(len(hard), _SUBJECTS_AT_ONCE)):
        part = problem.of_subjects(chosen)
        trial = _sample(part, population, seeds[:, chosen], _TRIAL_DRAWS, rng)
        for _ in range(_MAX_REBUILDS):
            better = trial.seeds(_N_COMPONENTS, rng)
            trial = _sample(part, population, better, n_draws, rng)
            result.draws[chosen] = trial.resample(size, rng).swapaxes(0, 1)
            result.weights[chosen], result.is_hard[chosen] = 1 / size, True
            result.log_likelihoods[chosen] = trial.log_likelihoods
            result.variances[chosen] = trial.variances
            if not (again := trial.is_uneven()).any():
                break
            trial = Conditional(*(field[again] for field in trial))
            part = problem.of_subjects(chosen := chosen[again])
    return result


def _sample(
    problem: Problem,
    population: Population,
    seeds: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Draw equally often from a Student component near each seed."""
    k, n, q = seeds.shape
    kernels = np.resize(_KERNEL_PRECISIONS, (k, 1, 1))
    anchors = seeds + rng.standard_normal(seeds.shape) / np.sqrt(kernels)
    peaks = _climb(problem, population, seeds, kernels, 2, anchors)
    centres = peaks.centres.swapaxes(0, 1)
    roots = np.linalg.cholesky(peaks.precisions.swapaxes(0, 1))

    z = rng.standard_normal((n, k, max(n_draws // k, 8), q))
    z *= np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (*z.shape[:3], 1)))
    u = centres[:, :, None] + z @ np.linalg.inv(roots)
    u = u.swapaxes(1, 2).reshape(n, -1, q)  # so that each replicate has every component
    log_proposal = np.array(list(map(_log_mixture, u, centres, roots)))
    return weigh(u, log_joints(problem, population, u) - log_proposal)


def _log_mixture(u: Array, centres: Array, roots: Array) -> Array:
    """Return one subject's proposal density, given its precisions' lower roots."""
    k, q = centres.shape
    z = transposed(roots) @ (u.T - centres[..., None])
    bases = 1 + np.einsum("kqs,kqs->ks", z, z) / _DEGREES
    heights = roots.diagonal(axis1=1, axis2=2).prod(axis=1)
    power = (_DEGREES + q) / 2
    constant = gammaln(power) - gammaln(_DEGREES / 2) - q / 2 * np.log(np.pi * _DEGREES)
    return np.log(heights @ bases**-power / k) + constant


def _climb(
    problem: Problem,
    population: Population,
    u: Array,
    kernels: Array | float,
    n_steps: int,
    anchors: Array | float = 0.0,
) -> Peaks:
    """Take Levenberg-Marquardt steps up the log-joint, less a kernel's quadratic."""
    identity, kernels = np.eye(u.shape[2]), np.asarray(kernels)

    def expand(u: Array) -> tuple[Array, Array, Array]:
        value, gradient, precision = problem.expand(population, u)
        value -= np.sum(kernels * (u - anchors) ** 2, axis=2) / 2
        gradient -= kernels * (u - anchors)
        precision += kernels[..., None] * identity
        size = np.einsum("ciaa->ci", precision)
        failed = ~(np.isfinite(value + gradient.sum(axis=2)) & (size < 1e14))
        value[failed], gradient[failed], precision[failed] = -1e300, 0.0, identity
        return value, gradient, precision

    u, damping = u.copy(), np.ones((*u.shape[:2], 1, 1))
    value, gradient, precision = expand(u)
    for _ in range(n_steps):
        moves = np.linalg.solve(precision + damping * identity, gradient[..., None])
        moves = moves[..., 0] / np.maximum(1, abs(moves).max(axis=2) / 2)
        trial = expand(u + moves)
        better = trial[0] > value
        u[better] += moves[better]
        for kept, new in zip((value, gradient, precision), trial, strict=True):
            kept[better] = new[better]
        damping *= np.where(better, 0.3, 10.0)[..., None, None]
    return Peaks(u, precision, value)
