"""What each row says of a fit once its own site is divided out."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._result import RowSites

#: The narrower families can overstate a leverage without limit, so it stops here. In
#: the full family, a greater one would magnify the solver's last error.
HIGH_LEVERAGE = 0.5


def left_out(sites: RowSites) -> tuple[Array, Array]:
    """Return the mean and variance of each row's predictor, less one copy's site."""
    mean, variance, slope, precision, max_leverage = sites
    own = variance / np.maximum(precision * variance / max_leverage, 1.0)
    cavity = own / (1.0 - precision * own)
    return mean - cavity * slope, variance + cavity - own


def leave_one_out(likelihood: ScalarLikelihood, y: Array, sites: RowSites) -> Array:
    """Return each row's log-predictive density, with one of its copies left out."""
    return likelihood.log_predictive(y, *left_out(sites))


def dispersion(sites: RowSites, targets: Targets, alpha: float) -> float:
    """Return Pearson's statistic over its degrees of freedom."""
    squares = sites.slope**2 / np.maximum(sites.precision, 1e-200)
    rest = 1.0 - np.minimum(sites.precision * sites.variance, sites.max_leverage)
    return float(targets.copies @ squares / (alpha * (targets.weight @ rest)))


@dataclass(frozen=True)
class BlockSites:
    """Maps a block to its :class:`RowSites`, as columns."""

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
        slope, precision = self.alpha * targets.weight_of_one * np.array(expected[1:])
        is_high = precision * variance > HIGH_LEVERAGE
        max_leverage = np.full(len(y), HIGH_LEVERAGE)
        if self.product is not None and is_high.any():
            step, exact = self.product
            shift, max_leverage[:] = block.times(step)[0] * is_high, 1.0 - 1e-14
            mean, slope = mean + shift, slope - precision * shift
            variance = np.where(is_high, exact.of_predictors(block)[0, 0], variance)
        return np.array([mean, variance, slope, precision, max_leverage]).T
