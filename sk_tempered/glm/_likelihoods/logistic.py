"""Two classes, with the predictor as log-odds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit, log_ndtr, logsumexp, ndtri

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.logistic import SLOPES, WEIGHTS, logistic_expectations
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._likelihoods.base import Expectations
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood


@record("glm.logistic")
@dataclass(frozen=True, eq=False)
class Logistic(ScalarLikelihood):
    """``log p = -softplus((1 - 2 y) predictor)``, for targets 0 and 1."""

    saturates = True

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        against = 1.0 - 2.0 * y
        loss, error, curvature = logistic_moments(against * mean, variance)
        return Expectations(-loss, -against * error, curvature)

    def log_density(self, y: Array, predictor: Array) -> Array:
        return log_expit((2.0 * y - 1.0) * predictor)

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        sign = 2.0 * y - 1.0
        error = expit(-sign * predictor)
        return sign * error, error * expit(sign * predictor)

    def link_curvature(self, predictor: Array) -> Array:
        return -np.tanh(0.5 * predictor)

    def distribution(self, predictor: Array) -> Any:
        return stats.bernoulli(expit(predictor))

    def gradient(self, y: Array, predictor: Array) -> Array:
        return y - expit(predictor)

    def baseline(self, targets: Targets) -> float:
        zeros, ones = np.bincount(targets.y, targets.weight, minlength=2) + 0.5
        return math.log(ones / zeros)

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        rarer = _log_expected_sigmoid(-np.abs(mean), variance)
        return np.where((mean > 0) == (y == 1), np.log1p(-np.exp(rarer)), rarer)

    def log_probabilities(self, mean: Array, covariance: Array) -> Array:
        return self.log_predictive(np.array([[0], [1]]), mean[0], covariance[0, 0]).T

    def probability_quantiles(
        self, levels: Array, mean: Array, covariance: Array
    ) -> Array:
        """Return those of the second class alone."""
        return expit(mean.T + np.sqrt(covariance[0].T) * ndtri(levels))


def logistic_moments(mean: Array, variance: Array) -> Array:
    """Return E softplus, E sigmoid and E sigmoid', each within 3e-9, as three rows."""
    out = np.zeros((3, len(mean)))
    logistic_expectations(frozen(mean), frozen(variance), out)
    return out


def _log_expected_sigmoid(mean: Array, variance: Array) -> Array:
    # The mixture's error is absolute, so the far tail is reflected toward the middle:
    # p(mean, variance) = exp(mean + variance / 2) p(-mean - variance, variance).
    log_factor = np.minimum(mean + 0.5 * variance, 0.0)
    mean = np.maximum(mean, -mean - variance)
    probability = logistic_moments(mean, variance)[1]
    out = np.log(probability)
    if (tiny := probability < 1e-280).any():
        z = mean[tiny, None] / np.sqrt(np.power(SLOPES, -2) + variance[tiny, None])
        out[tiny] = logsumexp(log_ndtr(z), b=WEIGHTS, axis=1)
    return log_factor + out
