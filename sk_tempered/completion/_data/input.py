"""Reading the two columns of ids from ``X``."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._table.inputs import read_ids, with_gaps
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans
from sk_tempered.completion._data.pieces import PIECE


def read_id_pairs(X: MatrixLike) -> tuple[Array, Array]:
    """Return the two columns of ``X``, read apart so that each keeps its type."""
    if sparse.issparse(X):
        raise TypeError(
            "X must be two columns of ids, not a sparse matrix. "
            "Convert it with X, y = matrix_to_observations(matrix)."
        )
    names, columns = _split_columns(with_gaps(X))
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
        read_ids(_unpacked(columns[0]), f"Column {names[0]!r} of X (the row ids)"),
        read_ids(_unpacked(columns[1]), f"Column {names[1]!r} of X (the column ids)"),
    )


def _unpacked(column: Any) -> Any:
    """Turn a frame's long column of text into objects, a piece at a time."""
    if len(column) <= PIECE or isinstance(column, list | np.ndarray):
        return column
    cells = getattr(column, "iloc", column)
    if np.asarray(cells[:1]).dtype != object:
        return column
    return np.concatenate([np.asarray(cells[s]) for s in spans(len(column), PIECE)])


def _split_columns(X: MatrixLike) -> tuple[list[Any], list[Any]]:
    if hasattr(X, "iloc") and X.ndim == 2:
        return list(X.columns), [column for _, column in X.items()]
    if hasattr(X, "get_columns"):
        return list(X.columns), X.get_columns()
    if hasattr(X, "column_names"):
        return list(X.column_names), list(X.columns)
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
