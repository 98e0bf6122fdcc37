"""What one block of rows contributes to the bound. These run on Dask's workers too."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Block
from sk_tempered.glm._covariance import PredictorCovariance
from sk_tempered.glm._families import Family
from sk_tempered.glm._likelihoods import Expectations, Likelihood
from sk_tempered.glm._rows import Targets
from sk_tempered.glm._sums import Sums


@dataclass(frozen=True)
class Terms:
    """The tempered likelihood under one q. A ``spread`` of None has unit variances.

    The methods take a block and its targets, as ``Rows.sum`` asks. They overflow
    in silence, and the caller checks the total.
    """

    likelihood: Likelihood
    family: Family
    alpha: float
    mean: Array
    spread: PredictorCovariance | None

    def value(self, block: Block, targets: Targets) -> float:
        """Return the expected log-likelihood."""
        with np.errstate(all="ignore"):
            weight, _, expected = self._expect(block, targets)
            return float(weight @ expected.value)

    def sums(self, block: Block, targets: Targets) -> Sums:
        """Return it with its gradient and curvature."""
        with np.errstate(all="ignore"):
            weight, _, expected = self._expect(block, targets)
            return Sums(
                float(weight @ expected.value),
                block.transposed_times(weight * expected.gradient),
                self.family.curvature(block, weight * expected.curvature),
                float(weight.sum()),
            )

    def slopes(self, block: Block, targets: Targets) -> Array:
        """Return it, ``tr(curvature covariance)`` and the gradient, end to end."""
        with np.errstate(all="ignore"):
            weight, covariance, expected = self._expect(block, targets)
            trace = np.einsum("jkn,jkn->n", expected.curvature, covariance)
            gradient = block.transposed_times(weight * expected.gradient)
            return np.append([weight @ expected.value, weight @ trace], gradient)

    def _expect(
        self, block: Block, targets: Targets
    ) -> tuple[Array, Array, Expectations]:
        """Return the rows' weights, predictor covariances and expectations."""
        weight = self.alpha * targets.weight
        mean = block.times(self.mean) + targets.offset
        if self.spread is None:
            covariance = np.eye(len(mean))[:, :, None] * np.ones(len(weight))
        else:
            covariance = self.spread.of_predictors(block)
        if not weight.all():  # a weightless row, however wild, must not overflow
            mean, covariance = mean * (weight > 0), covariance * (weight > 0)
        expected = self.likelihood.expectations(targets.y, mean, covariance)
        return weight, covariance, expected
