"""Positive amounts whose sd is in proportion to their mean."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import digamma, gammainc, gammaincinv, ndtr, ndtri, polygamma

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._hyperparameters import Hyperprior, half_cauchy
from sk_tempered.glm._likelihoods.base import Expectations, ParameterTerms, Scores
from sk_tempered.glm._likelihoods.quadrature import NODES, WEIGHTS
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood

_STIRLING = 1e3  # the shape from which a series is the more exact
_SECANTS = 6
_TINY = np.finfo(np.float64).tiny


@record("glm.gamma")
@dataclass(frozen=True, eq=False, kw_only=True)
class Gamma(ScalarLikelihood):
    """Mean m and variance ``m^2 / a``, with ``log a`` as its hyperparameter.

    With ``t = log y - predictor``, ``log p = c(a) - a (exp(t) - 1 - t) - log y``.
    """

    parameters: Array = field(default_factory=lambda: np.zeros(1))
    bounds: Array = field(default_factory=lambda: np.log([[1e-3], [1e9]]))

    has_log_link = may_understate_tail = True
    parameter_names = ("shape",)

    @property
    def shape(self) -> float:
        """The a."""
        return math.exp(self.parameters[0])

    def read(self, y: Any) -> Array:
        amounts = super().read(y)
        if (amounts < 0).any():
            raise ValueError(f"y has a negative amount: {amounts.min():g}.")
        if n_zeros := np.count_nonzero(amounts == 0):
            raise ValueError(
                f"y is zero in {n_zeros:,} of its rows, and a Gamma amount is always "
                "positive. Use HurdleRegressor(TemperedVBGammaRegressor())."
            )
        return amounts

    def planned(self, target: Moments, centred: bool, regularised: bool) -> Self:
        """Start from the shape of y as a whole."""
        relative = max(float(target.variance / target.mean / target.mean), _TINY)
        return self.at(np.clip([-math.log(relative)], *self.bounds))

    def baseline(self, targets: Targets) -> float:
        rates = targets.y * np.exp(-targets.offset)
        return math.log(np.average(rates, weights=targets.weight))

    def log_hyperprior(self) -> Hyperprior:
        """Keep the relative sd, ``a^(-1/2)``, from collapsing to zero."""
        value, gradient, curvature = half_cauchy(-0.5 * self.parameters[0], 2.0)
        return Hyperprior(value, -0.5 * gradient, 0.5 * curvature)

    def log_density(self, y: Array, predictor: Array) -> Array:
        return self.expect(y, predictor, np.zeros(())).value

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        return self.expect(y, predictor, np.zeros(()))[1:]

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        a, t = self.shape, (log_y := np.log(y)) - mean
        excess = np.expm1(t + 0.5 * variance)
        value = self._constant()[0] - a * (excess - t) - log_y
        return Expectations(value, a * excess, a * (excess + 1.0))

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        t, (_, slope, information) = np.log(y) - mean, self._constant()
        deviance = self.shape * (np.expm1(t + 0.5 * variance) - t)[None]
        return ParameterTerms(slope - deviance, 0.5 * (information + deviance))

    def scores(self, y: Array, predictor: Array) -> Scores:
        """Take the expected information, so that leverages don't depend on y."""
        moments = y, predictor[0], np.zeros(())
        value, gradient, _ = self.expect(*moments)
        score = np.vstack([gradient, self.parameter_terms(*moments).score])
        information = np.diag([self.shape, self._constant()[2]])
        return Scores(value, score, information[..., None].repeat(len(y), axis=2))

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Average the score over the predictor's variance v.

        To first order that adds Firth's ``a v / 2``. But no score is below ``-a``, so
        his leaves no root from v = 2 on, as for a lone row with a shape under 1/2.
        """
        half = 0.5 * covariance[0, 0]
        curvature = self.derivatives(y, predictor[0])[1]
        return np.array([curvature * np.expm1(half), -self.shape * half])

    def mode_bracket(self, y: Array, mean: Array, variance: Array) -> Array:
        return np.log(y) - mean

    def distribution(self, predictor: Array) -> Any:
        return stats.gamma(self.shape, scale=np.exp(predictor) / self.shape)

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        amount = np.exp(mean + 0.5 * variance)
        relative = np.expm1(variance + math.log1p(1.0 / self.shape))
        return np.column_stack([amount, amount * np.sqrt(relative)])

    def quantile(self, probability: Any, mean: Array, variance: Array) -> Array:
        """Solve by secants for log y's normal score, which is nearly linear in it."""
        std, goal, a = np.sqrt(variance), ndtri(probability), self.shape
        centre, spread = digamma(a) - math.log(a), math.sqrt(polygamma(1, a))
        alone = self._noise_quantile(probability) - centre
        t = centre + (alone * spread + goal * variance) / np.hypot(spread, std)
        step, miss = 0.01 * np.hypot(min(spread, 1.0), std), self._score(t, std) - goal
        for _ in range(_SECANTS):
            t, before = t + step, miss
            miss = self._score(t, std) - goal
            is_open = np.abs(miss - before) > 1e-12
            step = is_open * step * miss / np.where(is_open, before - miss, 1.0)
        return np.exp(mean + t + step)

    def _score(self, t: Array, std: Array) -> Array:
        """Return the normal score of t, by a rule over the narrower of its parts."""
        a, below = self.shape, np.empty(len(t))
        narrow = std**2 < polygamma(1, a)
        given = np.exp(t[narrow] - std[narrow] * NODES)
        below[narrow] = WEIGHTS @ gammainc(a, a * given)
        noise = self._noise_quantile(ndtr(NODES))
        below[~narrow] = WEIGHTS @ ndtr((t[~narrow] - noise) / std[~narrow])
        return ndtri(below.clip(_TINY, 1.0 - 1e-16))

    def _noise_quantile(self, probability: Any) -> Array:
        return np.log(
            np.maximum(gammaincinv(self.shape, probability) / self.shape, _TINY)
        )

    def _constant(self) -> tuple[float, float, float]:
        """Return c(a), its derivative by log a, and the information of log a."""
        a, log_a = self.shape, self.parameters[0]
        if a > _STIRLING:
            value = 0.5 * math.log(a / math.tau) - 1.0 / (12.0 * a)
            return value, 0.5 + 1.0 / (12.0 * a), 0.5 + 1.0 / (6.0 * a)
        value = a * log_a - a - math.lgamma(a)
        return value, a * (log_a - digamma(a)), a * (a * polygamma(1, a) - 1.0)
