"""The search for the best optimum: where to start, and when to stop or restart.

At given scales the bound is concave. In the learned scales it need not be.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._families import Full
from sk_tempered.glm._newton import Solution, solve_newton
from sk_tempered.glm._objective import Objective, Point
from sk_tempered.glm._rows import Targets
from sk_tempered.glm._scales import Scales
from sk_tempered.glm._settings import Settings

Climb: TypeAlias = Callable[[Objective, Point], Solution]

_DEFAULT_NEWTON_STEPS = 2000
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


def climber(settings: Settings, objective: Objective, width: int) -> Climb:
    """Set up the deterministic solver, which for ``"sgd"`` only finds a start."""
    if settings.solver == "sgd":
        learns_scales = (objective.bounds[0] < objective.bounds[1]).any()
        tol = 1e-2 if learns_scales else 2.0
        return partial(solve_newton, max_iter=_DEFAULT_NEWTON_STEPS, tol=tol)
    # The tolerance is per coefficient. It widens with the pairs of classes, because
    # the last steps of a softmax fit are slow and hardly move its predictions.
    n_outputs = objective.likelihood.n_outputs
    n_pairs = min(max(n_outputs * (n_outputs - 1) // 2, 1), 50)
    tol = settings.tol * (n_outputs * width) ** 0.5 * n_pairs
    max_iter = settings.max_iter or _DEFAULT_NEWTON_STEPS
    return partial(solve_newton, max_iter=max_iter, tol=tol, verbose=settings.verbose)


def start_at(objective: Objective, mean: Array, log_scales: Array) -> Point:
    """Start from a mean, with the curvature there as the site."""
    site = objective.data_sums(mean, None).curvature
    if objective.memory is not None:
        site = site + objective.memory.sums.curvature
    return Point(mean, site, log_scales)


def start_from_subset(
    objective: Objective, targets: Targets, origin: Array, log_scales: Array
) -> Point | None:
    """Fit a few of very many rows, which usually saves passes over them all."""
    n_rows, size = len(targets.y), max(50 * origin.size, 5000)
    if n_rows < 8 * size or not isinstance(objective.family, Full):
        return None
    # Multiples of the golden ratio spread evenly, and follow no period in the rows.
    index = np.unique((np.arange(size) * _GOLDEN % 1 * n_rows).astype(np.intp))
    if not targets.weight[index].any():
        return None
    small = replace(objective, rows=objective.rows.take(index), refines=False)
    found = solve_newton(small, start_at(small, origin, log_scales), 20, 1.0).evaluation
    # A prior scale that the few rows can't detect may collapse, so it starts anew.
    log_scales = np.array([log_scales[0], found.point.log_scales[1]])
    # The subset may lack a rare column, so the curvature comes from all the rows.
    site = objective.data_sums(found.point.mean, found.spread).curvature
    return Point(found.point.mean, site, log_scales)


def search(
    climb: Climb,
    objective: Objective,
    scales: Scales,
    origin: Array,
    warm: Point | None,
) -> Solution:
    """Climb from ``warm`` or from the mean ``origin``, and again if that may pay."""
    if warm is None or _is_lost(objective, warm, origin):
        warm = start_at(objective, origin, scales.start)
    best = climb(objective, warm)

    # Columns in mixed units give a maximum for each unit. A small prior scale may be
    # one that silences the narrowest columns.
    if best.evaluation.point.log_scales[0] < scales.second_start[0] - math.log(10):
        other = climb(objective, start_at(objective, origin, scales.second_start))
        if other.evaluation.elbo > best.evaluation.elbo + 1e-3:
            best = other

    # The noise's floor is there for exact fits. Faint but real noise may go below it.
    final, (floor, ceiling) = best.evaluation, objective.bounds[:, 1]
    on_floor = final.point.log_scales[1] <= floor < ceiling
    if on_floor and (share := final.residual_share()) > 1e-8:
        bounds = objective.bounds.copy()
        bounds[0, 1] += 0.5 * math.log(share) - 1.0
        best = climb(replace(objective, bounds=bounds), final.point)
    return best


def _is_lost(objective: Objective, warm: Point, origin: Array) -> bool:
    """Tell whether the old mean fits the new rows ten times worse than no slopes do."""
    if not objective.likelihood.explosive:
        return False
    terms = (objective.terms(mean, None) for mean in (warm.mean, origin))
    old, plain = (objective.rows.sum(each.value) for each in terms)
    return not (np.isfinite(old) and old > 10 * plain)
