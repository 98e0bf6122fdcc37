"""The law of a Poisson count whose log-rate is normal."""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.special import gammaincinv, gammaln, ndtr, ndtri, pdtr, wrightomega

from sk_tempered._typing import Array

_DROP = 30.0  # the integrand is followed until its logarithm has fallen this far
_LEGENDRE = leggauss(32)
_HERMITE = hermegauss(16)
_LARGEST_COUNT = 2.0**52


def log_pmf(y: Array, mean: Array, variance: Array) -> Array:
    """Return the log-probability of ``y``.

    At a large variance the integrand is a normal tail on one side and a cliff on the
    other, which no Gauss-Hermite rule fits. Each side gets its own Legendre rule.
    """
    variance = np.maximum(variance, 1e-30)
    omega = wrightomega(np.log(variance) + mean + y * variance).real
    # Two forms of the mode's distance from the mean, each free of cancellation.
    by_logs = np.log(np.maximum(omega, 1.0) / variance) - mean
    shift = np.where(omega > 1.0, by_logs, y * variance - omega)
    mode = mean + shift
    rate = np.exp(mode)

    def fall(t: Array) -> Array:
        return np.exp(mode + t) - rate * (1.0 + t) + 0.5 * t**2 / variance

    def reach(t: Array) -> Array:
        for _ in range(4):  # Newton's steps on a convex function stay outside the root
            t = t - (fall(t) - _DROP) / (np.exp(mode + t) - rate + t / variance)
        return t

    laplace = np.sqrt(2.0 * _DROP / (rate + 1.0 / variance))
    cliff = np.maximum(np.logaddexp(0.0, math.log(2.0 * _DROP) - mode), 2.0)
    mass = sum(
        0.5 * weight * np.abs(end) * np.exp(-fall(0.5 * (node + 1.0) * end))
        for end in (reach(-laplace), reach(np.minimum(laplace, cliff)))
        for node, weight in zip(*_LEGENDRE, strict=True)
    )
    peak = y * mode - rate - gammaln(y + 1.0) - 0.5 * shift**2 / variance
    return peak + np.log(mass) - 0.5 * np.log(2.0 * math.pi * variance)


def cdf(count: Array, mean: Array, variance: Array) -> Array:
    """Return the probability of at most ``count``.

    That is the chance that a Gamma(count + 1) variable exceeds the rate. The rule
    runs over whichever of the two is narrower, which leaves a smooth integrand.
    """
    nodes, weights = _HERMITE
    spread, out = np.sqrt(variance)[:, None], np.empty((len(count), len(nodes)))
    narrow = variance * (count + 1.0) < 1.0
    rates = np.exp(mean[narrow, None] + spread[narrow] * nodes)
    out[narrow] = pdtr(count[narrow, None], rates)
    distinct, position = np.unique(count[~narrow], return_inverse=True)
    waits = np.log(gammaincinv(distinct[:, None] + 1.0, ndtr(nodes)))[position]
    out[~narrow] = ndtr((waits - mean[~narrow, None]) / spread[~narrow])
    return out @ weights / weights.sum()


def quantile(probability: float, mean: Array, variance: Array) -> Array:
    """Return the least count whose cdf reaches ``probability``; inf above 2**52."""
    # The rate and the count, given the rate, each pass these with half the slack.
    z = -ndtri(0.5 * (1.0 - probability))
    rate = np.exp(np.minimum(mean + z * np.sqrt(variance), 40.0))
    high = np.minimum(np.ceil(rate + z * np.sqrt(rate) + z**2 + 1.0), _LARGEST_COUNT)
    low = np.full(len(mean), -1.0)
    while (open_ := np.flatnonzero(high - low > 1)).size:
        middle = np.floor(0.5 * (low[open_] + high[open_]))
        enough = cdf(middle, mean[open_], variance[open_]) >= probability
        high[open_[enough]], low[open_[~enough]] = middle[enough], middle[~enough]
    return np.where(high < _LARGEST_COUNT, high, np.inf)
