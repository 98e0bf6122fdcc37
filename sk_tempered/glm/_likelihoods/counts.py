"""The predictive distribution of a count whose log-mean is normal."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood

_HERMITE = hermegauss(16)
_LARGEST_COUNT = 2.0**52


class CountLikelihood(ScalarLikelihood):
    """Counts whose mean is ``exp(predictor)``, with a log-concave likelihood.

    A count is at most k when the predictor is below a random threshold T(k), such as
    the logarithm of the time of a Poisson process's event k + 1.
    """

    has_log_link = True

    def read(self, y: Any) -> Array:
        counts = super().read(y)
        if (counts < 0).any():
            raise ValueError(f"y has a negative count: {counts.min():g}.")
        return counts

    def is_discrete(self, y: Array) -> bool:
        return not (y % 1).any()

    def log_density(self, y: Array, predictor: Array) -> Array:
        return self.log_kernel(y, predictor) + self.log_constant(y)

    @property
    @abstractmethod
    def overdispersion(self) -> float:
        """The c for which a count of mean m has variance ``m + c m^2``."""

    @abstractmethod
    def conditional_cdf(self, count: Array, predictor: Array) -> Array:
        """Return the probability of at most ``count``."""

    @abstractmethod
    def threshold(self, count: Array, probability: Array) -> Array:
        """Return quantiles of T(count)."""

    def baseline(self, targets: Targets) -> float:
        exposure = targets.weight @ np.exp(targets.offset)
        return math.log((targets.weight @ targets.y + 0.5) / exposure)

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        count = np.exp(mean + 0.5 * variance)
        # In this form the excess can overflow, but never gives 0 * inf.
        share = self.overdispersion - np.expm1(-variance)
        excess = np.exp(2.0 * (mean + variance)) * share
        return np.column_stack([count, np.sqrt(count + excess)])

    def cdf(self, count: Array, mean: Array, variance: Array) -> Array:
        """Return the predictive probability of at most ``count``.

        That is the chance that the threshold exceeds the predictor. The rule runs over
        whichever of the two is narrower, which leaves a smooth integrand.
        """
        nodes, weights = _HERMITE
        std, out = np.sqrt(variance)[:, None], np.empty((len(count), len(nodes)))
        narrow = variance < 1.0 / (count + 1.0) + self.overdispersion
        predictors = mean[narrow, None] + std[narrow] * nodes
        out[narrow] = self.conditional_cdf(count[narrow, None], predictors)
        distinct, position = np.unique(count[~narrow], return_inverse=True)
        with np.errstate(divide="ignore"):
            thresholds = self.threshold(distinct[:, None], ndtr(nodes))[position]
        out[~narrow] = ndtr((thresholds - mean[~narrow, None]) / std[~narrow])
        return out @ weights / weights.sum()

    def quantile(self, probability: Any, mean: Array, variance: Array) -> Array:
        """Return the least count whose cdf reaches ``probability``; inf above 2**52."""
        # By Markov's inequality, count and rate each pass these with half the slack,
        # even given that the count is above zero.
        probability = np.broadcast_to(probability, mean.shape)
        slack = 0.5 * (1.0 - probability)
        log_rate = mean + np.sqrt(-2.0 * np.log(slack) * variance)
        rate = np.exp(np.minimum(log_rate, 40.0))
        high = np.ceil((1.0 + rate * (1.0 + self.overdispersion)) / slack)
        low, high = np.full(len(mean), -1.0), np.minimum(high, _LARGEST_COUNT)
        while (open_ := np.flatnonzero(high - low > 1)).size:
            middle = np.floor(0.5 * (low[open_] + high[open_]))
            with np.errstate(over="ignore"):
                below = self.cdf(middle, mean[open_], variance[open_])
            enough = below >= probability[open_]
            high[open_[enough]], low[open_[~enough]] = middle[enough], middle[~enough]
        return np.where(high < _LARGEST_COUNT, high, np.inf)

    def mode_bracket(self, y: Array, mean: Array, variance: Array) -> Array:
        # The mode lies between the mean and log y, or for a zero above -log v - 1.
        far = np.log(np.where(y > 0, y, 1.0 / (math.e * variance))) - mean
        return np.where(y > 0, far, np.minimum(far, -1.0))
