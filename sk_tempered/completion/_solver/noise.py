"""Models of the noise variance. Squared errors are expected, weighted and summed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.moments import Moments
from sk_tempered.completion._solver.problem import Problem

#: Keeps a fit of exact data finite, well clear of the squared error's rounding.
NOISE_FLOOR = 1e-8


class Misfit(NamedTuple):
    """Each id's expected squared error after a half sweep, less its squared values."""

    side: int
    by_id: Array


class NoiseFit(NamedTuple):
    """A noise model's state after a sweep."""

    state: Any
    objective: float  # its terms of the ELBO
    error: float  # in proportion to the squared error


class NoiseModel(Protocol):
    """What the sweeps need of the noise. Its state is its own affair."""

    @property
    def per_column(self) -> bool:
        """Whether :meth:`refit` needs the misfit of the columns."""

    @property
    def is_monotone(self) -> bool:
        """Whether only rounding can lower the ELBO, so that a fall means the end."""

    def start(self, guess: Array) -> Any:
        """Return the state of the first sweep, given a guess at the variance."""

    def weigh(
        self, problem: Problem, state: Any, side: int
    ) -> tuple[Cells, Array | float]:
        """Return the cells that one side is solved from, and their noise variance."""

    def midway(self, problem: Problem, state: Any, misfit: Misfit) -> Any:
        """Learn from the first half of a sweep."""

    def refit(
        self,
        problem: Problem,
        state: Any,
        moments: Sequence[Moments],
        misfit: Misfit,
        learn: bool,
        workers: Workers,
    ) -> NoiseFit:
        """Follow a sweep. Parameters change only if ``learn``."""


@dataclass(frozen=True)
class CommonNoise:
    """One variance for all cells, learned unless it is ``known``."""

    known: float | None = None

    per_column: ClassVar[bool] = False
    is_monotone: ClassVar[bool] = True

    def start(self, guess: Array) -> Array:
        """Return the variance of the first sweeps."""
        return guess if self.known is None else np.array([self.known])

    def weigh(self, problem: Problem, state: Array, side: int) -> tuple[Cells, Array]:
        """Return one side's cells, and the variance of each of its ids."""
        if side == 0 and len(state) > 1:
            return problem.cells[0].scaled(1 / state), np.ones(1)
        return problem.cells[side], state

    def midway(self, problem: Problem, state: Array, misfit: Misfit) -> Array:
        """Wait for the whole sweep."""
        return state

    def refit(
        self,
        problem: Problem,
        state: Array,
        moments: Sequence[Moments],
        misfit: Misfit,
        learn: bool,
        workers: Workers,
    ) -> NoiseFit:
        """Learn the variance from the misfit of the side that was updated last."""
        if self.per_column:
            errors, weights = problem.squares + misfit.by_id, problem.weights[1]
        else:
            errors = problem.squares.sum() + misfit.by_id.sum(keepdims=True)
            weights = problem.weights[1].sum(keepdims=True)
        variance = self.update(state, errors, weights) if learn else state
        return NoiseFit(
            variance, self.objective(variance, errors, weights), errors.sum()
        )

    def update(self, variance: Array, errors: Array, weights: Array) -> Array:
        """Return the variance that maximises :meth:`objective`."""
        return self.start(np.maximum(errors / weights, NOISE_FLOOR))

    def objective(self, variance: Array, errors: Array, weights: Array) -> float:
        """Return the expected log-likelihood."""
        return -np.sum(weights * np.log(2 * np.pi * variance) + errors / variance) / 2


@dataclass(frozen=True)
class ColumnNoise(CommonNoise):
    """A variance for each column, shrunk toward the columns' harmonic mean."""

    pseudo_count: float = 2.0

    per_column: ClassVar[bool] = True

    def update(self, variance: Array, errors: Array, weights: Array) -> Array:
        errors = errors + self.pseudo_count / np.mean(1 / variance)
        return super().update(variance, errors, weights + self.pseudo_count)

    def objective(self, variance: Array, errors: Array, weights: Array) -> float:
        ratio = 1 / (variance * np.mean(1 / variance))
        log_prior = self.pseudo_count * np.log(ratio).sum() / 2
        return super().objective(variance, errors, weights) + log_prior
