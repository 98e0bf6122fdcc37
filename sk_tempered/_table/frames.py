"""Rows and columns of a table that must stay what it is: a data frame or an array."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._table.inputs import with_gaps, with_nan
from sk_tempered._typing import Array, MatrixLike


def read_table(X: MatrixLike) -> MatrixLike:
    """Return a data frame as it is, and anything else as a two-dimensional array."""
    if sparse.issparse(X):
        raise TypeError("X must be dense, but it is sparse. Call X.toarray() first.")
    if hasattr(type(X), "collect"):
        raise TypeError("X must be in memory, but it is lazy. Call X.collect() first.")
    if column_names(X) is None:
        X = with_nan(X) if np.ma.isMaskedArray(X) else np.asarray(X)
        if X.ndim != 2:
            raise ValueError(f"X must have rows and columns; got shape {X.shape}.")
    if X.shape[0] == 0:
        raise ValueError("X has no rows: at least one observation is required.")
    return X


def column_names(X: MatrixLike) -> list[Any] | None:
    """Return the names of a pandas, polars or pyarrow table's columns."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    return None if names is None else list(names)


def find_column(X: MatrixLike, key: Any, role: str) -> int:
    """Return the position of a column that is given by its name or its position."""
    names, width = column_names(X), X.shape[1]
    if names is not None and key in names:
        return names.index(key)
    if isinstance(key, Integral) and -width <= int(key) < width:
        return int(key) % width
    has = f"{width} columns without names" if names is None else f"the columns {names}"
    raise ValueError(f"{role} is the column {key!r}, but X has {has}.")


def column(X: MatrixLike, position: int) -> Array:
    """Return a column's values. Integers stay exact, and missing ones become NaN."""
    if isinstance(X, np.ndarray):
        return X[:, position]
    if hasattr(X, "iloc"):
        return X.iloc[:, position].to_numpy()
    values = X[position] if hasattr(X, "column_names") else X[:, position]
    return np.asarray(with_gaps(values))


def numeric_column(X: MatrixLike, key: Any, role: str) -> Array:
    """Return a column as finite floats, or refuse it by name."""
    values = column(X, find_column(X, key, role))
    try:
        if values.dtype.kind in "Mm":
            raise TypeError
        numbers = np.asarray(with_nan(values), dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{role}, the column {key!r}, must hold numbers; got {values[0]!r}. Code "
            "categories as columns of 0 and 1, and dates in a unit of your choice."
        ) from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{role}, the column {key!r}, contains NaN or infinity.")
    return numbers


def take_rows(X: MatrixLike, rows: Array) -> MatrixLike:
    """Return a copy of some rows, which may repeat."""
    return X.take(rows) if hasattr(X, "iloc") or hasattr(X, "column_names") else X[rows]


def with_column(X: MatrixLike, position: int, values: Array) -> MatrixLike:
    """Return a copy in which one column holds these floats."""
    if isinstance(X, np.ndarray):
        X = X.astype(np.result_type(X, values))
        X[:, position] = values
    elif hasattr(X, "iloc"):
        X = X.copy()
        X.isetitem(position, values)
    elif hasattr(X, "column_names"):
        X = X.set_column(position, X.column_names[position], [values])
    else:
        X = X.with_columns(**{X.columns[position]: values})
    return X
