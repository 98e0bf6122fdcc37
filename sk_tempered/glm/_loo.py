"""Leave-one-out predictive densities from a single fit."""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Block
from sk_tempered.glm._covariance import Covariance
from sk_tempered.glm._likelihoods import Normal, ScalarLikelihood
from sk_tempered.glm._objective import Evaluation
from sk_tempered.glm._rows import Targets


def leave_one_out(fit: Evaluation) -> Array:
    """Score each row under q with that row's Gaussian site divided out."""
    objective = fit.objective
    assert isinstance(objective.likelihood, ScalarLikelihood)
    model = objective.likelihood, objective.alpha, fit.noise_variance, 1.0 / fit.prior
    return objective.rows.map(partial(_score_block, *model, fit.point.mean, fit.spread))


def _score_block(
    likelihood: ScalarLikelihood,
    alpha: float,
    noise_variance: float,
    prior_variances: Array,
    location: Array,
    spread: Covariance,
    block: Block,
    targets: Targets,
) -> Array:
    mean = block.times(location)[0] + targets.offset
    variance = spread.of_predictors(block)[0, 0]
    power, counted = alpha * targets.weight / noise_variance, targets.weight > 0
    _, slope, curvature = likelihood.expect(
        targets.y, mean * counted, variance * counted
    )
    # Without its site a row is at most as uncertain as under the prior. The full
    # family obeys that by itself; the others overstate a row's own leverage.
    ceiling = block.squares_times(prior_variances)[0]
    share = np.maximum(1.0 - power * curvature * variance, 1e-100)
    variance = np.minimum(variance / share, np.maximum(ceiling, variance))
    mean = mean - variance * power * slope
    if isinstance(likelihood, Normal):
        variance = variance + noise_variance
    return likelihood.log_predictive(targets.y, mean, variance)
