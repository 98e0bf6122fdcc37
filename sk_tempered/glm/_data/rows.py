"""Training rows, seen by the solvers only as sums and maps over blocks."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from sk_tempered._table.units import Units, column_units
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.coordinates import Coordinates, take_rows

CACHED_ENTRIES = 2**20
_MAX_TASKS = 16  # fixed, so that sums don't depend on the number of threads


class Targets(NamedTuple):
    """Per row: the target, its weight, and a known term of the linear predictor.

    A row stands for ``copies`` independent ones, which share its weight.
    Rows of one ``cluster``, numbered from 0, may depend on each other. That array has
    one column or, for two ways of clustering, those two and then their combinations.
    """

    y: Array
    weight: Array
    offset: Array
    copies: Array
    cluster: Array | None = None
    sample_weight: Array | None = None  # the weight without any class weights

    @classmethod
    def of(cls, y: Array, weight: Array, sample_weight: Array) -> "Targets":
        """Return targets without an offset. A sample weight above 1 counts rows."""
        offset = np.broadcast_to(0.0, y.shape)
        return cls(
            y, weight, offset, np.maximum(sample_weight, 1.0), None, sample_weight
        )

    @property
    def weight_of_one(self) -> Array:
        """The weight of one of each row's copies."""
        return self.weight / self.copies

    @property
    def are_counts(self) -> bool:
        """Whether the sample weights are whole numbers, and so can count rows."""
        return self.sample_weight is None or not (self.sample_weight % 1).any()

    @property
    def n_clusters(self) -> int:
        """The number of clusters that have any weight, in the coarser way, or 0."""
        if self.cluster is None:
            return 0
        return int(np.count_nonzero(np.bincount(self.cluster[:, 0], self.weight)))

    def without_scale(self) -> "Targets":
        """Return these with a mean weight of 1, unless the weights count rows."""
        if self.sample_weight is None or self.are_counts:
            return self
        unit = self.sample_weight[self.sample_weight > 0].mean()
        return self._replace(weight=self.weight / unit, copies=np.ones(len(self.y)))

    def take(self, rows: slice | Array) -> "Targets":
        """Return some of the rows."""
        parts: list[Any] = [None if part is None else part[rows] for part in self]
        return Targets(*parts)


class Rows(Protocol):
    """What a fit needs of the data, in memory or on a cluster."""

    @property
    def coordinates(self) -> Coordinates:
        """The coordinates in which blocks are built."""

    @property
    def targets(self) -> Targets:
        """Those of all the rows."""

    def column_moments(self) -> Moments:
        """Return the weighted moments of X's columns."""

    def column_units(self, centred: bool) -> Units:
        """Return the robust centres and units of X's columns."""

    def with_coordinates(self, coordinates: Coordinates, per_row: int) -> Self:
        """Return the rows in these coordinates, blocked for ``per_row`` entries."""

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
    per_row: int = 1
    workers: Workers = Workers()  # noqa: RUF009

    def with_coordinates(self, coordinates: Coordinates, per_row: int) -> "LocalRows":
        return replace(self, coordinates=coordinates, per_row=per_row)

    def take(self, index: Array) -> "LocalRows":
        """Return some of the rows."""
        return replace(self, X=self.X[index], targets=self.targets.take(index))

    def column_moments(self) -> Moments:
        total, plain = self.targets.weight.sum(), Coordinates.plain(self.X.shape[1])
        if not total:
            return Moments(0.0, *np.zeros((2, self.X.shape[1])))
        centre = self.with_coordinates(plain, 1).sum(_weighted_sums)[0] / total
        around = self.with_coordinates(replace(plain, centre=centre), 1)
        first, second = around.sum(_power_sums) / total
        return Moments(total, centre + first, np.maximum(second - first**2, 0.0))

    def column_units(self, centred: bool) -> Units:
        weight = self.targets.weight
        return column_units(self.X, weight, centred=centred, workers=self.workers)

    def sum(self, function: Callable[[Block, Targets], Any]) -> Any:
        if len(self._spans) == 1:
            return function(*self._block(0))
        return _total(self._in_tasks(function, _total))

    def map(self, function: Callable[[Block, Targets], Array]) -> Array:
        parts = self._in_tasks(function, lambda each: np.concatenate(list(each)))
        return np.concatenate(list(parts))

    def _in_tasks(
        self,
        function: Callable[[Block, Targets], Any],
        combine: Callable[[Iterable[Any]], Any],
    ) -> Iterable[Any]:
        def run(task: slice) -> Any:
            indices = range(task.start, task.stop)
            return combine(function(*self._block(index)) for index in indices)

        count, pool = len(self._spans), self.workers.pool
        tasks = spans(count, math.ceil(count / _MAX_TASKS))
        return (pool.map if pool and count > 1 else map)(run, tasks)

    def _block(self, index: int) -> tuple[Block, Targets]:
        if index in self._cache:
            return self._cache[index]
        rows, key = self._spans[index]
        is_kept = self.X.size <= CACHED_ENTRIES * (8 if sparse.issparse(self.X) else 1)
        block = self.coordinates.block(take_rows(self.X, rows), streamed=not is_kept)
        block.key, targets = key, self.targets.take(rows)
        if is_kept:
            self._cache[index] = block, targets
        return block, targets

    @cached_property
    def _spans(self) -> list[tuple[slice, object]]:
        each = self.coordinates.spans(self.X, self.per_row)
        return [(rows, object()) for rows in each]

    @cached_property
    def _cache(self) -> dict[int, tuple[Block, Targets]]:
        return {}


def count_distinct(rows: Rows) -> int:
    """Count the distinct rows of positive weight, by one projection of them."""
    values = np.sort(rows.map(_project)[rows.targets.weight > 0])
    sizes = np.maximum(np.abs(values[1:]), 1.0)
    return 1 + int((np.diff(values) > 1e-12 * sizes).sum())


def _project(block: Block, targets: Targets) -> Array:
    return block.times(np.sin(np.arange(1.0, 1.0 + block.shape[1]) ** 2)[None])[0]


def _total(parts: Iterable[Any]) -> Any:
    return reduce(operator.add, parts)


def _weighted_sums(block: Block, targets: Targets) -> Array:
    return block.transposed_times(targets.weight[None])


def _power_sums(block: Block, targets: Targets) -> Array:
    squares = block.squares_transposed_times(targets.weight[None])
    return np.vstack([_weighted_sums(block, targets), squares])
