"""Row and column ids: reading them from ``X`` and coding them as positions.

Ids are compared as dictionary keys are, so ``1`` is ``1.0`` but not ``"1"``, and
integers of any size stay distinct.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from scipy import sparse

from sk_tempered._inputs import is_missing
from sk_tempered._threads import spans
from sk_tempered._typing import Array, MatrixLike

_BATCH = 2**18  # ids turned into Python objects at once


class IdIndex:
    """Distinct ids, each coded by its position."""

    def __init__(self, ids: Iterable[Any] = ()) -> None:
        self.ids = ids if isinstance(ids, np.ndarray) else _natural_array(list(ids))

    def __len__(self) -> int:
        return len(self.ids)

    def __getstate__(self) -> dict[str, Array]:
        return {"ids": self.ids}

    @cached_property
    def _position(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self.ids.tolist())}

    def find(self, ids: Array) -> Array:
        """Return the position of each id, or -1 if it is unknown."""
        codes = np.empty(len(ids), np.int32)
        for span, keys in _batches(ids):
            found = map(self._position.get, keys, repeat(-1))
            codes[span] = np.fromiter(found, np.int32, len(keys))
        return codes

    def extended(self, ids: Array) -> Self:
        """Append the ids that are new, in sorted order if they have one."""
        distinct: dict[Any, None] = {}
        for _, keys in _batches(ids):
            distinct.update(dict.fromkeys(keys))
        new = [key for key in distinct if key not in self._position]
        with suppress(TypeError):
            new = sorted(new)
        return type(self)([*self._position, *new]) if new else self


def _batches(ids: Array) -> Iterator[tuple[slice, list[Any]]]:
    return ((span, ids[span].tolist()) for span in spans(len(ids), _BATCH))


def _natural_array(keys: list[Any]) -> Array:
    """Return a numeric array if that loses nothing, and otherwise one of objects."""
    kinds = set(map(type, keys))
    if kinds in ({int}, {float}):
        with suppress(OverflowError):
            return np.array(keys, dtype=np.int64 if kinds == {int} else np.float64)
    return np.fromiter(keys, object, len(keys))


def read_ids(values: Any, name: str) -> Array:
    """Return a sequence of ids as a 1-D array, none missing and none altered."""
    if hasattr(values, "__array__"):
        ids = np.asarray(values)
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes):
        ids = _natural_array(list(values))
    else:
        ids = np.empty(())
    if ids.ndim != 1:
        raise ValueError(f"{name} must be a 1-D sequence of ids; got {values!r:.80}.")
    if ids.dtype == "datetime64[ns]" and (ids == ids.astype("datetime64[us]")).all():
        ids = ids.astype(
            "datetime64[us]"
        )  # the finest unit that Python holds as a date
    if _has_missing(ids, name):
        raise ValueError(f"{name} has a missing id (NaN, inf, None or NA).")
    return ids


def _has_missing(ids: Array, name: str) -> bool:
    if ids.dtype.kind in "fcmM":
        return not np.isfinite(ids).all()
    if ids.dtype.kind in "biuSU":
        return False
    distinct: set[Any] = set()
    try:
        for _, keys in _batches(ids):
            distinct.update(keys)
    except TypeError as error:
        raise TypeError(f"{name} has an id that is not hashable: {error}.") from error
    return any(map(is_missing, distinct)) or bool({math.inf, -math.inf} & distinct)


def read_id_pairs(X: MatrixLike) -> tuple[Array, Array]:
    """Return the two columns of ``X``, read apart so that each keeps its type."""
    if sparse.issparse(X):
        raise TypeError(
            "X must be two columns of ids, not a sparse matrix. "
            "Convert it with X, y = matrix_to_observations(matrix)."
        )
    names, columns = _split_columns(X)
    if len(columns) > 2:
        raise ValueError(
            f"X must have two columns, the row id and the column id, but has "
            f"{len(columns)}, the third being column {names[2]!r}. Pass the values as "
            "y, or convert a whole matrix with matrix_to_observations(matrix)."
        )
    if len(columns) < 2:
        raise ValueError(
            f"X must have two columns, the row id and the column id, but has "
            f"{len(columns)}."
        )
    return (
        read_ids(columns[0], f"Column {names[0]!r} of X (the row ids)"),
        read_ids(columns[1], f"Column {names[1]!r} of X (the column ids)"),
    )


def _split_columns(X: MatrixLike) -> tuple[list[Any], list[Any]]:
    if hasattr(X, "iloc") and X.ndim == 2:
        return list(X.columns), [column for _, column in X.items()]
    if hasattr(X, "get_columns"):
        return list(X.columns), X.get_columns()
    if hasattr(X, "__array__"):
        X = np.asarray(X)
        columns = list(X.T) if X.ndim == 2 else None
    elif isinstance(X, Iterable):
        columns = _transposed(list(X))
    else:
        columns = None
    if columns is None:
        raise ValueError(
            "X must be 2-D, with a (row id, column id) pair in each row. "
            "Reshape your data: a single cell is [[row_id, column_id]]."
        )
    return list(range(len(columns))), columns


def _transposed(pairs: list[Any]) -> list[Any] | None:
    if not pairs:
        return [[], []]
    if not all(isinstance(pair, list | tuple | np.ndarray) for pair in pairs):
        return None
    if len(set(map(len, pairs))) > 1:
        return None
    return [[pair[k] for pair in pairs] for k in range(len(pairs[0]))]
