"""Counts that vary more than a Poisson distribution allows, with a learned shape."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betainc, betaincinv, betaln, digamma, expit

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._hyperparameters import Hyperprior, half_cauchy
from sk_tempered.glm._likelihoods.base import Expectations, ParameterTerms, Scores
from sk_tempered.glm._likelihoods.counts import CountLikelihood
from sk_tempered.glm._likelihoods.logistic import logistic_moments

_NARROW = 0.005  # a variance up to which the series is as exact as the quadrature
_POWERS = np.arange(1.0, 5.0)[:, None]
#: The tails of softplus, sigmoid and sigmoid', as series in exp(t).
_SERIES = (-1.0) ** (_POWERS.T + 1.0) * _POWERS.T ** np.array([[-1.0], [0.0], [1.0]])


@record("glm.negative_binomial")
@dataclass(frozen=True, eq=False, kw_only=True)
class NegativeBinomial(CountLikelihood):
    """Mean m and variance ``m + m^2 / r``, with ``log r`` as its hyperparameter.

    With ``t = predictor - log r``, it is y successes and r failures at log-odds t:
    ``log p = -y softplus(-t) - r softplus(t) - log((y + r) B(y + 1, r))``.
    """

    parameters: Array = field(default_factory=lambda: np.zeros(1))
    bounds: Array = field(default_factory=lambda: np.log([[1e-4], [1e9]]))

    parameter_names = ("shape",)

    @property
    def shape(self) -> float:
        """The r."""
        return math.exp(self.parameters[0])

    @property
    def overdispersion(self) -> float:
        return 1.0 / self.shape

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        r = self.shape
        rising, falling, slope = _both_ways(mean - self.parameters[0], variance)
        value = self.log_constant(y) - y * falling[0] - r * rising[0]
        return Expectations(value, y * falling[1] - r * rising[1], (y + r) * slope)

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        r = self.shape
        rising, falling, _ = _both_ways(mean - self.parameters[0], variance)
        by_shape = digamma(y + r) - digamma(r) - rising[0]
        score = (r * (by_shape + rising[1]) - y * falling[1])[None]
        return ParameterTerms(score, score**2)

    def log_hyperprior(self) -> Hyperprior:
        """Keep the rates' relative sd, ``r^(-1/2)``, from collapsing to zero."""
        value, gradient, curvature = half_cauchy(-0.5 * self.parameters[0], 2.0)
        return Hyperprior(value, -0.5 * gradient, 0.5 * curvature)

    def log_kernel(self, y: Array, predictor: Array) -> Array:
        t = predictor - self.parameters[0]
        return -y * np.logaddexp(0.0, -t) - self.shape * np.logaddexp(0.0, t)

    def log_constant(self, y: Array) -> Array:
        return -np.log(y + self.shape) - betaln(y + 1.0, self.shape)

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        t, r = predictor - self.parameters[0], self.shape
        success, failure = expit(t), expit(-t)
        return y * failure - r * success, (y + r) * success * failure

    def scores(self, y: Array, predictor: Array) -> Scores:
        """Take the predictor's expected information, so leverages don't depend on y.

        No score is below ``-r``. With the observed information, Firth's term for a lone
        row would be 1/2 at any mean, and leave no root for a smaller shape.
        """
        value, score, information = super().scores(y, predictor)
        chance = score[0] * expit(predictor[0] - self.parameters[0])
        information[0, 0] -= chance
        if self.n_estimated:
            information[0, 1] = information[1, 0] = information[0, 1] + chance
            # The shape keeps the observed one, with the predictor following it.
            follows = -information[0, 1] / np.maximum(information[0, 0], 1e-10)
            information[1, 1] += chance * follows * (follows - 2.0)
        return Scores(value, score, information)

    def distribution(self, predictor: Array) -> Any:
        return stats.nbinom(self.shape, expit(self.parameters[0] - predictor))

    def conditional_cdf(self, count: Array, predictor: Array) -> Array:
        return betainc(self.shape, count + 1.0, expit(self.parameters[0] - predictor))

    def threshold(self, count: Array, probability: Array) -> Array:
        success = betaincinv(count + 1.0, self.shape, probability)
        failure = betaincinv(self.shape, count + 1.0, 1.0 - probability)
        return self.parameters[0] + np.log(success) - np.log(failure)


def _both_ways(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Return E softplus and E sigmoid at t, the same at -t, and E sigmoid'.

    A count or a shape in the millions multiplies them, so they need a relative
    accuracy. Large counts leave a narrow predictor, and there a Taylor series gives it.
    In the tails they are sums of ``E exp(k t)``.
    """
    below = -np.abs(mean)
    small = _narrow_moments(below, variance)
    if (is_wide := variance > _NARROW).any():
        small[:, is_wide] = logistic_moments(below[is_wide], variance[is_wide])
        tail = is_wide & (below + 3.0 * variance < -5.0)
        exponents = _POWERS * below[tail] + 0.5 * _POWERS**2 * variance[tail]
        small[:, tail] = _SERIES @ np.exp(exponents)
    large = np.array([small[0] - below, 1.0 - small[1]])
    rising, falling = np.where(mean < 0, [small[:2], large], [large, small[:2]])
    return rising, falling, small[2]


def _narrow_moments(mean: Array, variance: Array) -> Array:
    """Return :func:`logistic_moments` below zero, to third order in the variance."""
    odds, a = np.exp(mean), 0.5 * np.minimum(variance, _NARROW)
    s = odds / (1.0 + odds)
    u = s * (1.0 - s)
    # Softplus's derivatives: the even ones over u, and the odd ones over u (1 - 2 s).
    fourth, sixth = 1.0 - 6.0 * u, 1.0 + u * (120.0 * u - 30.0)
    fifth, seventh = 1.0 - 12.0 * u, 1.0 + u * (360.0 * u - 60.0)
    return np.array(
        [
            np.log1p(odds) + a * u * (1.0 + a / 2 * (fourth + a / 3 * sixth)),
            s + a * u * (1.0 - 2.0 * s) * (1.0 + a / 2 * (fifth + a / 3 * seventh)),
            u * (1.0 + a * (fourth + a / 2 * sixth)),
        ]
    )
