"""Integrals of a likelihood over a normal predictor, however narrow or wide."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss

from sk_tempered._typing import Array

_DROP = 30.0  # the integrand is followed until its logarithm has fallen this far
_LEGENDRE = leggauss(32)
_FEW_HERMITE = hermegauss(5)
_NARROW = 0.02  # the variance up to which those five nodes are within 1e-7

#: Gauss-Hermite nodes of the standard normal, as a column, and weights that sum to 1.
NODES = hermegauss(20)[0][:, None]
WEIGHTS = hermegauss(20)[1] / math.sqrt(2.0 * math.pi)


def hermite_rule(variance: Array) -> tuple[Array, Array]:
    """Return those nodes and weights, or fewer if these variances need no more."""
    if variance.max(initial=0.0) >= _NARROW:
        return NODES, WEIGHTS
    return _FEW_HERMITE[0][:, None], _FEW_HERMITE[1] / math.sqrt(2.0 * math.pi)


class Integrand(NamedTuple):
    """``p(y | mean + t) N(t; 0, variance)``, for a log-concave p."""

    log_p: Callable[[Array, Array], Array]
    y: Array
    mean: Array
    variance: Array

    def log(self, t: Array) -> Array:
        """Return its logarithm, less the normal's constant."""
        return self.log_p(self.y, self.mean + t) - 0.5 * t**2 / self.variance

    def take(self, rows: Array) -> "Integrand":
        """Return that of some rows."""
        return Integrand(self.log_p, *(part[rows] for part in self[1:]))  # type: ignore[index]


def log_integral(
    integrand: Integrand,
    derivatives: Callable[[Array, Array], tuple[Array, Array]],
    bracket: Array,
) -> Array:
    """Integrate around the mode, which lies between 0 and ``bracket``."""
    with np.errstate(over="ignore"):
        mode, std = _mode(integrand, derivatives, bracket)
        peak, mass = integrand.log(mode), np.empty(len(mode))
        is_narrow = integrand.variance < _NARROW
        for rule, rows in (_hermite_mass, is_narrow), (_legendre_mass, ~is_narrow):
            if rows.any():
                around = mode[rows], std[rows], peak[rows]
                mass[rows] = rule(integrand.take(rows), *around)
    return peak + np.log(mass / np.sqrt(2.0 * math.pi * integrand.variance))


def _mode(
    integrand: Integrand,
    derivatives: Callable[[Array, Array], tuple[Array, Array]],
    bracket: Array,
) -> tuple[Array, Array]:
    """Return the mode, and Laplace's sd there."""
    _, y, mean, variance = integrand
    low, high, t = np.minimum(bracket, 0.0), np.maximum(bracket, 0.0), np.zeros(len(y))
    for _ in range(100):
        gradient, curvature = derivatives(y, mean + t)
        slope = gradient - t / variance
        precision = np.maximum(curvature, 0.0) + 1.0 / variance
        with np.errstate(invalid="ignore"):
            step = slope / precision
            is_done = step * slope < 1e-6
        if is_done.all():
            break
        low, high = np.where(slope > 0, t, low), np.where(slope > 0, high, t)
        # Newton's steps creep down an exponential, so long ones yield to halving.
        is_good = (low < t + step) & (t + step < high) & (abs(step) < 0.5)
        t = np.where(is_done, t, np.where(is_good, t + step, 0.5 * (low + high)))
    return t, precision**-0.5


def _hermite_mass(integrand: Integrand, mode: Array, std: Array, peak: Array) -> Array:
    return std * sum(
        weight * np.exp(integrand.log(mode + std * node) - peak + 0.5 * node**2)
        for node, weight in zip(*_FEW_HERMITE, strict=True)
    )


def _legendre_mass(integrand: Integrand, mode: Array, std: Array, peak: Array) -> Array:
    """Give each side of the mode its own rule.

    At a large variance the integrand is a normal tail on one side and a cliff on the
    other, which no Gauss-Hermite rule fits.
    """
    sides = np.array([[-1.0], [1.0]])
    near = np.minimum(std, 1.0) * sides
    far = np.sqrt(2 * _DROP * integrand.variance) * sides
    for _ in range(8):
        middle = np.sqrt(near * far) * sides
        inside = peak - integrand.log(mode + middle) < _DROP
        near, far = np.where(inside, middle, near), np.where(inside, far, middle)
    heights = sum(
        weight * np.exp(integrand.log(mode + 0.5 * (node + 1.0) * far) - peak)
        for node, weight in zip(*_LEGENDRE, strict=True)
    )
    return 0.5 * (np.abs(far) * heights).sum(axis=0)
