"""The rows' scores and curvatures under a fitted q."""

from dataclasses import dataclass

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._gaussian.families import Family
from sk_tempered.glm._likelihoods.base import Expectations, Likelihood


@dataclass(frozen=True)
class UnderQ:
    """Gives a block's expectations at unit weight, and zeros for weightless rows."""

    likelihood: Likelihood
    alpha: float
    mean: Array
    covariance: PredictorCovariance
    family: Family  # whose form the curvatures take

    def __call__(self, block: Block, targets: Targets) -> Expectations:
        counted = targets.weight > 0
        mean = (block.times(self.mean) + targets.offset) * counted
        covariance = self.family.in_form(self.covariance.of_predictors(block)) * counted
        return self.likelihood.expectations(targets.y, mean, covariance)
