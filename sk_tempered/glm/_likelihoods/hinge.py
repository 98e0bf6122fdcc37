"""The support vector machine's loss, for a Gibbs posterior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._likelihoods.base import Expectations
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood


@record("glm.hinge")
@dataclass(frozen=True, eq=False)
class Hinge(ScalarLikelihood):
    """``-max(0, 1 - (2 y - 1) predictor)``, in place of a log-likelihood."""

    has_density = False

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        sign, std = 2.0 * y - 1.0, np.sqrt(variance + 1e-200)
        shortfall = 1.0 - sign * mean
        z = shortfall / std
        inside, density = ndtr(z), np.exp(-0.5 * z**2) / math.sqrt(2.0 * math.pi)
        loss = shortfall * inside + std * density
        return Expectations(-loss, sign * inside, density / std)

    def log_density(self, y: Array, predictor: Array) -> Array:
        return np.minimum((2.0 * y - 1.0) * predictor - 1.0, 0.0)

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        sign = 2.0 * y - 1.0
        return sign * (sign * predictor < 1.0), np.zeros(predictor.shape)
