"""The linear model's noise for new rows, as its leave-one-out residuals show it.

A residual has Jones and Pewsey's sinh-arcsinh distribution. Its centre, scale, skew and
tails are curves in the prediction, and where all four are zero it is the fit's normal.
Of n rows, the next is unlike them all once in n + 1 times, and then has that normal.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._likelihoods.quadrature import NODES, WEIGHTS

#: The quantiles of the predictions at which the curves rise or fall by a smooth step.
_LEVELS = ndtr(np.linspace(-2.5, 2.5, 11))
_MEAN_COSH = 1.35  # of the arcsinh of a standard normal: it keeps the mean near zero
_LEAST_VARIANCE = 1e-4  # over the normal's, since tied targets would take it to zero
_MOST_TAIL = 1.3  # the tails are a normal's to a power within exp(-this) and exp(this)
_BISECTIONS = 40


@record("glm.residuals")
class Residuals(NamedTuple):
    """Rows as a fit without them predicts them."""

    position: Array  # the prediction at which the curves are read
    variance: Array  # of the prediction
    error: Array
    weight: Array


@record("glm.noise_curves")
@dataclass(frozen=True, eq=False)
class NoiseCurves:
    """Predicts as a likelihood does, from the mean and variance of the predictor."""

    noise_variance: float
    usual_variance: float  # of a prediction
    novelty: float  # the probability that a row ignores the curves
    knots: Array
    widths: Array
    heights: Array  # each step's mean over the rows
    coefficients: Array  # of the four curves: a constant, and the steps

    @classmethod
    def flat(cls, rows: Residuals, noise_variance: float) -> Self:
        """Return the normal distribution, with knots that suit these rows."""
        order = np.argsort(rows.position)
        ranks = rows.weight[order].cumsum() / rows.weight.sum()
        knots = rows.position[order][np.searchsorted(ranks, _LEVELS)]
        usual = float(np.average(rows.variance, weights=rows.weight))
        widths = np.hypot(0.6 * np.gradient(knots), 1e-3 * math.sqrt(noise_variance))
        zeros = np.zeros(len(knots)), np.zeros((4, 1 + len(knots)))
        novelty = 1.0 / (len(order) + 1)
        self = cls(noise_variance, usual, novelty, knots, widths, *zeros)
        steps = self.basis(rows.position, rows.variance)[1:]
        return replace(self, heights=np.average(steps, 1, rows.weight))

    def basis(self, mean: Array, variance: Array) -> Array:
        """Return a constant and the steps, averaged over each row's predictor."""
        widths = np.sqrt(self.widths[:, None] ** 2 + variance)
        steps = ndtr((mean - self.knots[:, None]) / widths) - self.heights[:, None]
        return np.vstack([np.ones(len(mean)), steps])

    def at(self, basis: Array, variance: Array) -> "SinhArcsinh":
        """Return the distribution of these rows' errors."""
        total = self.noise_variance + variance
        # Variance beyond the usual, such as that of a new level, stays normal.
        share = np.minimum((self.noise_variance + self.usual_variance) / total, 1.0)
        curves = self.coefficients @ basis
        return SinhArcsinh(curves, math.sqrt(self.noise_variance), total, share)

    def scored(
        self, basis: Array, variance: Array, error: Array
    ) -> tuple[Array, Array]:
        """Return errors' log-densities, and their derivatives by the four curves."""
        own, scores = self.at(basis, variance).scored(error)
        own += math.log1p(-self.novelty)
        total = self.noise_variance + variance
        plain = -0.5 * (error**2 / total + np.log(2.0 * math.pi * total))
        both = np.logaddexp(own, math.log(self.novelty) + plain)
        return both, scores * np.exp(own - both)

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        """Return the fit's mean, and a new y's root mean square around it."""
        errors = self.at(self.basis(mean, variance), variance).of_normal(NODES)
        own, plain = WEIGHTS @ errors**2, self.noise_variance + variance
        return np.column_stack([mean, np.sqrt(own + self.novelty * (plain - own))])

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        """Return the y whose predictive cdf is ``probability``."""
        errors, z = self.at(self.basis(mean, variance), variance), ndtri(probability)
        std = np.sqrt(self.noise_variance + variance)
        low, high = np.sort([errors.of_normal(z), std * z], axis=0)
        for _ in range(_BISECTIONS):
            own = errors.cdf(middle := 0.5 * (low + high))
            enough = own + self.novelty * (ndtr(middle / std) - own) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return mean + high

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return the log-density of new targets."""
        return self.scored(self.basis(mean, variance), variance, y - mean)[0]

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw a y at each predictor."""
        flat, certain = predictor.ravel(), np.zeros(1)
        errors = self.at(self.basis(flat, certain + self.usual_variance), certain)
        z, is_novel = (
            rng.standard_normal(len(flat)),
            rng.random(len(flat)) < self.novelty,
        )
        drawn = np.where(
            is_novel, math.sqrt(self.noise_variance) * z, errors.of_normal(z)
        )
        return predictor + drawn.reshape(predictor.shape)


class SinhArcsinh:
    """The distribution of ``centre + scale * sinh(power * arcsinh(z) + skew)``."""

    def __init__(self, curves: Array, unit: float, total: Array, share: Array) -> None:
        centre, log_scale, skew, tail = curves
        own = share * np.exp(2.0 * log_scale.clip(-20.0, 20.0))
        variance = own + (1.0 - share) + _LEAST_VARIANCE
        bounded = np.tanh(tail / _MOST_TAIL)
        self.centre = unit * centre
        self.skew = share**1.5 * skew.clip(-20.0, 20.0)
        self.power = np.exp(share**2 * _MOST_TAIL * bounded)
        self.scale = np.sqrt(total * variance) / self.power
        self._shift = _MEAN_COSH * np.sinh(self.skew)
        self._slopes = unit, own / variance, share**1.5, share**2 * (1.0 - bounded**2)

    def of_normal(self, z: Array | float) -> Array:
        """Return the quantiles that match these of a standard normal."""
        bent = np.sinh(self.power * np.arcsinh(z) + self.skew)
        return self.centre + self.scale * (bent - self._shift)

    def cdf(self, error: Array) -> Array:
        """Return the probability of a smaller error."""
        return ndtr(np.sinh(self._angle((error - self.centre) / self.scale)))

    def scored(self, error: Array) -> tuple[Array, Array]:
        """Return the log-densities, and their derivatives by the four curves."""
        x = (error - self.centre) / self.scale
        root, angle = np.hypot(1.0, u := x + self._shift), self._angle(x)
        z, cosh = np.sinh(angle), np.cosh(angle)
        slope = cosh / (root * self.scale * self.power)
        by_angle = z / cosh - z * cosh
        by_u = (by_angle / self.power - u / root) / root
        scores = (
            -by_u / self.scale,
            -by_u * x - 1.0,
            by_u * _MEAN_COSH * np.cosh(self.skew) - by_angle / self.power,
            by_u * x - by_angle * angle,
        )
        return (
            np.log(slope) - 0.5 * (z**2 + math.log(2.0 * math.pi)),
            np.array([a * b for a, b in zip(scores, self._slopes, strict=True)]),
        )

    def _angle(self, x: Array) -> Array:
        angle = (np.arcsinh(x + self._shift) - self.skew) / self.power
        return angle.clip(-150.0, 150.0)
