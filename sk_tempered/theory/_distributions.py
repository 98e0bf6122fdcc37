"""Distributions, with the two quantities that all their divergences come from.

The affinity of p to q is the integral of ``p**a * q**b``, where ``a + b = 1``. Each
distribution computes its logarithm for ``b <= 1/2`` in a form that keeps its relative
accuracy as b tends to zero, because Rényi's divergence divides it by b.
"""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from sk_tempered._typing import Array
from sk_tempered._utils.lazy import refuse_dask

LARGEST_EXPONENT = 700.0
_ROUNDING = 1e-6  # allowed in a sum of probabilities, which may come from float32


class Distribution(ABC):
    """A distribution, or an array of them. Callers mute floating-point warnings."""

    @abstractmethod
    def _log_affinity(self, other: Self, a: float, b: float) -> Array: ...

    @abstractmethod
    def _kl(self, other: Self) -> Array: ...

    def __repr__(self) -> str:
        public = (f"{k}={v.tolist()}" for k, v in vars(self).items() if k[0] != "_")
        return f"{type(self).__name__}({', '.join(public)})"


class Normal(Distribution):
    """Normal distributions on the real line.

    Parameters
    ----------
    mean : float or array-like
        The means.
    variance : float or array-like
        The variances, which must be positive.
    """

    def __init__(self, mean: ArrayLike, variance: ArrayLike) -> None:
        self.mean = read_finite("mean", mean)
        self.variance = read_finite("variance", variance)
        if not (self.variance > 0).all():
            raise ValueError(f"variance must be > 0; got {self.variance.min():g}.")

    def _log_affinity(self, other: Self, a: float, b: float) -> Array:
        t = _log_ratio(self.variance, other.variance)
        log_mixture = np.where(
            t < LARGEST_EXPONENT,
            np.log1p(b * np.expm1(t)),
            np.logaddexp(math.log(a), math.log(b) + t),
        )
        z = (self.mean - other.mean) / np.sqrt(a * other.variance + b * self.variance)
        return -0.5 * (a * b * z * z + log_mixture - b * t)

    def _kl(self, other: Self) -> Array:
        t = _log_ratio(self.variance, other.variance)
        z = (self.mean - other.mean) / np.sqrt(other.variance)
        return 0.5 * (z * z + np.expm1(t) - t)


