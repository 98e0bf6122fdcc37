"""Rows that live on a Dask cluster."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sk_tempered._table.inputs import check_numeric_columns, with_nan
from sk_tempered._table.units import Units, chunked_column_units
from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block, canonical
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Targets

_FAN_IN = 8
_N_WITNESSES = 32


def read_matrix(estimator: Any, X: Any, reset: bool) -> da.Array:
    """Check the columns now, and return a Dask array of whole rows."""
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            f"X must be 2-D with a known, positive number of columns; got {X.shape}."
        )
    if hasattr(X, "dims"):  # xarray
        X = X.data
    is_frame = hasattr(X, "to_dask_array")
    header = X._meta if is_frame else np.empty((0, X.shape[1]), X.dtype)
    check_numeric_columns(header)
    validate_data(estimator, header, reset=reset, skip_check_array=True)
    if not is_frame:
        return X if X.numblocks[1] == 1 else X.rechunk({1: -1})
    # Only its values tell whether a column of strings or categories holds numbers.
    meta = header.astype(object).astype(np.float64)
    return X.map_partitions(_as_floats, meta=meta).to_dask_array()


def _as_floats(partition: Any) -> Any:
    check_numeric_columns(partition)
    return with_nan(partition).astype(np.float64)


def _read_chunk(chunk: Any) -> Any:
    return canonical(check_array(with_nan(chunk), accept_sparse="csr", input_name="X"))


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

    @classmethod
    def of(cls, X: da.Array, targets: Targets) -> "DaskRows":
        """Pair the chunks that have rows with their targets."""
        sizes = np.array(X.chunks[0])
        starts, filled = np.cumsum(sizes) - sizes, np.flatnonzero(sizes)
        chunks = X.to_delayed().ravel()[filled]
        witnesses = dask.compute(
            *(dask.delayed(_witness)(dask.delayed(_read_chunk)(c)) for c in chunks)
        )
        shards = [
            (chunk, _place(targets.take(slice(start, start + size)), witness))
            for chunk, start, size, witness in zip(
                chunks, starts[filled], sizes[filled], witnesses, strict=True
            )
        ]
        return cls(targets, shards, Coordinates.plain(X.shape[1]))

    def with_coordinates(self, coordinates: Coordinates, per_row: int) -> "DaskRows":
        return replace(self, coordinates=coordinates, per_row=per_row)

    def column_moments(self) -> Moments:
        return _total(self._each(LocalRows.column_moments))

    def column_units(self, centred: bool) -> Units:
        def total(function: Callable[[Any, Array], Any]) -> Any:
            return _total(self._each(partial(_on_raw_chunk, function)))

        return chunked_column_units(total, len(self.coordinates.unit), centred=centred)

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


class _Companions(NamedTuple):
    """What goes with a chunk of X."""

    targets: Targets
    witness: Array


def _place(targets: Targets, witness: Array) -> Any:
    """Send a chunk's targets once, as a task that a lost worker's heir can rerun."""
    task = partial(_Companions, targets, witness)
    return dask.delayed(task, name="glm-targets", pure=False)().persist()


def _on_shard(
    method: Callable[[LocalRows], Any],
    coordinates: Coordinates,
    per_row: int,
    chunk: Any,
    companions: _Companions,
) -> Any:
    X, (targets, witness) = _read_chunk(chunk), companions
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


def map_rows(
    function: Callable[..., Array], typical: Array, X: da.Array, *columns: Array
) -> da.Array:
    """Apply a function of rows lazily; a ``typical`` row shows the result's shape."""
    example = function(typical[None], *(column[:1] for column in columns))
    pieces = [da.from_array(c, chunks=X.chunks[:1], name=False) for c in columns]
    axes = "ikl"[: example.ndim]
    return da.blockwise(
        partial(_on_chunk, function, example[:0]),
        axes,
        X,
        "ij",
        *(item for piece in pieces for item in (piece, "i")),
        new_axes=dict(zip(axes[1:], example.shape[1:], strict=True)),
        align_arrays=False,
        meta=np.empty((0,) * example.ndim, example.dtype),
    )


def _on_chunk(
    function: Callable[..., Array], empty: Array, chunks: list[Any], *columns: Array
) -> Array:
    (chunk,) = chunks
    return function(_read_chunk(chunk), *columns) if chunk.shape[0] else empty
