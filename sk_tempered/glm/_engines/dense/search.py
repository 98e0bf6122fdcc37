"""The search for the best optimum: which solver to use, and where to start it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import CACHED_ENTRIES
from sk_tempered.glm._elbo.evaluation import Evaluation, evaluate
from sk_tempered.glm._elbo.objective import Objective, Point, kappa
from sk_tempered.glm._engines.dense import rounds, sites
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._engines.dense.refine import refine
from sk_tempered.glm._engines.dense.scan import other_maximum
from sk_tempered.glm._gaussian.covariance import UniformVariance


class Start(NamedTuple):
    """Where a solver is to begin. Without a site it takes the rows' curvature."""

    mean: Array
    parameters: Array
    site: Array | None = None


Solver: TypeAlias = Callable[[Objective, Start], Solution]

_MAX_RESTARTS = 3
_SMALL = 100  # parameters, up to which the rounds save no time
_ROUGH = 0.003  # posterior sds: about as near as the rounds can come


def make_solver(objective: Objective, ascent: NaturalAscent) -> Solver:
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
    if is_dense and n_rows >= max(30 * size, 5000):
        settle = sites.settle if likelihood.n_outputs == 1 else None
        ascent = replace(ascent, leap=partial(sites.leap, ascent.tol), settle=settle)
    elif is_dense and likelihood.n_outputs > 1 and objective.summed is None:
        return partial(_in_rounds if size > _SMALL else _from_rows, ascent)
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
    if relaxed and objective.summed is None:  # sums lack the digits of tiny residuals
        yield replace(objective, likelihood=relaxed), Start(mean, parameters, site)
    if (log_factor := other_maximum(final)) is not None:
        prior = final.prior.dilated(log_factor)
        parameters = np.append(prior.parameters, final.likelihood.parameters)
        yield objective, Start(cold.mean, parameters)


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
    mean, parameters, site = start
    if site is not None:
        return ascent(objective, Point(mean, site, parameters))
    if ascent.leap is not None:
        point = Point(mean, np.empty(0), parameters)
        return ascent(objective, sites.approach(objective, point))
    likelihood = objective.at(parameters)[1]
    site = objective.sums(likelihood, mean, _uniform(start, 1.0)).curvature
    return ascent(objective, Point(mean, site / kappa(likelihood), parameters))


def _in_rounds(ascent: NaturalAscent, objective: Objective, start: Start) -> Solution:
    tol = max(ascent.tol, _ROUGH)
    point, path = rounds.approach(objective, *start, tol, ascent.max_iter - 1)
    final = evaluate(objective, point)
    if final is not None and (error := ascent.remaining_step(final)) < ascent.tol:
        solution = Solution(final, np.array([final.elbo]), 0, error, True)
    else:
        solution = replace(ascent, max_iter=ascent.max_iter - len(path))(
            objective, point
        )
    # The rounds' bounds are rough, so one that they didn't truly pass is left out.
    climbed = [elbo for elbo in path if elbo < solution.elbo_path[0]]
    whole = np.append(climbed, solution.elbo_path)
    return solution._replace(elbo_path=whole, n_iter=max(len(whole) - 1, 1))


def _uniform(start: Start, variance: float) -> UniformVariance:
    return UniformVariance(variance, len(start.mean))
