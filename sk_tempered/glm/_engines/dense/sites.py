"""Solving with the rows' Gaussian sites in place of the rows, in the full family.

Given the sites, q has a closed form and only the hyperparameters need a search, which
makes no pass. That solves a quadratic likelihood outright, and saves passes on others.
"""

from dataclasses import replace

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._elbo.objective import Candidate, Objective, Point, kappa
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._engines.dense.refine import descend
from sk_tempered.glm._engines.dense.updates import by_updates
from sk_tempered.glm._gaussian.covariance import UniformVariance

_MAX_STEPS = 100
_MAX_ROUNDS = 6
_MEAN_STEPS = 8
_NEAR = 0.1  # the squared error per coefficient, in sds, left to Newton's step
_FLAT = 1e-3  # the degrees of freedom below which a hyperparameter is on a plateau
_LEVEL = 1e-6  # a slope there whose sign is up to rounding
_FAR = 1e5  # the variance ratio of signal to noise beyond which sums lose digits


def solve_exactly(
    solver: NaturalAscent, objective: Objective, start: Point
) -> Solution:
    """Solve a quadratic likelihood, in one pass unless the fit is nearly exact."""
    for _ in range(3):
        sites = _expand(objective, start, 0.0)
        solution = solve_sites(solver, objective.with_sites(sites), start)
        final, start = solution.evaluation, solution.evaluation.point
        curvatures = final.family.diagonal(final.sums.curvature, start.mean.shape)
        if (
            np.vdot(curvatures, (start.mean - sites.mean) ** 2)
            < _FAR * final.sums.weight
        ):
            break
    return _off_the_plateau(solver, solution)


def _off_the_plateau(solver: NaturalAscent, solution: Solution) -> Solution:
    """End at one place where a noise vanishes because every row is interpolated.

    The bound is flat there, so where the solver stops is up to rounding. Ten times the
    floor is as good as anywhere, and leaves the covariance better conditioned.
    """
    final, first = solution.evaluation, len(solution.evaluation.prior.parameters)
    low, high = final.likelihood.bounds
    is_flat = (final.information[first:] < _FLAT) & (low < high)
    is_flat &= final.gradient.parameters[first:] < _LEVEL
    if not (solution.converged and is_flat.any()):
        return solution
    low = np.minimum(low + is_flat * np.log(10.0), high)
    values = np.where(is_flat, low, final.likelihood.parameters)
    likelihood = replace(final.likelihood, bounds=np.array([low, high]))
    start = final.point._replace(parameters=np.append(final.prior.parameters, values))
    return solve_sites(solver, replace(final.objective, likelihood=likelihood), start)


def solve_sites(solver: NaturalAscent, objective: Objective, start: Point) -> Solution:
    """Solve an objective that has only summed rows, from these hyperparameters."""
    assert objective.summed is not None
    sites = objective.summed
    site = sites.sums.curvature / kappa(objective.likelihood.at(sites.parameters))
    exact, start = replace(solver, improve=best_mean), start._replace(site=site)
    if objective.likelihood.is_quadratic:
        return exact(objective, start)
    return by_updates(exact, objective, start, best_mean)


def approach(objective: Objective, start: Point) -> Point:
    """Come near the optimum of very many rows, without computing their variances.

    Those are tiny and nearly alike, so their average stands in. Steps of the mean then
    cost a product with a vector, and only a few passes need the curvature.
    """
    solver = NaturalAscent(_MAX_STEPS, 0.01)
    objective = replace(objective, is_rough=True)
    # A smooth likelihood needs no variance to start with, but a hinge's kink does.
    variance = 0.01 if objective.likelihood.has_density else 1.0
    for _ in range(_MAX_ROUNDS):
        sites = _expand(objective, start, variance)
        found = solve_sites(solver, objective.with_sites(sites), start).evaluation
        step = found.point.mean - start.mean
        if np.vdot(step, found.family.apply(found.sums.curvature, step)) < step.size:
            return found.point
        mean, variance = _move_mean(objective, found, sites, variance)
        start = found.point._replace(mean=mean)
    return start


def _move_mean(
    objective: Objective, q: Evaluation, sites: Quadratic, variance: float
) -> tuple[Array, float]:
    """Climb from the sites' mean, with q's covariance as the preconditioner.

    Return the new mean and the rows' average variance there. That is q's degrees of
    freedom over their total curvature, which each pass measures afresh.
    """
    origin, root = sites.mean, q.family.root(q.covariance)
    sums = sites.expected(q.family, q.likelihood, origin, sites.sums.trace)
    best = np.inf

    def loss(z: Array) -> tuple[float, Array]:
        nonlocal sums, variance, best
        mean = origin + (root @ z).reshape(origin.shape)
        if z.any():
            stand_in = UniformVariance(variance, len(mean))
            sums = objective.sums(q.likelihood, mean, stand_in, curvature=False)
        pull = q.prior_precision * (mean - q.prior.mean)
        # Half the trace undoes the stand-in's own effect on the value, to first order.
        value = 0.5 * (np.vdot(pull, mean - q.prior.mean) - sums.trace) - sums.value
        if value < best and sums.trace > 0:
            best, variance = value, min(variance * q.sums.trace / sums.trace, 1.0)
        slope = (pull - sums.gradient).ravel() @ root
        return value, slope * (slope @ slope > _NEAR * len(slope))

    with np.errstate(all="ignore"):
        z = descend(loss, np.zeros(origin.size), _MEAN_STEPS)
    return origin + (root @ z).reshape(origin.shape), variance


def _expand(objective: Objective, at: Point, variance: float) -> Quadratic:
    likelihood = objective.at(at.parameters)[1]
    sums = objective.sums(likelihood, at.mean, UniformVariance(variance, len(at.mean)))
    return Quadratic(at.mean, likelihood.parameters, sums)


def best_mean(objective: Objective, start: Candidate) -> Candidate:
    """Take Newton's step, which lands on the optimum of a quadratic."""
    mean, prior = start.point.mean, start.prior
    sums = objective.sums(start.likelihood, mean, start.of_rows, curvature=False)
    slope = sums.gradient - prior.precision() * (mean - prior.mean)
    best = mean + objective.family.apply(start.covariance, slope)
    return start._replace(point=start.point._replace(mean=best))
