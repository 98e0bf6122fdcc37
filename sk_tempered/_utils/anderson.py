"""Anderson's acceleration of an iteration whose steps follow a gradient."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array


class Step(NamedTuple):
    """A natural step, with the gradient that it follows."""

    step: Array
    gradient: Array

    @property
    def length(self) -> float:
        """Its length in the metric that made it natural."""
        return math.sqrt(abs(self.step @ self.gradient))


def anderson(steps: Sequence[Step]) -> Array:
    """Return the weights, which sum to 1, that make the shortest mix of steps."""
    if len(steps) == 1:
        return np.ones(1)
    each, gradients = np.array(steps).swapaxes(0, 1)
    changes, slopes = each[:-1] - each[-1], gradients[:-1] - gradients[-1]
    weights = np.linalg.lstsq(slopes @ changes.T, -slopes @ each[-1], 1e-10)[0]
    return np.concatenate([weights, [1.0 - weights.sum()]])
