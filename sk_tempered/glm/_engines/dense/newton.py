"""The deterministic solver: natural-gradient ascent, accelerated by L-BFGS.

The plain natural step oscillates or creeps when classes are nearly separable, because
the mean and the covariance then pull on each other. Limited-memory BFGS, with that step
as its preconditioner, learns the coupling. Every quantity is invariant to linear maps
of the coefficients that the family allows, so column scales don't matter.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered.glm._elbo.evaluation import Evaluation, Improve, evaluate
from sk_tempered.glm._elbo.objective import Objective, Point

HISTORY = 8
_HALVINGS = 30
_STALL_TOLERANCE = 0.1  # accepted in place of `tol` once float64 can do no better
_DRIFT = 0.2  # the relative change of q that outdates the history
_INFLATIONS = np.geomspace(1e-14, 1e14, 15)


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


@dataclass(frozen=True)
class NaturalAscent:
    """Climbs until the natural step is shorter than ``tol`` posterior sds.

    ``improve`` moves each trial point before it is evaluated.
    """

    max_iter: int
    tol: float
    verbose: int = 0
    improve: Improve | None = None

    def __call__(self, objective: Objective, start: Point) -> Solution:
        current = self._first_evaluation(objective, start)
        history: deque[_Secant] = deque(maxlen=HISTORY)
        path, stalled = [current.elbo], False
        error = self.remaining_step(current)
        for iteration in iterations(self.max_iter, "ELBO ascent", self.verbose):
            if error < self.tol:
                break
            direction = self._direction(current, history)
            if iteration == 0 and self.improve is None:
                direction.parameters[:] = 0.0  # the mean has yet to move
            better = self._line_search(current, direction)
            if stalled := better is None and iteration > 0 and not history:
                break
            self._remember(history, current, better)
            if better is not None:
                current, error = better, self.remaining_step(better)
                path.append(current.elbo)
        converged = error < self.tol or (stalled and error < _STALL_TOLERANCE)
        n_iter = max(len(path) - 1, 1)
        return Solution(current, np.array(path), n_iter, error, converged, stalled)

    def after(self, path: list[float], objective: Objective, start: Point) -> Solution:
        """Go on from where another method came, by a ``path`` of rough bounds."""
        solution = replace(self, max_iter=self.max_iter - len(path))(objective, start)
        passed = [elbo for elbo in path if elbo < solution.elbo_path[0]]
        whole = np.append(passed, solution.elbo_path)
        return solution._replace(elbo_path=whole, n_iter=max(len(whole) - 1, 1))

    def remaining_step(self, at: Evaluation) -> float:
        """Return the length of the natural step, in posterior standard deviations."""
        return math.sqrt(abs(self._natural(at, _residual(at)).dot(at.gradient)))

    def _natural(self, at: Evaluation, residual: Point) -> Point:
        """Turn a residual into a step.

        From the bound's own residual this makes Newton's step for the mean, moves the
        site to the likelihood's curvature, and updates the scales as MacKay does.
        """
        # An improved mean is already near its best, and not worth a factorisation.
        inverse_hessian = at.covariance if self.improve else at.inverse_curvature
        return Point(
            at.mean_step(inverse_hessian, residual.mean),
            residual.site,
            residual.parameters * at.is_free / at.information,
        )

    def _first_evaluation(self, objective: Objective, start: Point) -> Evaluation:
        """Evaluate the start, narrowing q for as long as the bound is not finite."""
        family, precision = (
            objective.family,
            objective.at(start.parameters)[0].precision(),
        )
        for inflation in _INFLATIONS:
            evaluation = evaluate(objective, start, self.improve)
            if evaluation is not None:
                return evaluation
            diagonal = family.diagonal(start.site, start.mean.shape)
            extra = inflation * (np.abs(diagonal) + precision)
            start = start._replace(site=start.site + family.from_diagonal(extra))
        raise ValueError(
            "The ELBO overflows: X, y or the weights are too large for float64. "
            "Rescale them, for instance with StandardScaler."
        )

    def _remember(
        self, history: deque[_Secant], old: Evaluation, new: Evaluation | None
    ) -> None:
        """Add a step to the history, first dropping what has become outdated."""
        if new is None:
            history.clear()
            return
        step = new.point.minus(old.point)
        squared = np.vdot(step.site, old.covariance - new.covariance)
        freedom = np.vdot(new.point.site, new.covariance) + 1e-300
        moved = np.abs(step.parameters).max(initial=0.0)
        drift = max(abs(squared / freedom) ** 0.5, moved / 2)
        if drift > _DRIFT:
            history.clear()
        if drift > (1.0 if self.improve else 0.3):  # too long to be a secant
            return
        fall = _residual(old).minus(_residual(new))
        fall.parameters[~new.is_free] = 0.0
        # Both ends use the new metric, or its drift would pass for curvature.
        change = fall._replace(site=new.fisher_product(fall.site))
        if (curvature := step.dot(change)) > 0:
            history.append(_Secant(step, change, fall, curvature))
        else:
            history.clear()

    def _direction(self, at: Evaluation, history: deque[_Secant]) -> Point:
        """Apply the two-loop recursion around the natural step."""
        gradient, residual, weights = at.gradient, _residual(at), []
        for secant in reversed(history):
            weights.append(secant.step.dot(gradient) / secant.curvature)
            gradient = gradient.plus(-weights[-1], secant.change)
            residual = residual.plus(-weights[-1], secant.residual)
        direction = self._natural(at, residual)
        if history:
            last = history[-1]
            expected = last.change.dot(self._natural(at, last.residual))
            if expected > last.curvature:
                direction = direction.plus(last.curvature / expected - 1.0, direction)
        for step, change, _, curvature in history:
            direction = direction.plus(
                weights.pop() - change.dot(direction) / curvature, step
            )
        return direction._replace(parameters=direction.parameters * at.is_free)

    def _line_search(self, current: Evaluation, direction: Point) -> Evaluation | None:
        """Halve the step until the bound rises."""
        if not direction.dot(current.gradient) > 0:
            return None
        length = 1.0 / float(np.abs(direction.parameters).max(initial=1.0))
        for _ in range(_HALVINGS):
            target = current.point.plus(length, direction)
            if (trial := self._if_higher(current, target)) is not None:
                return trial
            length /= 2
        return None

    def _if_higher(self, current: Evaluation, target: Point) -> Evaluation | None:
        objective = current.objective
        target = target._replace(parameters=target.parameters.clip(*objective.bounds))
        if (trial := evaluate(objective, target, self.improve)) is None:
            return None
        gain = trial.elbo - current.elbo
        if abs(gain) < current.rounding:  # the trapezoid rule then knows better
            step = trial.point.minus(current.point)
            gain = step.dot(current.gradient) + step.dot(trial.gradient)
        return trial if gain > 0 else None


def _residual(at: Evaluation) -> Point:
    """Return the gradient, with the site's part left as the step that it stands for."""
    return at.gradient._replace(site=at.site_step)
