"""Splitting X into its ids, which keep their types, and its numbers."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from sk_tempered._table.inputs import read_ids, with_gaps
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.reading import read_matrix


def as_table(X: MatrixLike) -> Any:
    """Return a data frame, a CSR matrix or an array, with only its gaps changed."""
    if sparse.issparse(X := with_gaps(X)):
        X = X.tocsr()
    elif not hasattr(X, "columns"):
        X = np.asarray(X, None if hasattr(X, "__array__") else object)
        X = X.astype(object) if X.dtype.kind in "SU" else X
    if len(X.shape) != 2 or not X.shape[0]:
        raise ValueError(
            f"X must be 2-D with at least one row; got shape {X.shape}. Reshape your "
            "data: a single row is [[x, id]]."
        )
    return X


def split_ids(
    estimator: BaseEstimator,
    table: Any,
    id_columns: Sequence[int],
    names: Sequence[str],
) -> tuple[Any, dict[int, Array]]:
    """Return the other columns as a checked matrix, and the ids by their position."""
    ids = {j: _read_ids(_column(table, j), names[j]) for j in id_columns}
    if not (others := [j for j in range(len(names)) if j not in ids]):
        return np.empty((table.shape[0], 0)), ids
    numbers = (
        table.select(others)
        if _is_arrow(table)
        else _safe_indexing(table, others, axis=1)
    )
    # The copy lends its name to errors, and takes the narrower table's feature names.
    return read_matrix(copy(estimator), numbers, reset=True), ids


def _read_ids(column: Any, name: str) -> Array:
    ids = read_ids(column, f"The grouping column {name!r}")
    if ids.dtype.kind == "f" and np.spacing(np.abs(ids).max()) > 1:
        warn(
            f"The grouping column {name!r} has ids too large for its type, "
            f"{ids.dtype}, so rounding may have merged levels. Keep ids as integers or "
            "text, in a data frame."
        )
    return ids


def _column(table: Any, j: int) -> Any:
    if sparse.issparse(table):
        return table[:, [j]].toarray()[:, 0]
    return table.column(j) if _is_arrow(table) else _safe_indexing(table, j, axis=1)


def _is_arrow(table: Any) -> bool:
    return hasattr(type(table), "column_names")
