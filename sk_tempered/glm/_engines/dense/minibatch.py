"""The stochastic solver, applied to a generalised linear model's objective."""

import math
from collections.abc import Iterator
from itertools import repeat

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.validation import make_generator
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._elbo.evaluation import Evaluation, evaluate
from sk_tempered.glm._elbo.objective import Objective, Point
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._engines.dense.sgd import (
    DEFAULT_STEPS,
    STATIONARY,
    AveragedSGD,
    Gaussian,
    StepRule,
    stationarity,
)
from sk_tempered.glm._setup import Settings

#: The root-mean-square error per parameter, in posterior sds, that counts as converged.
_TOLERANCE = 0.1


def solve_sgd(
    objective: Objective, pilot: Evaluation, origin: Array, settings: Settings
) -> Solution:
    """Run averaged SGD at the pilot's scales, from its q or plainly from ``origin``."""
    rows, family = objective.rows, objective.family
    assert isinstance(rows, LocalRows)
    assert settings.sgd is not None
    batch_size, random_state = settings.sgd[3:]
    rule, n_steps = StepRule(*settings.sgd[:3]), settings.max_iter or DEFAULT_STEPS
    rng, factor = make_generator(random_state), family.root(pilot.covariance)
    mean = origin if rule.preconditioner is None else pilot.point.mean

    def exact_gradient(points: Array) -> Array:
        return _joint_gradient(objective, pilot, rows, 1.0, points)

    def batch_gradient(points: Array) -> Array:
        return _joint_gradient(objective, pilot, *next(batches), points)

    batches = _batches(rows, batch_size, rng)
    sgd = AveragedSGD(
        exact_gradient, Gaussian(mean.ravel(), factor), family, rule, n_steps, rng
    )
    final = _evaluate(objective, pilot, sgd.to_parameters(sgd.start))
    path = [-math.inf if final is None else final.elbo]
    for average in sgd.averages(batch_gradient, settings.verbose):
        final = _evaluate(objective, pilot, average)
        path.append(-math.inf if final is None else final.elbo)
    ruined = sgd.step > sgd.safe_step and path[-1] < path[0] - mean.size
    if final is None or ruined:
        raise sgd.divergence()
    if len(mean) > 1:
        # The draws see the softmax itself, whose optimum isn't the bound's.
        error = stationarity(exact_gradient, average, family, rng)
        converged = error < STATIONARY
    else:
        error = NaturalAscent(0, 0.0).remaining_step(final)
        error /= math.sqrt(mean.size + final.point.site.size / 2)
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
    objective: Objective,
    pilot: Evaluation,
    rows: LocalRows,
    factor: float,
    points: Array,
) -> Array:
    means = points.reshape(len(points), *pilot.point.mean.shape)

    def block_gradient(block: Block, targets: Targets) -> Array:
        predictors = block.times(np.concatenate(means)) + targets.offset
        slopes = [
            pilot.likelihood.gradient(targets.y, predictor)
            for predictor in predictors.reshape(*means.shape[:2], -1)
        ]
        return block.transposed_times(np.concatenate(slopes) * targets.weight)

    gradient = factor * objective.alpha * rows.sum(block_gradient).reshape(means.shape)
    if (summed := objective.summed) is not None:
        gradient += [
            summed.expected(pilot.family, pilot.likelihood, mean, 0.0).gradient
            for mean in means
        ]
    gradient -= pilot.prior_precision * (means - pilot.prior.mean)
    return gradient.reshape(points.shape)


def _evaluate(
    objective: Objective, pilot: Evaluation, q: Gaussian
) -> Evaluation | None:
    """Return the exact bound at ``q`` and the pilot's hyperparameters."""
    family, (mean, site, parameters) = pilot.family, pilot.point
    try:
        precision, _ = family.invert(q.covariance().reshape(site.shape))
    except np.linalg.LinAlgError:
        return None
    site = (precision - family.from_diagonal(pilot.prior_precision)) / pilot.kappa
    return evaluate(objective, Point(q.mean.reshape(mean.shape), site, parameters))
