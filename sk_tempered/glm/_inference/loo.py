"""Leave-one-out predictive densities from a single fit."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._likelihoods.base import ScalarLikelihood

#: The narrower families can overstate a leverage without limit, so it stops here. In
#: the full family, a greater one would magnify the solver's last error.
HIGH_LEVERAGE = 0.5


def leave_one_out(fit: Evaluation, rows: Rows) -> Array:
    """Score each row under q, with the Gaussian site of one copy divided out."""
    assert isinstance(fit.likelihood, ScalarLikelihood)
    family, mean, product = fit.family, fit.point.mean, None
    if family.is_dense:  # the exact product of the sites is one natural step away
        inverse = fit.inverse_curvature
        step = family.apply(inverse, fit.gradient.mean)
        product = step, family.covariance(inverse, mean.shape)
    alpha = fit.objective.alpha
    return rows.map(_Scorer(fit.likelihood, alpha, mean, fit.of_rows, product))


@dataclass(frozen=True)
class _Scorer:
    likelihood: ScalarLikelihood
    alpha: float
    location: Array  # with `covariance`, the q at which the sites are measured
    covariance: PredictorCovariance
    product: tuple[Array, PredictorCovariance] | None  # for rows of high leverage

    def __call__(self, block: Block, targets: Targets) -> Array:
        y, counted = targets.y, targets.weight > 0
        mean = block.times(self.location)[0] + targets.offset
        variance = self.covariance.of_predictors(block)[0, 0]
        expected = self.likelihood.expect(y, mean * counted, variance * counted)
        slope, curvature = self.alpha * targets.weight_of_one * np.array(expected[1:])
        is_high, max_leverage = curvature * variance > HIGH_LEVERAGE, HIGH_LEVERAGE
        if self.product is not None and is_high.any():
            step, exact = self.product
            shift, max_leverage = block.times(step)[0] * is_high, 1.0 - 1e-14
            mean, slope = mean + shift, slope - curvature * shift
            variance = np.where(is_high, exact.of_predictors(block)[0, 0], variance)

        own = variance / np.maximum(curvature * variance / max_leverage, 1.0)
        cavity = own / (1.0 - curvature * own)
        mean, variance = mean - cavity * slope, variance + cavity - own
        return self.likelihood.log_predictive(y, mean, variance)
