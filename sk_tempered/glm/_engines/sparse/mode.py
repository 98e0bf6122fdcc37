"""The most probable variances, by Fisher scoring with BFGS corrections."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered.glm._engines.sparse.evidence import Evidence, Point
from sk_tempered.glm._engines.sparse.quadrature import Quadrature

_MAX_STEP = 1.5  # in any parameter: a factor of 4.5 in an sd
_MAX_HALVINGS = 12
_HISTORY = 16
_NEGLIGIBLE_ERROR, _NEGLIGIBLE_TOTAL = 0.002, 0.1  # in sds: for each effect, or in all

#: q is refitted to within this share of the step that the variances take.
_INEXACTNESS = 0.05

#: Quadrature is worth its time if it moves a log-sd by this much, and by this share of
#: its posterior sd. A finer rule is, if it has this many times the nodes.
_NOTABLE_STEP, _NOTABLE_SHARE, _NOTABLY_FINER = 0.01, 0.05, 1.2


class Mode(NamedTuple):
    """Where the search ended."""

    point: Point
    gradient: Array
    curvature: Array
    free: Array  # the parameters that no bound holds
    path: list[float]
    error: float  # in posterior sds per effect
    stalled: bool

    def is_within(self, tol: float) -> bool:
        """Tell whether it converged, or came as near as matters before it stalled."""
        size = len(self.point.fit.q.mean) ** 0.5
        negligible = max(_NEGLIGIBLE_ERROR, _NEGLIGIBLE_TOTAL / size)
        return self.error <= max(tol, self.stalled * negligible)


def find_mode(
    evidence: Evidence, point: Point, tol: float, max_iter: int, verbose: int = 0
) -> Mode:
    """Climb until neither the variances nor q would move by ``tol`` sds per effect."""
    size = len(point.fit.q.mean) ** 0.5
    gradient, information = evidence.derivatives(point)
    secants: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY)
    path, stalled = [point.log_density], False
    for iteration in iterations(max_iter, "Variances", verbose):
        low, high = evidence.bounds
        free = np.where(gradient > 0, point.parameters < high, point.parameters > low)
        curvature, step = _corrected(information, secants), np.zeros(len(free))
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
        length, largest = abs(float(step @ gradient)) ** 0.5, np.abs(step).max()
        error = max(length, point.fit.error) / size
        if error <= tol or iteration == max_iter - 1:
            break
        tolerance = min(max(_INEXACTNESS * length, 0.25 * tol * size), 1.0)
        step *= _MAX_STEP / max(largest, _MAX_STEP)
        better = _line_search(evidence, point, step, tolerance)
        if better is None:
            if stalled := not secants:
                break
            secants.clear()
            continue
        before, (gradient, information) = gradient, evidence.derivatives(better)
        if length > 2.0 * point.fit.error:  # or the old gradient is too rough to use
            secants.append((better.parameters - point.parameters, before - gradient))
        point = better
        path.append(point.log_density)
    return Mode(point, gradient, curvature, free, path, error, stalled)


def refine(evidence: Evidence, mode: Mode) -> tuple[Evidence, Point] | None:
    """Return an evidence with quadrature, or with more nodes, if the mode needs it."""
    if evidence.likelihood.is_quadratic:
        return None
    point, before = mode.point, evidence.quadrature
    roots = evidence.conditional(point.parameters).roots
    quadrature = Quadrature(evidence.design, point.fit.q, roots)
    if before and quadrature.orders.mean() < _NOTABLY_FINER * before.orders.mean():
        return None
    finer = replace(evidence, quadrature=quadrature)
    if (start := finer.move(point, point.parameters, np.inf)) is None:
        return None
    if before and point.fit.terms.rounding > _NOTABLE_SHARE:  # the rule's own error
        return finer, start
    change = (finer.derivatives(start)[0] - mode.gradient)[mode.free]
    step = np.linalg.solve(mode.curvature[np.ix_(mode.free, mode.free)], change)
    is_notable = (
        np.abs(step).max() > _NOTABLE_STEP and step @ change > _NOTABLE_SHARE**2
    )
    return (finer, start) if is_notable else None


def _corrected(information: Array, secants: Iterable[tuple[Array, Array]]) -> Array:
    """Make the curvature agree with how the gradient fell along recent steps."""
    for step, fall in secants:
        expected = information @ step
        if (along := step @ expected) <= 0:
            continue
        # Powell's damping keeps the curvature positive.
        if step @ fall < 0.2 * along:
            share = 0.8 * along / (along - step @ fall)
            fall = share * fall + (1.0 - share) * expected
        information = information - np.outer(expected, expected) / along
        information += np.outer(fall, fall) / (step @ fall)
    return information


def _line_search(
    evidence: Evidence, point: Point, step: Array, tolerance: float
) -> Point | None:
    floor = point.log_density - point.fit.terms.rounding
    for halvings in range(_MAX_HALVINGS):
        share = 0.5**halvings
        trial = evidence.move(point, point.parameters + share * step, share * tolerance)
        if trial is not None and trial.log_density >= floor:
            return trial
    return None
