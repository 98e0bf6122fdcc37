"""Training rows, seen by the solvers only as sums and maps over blocks."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Block, Coordinates

CACHED_ENTRIES = 2**20


class Targets(NamedTuple):
    """Per row: the target, its weight, and a known term of the linear predictor."""

    y: Array
    weight: Array
    offset: Array

    @classmethod
    def of(cls, y: Array, weight: Array) -> "Targets":
        """Return targets without an offset."""
        return cls(y, weight, np.broadcast_to(0.0, y.shape))

    def take(self, rows: slice | Array) -> "Targets":
        """Return some of the rows."""
        return Targets(self.y[rows], self.weight[rows], self.offset[rows])


@dataclass(frozen=True)
class Moments:
    """Weighted means and variances, which ``+`` pools without cancellation."""

    weight: float
    mean: Array
    variance: Array

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        within = self.variance + share * (other.variance - self.variance)
        return Moments(
            self.weight + other.weight,
            self.mean + share * gap,
            within + share * (1.0 - share) * gap**2,
        )


class Rows(Protocol):
    """What the deterministic solver needs of the data, in memory or on a cluster."""

    @property
    def coordinates(self) -> Coordinates:
        """The coordinates in which blocks are built."""

    def column_moments(self) -> Moments:
        """Return the weighted moments of X's columns."""

    def located(self, coordinates: Coordinates, n_outputs: int) -> Self:
        """Return the same rows, with blocks built in these coordinates."""

    def take(self, index: Array) -> Self:
        """Return some of the rows."""

    def sum(self, function: Callable[[Block, Targets], Any]) -> Any:
        """Add up a function of the blocks."""

    def map(self, function: Callable[[Block, Targets], Array]) -> Array:
        """Concatenate a per-row function of the blocks."""


@dataclass(frozen=True)
class LocalRows:
    """Rows in memory. X is converted a block at a time, and never copied whole."""

    X: Any
    targets: Targets
    coordinates: Coordinates
    n_outputs: int = 1

    @classmethod
    def of(cls, X: Any, targets: Targets) -> "LocalRows":
        """Pair X, in plain coordinates, with its targets."""
        return cls(X, targets, Coordinates.plain(X.shape[1]))

    def located(self, coordinates: Coordinates, n_outputs: int) -> "LocalRows":
        return LocalRows(self.X, self.targets, coordinates, n_outputs)

    def take(self, index: Array) -> "LocalRows":
        return replace(self, X=self.X[index], targets=self.targets.take(index))

    def column_moments(self) -> Moments:
        total = self.targets.weight.sum()
        if not total:
            return Moments(0.0, *np.zeros((2, self.X.shape[1])))
        rough = self.sum(lambda block, rows: block.transposed_times(rows.weight[None]))
        centre = rough[0] / total
        around = self.located(Coordinates(centre, False), 1)
        first, second = around.sum(_power_sums) / total
        return Moments(total, centre + first, np.maximum(second - first**2, 0.0))

    def sum(self, function: Callable[[Block, Targets], Any]) -> Any:
        return reduce(operator.add, (function(*pair) for pair in self._blocks()))

    def map(self, function: Callable[[Block, Targets], Array]) -> Array:
        return np.concatenate([function(*pair) for pair in self._blocks()])

    def _blocks(self) -> Iterable[tuple[Block, Targets]]:
        return self._build() if self._cache is None else self._cache

    def _build(self) -> Iterator[tuple[Block, Targets]]:
        for rows, block in self.coordinates.blocks(self.X, self.n_outputs**2):
            yield block, self.targets.take(rows)

    @cached_property
    def _cache(self) -> list[tuple[Block, Targets]] | None:
        limit = CACHED_ENTRIES * (8 if sparse.issparse(self.X) else 1)
        return list(self._build()) if self.X.size <= limit else None


def _power_sums(block: Block, targets: Targets) -> Array:
    weights = targets.weight[None]
    return np.vstack(
        [block.transposed_times(weights), block.squares_transposed_times(weights)]
    )
