"""The search for the best optimum: which solver to use, and where to start it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import CACHED_ENTRIES
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._elbo.objective import Objective, Point, kappa
from sk_tempered.glm._engines.dense import rounds, sites
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._engines.dense.refine import refine
from sk_tempered.glm._engines.dense.scan import other_maximum
from sk_tempered.glm._engines.dense.updates import by_updates
from sk_tempered.glm._gaussian.covariance import UniformVariance


class Start(NamedTuple):
    """Where a solver is to begin. Without a site it takes the rows' curvature."""

    mean: Array
    parameters: Array
    site: Array | None = None


Solver: TypeAlias = Callable[[Objective, Start], Solution]

_MAX_RESTARTS = 3
_SMALL = 100  # parameters, up to which the rounds save no time
_TALL = 20_000  # rows, from which passes without their variances pay
_ROUGH = 0.003  # posterior sds: about as near as the rounds can come


def make_solver(
    objective: Objective, ascent: NaturalAscent, is_wide: bool = False
) -> Solver:
    """Give ``ascent`` the cheap steps that pay on a problem of this shape."""
    assert objective.rows is not None
    likelihood, n_rows = objective.likelihood, len(objective.rows.targets.y)
    width = objective.rows.coordinates.width
    size, is_dense = likelihood.n_outputs * width, objective.family.is_dense
    if is_dense and likelihood.is_quadratic:
        return partial(_from_sums, ascent)
    if is_dense and likelihood.saturates and objective.summed is None:
        is_cached = width > 50 and n_rows * width <= CACHED_ENTRIES
        if n_rows < 20 * size if likelihood.n_outputs > 1 else is_cached:
            ascent = replace(ascent, improve=refine)
    if not is_dense:
        return partial(_from_rows, ascent)
    is_tall = n_rows >= max(30 * size, _TALL)
    if likelihood.n_outputs > 1 and not is_tall:
        has_rounds = objective.summed is None and size > _SMALL
        return partial(_in_rounds if has_rounds else _from_rows, ascent)
    # Weighted rows count as their copies would, so that both take the same steps.
    targets = objective.rows.targets
    has_enough = not is_wide and targets.copies @ (targets.weight > 0) >= 2 * size
    if is_tall or (likelihood.has_density and has_enough):
        return partial(_by_updates, is_tall, ascent)
    return partial(_from_rows, ascent)


def search(
    solver: Solver, objective: Objective, cold: Start, warm: Start | None
) -> Solution:
    """Climb, and start again for as long as a higher optimum is in sight."""
    is_warm = warm is not None and not _diverges(objective, warm, cold)
    best = solver(objective, warm if warm and is_warm else cold)
    for _ in range(_MAX_RESTARTS):
        for changed, start in _restarts(objective, best.evaluation, cold):
            other = solver(changed, start)
            if other.stalled and not other.converged:
                continue  # its bound may be all rounding errors
            if other.evaluation.elbo > best.evaluation.elbo + 1e-3:
                best, objective = other, changed
                break
        else:
            break
    return best


def _restarts(
    objective: Objective, final: Evaluation, cold: Start
) -> Iterator[tuple[Objective, Start]]:
    """Yield the problems and starts that may lead higher than ``final``."""
    (mean, site, parameters), sums = final.point, final.sums
    relaxed = final.likelihood.relaxed(sums.score, sums.weight, sums.trace)
    # Summed rows lack the digits of tiny residuals.
    if relaxed and objective.summed is None and not _is_shrinkage(final):
        yield replace(objective, likelihood=relaxed), Start(mean, parameters, site)
    if (log_factor := other_maximum(final)) is not None:
        prior = final.prior.dilated(log_factor)
        parameters = np.append(prior.parameters, final.likelihood.parameters)
        yield objective, Start(cold.mean, parameters)


def _is_shrinkage(at: Evaluation) -> bool:
    """Tell whether residuals are the prior's work, and would vanish with the noise."""
    sums = at.sums
    removable = np.vdot(sums.gradient, at.family.apply(at.covariance, sums.gradient))
    return bool(removable > 0.01 * (sums.score[0] + sums.weight - sums.trace))


def _diverges(objective: Objective, warm: Start, cold: Start) -> bool:
    """Tell whether an old mean fits the new rows ten times worse than no slopes do."""
    if objective.likelihood.is_quadratic:  # one Newton step mends any start
        return False
    new_rows, certain = replace(objective, summed=None), _uniform(warm, 0.0)
    likelihood = objective.at(warm.parameters)[1]
    old, plain = (
        new_rows.sums(likelihood, start.mean, certain, curvature=False).value
        for start in (warm, cold)
    )
    return not old > plain - 9.0 * abs(plain)


def _from_sums(ascent: NaturalAscent, objective: Objective, start: Start) -> Solution:
    point = Point(start.mean, np.empty(0), start.parameters)
    return sites.solve_exactly(ascent, objective, point)


def _from_rows(ascent: NaturalAscent, objective: Objective, start: Start) -> Solution:
    return ascent(objective, _with_site(objective, start))


def _by_updates(
    is_tall: bool, ascent: NaturalAscent, objective: Objective, start: Start
) -> Solution:
    if is_tall and start.site is None:
        point = sites.approach(
            objective, Point(start.mean, np.empty(0), start.parameters)
        )
    else:
        point = _with_site(objective, start)
    # A pass without the curvature is cheap for one output, as its variances are kept.
    improve = sites.best_mean if len(start.mean) == 1 else None
    return by_updates(ascent, objective, point, improve, is_tall)


def _in_rounds(ascent: NaturalAscent, objective: Objective, start: Start) -> Solution:
    tol = max(ascent.tol, _ROUGH)
    point, path = rounds.approach(objective, *start, tol, ascent.max_iter - 1)
    return ascent.after(path, objective, point)


def _with_site(objective: Objective, start: Start) -> Point:
    mean, parameters, site = start
    if site is None:
        likelihood = objective.at(parameters)[1]
        curvature = objective.sums(likelihood, mean, _uniform(start, 1.0)).curvature
        site = curvature / kappa(likelihood)
    return Point(mean, site, parameters)


def _uniform(start: Start, variance: float) -> UniformVariance:
    return UniformVariance(variance, len(start.mean))
