"""The optima of one curve through all subjects, from which SAEM starts."""

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.responses.base import rms

_MAX_CURVES = 3
_LOG_PRIOR_STD = 3.0  # holds a positive parameter that the pooled data would not


def pooled_optima(
    problem: Problem, point: Array, n_starts: int, rng: np.random.Generator
) -> list[list[Array]]:
    """Return the best few curves, from ``point`` and from starts around it.

    Each comes as the ``phi`` nearest to ``point`` that gives it. A mirror image follows
    if one was found: a sum of two exponentials, for one, is the same with them swapped.
    """
    jumps = 1.2 * rng.standard_normal((n_starts, len(point)))
    jumps[0] = 0
    plain = np.where(point, point * np.exp(jumps), problem.scales * jumps)
    starts = np.where(problem.structure.positive, point + jumps, plain)
    ends, losses = _PooledFit(problem, point).minimize(starts)

    # Pooling blurs the curves, so an optimum that is somewhat worse may yet win.
    order = np.argsort(losses)
    y = problem.y.values
    ends = ends[order[losses[order] <= losses.min() + len(y) / 2 * np.log(1.3)]]
    curves = problem.curve(problem.curve.same_for_all(ends))
    tolerance = 0.05 * rms(curves[0] - y) + 1e-4 * problem.y.unit
    distances, left = _distances(problem, ends, point), np.arange(len(ends))
    optima: list[list[Array]] = []
    while len(left) and len(optima) < _MAX_CURVES:
        same = rms(curves[left] - curves[left[0]]) <= tolerance
        images = ends[sorted(left[same], key=distances.__getitem__)]
        apart = (abs(images - images[0]) > problem.scales).any(axis=1)
        optima.append([images[0], *images[apart][:1]])
        left = left[~same]
    return optima


def _distances(problem: Problem, ends: Array, point: Array) -> Array:
    """Measure in ratios, as a guess is judged, except near zero."""
    knee = np.where(point, abs(point) / 10, problem.scales)
    ratios = np.arcsinh(ends / knee) - np.arcsinh(point / knee)
    return rms(np.where(problem.structure.positive, ends - point, ratios))


class _PooledFit:
    """Levenberg-Marquardt from many starts at once, at one call of the curve a step."""

    def __init__(self, problem: Problem, centre: Array) -> None:
        self.problem, self.centre = problem, centre
        self.prior = problem.structure.positive / _LOG_PRIOR_STD**2
        values, _ = problem.response.stabilise(problem.y, problem.y.values)
        self.y = problem.y._replace(values=values)

    def minimize(self, starts: Array) -> tuple[Array, Array]:
        """Return where each start ends, and its loss there."""
        points, damping = starts.copy(), np.full(len(starts), 0.1)
        loss, gradient, hessian = self._expand(points)
        active = np.flatnonzero(np.isfinite(loss))
        for _ in range(60):
            if not len(active):
                break
            moves = self._moves(gradient[active], hessian[active], damping[active])
            trial = self._expand(points[active] + moves)
            fall = loss[active] - trial[0]
            better = fall > 0
            points[active[better]] += moves[better]
            for kept, new in zip((loss, gradient, hessian), trial, strict=True):
                kept[active[better]] = new[better]
            damping[active] *= np.where(better, 0.2, 8.0)
            settled = (abs(fall) < 1e-5 * len(self.y.values)) & (damping[active] < 0.01)
            active = active[~settled & (damping[active] < 1e6)]
        return points, loss

    def _moves(self, gradient: Array, hessian: Array, damping: Array) -> Array:
        diagonal = hessian.diagonal(axis1=1, axis2=2) + self.problem.scales**-2.0
        damped = (damping[:, None] + 1e-10) * diagonal
        matrices = hessian + damped[..., None] * np.eye(gradient.shape[1])
        moves = -np.linalg.solve(matrices, gradient[..., None])[..., 0]
        longest = abs(moves * self.problem.structure.positive).max(axis=1)
        return moves / np.maximum(longest, 1.0)[:, None]

    def _expand(self, points: Array) -> tuple[Array, Array, Array]:
        """Return ``n log(RSS) / 2`` plus the prior's term, and Gauss-Newton's terms."""
        problem, curve, (y, sides) = self.problem, self.problem.curve, self.y
        curves, J = curve.linearize(curve.same_for_all(points), problem.steps)
        curves, slopes = problem.response.stabilise(problem.y, curves)
        counts = ~(sides * (curves - y) < 0)  # beyond its limit, any curve fits a row
        J, residuals = (J * (slopes * counts)).swapaxes(0, 1), (curves - y) * counts
        variance = np.mean(residuals**2, axis=1) + (1e-5 * self.y.unit) ** 2
        offsets = points - self.centre
        loss = (len(y) * np.log(variance) + offsets**2 @ self.prior) / 2
        gradient = (J @ residuals[..., None])[..., 0] / variance[:, None]
        hessian = J @ J.swapaxes(1, 2) / variance[:, None, None]
        loss[~np.isfinite(loss + hessian.sum(axis=(1, 2)))] = np.inf
        return loss, gradient + self.prior * offsets, hessian + np.diag(self.prior)
