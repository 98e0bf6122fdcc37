"""Likelihoods, as per-row expectations under normal linear predictors.

To add a model, subclass :class:`ScalarLikelihood` and put an estimator on top.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, log_ndtr, logsumexp, ndtr

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.logistic import SLOPES, WEIGHTS, logistic_expectations
from sk_tempered._typing import Array
from sk_tempered.glm import _poisson_lognormal
from sk_tempered.glm._rows import Targets


class Expectations(NamedTuple):
    """E[log p], and its first and negated second derivatives by the predictors."""

    value: Array
    gradient: Array
    curvature: Array


class Likelihood(ABC):
    """The law of a target, given K linear predictors."""

    n_outputs = 1
    #: Whether log p can fall so fast that an earlier fit is a hopeless start.
    explosive = False

    @abstractmethod
    def expectations(self, y: Array, mean: Array, covariance: Array) -> Expectations:
        """Map (K, n) means and (K, K, n) covariances to (n,), (K, n) and (K, K, n)."""

    @abstractmethod
    def gradient(self, y: Array, predictor: Array) -> Array:
        """Return the derivative of log p at (K, n) predictors."""

    def baseline(self, targets: Targets) -> float | Array:
        """Return a rough intercept for the solvers to start from."""
        return 0.0


class ScalarLikelihood(Likelihood):
    """A likelihood with one linear predictor."""

    def expectations(self, y: Array, mean: Array, covariance: Array) -> Expectations:
        value, gradient, curvature = self.expect(y, mean[0], covariance[0, 0])
        return Expectations(value, gradient[None], curvature[None, None])

    @abstractmethod
    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        """Return the expectations, with every array of shape (n,)."""

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return ``log E[p(y | predictor)]``, where p is a density."""
        raise TypeError(f"{type(self).__name__} is a loss and has no density.")


@dataclass(frozen=True)
class Logistic(ScalarLikelihood):
    """Targets 0 and 1, with the predictor as log-odds."""

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        against = 1.0 - 2.0 * y
        loss, error, curvature = _logistic_moments(against * mean, variance)
        return Expectations(-loss, -against * error, curvature)

    def gradient(self, y: Array, predictor: Array) -> Array:
        return y - expit(predictor)

    def baseline(self, targets: Targets) -> float:
        zeros, ones = np.bincount(targets.y, targets.weight, minlength=2) + 0.5
        return math.log(ones / zeros)

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        rarer = _log_expected_sigmoid(-np.abs(mean), variance)
        return np.where((mean > 0) == (y == 1), np.log1p(-np.exp(rarer)), rarer)

    def log_probabilities(self, mean: Array, covariance: Array) -> Array:
        """Return both classes' predictive log-probabilities, as (n, 2)."""
        return self.log_predictive(np.array([[0], [1]]), mean[0], covariance[0, 0]).T


def _logistic_moments(mean: Array, variance: Array) -> Array:
    out = np.zeros((3, len(mean)))
    logistic_expectations(frozen(mean), frozen(variance), out)
    return out


def _log_expected_sigmoid(mean: Array, variance: Array) -> Array:
    # The mixture's error is absolute, so the far tail is reflected toward the middle:
    # p(mean, variance) = exp(mean + variance / 2) p(-mean - variance, variance).
    log_factor = np.minimum(mean + 0.5 * variance, 0.0)
    mean = np.maximum(mean, -mean - variance)
    probability = _logistic_moments(mean, variance)[1]
    out = np.log(probability)
    if (tiny := probability < 1e-280).any():
        z = mean[tiny, None] / np.sqrt(np.power(SLOPES, -2) + variance[tiny, None])
        out[tiny] = logsumexp(log_ndtr(z), b=WEIGHTS, axis=1)
    return log_factor + out


@dataclass(frozen=True)
class Normal(ScalarLikelihood):
    """Real targets around the predictor.

    The expectations are at unit noise and leave out the normalising constant: the
    objective applies both, so that it can learn the noise without another pass.
    """

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        error = y - mean
        return Expectations(-0.5 * (error**2 + variance), error, np.ones(len(y)))

    def gradient(self, y: Array, predictor: Array) -> Array:
        return y - predictor

    def baseline(self, targets: Targets) -> float:
        return float(np.average(targets.y, weights=targets.weight))

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        """Score ``y``, given a ``variance`` that includes the noise."""
        return -0.5 * ((y - mean) ** 2 / variance + np.log(2.0 * math.pi * variance))


@dataclass(frozen=True)
class Poisson(ScalarLikelihood):
    """Counts, with the predictor as log-rate."""

    explosive = True

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        # Measured from the saturated model, large counts don't cancel digits away.
        anchor = np.where(y > 0, y, 1.0)
        excess = mean - np.log(anchor)
        surplus = np.expm1(excess + 0.5 * variance)
        rate = np.exp(mean + 0.5 * variance)
        saturated = y * np.log(anchor) - y - gammaln(y + 1.0)
        value = np.where(y > 0, saturated + y * (excess - surplus), -rate)
        return Expectations(value, y - rate, rate)

    def gradient(self, y: Array, predictor: Array) -> Array:
        return y - np.exp(predictor)

    def baseline(self, targets: Targets) -> float:
        y, weight, log_exposure = targets
        return math.log((weight @ y + 0.5) / (weight @ np.exp(log_exposure)))

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        return _poisson_lognormal.log_pmf(y, mean, variance)


@dataclass(frozen=True)
class Hinge(ScalarLikelihood):
    """The negated hinge loss of targets 0 and 1, in place of a log-likelihood."""

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        sign, spread = 2.0 * y - 1.0, np.sqrt(variance + 1e-200)
        shortfall = 1.0 - sign * mean
        z = shortfall / spread
        inside, density = ndtr(z), np.exp(-0.5 * z**2) / math.sqrt(2.0 * math.pi)
        loss = shortfall * inside + spread * density
        return Expectations(-loss, sign * inside, density / spread)

    def gradient(self, y: Array, predictor: Array) -> Array:
        sign = 2.0 * y - 1.0
        return sign * (sign * predictor < 1.0)
