"""A mode and the curvature there, found from a gradient alone."""

import math

import numpy as np
from scipy.optimize import brentq

from sk_tempered._typing import Array
from sk_tempered.glm._engines.dense.sgd import (
    Gaussian,
    Gradient,
)
from sk_tempered.glm._gaussian.families import Family


def laplace(joint: Gradient, mean: Array, prior: Array, family: Family) -> Gaussian:
    """Return the mode, and the family's factor for the curvature there."""
    with np.errstate(all="ignore"):
        for _ in range(3):  # each round is preconditioned by the last one's curvature
            mean = _climb(joint, mean, _curvatures(joint, mean, prior))
        diagonal = _curvatures(joint, mean, prior)
        if not family.is_dense:
            return Gaussian(mean, family.tie(diagonal) ** -0.5)
        scale = diagonal**-0.5
        # Half of each coordinate's own sd, and in units of it.
        steps = 0.5 * np.diag(scale)
        secants = (joint(mean - steps) - joint(mean + steps)) * scale
    if not np.isfinite(secants).all():
        raise ValueError("gradient is not finite near the mode.")
    values, vectors = np.linalg.eigh(0.5 * (secants + secants.T))
    values = np.maximum(values, (prior * scale**2) @ vectors**2)  # the prior's at least
    correlation = np.linalg.cholesky(vectors / values @ vectors.T)
    return Gaussian(mean, scale[:, None] * correlation)


def _curvatures(joint: Gradient, at: Array, prior: Array) -> Array:
    """Return the Hessian's diagonal, from secants that widen toward one sd."""
    out = prior.copy()
    for j in range(len(at)):
        width = 1e-6 * (abs(at[j]) + prior[j] ** -0.5)
        for _ in range(3):
            points = np.array([at, at])
            points[:, j] += [-width, width]
            behind, ahead = joint(points)[:, j]
            if not np.isfinite(behind - ahead):
                break
            out[j] = max((behind - ahead) / (2.0 * width), prior[j])
            width = out[j] ** -0.5
    return out


def _climb(joint: Gradient, at: Array, diagonal: Array) -> Array:
    """Ascend by conjugate gradients, whose line search needs slopes but no values."""
    slope = joint(at[None])[0]
    direction = slope / diagonal
    for _ in range(50 + 2 * len(at)):
        if (size := slope @ (slope / diagonal)) < 1e-8:
            break
        at = at + _step_to_level(joint, at, direction) * direction
        previous, slope = slope, joint(at[None])[0]
        memory = max((slope - previous) @ (slope / diagonal) / size, 0.0)
        direction = slope / diagonal + memory * direction
        if not slope @ direction > 0:
            direction = slope / diagonal
    return at


def _step_to_level(joint: Gradient, at: Array, direction: Array) -> float:
    def slope(step: float) -> float:
        value = float(joint((at + step * direction)[None])[0] @ direction)
        return value if math.isfinite(value) else -1e300  # an overflow is too far

    low, high = 0.0, 1.0
    while slope(high) > 0:
        low, high = high, 4.0 * high
    return brentq(slope, low, high, rtol=1e-3, disp=False) if slope(low) > 0 else low
