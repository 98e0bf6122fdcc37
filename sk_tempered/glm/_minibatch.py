"""The stochastic solver, applied to a generalised linear model's objective."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._validation import make_generator
from sk_tempered.glm._blocks import Block
from sk_tempered.glm._families import Full
from sk_tempered.glm._newton import Solution, remaining_step
from sk_tempered.glm._objective import Evaluation, Point
from sk_tempered.glm._rows import LocalRows, Targets
from sk_tempered.glm._settings import Settings
from sk_tempered.glm._sgd import (
    DEFAULT_STEPS,
    STATIONARY,
    AveragedSGD,
    Gaussian,
    stationarity,
)

#: The root-mean-square error per parameter, in posterior sds, that counts as converged.
_TOLERANCE = 0.1


def solve_sgd(pilot: Evaluation, origin: Array, settings: Settings) -> Solution:
    """Run averaged SGD at the pilot's scales, from its q or plainly from ``origin``."""
    rows, family = pilot.objective.rows, pilot.objective.family
    assert isinstance(rows, LocalRows)
    rule, n_steps = settings.step_rule, settings.max_iter or DEFAULT_STEPS
    rng = make_generator(settings.random_state)
    if isinstance(family, Full):
        factor = np.linalg.cholesky(pilot.covariance)
    else:
        factor = np.sqrt(pilot.covariance).ravel()
    mean = origin if rule.preconditioner is None else pilot.point.mean

    def exact_gradient(points: Array) -> Array:
        return _joint_gradient(pilot, rows, 1.0, points)

    def batch_gradient(points: Array) -> Array:
        return _joint_gradient(pilot, *next(batches), points)

    batches = _batches(rows, settings.batch_size, rng)
    sgd = AveragedSGD(
        exact_gradient, Gaussian(mean.ravel(), factor), family, rule, n_steps, rng
    )
    final = _evaluate(pilot, sgd.to_parameters(sgd.start))
    path = [-math.inf if final is None else final.elbo]
    for average in sgd.averages(batch_gradient, settings.verbose):
        final = _evaluate(pilot, average)
        path.append(-math.inf if final is None else final.elbo)
    ruined = sgd.step > sgd.safe_step and path[-1] < path[0] - mean.size
    if final is None or ruined:
        raise sgd.divergence()
    if len(mean) > 1:
        # The draws see the softmax itself, whose optimum isn't the bound's.
        error = stationarity(exact_gradient, average, family, rng)
        converged = error < STATIONARY
    else:
        error = remaining_step(final) / math.sqrt(mean.size + final.point.site.size / 2)
        converged = error < _TOLERANCE
    return Solution(final, np.array(path), n_steps, error, converged)


def _batches(
    rows: LocalRows, size: int | None, rng: np.random.Generator
) -> Iterator[tuple[LocalRows, float]]:
    """Yield batches, reshuffled at each epoch, with the factor that scales them up."""
    n_rows = rows.X.shape[0]
    if size is None or size >= n_rows:
        yield from repeat((rows, 1.0))
        return
    count = math.ceil(n_rows / size)
    while True:
        for index in np.array_split(rng.permutation(n_rows), count):
            yield rows.take(index), float(count)


def _joint_gradient(
    pilot: Evaluation, rows: LocalRows, factor: float, points: Array
) -> Array:
    objective = pilot.objective
    means = points.reshape(len(points), *pilot.point.mean.shape)

    def block_gradient(block: Block, targets: Targets) -> Array:
        predictors = block.times(np.concatenate(means)) + targets.offset
        slopes = [
            objective.likelihood.gradient(targets.y, predictor)
            for predictor in predictors.reshape(*means.shape[:2], -1)
        ]
        return block.transposed_times(np.concatenate(slopes) * targets.weight)

    gradient = factor * objective.alpha * rows.sum(block_gradient).reshape(means.shape)
    if (memory := objective.memory) is not None:
        gradient += [memory.gradient(objective.family, mean) for mean in means]
    return (gradient / pilot.noise_variance - pilot.prior * means).reshape(points.shape)


def _evaluate(pilot: Evaluation, q: Gaussian) -> Evaluation | None:
    """Return the exact bound at ``q`` and the pilot's scales."""
    objective, (mean, site, log_scales) = pilot.objective, pilot.point
    family = objective.family
    try:
        precision, _ = family.invert(q.covariance().reshape(site.shape))
    except np.linalg.LinAlgError:
        return None
    site = (precision - family.from_diagonal(pilot.prior)) * pilot.noise_variance
    point = Point(q.mean.reshape(mean.shape), site, log_scales)
    return replace(objective, refines=False).evaluate(point)
