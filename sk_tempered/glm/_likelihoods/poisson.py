"""Counts with a variance equal to their mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaincinv, gammaln, pdtr

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._likelihoods.base import Expectations
from sk_tempered.glm._likelihoods.counts import CountLikelihood

_LARGE = 256  # a count beyond which the plain log p loses over three digits
_TABULATED = 1024
_LOG_FACTORIALS = gammaln(np.arange(1.0, _TABULATED + 1.0))


@record("glm.poisson")
@dataclass(frozen=True, eq=False)
class Poisson(CountLikelihood):
    """``log p = y predictor - exp(predictor) - log y!``."""

    overdispersion = 0.0

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        rate, constant = np.exp(mean + 0.5 * variance), self.log_constant(y)
        value = y * mean - rate + constant
        if y.max(initial=0) > _LARGE:
            # Measured from the saturated model, large counts don't cancel digits away.
            log_count = np.log(np.where(y > 0, y, 1.0))
            excess = mean - log_count
            surplus = np.expm1(excess + 0.5 * variance)
            saturated = y * log_count - y + constant
            value = np.where(y > _LARGE, saturated + y * (excess - surplus), value)
        return Expectations(value, y - rate, rate)

    def has_free_scale(self, y: Array) -> bool:
        """Amounts and shares are in a unit that says nothing of their variance."""
        return not self.is_discrete(y)

    def log_kernel(self, y: Array, predictor: Array) -> Array:
        return y * predictor - np.exp(predictor)

    def log_constant(self, y: Array) -> Array:
        index = np.minimum(y, _TABULATED - 1).astype(np.intp)
        return -(_LOG_FACTORIALS[index] if (index == y).all() else gammaln(y + 1.0))

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        rate = np.exp(predictor)
        return y - rate, rate

    def distribution(self, predictor: Array) -> Any:
        return stats.poisson(np.exp(predictor))

    def conditional_cdf(self, count: Array, predictor: Array) -> Array:
        return pdtr(count, np.exp(predictor))

    def threshold(self, count: Array, probability: Array) -> Array:
        return np.log(gammaincinv(count + 1.0, probability))
