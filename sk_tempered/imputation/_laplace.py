"""The Laplace approximation to the posterior of a small regression."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array

_NEWTON_STEPS = 20


class Expansion(NamedTuple):
    """A concave log-posterior at a point, its gradient, and minus its Hessian."""

    value: float
    gradient: Array
    hessian: Array


def approach_mode(
    expand: Callable[[Array], Expansion], point: Array
) -> tuple[Array, Expansion]:
    """Return the mode, and an expansion from so near that the quadratic holds."""
    near, length = expand(point), 1.0
    for _ in range(_NEWTON_STEPS):
        step = np.linalg.solve(near.hessian, near.gradient)
        if (decrement := float(near.gradient @ step)) < len(step):
            return point + step, near._replace(value=near.value + decrement / 2)
        trial = expand(point + length * step)
        if trial.value > near.value:
            point, near, length = point + length * step, trial, 1.0
        else:
            length /= 4
    return point, near


def draw_near(mode: Array, hessian: Array, rng: np.random.Generator) -> Array:
    """Draw from the normal law that has this mode and this precision."""
    root = np.linalg.cholesky(hessian)
    return mode + np.linalg.solve(root.T, rng.normal(size=len(mode)))
