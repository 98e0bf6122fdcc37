"""Leave-one-out predictive densities from a single fit."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Block
from sk_tempered.glm._covariance import Covariance
from sk_tempered.glm._families import Full
from sk_tempered.glm._likelihoods import Normal, ScalarLikelihood
from sk_tempered.glm._objective import Evaluation
from sk_tempered.glm._rows import Targets


def leave_one_out(fit: Evaluation) -> Array:
    """Score each row under q with that row's Gaussian site divided out."""
    objective, mean = fit.objective, fit.point.mean
    family, likelihood = objective.family, objective.likelihood
    assert isinstance(likelihood, ScalarLikelihood)
    step, product, max_leverage = 0.0 * mean, fit.spread, 0.5
    if isinstance(family, Full):
        # Near a leverage of 1 the division magnifies the solver's last error. So divide
        # the exact product of the sites, which is one more natural step away.
        inverse = fit.inverse_curvature()
        step = family.apply(inverse, fit.gradient.mean)
        product, max_leverage = family.covariance(inverse, mean.shape), 1.0 - 1e-14
    scorer = _Scorer(
        likelihood,
        objective.alpha,
        fit.noise_variance,
        mean,
        fit.spread,
        step,
        product,
        max_leverage,
    )
    return objective.rows.map(scorer)


@dataclass(frozen=True)
class _Scorer:
    likelihood: ScalarLikelihood
    alpha: float
    noise_variance: float
    location: Array  # with `spread`, the q at which the sites are measured
    spread: Covariance
    step: Array  # with `product`, the q from which they are divided out
    product: Covariance
    max_leverage: float  # the narrower families can overstate a row's without limit

    def __call__(self, block: Block, targets: Targets) -> Array:
        y, counted = targets.y, targets.weight > 0
        mean = block.times(self.location)[0] + targets.offset
        variance = self.spread.of_predictors(block)[0, 0]
        _, slope, curvature = self.likelihood.expect(
            y, mean * counted, variance * counted
        )
        power = self.alpha * targets.weight / self.noise_variance
        shift = block.times(self.step)[0]
        slope, curvature = power * (slope - curvature * shift), power * curvature
        variance = self.product.of_predictors(block)[0, 0]

        own = variance / np.maximum(curvature * variance / self.max_leverage, 1.0)
        cavity = own / (1.0 - curvature * own)
        mean, variance = mean + shift - cavity * slope, variance + cavity - own
        if isinstance(self.likelihood, Normal):
            variance += self.noise_variance
        return self.likelihood.log_predictive(y, mean, variance)
