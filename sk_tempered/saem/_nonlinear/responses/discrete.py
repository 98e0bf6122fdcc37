"""Responses of 0 and 1, and counts. Neither has a noise to estimate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, gammaln

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.responses.base import Mixture, Observed, Response

# A curve may round to the end of its range, where the likelihood would be zero.
_LEAST, _NEARLY_ONE = 1e-100, 1 - 2.0**-53


@record("nonlinear.bernoulli")
@dataclass(frozen=True)
class Bernoulli(Response):
    """y is 1 with the probability that the curve gives, and otherwise 0."""

    bounds = 0.0, 1.0
    meaning = "a probability, such as scipy.special.expit returns,"

    def read(self, y: Array, table: Table) -> Observed:
        return _checked(y, (y == 0) | (y == 1), "noise='bernoulli', y must be 0 or 1")

    def for_fit(self, y: Observed) -> Self:
        if not np.ptp(y.values):
            raise ValueError(f"y needs both 0 and 1, but is all {y.values[0]:g}.")
        return self

    def variance(self, curves: Array, noise: Array) -> Array:
        p = curves.clip(_LEAST, _NEARLY_ONE)
        return p * (1 - p)

    def log_density(self, y: Observed, curves: Array, noise: Array) -> Array:
        return np.log(abs(1 - y.values - curves.clip(_LEAST, _NEARLY_ONE)))

    def sample(self, curves: Array, noise: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(1, curves)

    def predictive_variance(
        self, curves: Array, uncertainty: Array, noise: Array
    ) -> Array:
        return self.variance(curves, noise)

    def component_log_density(self, y: Observed, mixture: Mixture) -> Array:
        return self.log_density(y, mixture.means, np.empty(0))

    def quantile(self, mixture: Mixture, level: float) -> Array:
        return (1 - mixture.mean() < level).astype(np.float64)


@record("nonlinear.poisson")
@dataclass(frozen=True)
class Poisson(Response):
    """y is a count, whose mean the curve gives."""

    bounds = 0.0, np.inf
    meaning = "a mean count, which is not negative,"
    may_be_overdispersed = True

    def read(self, y: Array, table: Table) -> Observed:
        rule = "noise='poisson', y must be a whole number from 0 up"
        return _checked(y, (y >= 0) & (y == y.round()), rule)

    def for_fit(self, y: Observed) -> Self:
        if not y.values.any():
            raise ValueError("y needs some count above zero, but is all 0.")
        return self

    def variance(self, curves: Array, noise: Array) -> Array:
        return np.maximum(curves, _LEAST)

    def log_density(self, y: Observed, curves: Array, noise: Array) -> Array:
        means = np.maximum(curves, _LEAST)
        return y.values * np.log(means) - means - gammaln(y.values + 1)

    def stabilise(self, y: Observed, values: Array) -> tuple[Array, Array]:
        roots = np.sqrt(values + 3 / 8)  # Anscombe's
        return roots, 0.5 / roots

    def sample(self, curves: Array, noise: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(curves.clip(max=1e18))  # NumPy draws none larger

    def component_log_density(self, y: Observed, mixture: Mixture) -> Array:
        (means, shapes), k = _gammas(mixture), y.values
        ways = gammaln(k + shapes) - gammaln(shapes) - gammaln(k + 1)
        return ways - shapes * np.log1p(means / shapes) - k * np.log1p(shapes / means)

    def quantile(self, mixture: Mixture, level: float) -> Array:
        """Double a bound until it holds, and then bisect."""
        means, shapes = _gammas(mixture)
        low, high = np.full(means.shape[1], -1.0), np.full(means.shape[1], np.inf)
        trial, rows = np.zeros_like(low), np.arange(len(low))
        while len(rows):
            shape, k = shapes[:, rows], trial[rows]
            below = betainc(shape, k + 1, shape / (shape + means[:, rows]))
            reaches = np.sum(mixture.weights[:, rows] * below, axis=0) >= level
            high[rows[reaches]], low[rows[~reaches]] = k[reaches], k[~reaches]
            trial = np.where(np.isinf(high), 2 * low + 1, np.floor((low + high) / 2))
            rows = np.flatnonzero((low < trial) & (trial < high))
        return high


def _gammas(mixture: Mixture) -> tuple[Array, Array]:
    """Return the means and shapes of gamma distributions for the uncertain curves.

    They make each component a negative binomial.
    """
    means = np.maximum(mixture.means, _LEAST)
    uncertainty = np.maximum(mixture.variances - means, 1e-8 * means**2)
    return means, means**2 / uncertainty


def _checked(y: Array, is_allowed: Array, rule: str) -> Observed:
    if len(others := y[~is_allowed & ~np.isnan(y)]):
        raise ValueError(f"With {rule}; got {others[0]:g}.")
    return Observed(y, np.zeros(len(y)))
