"""What a prior gives the bound: an sd for each column, and a hyperprior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._hyperparameters import Hyperprior, Parametrised


class Scales(Parametrised, ABC):
    """Learned sds of independent normal priors, one for each group of columns.

    The first hyperparameter is the logarithm of a factor that they all share.
    """

    @property
    def dilation(self) -> Array:
        """The step in the hyperparameters that multiplies all the sds by e."""
        return np.eye(1, len(self.parameters))[0]

    @abstractmethod
    def log_std(self) -> Array | float:
        """Return the sds' logarithms."""

    @abstractmethod
    def pull_back(self, by_log_std: Array) -> Array:
        """Turn derivatives by :meth:`log_std` into ones by the hyperparameters."""


@record("glm.prior")
@dataclass(frozen=True, eq=False)
class Prior:
    """Independent normal priors for the columns of Z, the same for every output.

    A column's sd is its ``fixed_std`` or, where that is NaN, one of ``scales``: that of
    its entry in ``groups``, or without those the next.
    """

    mean: Array
    fixed_std: Array
    scales: Scales | None = None
    groups: Array | None = None  # counting from 0, for each column that is learned
    predictor_std: float = 10.0  # the hyperprior's scale, which later fits keep

    @property
    def parameters(self) -> Array:
        """The hyperparameters."""
        return np.empty(0) if self.scales is None else self.scales.parameters

    @property
    def bounds(self) -> Array:
        """Their least and greatest values, in two rows."""
        return np.empty((2, 0)) if self.scales is None else self.scales.bounds

    @cached_property
    def is_learned(self) -> Array:
        """Which columns take their sds from ``scales``."""
        return np.isnan(self.fixed_std)

    def at(self, parameters: Array) -> Self:
        """Return a copy at other values of the hyperparameters."""
        if self.scales is None:
            return self
        scales = self.scales.at(parameters)
        return type(self)(
            self.mean, self.fixed_std, scales, self.groups, self.predictor_std
        )

    def dilated(self, log_factor: float) -> Self:
        """Return a copy with all learned sds multiplied by one factor."""
        if self.scales is None:
            return self
        return self.at(self.parameters + log_factor * self.scales.dilation)

    def take(self, columns: Array) -> Self:
        """Return the prior of some columns. Each one left out must be tied to one."""
        groups = np.cumsum(self.is_learned) - 1
        if self.groups is not None:
            groups = self.groups[groups]
        return replace(
            self,
            mean=self.mean[columns],
            fixed_std=self.fixed_std[columns],
            groups=groups[columns][self.is_learned[columns]],
        )

    def largest_tie(self, n_columns: int) -> Array:
        """Mark the most of the first columns that have one sd, whatever is learned."""
        anywhere = np.sin(np.arange(1.0, 1.0 + len(self.parameters)) ** 2)
        std = self.at(self.parameters + anywhere).std()
        values, counts = np.unique(std[:n_columns], return_counts=True)
        return (std == values[counts.argmax()]) & (np.arange(len(std)) < n_columns)

    def std(self) -> Array:
        """Return each column's sd."""
        out = self.fixed_std.copy()
        if self.scales is not None:
            learned = np.exp(self.scales.log_std())
            is_grouped = self.groups is not None and np.ndim(learned)
            out[self.is_learned] = learned[self.groups] if is_grouped else learned
        return out

    def precision(self) -> Array:
        """Return each column's precision."""
        return self._precision

    @cached_property
    def _precision(self) -> Array:
        return frozen(self.std() ** -2.0)

    def log_hyperprior(self) -> Hyperprior:
        """Return what the hyperparameters add to the bound by themselves."""
        return Hyperprior() if self.scales is None else self.scales.log_hyperprior()

    def pull_back(self, by_log_std: Array) -> Array:
        """Turn (K, D) derivatives by each log-sd into ones by the hyperparameters."""
        if self.scales is None:
            return np.empty(0)
        by_group = by_log_std.sum(axis=0)[self.is_learned]
        if self.groups is not None:
            n_groups = np.size(self.scales.log_std())
            by_group = np.bincount(self.groups, by_group, n_groups)
        return self.scales.pull_back(by_group)

    def log_std_basis(self, n_outputs: int) -> Array:
        """Return :meth:`pull_back` as a (KD, p) matrix: the log-sds are linear."""
        basis = np.zeros((len(self.mean), len(self.parameters)))
        if self.scales is not None:
            units = np.eye(np.size(self.scales.log_std()))
            rows = np.array([self.scales.pull_back(unit) for unit in units])
            is_grouped = self.groups is not None and len(rows) > 1
            basis[self.is_learned] = rows[self.groups] if is_grouped else rows
        return np.tile(basis, (n_outputs, 1))

    def updated(self, second_moments: Array) -> Self:
        """Take the EM step, given each coefficient's ``E[(b - mean)^2]``."""
        prior, second_moments = self, np.atleast_2d(second_moments)
        for _ in range(50):
            squares, hyperprior = (
                prior.precision() * second_moments,
                prior.log_hyperprior(),
            )
            slope = prior.pull_back(squares - 1.0) + hyperprior.gradient
            step = slope / (prior.pull_back(squares + 1.0) + hyperprior.curvature)
            prior = prior.at((prior.parameters + step).clip(*prior.bounds))
            if not (np.abs(step) > 1e-8).any():
                break
        return prior
