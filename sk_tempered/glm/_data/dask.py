"""Rows that live on a Dask cluster."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress, pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from sk_tempered._table import Column, Table, read_features, read_table
from sk_tempered._table.units import Units, chunked_column_units
from sk_tempered._terms.model import Terms
from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Targets

_FAN_IN = 8
_N_WITNESSES = 32
#: Medians only set the prior's units, so beyond so many rows a sample's will do.
_EXACT_ROWS, _SAMPLE_ROWS = 200_000, 10_000


class DaskTable:
    """Offers what the terms ask of a Table, with one chunk of rows in each task."""

    def __init__(self, estimator: Any, X: Any, reset: bool) -> None:
        if X.ndim != 2 or not X.shape[1] > 0:
            raise ValueError(
                f"X must be 2-D with a known, positive width; got {X.shape}."
            )
        if hasattr(type(X), "dims"):  # xarray
            X = X.data
        if isinstance(X, da.Array):
            X = X if X.numblocks[1] == 1 else X.rechunk({1: -1})
            sample, self._sizes = np.zeros((1, X.shape[1]), X.dtype), X.chunks[0]
            self._chunks = list(X.to_delayed().ravel())
        else:
            sample, self._sizes = X._meta_nonempty, (np.nan,) * X.npartitions
            self._chunks = list(X.to_delayed())
        self._X = X
        self._columns: dict[int, Column] = {}
        self._sample = read_features(estimator, sample, reset=reset)
        self.header, self.block = self._sample.header, self._sample.block

    @property
    def n_rows(self) -> int:
        """The number of rows, which may cost a pass."""
        if np.isnan(self._sizes).any():
            self.each(id)
        return sum(self._sizes)

    def kind(self, position: int) -> str:
        """Tell what a column holds. For text, only its values can."""
        kind = self._sample.kind(position)
        return self.column(position).kind if kind == "category" else kind

    def column(self, position: int) -> Column:
        """Bring one column into memory."""
        if position not in self._columns:
            X = self._X if isinstance(self._X, da.Array) else self._X.iloc
            self._columns[position] = read_table(X[:, [position]].compute()).column(0)
        return self._columns[position]

    def each(self, function: Callable[[Table], Any]) -> list[Any]:
        """Return a function of each chunk that has rows."""
        task = dask.delayed(partial(_measured, function), name="glm-survey", pure=False)
        self._sizes, results = zip(*dask.compute(*map(task, self._chunks)), strict=True)
        return [each for size, each in zip(self._sizes, results, strict=True) if size]

    def training_rows(
        self, matrix: Callable[[Table], Any], terms: Terms, targets: Targets
    ) -> "DaskRows":
        """Pair the chunks that have rows with their targets."""
        found = self.each(partial(_witness_and_offset, matrix, terms))
        starts = np.cumsum([0, *self._sizes])
        rows = [slice(*ends) for ends in pairwise(starts) if ends[0] < ends[1]]
        offset = np.concatenate([offset for _, offset in found])
        targets = targets._replace(offset=targets.offset + offset)
        chunks = compress(self._chunks, self._sizes)
        shards = [
            (chunk, _place(matrix, targets.take(span), witness))
            for chunk, span, (witness, _) in zip(chunks, rows, found, strict=True)
        ]
        return DaskRows(targets, shards, Coordinates.plain(terms.width))

    def map(
        self, function: Callable[..., Array], example: Array, *columns: Array
    ) -> da.Array:
        """Apply ``function(table, *columns)`` lazily, for results like ``example``."""
        task = dask.delayed(
            partial(_on_chunk, function, example[:0]), name="glm-rows", pure=False
        )
        starts = np.cumsum([0, *self._sizes])
        parts = [
            da.from_delayed(
                task(chunk, *(column[start : start + size] for column in columns)),
                (size, *example.shape[1:]),
                meta=np.empty((0,) * example.ndim, example.dtype),
            )
            for chunk, start, size in zip(
                self._chunks, starts, self._sizes, strict=False
            )
        ]
        return da.concatenate(parts, allow_unknown_chunksizes=True)


def _measured(function: Callable[[Table], Any], chunk: Any) -> tuple[int, Any]:
    return chunk.shape[0], function(read_table(chunk)) if chunk.shape[0] else None


def _on_chunk(
    function: Callable[..., Array], empty: Array, chunk: Any, *columns: Array
) -> Array:
    return function(read_table(chunk), *columns) if chunk.shape[0] else empty


def _witness_and_offset(
    matrix: Callable[[Table], Any], terms: Terms, table: Table
) -> tuple[Array, Array]:
    return _witness(matrix(table)), terms.offset(table) + np.zeros(table.n_rows)


def _witness(chunk: Any) -> Array:
    """Return one number for each of a few rows, by which to know them again."""
    rows = chunk[:: 1 + chunk.shape[0] // _N_WITNESSES]
    # On a log scale, a column in large units can't hide the others.
    return np.log1p(abs(rows.astype(np.float64))) @ np.arange(1.0, 1 + rows.shape[1])


@dataclass(frozen=True)
class DaskRows:
    """Each sum runs as one task per chunk, and only the total reaches the client.

    Everything on the workers can be rebuilt from the graph, so losing one costs time
    and nothing else.
    """

    targets: Targets
    shards: list[tuple[Any, Any]]  # delayed: a chunk of X, and what goes with it
    coordinates: Coordinates
    per_row: int = 1

    def with_coordinates(self, coordinates: Coordinates, per_row: int) -> "DaskRows":
        return replace(self, coordinates=coordinates, per_row=per_row)

    def column_moments(self) -> Moments:
        return _total(self._each(LocalRows.column_moments))

    def column_units(self, centred: bool) -> Units:
        def total(function: Callable[[Any, Array], Any]) -> Any:
            return _total(self._each(partial(_on_raw_chunk, function)))

        width, n_rows = (
            len(self.coordinates.unit),
            np.count_nonzero(self.targets.weight),
        )
        sample = None
        if n_rows > _EXACT_ROWS:
            task = partial(_some_rows, _SAMPLE_ROWS / n_rows)
            parts, weights = zip(*dask.compute(*self._each(task)), strict=True)
            stack = sparse.vstack if sparse.issparse(parts[0]) else np.vstack
            sample = stack(parts), np.concatenate(weights)
        return chunked_column_units(total, width, centred=centred, sample=sample)

    def sum(self, function: Callable[[Block, Targets], Any]) -> Any:
        return _total(self._each(partial(LocalRows.sum, function=function)))

    def map(self, function: Callable[[Block, Targets], Array]) -> Array:
        parts = dask.compute(*self._each(partial(LocalRows.map, function=function)))
        return np.concatenate(parts)

    def _each(self, method: Callable[[LocalRows], Any]) -> list[Any]:
        task = partial(_on_shard, method, self.coordinates, self.per_row)
        return [
            dask.delayed(task, name="glm-shard", pure=False)(*shard)
            for shard in self.shards
        ]


def _on_raw_chunk(function: Callable[[Any, Array], Any], rows: LocalRows) -> Any:
    return function(rows.X, rows.targets.weight)


def _some_rows(share: float, rows: LocalRows) -> tuple[Any, Array]:
    """Draw a share of the rows that count, the same at every call."""
    weight = rows.targets.weight
    counted = np.flatnonzero(weight)
    size = math.ceil(share * len(counted))
    drawn = np.random.default_rng(0).choice(counted, size, replace=False)
    return rows.X[drawn], weight[drawn] * len(counted) / max(size, 1)


class _Companions(NamedTuple):
    """What goes with a chunk of X."""

    matrix: Callable[[Table], Any]  # which makes its rows of the design
    targets: Targets
    witness: Array


def _place(matrix: Callable[[Table], Any], targets: Targets, witness: Array) -> Any:
    """Send a chunk's targets once, as a task that a lost worker's heir can rerun."""
    task = partial(_Companions, matrix, targets, witness)
    return dask.delayed(task, name="glm-targets", pure=False)().persist()


def _on_shard(
    method: Callable[[LocalRows], Any],
    coordinates: Coordinates,
    per_row: int,
    chunk: Any,
    companions: _Companions,
) -> Any:
    matrix, targets, witness = companions
    X = matrix(read_table(chunk))
    if X.shape[0] != len(targets.y) or not np.allclose(_witness(X), witness, 1e-4, 0):
        raise ValueError(
            "The rows of X changed between two passes of the fit, so they no longer "
            "match y. That happens when a lost worker's shuffle is redone, or X is "
            "drawn at random. Write X and y to one Parquet data set, and read that."
        )
    return method(LocalRows(X, targets, coordinates, per_row))


def _total(parts: list[Any]) -> Any:
    """Add up in a fixed tree, so that the result doesn't depend on the schedule."""
    while len(parts) > 1:
        groups = [parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN)]
        parts = [dask.delayed(reduce)(operator.add, group) for group in groups]
    return parts[0].compute()
