"""Counts that are known to be above zero: ``p(y) / (1 - p(0))``.

The predictor is still the log-mean of the count before truncation. The truncated
negative binomial is not log-concave, so a row's curvature can be negative.
"""

from typing import Any

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._likelihoods.base import Expectations, ParameterTerms
from sk_tempered.glm._likelihoods.counts import CountLikelihood
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial
from sk_tempered.glm._likelihoods.poisson import Poisson
from sk_tempered.glm._likelihoods.quadrature import NODES, WEIGHTS, hermite_rule

_STEP = 1e-3  # of central differences
_FLAT = 100.0  # beyond this predictor, either way, a count is 1 or is never 0


class Truncated(CountLikelihood):
    """Goes before a :class:`CountLikelihood` among a class's bases."""

    def read(self, y: Any) -> Array:
        counts = super().read(y)
        if (is_other := (counts < 1) | (counts % 1 > 0)).any():
            raise ValueError(
                f"y has {counts[is_other][0]:g}, but the counts beyond a hurdle are "
                "whole numbers from 1. For amounts, use TemperedVBGammaRegressor."
            )
        return counts

    def log_kernel(self, y: Array, predictor: Array) -> Array:
        return super().log_kernel(y, predictor) + self._truncation(predictor)[0]

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        first, second = super().derivatives(y, predictor)  # type: ignore[safe-super]
        _, slope, curvature = self._truncation(predictor)
        return first + slope, second + curvature

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        (nodes, weights), std = hermite_rule(variance), np.sqrt(variance)
        value, slope, curvature = self._truncation(mean + std * nodes)
        by_stein = -(weights * nodes[:, 0]) @ slope / np.maximum(std, 1e-300)
        curvature = np.where(std > 1e-3, by_stein, weights @ curvature)
        added = weights @ value, weights @ slope, curvature
        return Expectations(*np.add(super().expect(y, mean, variance), added))

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Return Firth's at a given shape, and Cox and Reid's for the shape.

        Truncation ties the two together. So a change of the shape is taken with the
        change of the predictor that it brings, as if they were orthogonal.
        """
        (at,), half = predictor, 0.5 * covariance[0, 0]
        rise = self._mean(at + _STEP)[1] - self._mean(at - _STEP)[1]
        of_predictor = rise / (2.0 * _STEP) / (1.0 + self.overdispersion * np.exp(at))
        if not self.n_estimated:
            return (half * of_predictor)[None]
        # This is 1 on average, and keeps a lone row's mean finite at any shape.
        observed = (1.0 + self.overdispersion * y) / (
            1.0 + self.overdispersion * self._mean(at)[0]
        )
        follows = covariance[0, 1] / covariance[1, 1]
        half = half - 0.5 * follows * covariance[0, 1]
        behind, ahead = (
            self.at(self.parameters + step)._information(at + step * follows)
            for step in (-_STEP, _STEP)
        )
        of_shape = (behind - ahead) / (2.0 * _STEP) - follows * of_predictor
        return half * observed * np.array([of_predictor, of_shape])

    def mode_bracket(self, y: Array, mean: Array, variance: Array) -> Array:
        # The gradient is below -1 / e only where the untruncated mean is above 1 / e.
        return np.where(
            self.derivatives(y, np.minimum(mean, _FLAT))[0] > 0,
            super().mode_bracket(y, mean, variance),
            np.minimum(-mean, 0.0) - np.log1p(variance * (1 + self.overdispersion)) - 1,
        )

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        counts = self._mean(at := mean + np.sqrt(variance) * NODES)[0]
        squares = counts * (1.0 + np.exp(at) * (1.0 + self.overdispersion))
        first, second = WEIGHTS @ counts, WEIGHTS @ squares
        spread = np.where(
            np.isinf(second), np.inf, second - np.minimum(first, 1e150) ** 2
        )
        return np.column_stack([first, np.sqrt(np.maximum(spread, 0.0))])

    def cdf(self, count: Array, mean: Array, variance: Array) -> Array:
        """Take from the untruncated cdf what the zeros pass on to greater counts."""
        at = (mean + np.sqrt(variance) * NODES).clip(-25.0, _FLAT)
        above = 1.0 - self.conditional_cdf(count, at)
        passed = WEIGHTS @ (above * self._odds_of_zero(at))
        return (count > 0) * (super().cdf(count, mean, variance) - passed)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        tail = (1.0 - rng.random(predictor.shape)) / (
            1.0 + self._odds_of_zero(predictor)
        )
        return np.maximum(
            super().distribution(predictor).isf(np.maximum(tail, 1e-15)), 1.0
        )

    def _odds_of_zero(self, predictor: Array) -> Array:
        log_zero = super().log_kernel(np.zeros(()), predictor.clip(-_FLAT, _FLAT))
        return np.exp(log_zero) / -np.expm1(log_zero)

    def _truncation(self, predictor: Array) -> tuple[Array, Array, Array]:
        """Return ``-log(1 - p(0))``, with its first and negated second derivatives."""
        odds, within = self._odds_of_zero(predictor), predictor.clip(-_FLAT, _FLAT)
        first, second = super().derivatives(np.zeros(()), within)  # type: ignore[safe-super]
        value = np.log1p(odds) + np.maximum(within - predictor, 0.0)
        return value, odds * first, odds * (second - (1.0 + odds) * first**2)

    def _mean(self, predictor: Array) -> tuple[Array, Array]:
        """Return the truncated mean, and its derivative."""
        predictor = np.maximum(predictor, -_FLAT)
        mean = np.exp(predictor) * (1.0 + self._odds_of_zero(predictor))
        return mean, mean * (1.0 + self._truncation(predictor)[1])

    def _information(self, predictor: Array) -> Array:
        """Return the predictor's expected one."""
        return self._mean(predictor)[1] / (
            1.0 + self.overdispersion * np.exp(predictor)
        )


@record("glm.truncated_poisson")
class TruncatedPoisson(Truncated, Poisson):
    """A Poisson count above zero."""


@record("glm.truncated_negative_binomial")
class TruncatedNegativeBinomial(Truncated, NegativeBinomial):
    """A negative binomial count above zero."""

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        nodes, weights = hermite_rule(variance)
        at, zero = (mean + np.sqrt(variance) * nodes).clip(-_FLAT, _FLAT), np.zeros(())
        # log p(0) is r times a function of the predictor less log r.
        plain = NegativeBinomial(parameters=self.parameters)
        of_zero = plain.log_kernel(zero, at) - plain.derivatives(zero, at)[0]
        score = super().parameter_terms(y, mean, variance).score
        score = score + weights @ (self._odds_of_zero(at) * of_zero)
        return ParameterTerms(score, score**2)
