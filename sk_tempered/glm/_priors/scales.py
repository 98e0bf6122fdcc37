"""The two ways of learning the prior's sds: one for all columns, or one for each term.

The hyperprior on the common scale is flat in its square near zero, as Stein's prior is.
So one or two coefficients are hardly shrunk, and the scale of many never collapses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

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
        return np.concatenate([[by_log_std.sum()], by_log_std])

    def log_hyperprior(self) -> Hyperprior:
        common, delta = (
            half_cauchy(self.parameters[0], self.typical, self.power),
            self.parameters[1:],
        )
        excess = np.expm1(-2.0 * delta)
        return Hyperprior(
            common.value - self.nu * (delta + 0.5 * excess).sum(),
            np.concatenate([[common.gradient], self.nu * excess]),
            np.concatenate([[common.curvature], self.nu * (2.0 + excess)]),
        )


@record("glm.joined_scales")
@dataclass(frozen=True, eq=False)
class JoinedScales(Scales):
    """Scales for each kind of term, side by side, that know nothing of each other."""

    parts: Sequence[Scales]  # at their starts
    n_groups: Sequence[int]

    @classmethod
    def of(cls, parts: Sequence[Scales], n_groups: Sequence[int]) -> Self:
        """Join parts that serve so many groups each."""
        parameters = np.concatenate([part.parameters for part in parts])
        bounds = np.hstack([part.bounds for part in parts])
        return cls(parts, n_groups, parameters=parameters, bounds=bounds)

    @property
    def dilation(self) -> Array:
        return np.concatenate([part.dilation for part in self.parts])

    def log_std(self) -> Array:
        pairs = zip(self._current, self.n_groups, strict=True)
        return np.concatenate([part.log_std() + np.zeros(n) for part, n in pairs])

    def pull_back(self, by_log_std: Array) -> Array:
        pairs = zip(self._current, _cut(by_log_std, self.n_groups), strict=True)
        return np.concatenate([part.pull_back(own) for part, own in pairs])

    def log_hyperprior(self) -> Hyperprior:
        value, derivatives = 0.0, np.empty((2, len(self.parameters)))
        for part, own in zip(
            self._current, _cut(derivatives.T, self._sizes), strict=True
        ):
            more, own[:, 0], own[:, 1] = part.log_hyperprior()
            value += more
        return Hyperprior(value, *derivatives)

    @cached_property
    def _current(self) -> list[Scales]:
        pairs = zip(self.parts, _cut(self.parameters, self._sizes), strict=True)
        return [part.at(own) for part, own in pairs]

    @property
    def _sizes(self) -> list[int]:
        return [len(part.parameters) for part in self.parts]


def _cut(values: Array, sizes: Sequence[int]) -> list[Array]:
    """Return views of consecutive runs."""
    return [values[a:b] for a, b in pairwise(accumulate(sizes, initial=0))]
