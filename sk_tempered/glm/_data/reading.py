"""Reading X and what refers to its rows and columns, in memory or from Dask."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sk_tempered._table.frames import column_names
from sk_tempered._table.inputs import (
    check_numeric_columns,
    check_same_length,
    read_ids,
    with_nan,
)
from sk_tempered._table.pairing import settled
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather, is_dask
from sk_tempered._utils.threads import Workers
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.blocks import canonical
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Rows, Targets


def read_matrix(estimator: Any, X: MatrixLike, reset: bool) -> Any:
    """Return a checked array, CSR matrix or Dask array, in its own numeric type."""
    if is_dask(X):
        from sk_tempered.glm._data import dask

        return dask.read_matrix(estimator, X, reset)
    check_numeric_columns(X)
    X = validate_data(estimator, with_nan(X), reset=reset, accept_sparse="csr")
    if X.dtype == object:  # from polars or pyarrow, whose nulls are still unchecked
        X = check_array(X, dtype=np.float64, input_name="X")
    return canonical(X)


def training_rows(X: Any, targets: Targets, workers: Workers) -> Rows:
    """Pair a checked matrix with its targets."""
    X = with_rows(X, len(targets.y))
    if is_dask(X):
        from sk_tempered.glm._data.dask import DaskRows

        return DaskRows.of(X, targets)
    return LocalRows(X, targets, Coordinates.plain(X.shape[1]), workers=workers)


def count_rows(X: Any) -> tuple[Any, int]:
    """Return X and its length, which may cost a Dask array one pass."""
    if np.isnan(X.shape[0]):
        X = X.copy().compute_chunk_sizes()
    return X, X.shape[0]


def with_rows(X: Any, expected: int) -> Any:
    """Return X, after checking that it has a row for each target."""
    X, n_rows = count_rows(X)
    check_same_length(n_rows, expected)
    return X


def column_position(
    owner: str, column: Any, n_columns: int, names: Array | None
) -> int:
    """Find a column by name or position, for the setting ``owner``."""
    if isinstance(column, Integral) and not isinstance(column, bool):
        if not -n_columns <= int(column) < n_columns:
            raise ValueError(
                f"{owner} names column {column}, but X has {n_columns} columns."
            )
        return int(column) % n_columns
    if names is None:
        raise ValueError(
            f"{owner} names the column {column!r}, but X has no column names. Give its "
            "position, or pass a data frame: in a Pipeline, use "
            'set_output(transform="pandas").'
        )
    if column not in names.tolist():
        raise ValueError(
            f"{owner} names the column {column!r}, which is not among X's: "
            f"{names[:30].tolist()}."
        )
    return names.tolist().index(column)


def warn_if_also_labels(owner: str, columns: Iterable[Any], X: MatrixLike) -> None:
    """Warn of an integer that is one column's position and another's label."""
    labels = column_names(X) or []
    for j in columns:
        if isinstance(j, Integral) and j in labels and labels[j] != j:
            warn(
                f"{owner} takes {j} for a position, where X has the column labelled "
                f"{labels[j]!r}, and not for the label {j}. To go by label, name X's "
                "columns with strings; to go by position, pass an array."
            )


def read_clusters(clusters: Any, weights: Array) -> Array:
    """Code each row's cluster, counting from 0."""
    ids = read_ids(gather(clusters), "clusters")
    if len(ids) != len(weights):
        raise ValueError(
            f"clusters needs an id for each of the {len(weights)} rows; got {len(ids)}."
        )
    position: dict[Any, int] = {}
    codes = np.array([position.setdefault(key, len(position)) for key in ids.tolist()])
    if np.ptp(codes[weights > 0]) == 0:
        raise ValueError("clusters names only one cluster, which shows no variation.")
    return codes


def split_column(X: Any, position: int) -> tuple[Any, Array]:
    """Return a checked matrix without one column, and that column in memory."""
    X = settled(X)
    column = gather(X[:, [position]])
    column = column.toarray() if sparse.issparse(column) else column
    return X[:, np.delete(np.arange(X.shape[1]), position)], column[:, 0]
