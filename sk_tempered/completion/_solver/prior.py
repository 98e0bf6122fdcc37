"""The prior of one side: a ridge regression on covariates, with learned variances.

Slot k of id i is ``N(x_i'w_k, gamma_k s_i^2)``, where the stretch s_i is given, and
``w_k ~ N(0, gamma_k diag(scale)^2)``.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.completion._solver.moments import FACTORS, Moments


@record("completion.prior")
@dataclass(frozen=True, eq=False)
class Prior:
    """``z_i ~ N(x_i @ coefficients, diag(variance))``. Zero variance pins a slot."""

    coefficients: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Regression:
    """What is fixed in the regression of one side's vectors on their covariates."""

    side: int
    has_bias: bool
    covariates: Array  # the first is a constant 1
    stretch: Array
    inverse_gram: Array  # the posterior covariance of w_k, over gamma_k
    log_det: float  # of its posterior covariance relative to its prior's

    @classmethod
    def on(
        cls, covariates: Array, scale: Array, stretch: Array, side: int, has_bias: bool
    ) -> Self:
        """Prepare the regression. A ``scale`` of zero switches a covariate off."""
        outer, x = np.outer(scale, scale), covariates / stretch[:, None]
        precision = np.eye(len(scale)) + outer * (x.T @ x)
        log_det = -np.linalg.slogdet(precision).logabsdet
        inverse_gram = outer * np.linalg.inv(precision)
        return cls(side, has_bias, covariates, stretch, inverse_gram, log_det)

    def free(self, width: int) -> Array:
        """Mark the slots that are random."""
        free = np.arange(width) >= FACTORS.start
        free[self.side] = self.has_bias
        return free

    def fit(self, moments: Moments, total: Array) -> tuple[Array, Array]:
        """Return the coefficients, and what they leave of ``sum(E[zz'] / s^2)``."""
        cross = self.covariates.T @ (moments.mean / self.stretch[:, None] ** 2)
        coefficients = self.inverse_gram @ cross
        scatter = total - cross.T @ coefficients
        coefficients[:, ~self.free(moments.width)] = 0.0
        coefficients[0, 1 - self.side] = 1.0
        return coefficients, scatter


@dataclass(frozen=True)
class Hyperprior:
    """``1 / gamma ~ Gamma(shape, rate)``, for each component and each side's bias."""

    shape: float
    rate: float

    def variance(self, scatter: Array, count: int) -> Array:
        """Return ``1 / E[1 / gamma]`` given the sum of ``count`` squares."""
        return (self.rate + scatter / 2) / (self.shape + count / 2)

    def log_evidence(self, scatter: Array, count: int) -> float:
        """Return the log-density with gamma integrated out, less its 2 pi terms."""
        shape = self.shape + count / 2
        constant = self.shape * np.log(self.rate) - gammaln(self.shape) + gammaln(shape)
        return float(np.sum(constant - shape * np.log(self.rate + scatter / 2)))
