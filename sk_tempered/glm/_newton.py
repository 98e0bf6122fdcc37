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
_STALL_TOLERANCE = 0.1  # accepted in place of `tol` once float64 can do no better
_DRIFT = 0.2  # the relative change of q that outdates the history


class Solution(NamedTuple):
    """Where a solver stopped. ``error`` is the step left, in posterior sds."""

    evaluation: Evaluation
    elbo_path: Array
    n_iter: int
    error: float
    converged: bool
    stalled: bool = False


class _Secant(NamedTuple):
    step: Point
    change: Point  # the fall in the gradient along the step
    residual: Point  # the same fall, in the residual
    curvature: float


def solve_newton(
    objective: Objective, start: Point, max_iter: int, tol: float, verbose: int = 0
) -> Solution:
    """Climb until the natural step is shorter than ``tol`` posterior sds."""
    current = first_evaluation(objective, start)
    history: deque[_Secant] = deque(maxlen=HISTORY)
    path, stalled = [current.elbo], False
    for iteration in iterations(max_iter, "ELBO ascent", verbose):
        direction = _direction(current, history)
        if iteration == 0:  # the scales follow the mean, which has yet to move
            direction.log_scales[:] = 0.0
        better = _line_search(current, direction)
        if better is None:
            stalled = iteration > 0 and not history
            if stalled or remaining_step(current) < tol:
                break
            history.clear()
            continue
        previous, current = current, better
        path.append(current.elbo)
        if remaining_step(current) < tol:
            break
        _remember(history, previous, current)
    error = remaining_step(current)
    converged = error < tol or (stalled and error < _STALL_TOLERANCE)
    n_iter = max(len(path) - 1, 1)
    return Solution(current, np.array(path), n_iter, error, converged, stalled)


def remaining_step(evaluation: Evaluation) -> float:
    """Return the length of the natural step, in posterior standard deviations."""
    step = evaluation.natural(evaluation.residual)
    return math.sqrt(abs(step.dot(evaluation.gradient)))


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
    """Add a step to the history, first dropping what a change of q has outdated."""
    step = new.point.minus(old.point)
    squared = np.vdot(step.site, old.covariance - new.covariance)
    freedom = np.vdot(new.point.site, new.covariance) + 1e-300
    drift = max(abs(squared / freedom) ** 0.5, *abs(step.log_scales) / 2)
    if drift > _DRIFT:
        history.clear()
    if drift > (1.0 if new.objective.refines else 0.3):  # too long to be a secant
        return
    fall = old.residual.minus(new.residual)
    fall.log_scales[~new.free_scales] = 0.0
    # Both ends are measured in the new metric, lest its drift pass for curvature.
    change = fall._replace(site=new.lower(fall.site))
    if (curvature := step.dot(change)) > 0:
        history.append(_Secant(step, change, fall, curvature))
    else:
        history.clear()


def _direction(at: Evaluation, history: deque[_Secant]) -> Point:
    """Apply the two-loop recursion around the natural step."""
    gradient, residual, weights = at.gradient, at.residual, []
    for secant in reversed(history):
        weights.append(secant.step.dot(gradient) / secant.curvature)
        gradient = gradient.plus(-weights[-1], secant.change)
        residual = residual.plus(-weights[-1], secant.residual)
    direction = at.natural(residual)
    if history:
        last = history[-1]
        expected = last.change.dot(at.natural(last.residual))
        if expected > last.curvature:
            direction = direction.plus(last.curvature / expected - 1.0, direction)
    for step, change, _, curvature in history:
        direction = direction.plus(
            weights.pop() - change.dot(direction) / curvature, step
        )
    return direction._replace(log_scales=direction.log_scales * at.free_scales)


def _line_search(current: Evaluation, direction: Point) -> Evaluation | None:
    """Halve the step until the bound rises."""
    objective, slope = current.objective, direction.dot(current.gradient)
    if not slope > 0:
        return None
    length = 1.0 / float(np.abs(direction.log_scales).max(initial=1.0))
    for _ in range(_HALVINGS):
        target = current.point.plus(length, direction)
        target.log_scales[:] = target.log_scales.clip(*objective.bounds)
        trial = objective.evaluate(target)
        if trial is not None:
            gain = trial.elbo - current.elbo
            if abs(gain) < _ROUNDING * abs(current.elbo):
                gain = slope + direction.dot(trial.gradient)  # the trapezoid rule
            if gain > 0:
                return trial
        length /= 2
    return None
