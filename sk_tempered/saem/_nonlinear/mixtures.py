"""Importance sampling for subjects whose effects have several modes or a curved ridge.

Multiply a subject's conditional density by a normal kernel around a noisy draw from it.
Over all such draws, these products mix to the conditional itself. Each is local, so
Laplace's method suits it, and a mixture of their approximations follows any shape.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.importance import Conditional, log_joints, weigh
from sk_tempered.saem._nonlinear.information import transposed
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.structure import Population

N_STARTS = 8

_N_COMPONENTS = 64
_KERNEL_PRECISIONS = [0.0, 1.0, 4.0, 4.0]  # in turn; the effects' own is 1
_DEGREES = 6.0  # of the Student components
_SUBJECTS_AT_ONCE = 64


class Peaks(NamedTuple):
    """Laplace's approximations, by copy and then subject."""

    centres: Array
    precisions: Array
    log_heights: Array


def refine(
    problem: Problem,
    population: Population,
    first: Conditional,
    rng: np.random.Generator,
) -> Conditional:
    """Sample again the subjects whose weights are uneven, or miss a mode."""
    n, n_draws, q = first.draws.shape
    starts = 1.5 * rng.standard_normal((N_STARTS, n, q))
    modes = _climb(problem, population, starts, 0.0, 12)
    log_masses = modes.log_heights - np.linalg.slogdet(modes.precisions)[1] / 2
    log_masses -= first.log_likelihoods
    offsets = modes.centres - first.mean()
    precision = np.linalg.inv(first.covariance() + 1e-12 * np.eye(q))
    distances = np.einsum("cia,iab,cib->ci", offsets, precision, offsets)
    is_missed = (log_masses > np.log(0.01)) & (distances > 9 + q)
    is_hard = is_missed.any(axis=0) | (first.effective_sizes() < n_draws / 6)
    result, hard = Conditional(*map(np.copy, first)), np.flatnonzero(is_hard)
    for chosen in (hard[span] for span in spans(len(hard), _SUBJECTS_AT_ONCE)):
        # Any mode within reach gets a first chance, beside the draws so far.
        chances = softmax(log_masses[:, chosen].T / 4, axis=1)
        found = Conditional(modes.centres[:, chosen].swapaxes(0, 1), chances, 0, 0)
        so_far = Conditional(*(part[chosen] for part in first))
        seeds = np.vstack([c.resample(_N_COMPONENTS // 2, rng) for c in (found, so_far)])
        better = _adapt(problem.of_subjects(chosen), population, seeds, n_draws, rng)
        for whole, part in zip(result, better, strict=True):
            whole[chosen] = part
    return result


def _adapt(
    problem: Problem,
    population: Population,
    seeds: Array,
    n_draws: int,
    rng: np.random.Generator,
) -> Conditional:
    """Rebuild the mixture twice from its own draws, and then take a large sample."""
    for _ in range(2):
        trial = _sample(problem, population, seeds, n_draws // 2, rng)
        seeds = trial.flattened().resample(_N_COMPONENTS, rng)
    final = _sample(problem, population, seeds, 2 * n_draws, rng)
    draws = final.resample(n_draws, rng).swapaxes(0, 1)
    return final._replace(draws=draws, weights=np.full(draws.shape[:2], 1 / n_draws))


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
    anchors = seeds + rng.standard_normal(seeds.shape) / np.sqrt(kernels + 1e-12)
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
