"""Where the sweeps start: biases, then a truncated SVD of what they leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._solver.moments import FACTORS, Moments, cells_at
from sk_tempered.completion._solver.noise import NOISE_FLOOR
from sk_tempered.completion._solver.problem import Problem
from sk_tempered.completion._solver.spectral import truncated_svd

_BIAS_RIDGE = 3.0
_BIAS_VARIANCE = 0.05
_MAX_BIAS_ROUNDS = 100

#: Biases dominate if they leave less than this fraction of the values' mean square.
DOMINATED = 0.02


class Biases(NamedTuple):
    """The rows' and the columns' biases, and the fraction of the squares they leave."""

    means: list[Array]
    unexplained: float


class Start(NamedTuple):
    """Each side's means and variances, and the noise variance."""

    means: list[Array]
    variances: list[Array]
    noise: Array


def cold_start(
    problem: Problem,
    rank: int,
    noise_fraction: float,
    rng: np.random.Generator,
    workers: Workers,
) -> Start:
    """Start with ``noise_fraction`` of what the biases leave put down to noise.

    Too much noise at the start kills real components, and they do not grow back.
    """
    means = [np.ones((size, 2)) for size in problem.shape]
    variances = [np.zeros((size, 2)) for size in problem.shape]
    for side, bias in enumerate(fit_biases(problem).means):
        means[side][:, side] = bias
        variances[side][:, side] = _BIAS_VARIANCE * problem.has_bias[side]
    residuals, variance = _residuals(problem, means)
    start = Start(means, variances, np.array([noise_fraction * variance]))
    return _with_factors(problem, start, residuals, variance, rank, rng, workers)


def warm_start(
    problem: Problem,
    previous: Start,
    rank: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Start:
    """Cut an earlier solution down to ``rank`` components, or top it up to them."""
    width = FACTORS.start + rank
    means = [mean[:, :width] for mean in previous.means]
    variances = [variance[:, :width] for variance in previous.variances]
    start, spare = Start(means, variances, previous.noise), width - means[0].shape[1]
    if spare == 0:
        return start
    residuals, variance = _residuals(problem, means)
    return _with_factors(problem, start, residuals, variance, spare, rng, workers)


def top_up(
    problem: Problem,
    moments: Sequence[Moments],
    rank: int,
    noise_fraction: float,
    rng: np.random.Generator,
    workers: Workers,
) -> Start:
    """Start as :func:`cold_start` does, but from what a solution leaves."""
    means = [side.mean for side in moments]
    residuals, variance = _residuals(problem, means)
    noise = np.array([noise_fraction * variance])
    start = Start(means, [side.variance for side in moments], noise)
    spare = FACTORS.start + rank - moments[0].width
    return _with_factors(problem, start, residuals, variance, spare, rng, workers)


def fit_biases(problem: Problem) -> Biases:
    """Fit biases alone: roughly, or with learned penalties if they dominate.

    What a fixed penalty leaves of large biases would drown the factors.
    """
    rough = Biases([np.zeros(size) for size in problem.shape], 1.0)
    totals = [cells.row_sums(cells.total) for cells in problem.cells]
    ridges = [_BIAS_RIDGE, _BIAS_RIDGE]
    for _ in range(3):
        rough = _backfit(problem, totals, rough.means, ridges)
    if rough.unexplained > 0.5 or not all(problem.has_bias):
        return rough
    fine, fraction = rough, rough.unexplained
    mean_square = problem.squares.sum() / problem.weights[0].sum()
    # EM for the variances of the noise and biases.
    for count in range(_MAX_BIAS_ROUNDS):
        before, uncertainty = fraction, 0.0
        for side, weight in enumerate(problem.weights):
            variance = fraction * mean_square / (weight + ridges[side])
            prior_variance = np.mean(fine.means[side] ** 2 + variance)
            ridges[side] = min(fraction * mean_square / prior_variance, _BIAS_RIDGE)
            uncertainty += weight @ variance / problem.squares.sum()
        fine = _backfit(problem, totals, fine.means, ridges)
        fraction = fine.unexplained + uncertainty
        if count > 0 and abs(fraction - before) < 0.01 * before:
            break
    return Biases((fine if fraction < DOMINATED else rough).means, fraction)


def _backfit(
    problem: Problem, totals: list[Array], biases: list[Array], ridges: list[float]
) -> Biases:
    """Update the columns' biases, then the rows'."""
    biases = list(biases)
    for side in (1, 0):
        cells = problem.cells[side]
        explained = cells.matrix(cells.weight) @ biases[1 - side]
        if problem.has_bias[side]:
            shrunk_weight = problem.weights[side] + ridges[side]
            biases[side] = (totals[side] - explained) / shrunk_weight
    gain = -2 * biases[0] @ explained
    for bias, total, weight in zip(biases, totals, problem.weights, strict=True):
        gain += bias @ (2 * total - weight * bias)
    squares = problem.squares.sum()
    return Biases(biases, max(1 - gain / squares, NOISE_FLOOR**2) if squares else 1.0)


def _residuals(problem: Problem, means: list[Array]) -> tuple[list[Array], float]:
    """Return the weighted residuals in each side's order, and their mean square."""
    residuals = []
    for side, cells in enumerate(problem.cells):
        dot = cells_at(cells.rows, cells.indices)
        fitted = dot(means[side], means[1 - side], np.ones(means[side].shape[1]))
        residuals.append(cells.total - cells.weight * fitted)
    error = problem.squares.sum() - fitted @ cells.total - fitted @ residuals[-1]
    return residuals, max(error / problem.weights[0].sum(), NOISE_FLOOR)


def _with_factors(
    problem: Problem,
    start: Start,
    residuals: list[Array],
    variance: float,
    count: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Start:
    """Append up to ``count`` components that share ``variance`` between them."""
    # Damping the busiest ids stops each from claiming a singular vector for itself.
    scales = [(weight + weight.mean() / 2) ** -0.5 for weight in problem.weights]
    values, vectors = truncated_svd(
        problem.cells, residuals, scales, count, rng, workers
    )
    gamma = np.sqrt(variance) * values / np.linalg.norm(values)
    means, variances = [], []
    for side in (0, 1):
        factors = scales[side][:, None] * vectors[side]
        factors *= np.sqrt(gamma / np.mean(factors**2, axis=0))
        uncertainty = np.broadcast_to(1e-3 * gamma, factors.shape)
        means.append(np.hstack([start.means[side], factors]))
        variances.append(np.hstack([start.variances[side], uncertainty]))
    return Start(means, variances, start.noise)
