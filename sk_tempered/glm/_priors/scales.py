"""The two ways of learning the prior's sds: one for all columns, or one for each term.

The hyperprior on the common scale is flat in its square near zero, as Stein's prior is.
So one or two coefficients are hardly shrunk, and the scale of many never collapses.
"""

from dataclasses import dataclass

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._hyperparameters import Hyperprior, half_cauchy
from sk_tempered.glm._priors.base import Scales


@record("glm.shared_scale")
@dataclass(frozen=True, eq=False)
class SharedScale(Scales):
    """``b_j ~ N(0, tau^2)``, with a hyperprior if tau has a ``typical`` size."""

    typical: float | None = None
    power: float = 2.0

    def log_std(self) -> float:
        return self.parameters[0]

    def pull_back(self, by_log_std: Array) -> Array:
        return by_log_std.sum(keepdims=True)

    def log_hyperprior(self) -> Hyperprior:
        if self.typical is None:
            return Hyperprior()
        return half_cauchy(self.parameters[0], self.typical, self.power)


@record("glm.student_scales")
@dataclass(frozen=True, eq=False)
class StudentScales(Scales):
    """``b_j ~ tau t_nu``, with a hyperprior on tau: automatic relevance determination.

    Student's t is a normal whose precision is Gamma(nu / 2, nu tau^2 / 2). Each
    group's precision has a Gamma factor in q, with mean ``1 / v_j``. The
    hyperparameters are ``log tau`` and ``delta_j = log(v_j / tau^2) / 2``. Up to a
    constant the factor adds ``-nu (delta_j + exp(-2 delta_j) / 2)`` to the bound of a
    normal prior with variance ``v_j``. So for K coefficients in the group, over its
    columns and outputs, the optimum has

        v_j = (sum_k E[b_kj^2] + nu tau^2) / (K + nu).
    """

    typical: float
    power: float = 2.0
    nu: float = 3.0

    def log_std(self) -> Array:
        return self.parameters[0] + self.parameters[1:]

    def pull_back(self, by_log_std: Array) -> Array:
        return np.append(by_log_std.sum(), by_log_std)

    def log_hyperprior(self) -> Hyperprior:
        common, delta = (
            half_cauchy(self.parameters[0], self.typical, self.power),
            self.parameters[1:],
        )
        excess = np.expm1(-2.0 * delta)
        return Hyperprior(
            common.value - self.nu * (delta + 0.5 * excess).sum(),
            np.append(common.gradient, self.nu * excess),
            np.append(common.curvature, self.nu * (2.0 + excess)),
        )