class MultivariateNormal(Distribution):
    """One normal distribution of a vector.

    Parameters
    ----------
    mean : array-like of shape (d,)
        The mean.
    covariance : array-like of shape (d, d)
        The covariance, which must be symmetric and positive definite.
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean = read_finite("mean", mean)
        self.covariance = read_finite("covariance", covariance)
        if self.mean.ndim != 1 or self.covariance.shape != self.mean.shape * 2:
            raise ValueError(
                "mean and covariance must have shapes (d,) and (d, d); "
                f"got {self.mean.shape} and {self.covariance.shape}."
            )
        try:
            self._factor = np.linalg.cholesky(self.covariance)
        except np.linalg.LinAlgError:
            raise ValueError("covariance is not positive definite.") from None
        std = np.sqrt(self.covariance.diagonal())
        if (abs(self.covariance - self.covariance.T) > 1e-6 * np.outer(std, std)).any():
            raise ValueError("covariance is not symmetric.")

    def _log_affinity(self, other: Self, a: float, b: float) -> Array:
        return self._whitened_by(other)._log_affinity(Normal(0.0, 1.0), a, b).sum()

    def _kl(self, other: Self) -> Array:
        return self._whitened_by(other)._kl(Normal(0.0, 1.0)).sum()

    def _whitened_by(self, other: Self) -> Normal:
        """Return independent coordinates, in which ``other`` is standard normal."""
        _check_same_size("dimensions", len(self.mean), len(other.mean))
        factor = solve_triangular(other._factor, self._factor, lower=True)
        shift = solve_triangular(other._factor, self.mean - other.mean, lower=True)
        axes, scales, _ = np.linalg.svd(factor)
        return Normal(shift @ axes, scales**2)


class Categorical(Distribution):
    """Distributions on finitely many outcomes.

    Parameters
    ----------
    probabilities : array-like of shape (..., n_outcomes)
        They sum to one along the last axis. Zeros are allowed.
    """

    def __init__(self, probabilities: ArrayLike) -> None:
        values = np.atleast_1d(_read_probabilities("probabilities", probabilities))
        totals = values.sum(axis=-1, keepdims=True)
        if (abs(totals - 1.0) > _ROUNDING).any():
            raise ValueError("probabilities must sum to 1 along the last axis.")
        self.probabilities = values / totals

    def _log_affinity(self, other: Self, a: float, b: float) -> Array:
        p, q = self._aligned(other)
        shortfall = _mean_gap(p, q, a, b).sum(axis=-1)
        direct = np.log((p**a * q**b).sum(axis=-1))
        return np.where(shortfall < 0.5, np.log1p(-shortfall), direct)

    def _kl(self, other: Self) -> Array:
        return _poisson_kl(*self._aligned(other)).sum(axis=-1)

    def _aligned(self, other: Self) -> tuple[Array, Array]:
        p, q = self.probabilities, other.probabilities
        _check_same_size("outcomes", p.shape[-1], q.shape[-1])
        return p, q


class Bernoulli(Categorical):
    """Distributions on 0 and 1.

    Parameters
    ----------
    probability : float or array-like
        The probabilities of 1. They may be exactly 0 or 1.
    """

    def __init__(self, probability: ArrayLike) -> None:
        one = _read_probabilities("probability", probability)
        self.probabilities = np.stack([1.0 - one, one], axis=-1)

    def __repr__(self) -> str:
        return f"Bernoulli(probability={self.probabilities[..., 1].tolist()})"


class Poisson(Distribution):
    """Poisson distributions.

    Parameters
    ----------
    mean : float or array-like
        The mean counts. They may be zero.
    """

    def __init__(self, mean: ArrayLike) -> None:
        self.mean = read_finite("mean", mean)
        if (self.mean < 0).any():
            raise ValueError(f"A Poisson mean must be >= 0; got {self.mean.min():g}.")

    def _log_affinity(self, other: Self, a: float, b: float) -> Array:
        return -_mean_gap(self.mean, other.mean, a, b)

    def _kl(self, other: Self) -> Array:
        return _poisson_kl(self.mean, other.mean)


def read_finite(name: str, values: ArrayLike) -> Array:
    """Return a float64 copy of any shape, or raise for NaN and infinity."""
    refuse_dask("sk_tempered.theory", values)
    array = np.array(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _read_probabilities(name: str, values: ArrayLike) -> Array:
    array = read_finite(name, values)
    if (outside := (array < 0) | (array > 1)).any():
        raise ValueError(f"{name} must lie in [0, 1]; got {array[outside][0]:g}.")
    return array


def _check_same_size(what: str, first: int, second: int) -> None:
    if first != second:
        raise ValueError(f"p has {first} {what} but q has {second}.")


def _log_ratio(p: Array, q: Array) -> Array:
    """Return ``log(p / q)``, without overflow when far or cancellation when near."""
    excess = (p - q) / q
    return np.where(abs(excess) < 0.5, np.log1p(excess), np.log(p) - np.log(q))


def _mean_gap(p: Array, q: Array, a: float, b: float) -> Array:
    """Return the arithmetic less the geometric mean, ``a p + b q - p**a q**b``."""
    exponent = b * _log_ratio(q, p)
    near = b * (q - p) - p * np.expm1(exponent)
    return np.where(exponent < 1.0, near, a * p + b * q - p**a * q**b)


def _poisson_kl(p: Array, q: Array) -> Array:
    return q - p + np.where(p > 0, p * _log_ratio(p, q), 0.0)
