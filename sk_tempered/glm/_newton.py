"""The deterministic solver: natural-gradient ascent, accelerated by L-BFGS.

The plain natural step oscillates or creeps when classes are nearly separable, because
the mean and the covariance then pull on each other. Limited-memory BFGS, with that step
as its preconditioner, learns the coupling. Every quantity is invariant to linear maps
of the coefficients that the family allows, so column scales don't matter.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from sk_tempered._progress import iterations
from sk_tempered._typing import Array
from sk_tempered.glm._objective import Evaluation, Objective, Point

HISTORY = 8
_HALVINGS = 30
_ROUNDING = 1e-11  # relative changes of the bound below this may be noise
_STALL_TOLERANCE = 1e-2  # accepted in place of `tol` once float64 can do no better
_DRIFT = 0.4  # the relative change of q's precision that outdates the history


class Solution(NamedTuple):
    """Where a solver stopped. ``error`` is the step left, in posterior sds."""

    evaluation: Evaluation
    elbo_path: Array
    n_iter: int
    error: float
    converged: bool
    stalled: bool = False


class _Secant(NamedTuple):
    step: Array
    change: Array  # the fall in the gradient along the step
    curvature: float


def solve_newton(
    objective: Objective, start: Point, max_iter: int, tol: float, verbose: int = 0
) -> Solution:
    """Climb until the natural step is shorter than ``tol`` posterior sds."""
    current = first_evaluation(objective, start)
    history: deque[_Secant] = deque(maxlen=HISTORY)
    path, error, stalled = [current.elbo], math.inf, False
    for iteration in iterations(max_iter, "ELBO ascent", verbose):
        gradient = current.gradient.flat()
        direction = _direction(current, gradient, history)
        if iteration == 0:
            direction[-2:] = 0.0  # the scales follow the mean, which has yet to move
        else:
            error = math.sqrt(abs(direction @ gradient))
            if error < tol and (error := remaining_step(current)) < tol:
                break
        better = _line_search(current, direction)
        if better is None:
            stalled = iteration > 0 and not history
            if stalled:
                break
            history.clear()
            continue
        _remember(history, current, better)
        current = better
        path.append(current.elbo)
    else:
        error = remaining_step(current)
    converged = error < tol or (stalled and error < _STALL_TOLERANCE)
    n_iter = max(len(path) - 1, 1)
    return Solution(current, np.array(path), n_iter, error, converged, stalled)


def remaining_step(evaluation: Evaluation) -> float:
    """Return the length of the natural step, in posterior standard deviations."""
    gradient = evaluation.gradient
    return math.sqrt(abs(gradient.flat() @ evaluation.natural(gradient).flat()))


def first_evaluation(objective: Objective, start: Point) -> Evaluation:
    """Evaluate the start, narrowing q for as long as the bound is not finite."""
    family = objective.family
    for inflation in np.geomspace(1e-14, 1e14, 15):
        if (evaluation := objective.evaluate(start)) is not None:
            return evaluation
        diagonal = family.diagonal(start.site, start.mean.shape)
        extra = inflation * (np.abs(diagonal) + objective.prior_precision(start))
        start = start._replace(site=start.site + family.from_diagonal(extra))
    raise ValueError(
        "The ELBO overflows: X, y or the weights are too large for float64. "
        "Rescale them, for instance with StandardScaler."
    )


def _remember(history: deque[_Secant], old: Evaluation, new: Evaluation) -> None:
    """Add a step to the history, or clear it if the step changed the metric."""
    step = new.point.flat() - old.point.flat()
    change = old.gradient.flat() - new.gradient.flat()
    change[-2:] *= new.free_scales
    site_step = (new.point.site - old.point.site) / new.noise_variance
    drift = new.objective.family.relative_size(site_step, new.covariance)
    if step @ change > 0 and drift < _DRIFT and np.abs(step[-2:]).max() < _DRIFT:
        history.append(_Secant(step, change, step @ change))
    else:
        history.clear()


def _direction(at: Evaluation, gradient: Array, history: deque[_Secant]) -> Array:
    """Apply the two-loop recursion around the natural metric."""
    direction, weights = gradient.copy(), []
    for step, change, curvature in reversed(history):
        weights.append(step @ direction / curvature)
        direction -= weights[-1] * change
    direction = at.natural(at.point.like(direction)).flat()
    if history:
        _, change, curvature = history[-1]
        expected = change @ at.natural(at.point.like(change)).flat()
        direction *= curvature / max(curvature, float(expected))
    for step, change, curvature in history:
        direction += (weights.pop() - change @ direction / curvature) * step
    direction[-2:] *= at.free_scales
    return direction


def _line_search(current: Evaluation, direction: Array) -> Evaluation | None:
    """Halve the step until the bound rises."""
    objective, origin = current.objective, current.point.flat()
    slope = direction @ current.gradient.flat()
    if not slope > 0:
        return None
    length = 1.0 / float(np.abs(direction[-2:]).max(initial=1.0))
    for _ in range(_HALVINGS):
        target = origin + length * direction
        target[-2:] = target[-2:].clip(*objective.bounds)
        trial = objective.evaluate(current.point.like(target))
        if trial is not None:
            gain = trial.elbo - current.elbo
            if abs(gain) < _ROUNDING * abs(current.elbo):
                gain = slope + direction @ trial.gradient.flat()  # the trapezoid rule
            if gain > 0:
                return trial
        length /= 2
    return None
