"""Checks of the user's data: numeric targets, weights, lengths and missing values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import column_or_1d

from sk_tempered._table.column import Column, NestedValuesError, is_missing
from sk_tempered._table.libraries import as_frame, is_series
from sk_tempered._table.table import read_column, read_table
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather
from sk_tempered._utils.validation import is_number


def read_vector(values: Any, name: str) -> Column:
    """Read one value a row. A target may be a table of one column, with a warning."""
    values = gather(values)
    if isinstance(values, list | tuple) and np.ndim(values[:1]) == 2:
        values = np.array(values, dtype=object)
    shape = getattr(values, "shape", ())
    if len(shape) < 2 and not sparse.issparse(values):
        return read_column(values, name)
    if shape[1:] != (1,) or name != "y" or sparse.issparse(values):
        raise ValueError(
            f"{name} should be a 1d array, dense and with one value per row; got the "
            f"shape {shape}."
        )
    column_or_1d(np.empty((1, 1)), warn=True)
    return read_table(values, name).column(0)


def read_numbers(
    y: ArrayLike | None, name: str = "y", allow_nan: bool = False
) -> Array:
    """Return a regression target, or the like, as floats. None may be infinite."""
    if y is None:
        raise ValueError(
            "A regressor requires y to be passed, but the target y is None."
        )
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf":
        values = y.astype(np.float64, copy=False)
    else:
        values = _plain_numbers(read_vector(y, name), name)
    if np.isinf(values).any() if allow_nan else not np.isfinite(values).all():
        found = "NaN" if np.isnan(values).any() and not allow_nan else "infinity"
        raise ValueError(f"Input {name} contains {found}.")
    return values


def _plain_numbers(column: Column, name: str) -> Array:
    """Refuse dates and durations too: only the user knows which unit is meant."""
    try:
        if not column.is_temporal:
            return column.numbers()
        found = "dates or durations"
    except NestedValuesError:
        found = "nested values"
    except ValueError:
        found = "text or categories"
    raise ValueError(
        f"{name} must hold numbers, not {found}. Give ordered labels their ranks, and "
        "turn dates and durations into numbers in a unit of your choice."
    )


def check_same_length(n_rows: int, n_targets: int) -> None:
    """Require a target for each row."""
    if n_rows != n_targets:
        raise ValueError(
            "X and y have inconsistent numbers of samples: "
            f"X has {n_rows} rows but y has {n_targets}."
        )


def check_no_overflow(values: Array) -> None:
    """Refuse what was computed from finite rows, if it is no longer finite."""
    if not np.isfinite(values).all():
        raise ValueError("X has values so large that predictions overflow float64.")


def check_per_row(name: str, values: ArrayLike | None, n_rows: int) -> Array:
    """Return one finite, non-negative float per row. ``None`` stands for ones."""
    if values is None:
        return np.ones(n_rows)
    if is_number(values):
        values = np.full(n_rows, values)
    checked = read_numbers(values, name)
    if checked.shape != (n_rows,):
        raise ValueError(
            f"{name} must have shape ({n_rows},), one value per row; "
            f"got {checked.shape}."
        )
    if (checked < 0).any():
        raise ValueError(f"{name} has a negative value: {checked.min():g}.")
    return checked


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return the rows' weights, which may be the caller's own array."""
    if n_rows == 0:
        raise ValueError("X or y has no rows: at least one observation is required.")
    weights = check_per_row("sample_weight", sample_weight, n_rows)
    if not weights.any():
        raise ValueError("sample_weight is all zero: some weight must be non-zero.")
    return weights


def read_ids(values: Any, name: str) -> Array:
    """Return a sequence of ids as a 1-D array, none missing and none altered."""
    return read_column(values, name).ids(name)


def with_nan(data: MatrixLike) -> MatrixLike:
    """Turn masked entries, nulls and pandas' NA into NaN, in numbers of any shape."""
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if is_series(data):
        return _plain_numbers(read_column(data, "A series"), "A series")
    if as_frame(data):
        table = read_table(data, allow_empty=True)
        columns = map(table.column, range(table.header.width))
        return np.column_stack(
            [_plain_numbers(each, repr(each.name)) for each in columns]
        )
    if (array := np.asarray(data)).dtype != object:
        return array
    with np.errstate(invalid="ignore"):  # comparing NaN can set that flag
        return np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
