"""Checks of the user's data: numeric targets, weights, lengths and missing values."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import column_or_1d

from sk_tempered._table.column import Column, NestedValuesError, is_missing
from sk_tempered._table.table import read_column, read_table
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather
from sk_tempered._utils.validation import is_number

_TIMES = date, time, timedelta, np.datetime64, np.timedelta64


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


def check_numeric_columns(X: MatrixLike, argument: str = "X") -> None:
    """Refuse, by name, the columns of a table that hold text, dates or durations.

    What ``float`` can read passes, such as digits in a string or a categorical of
    numbers. So do missing values, which are for the caller to judge.
    """
    kinds = ((name, _other_kind(values)) for name, values in _doubtful_columns(X))
    if found := [f"{name!r} ({kind})" for name, kind in kinds if kind]:
        listed = ", ".join(found[:10] + ["..."] * (len(found) > 10))
        raise ValueError(
            f"{argument} must hold numbers, but these columns do not: {listed}. "
            "Encode categories, for instance with OneHotEncoder, and turn dates and "
            "durations into numbers in a unit of your choice."
        )


def _doubtful_columns(X: MatrixLike) -> Iterator[tuple[Any, Array]]:
    """Yield the name and present values of each column whose type is not numeric."""
    if hasattr(X, "iloc") and X.ndim == 2:  # pandas
        for j, dtype in enumerate(X.dtypes):
            if dtype.kind not in "biuf":
                yield X.columns[j], np.asarray(X.iloc[:, j].dropna())
    elif hasattr(X, "to_series") and hasattr(X, "dtypes"):  # polars
        for name, dtype in zip(X.columns, X.dtypes, strict=True):
            if not dtype.is_numeric():
                yield name, np.asarray(X[name].drop_nulls())
    elif hasattr(X, "column_names") and hasattr(X, "drop_null"):  # pyarrow
        from pyarrow.types import is_floating, is_integer

        for j, field in enumerate(X.schema):
            if not (is_floating(field.type) or is_integer(field.type)):
                yield field.name, np.asarray(X.column(j).drop_null())
    elif isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OMm":
        for j, values in enumerate(np.asarray(X).T):
            # For other objects, scikit-learn's checks expect its own TypeError.
            if any(issubclass(t, (str, *_TIMES)) for t in set(map(type, values))):
                yield j, values[[not is_missing(value) for value in values]]


def _other_kind(values: Array) -> str | None:
    """Say what the values are, unless they are numbers."""
    types = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    if any(issubclass(each, _TIMES) for each in types):
        return "dates or durations"
    if values.ndim > 1:
        return "nested values"
    try:
        values.astype(np.float64)
    except (TypeError, ValueError):
        return "text or categories"
    return None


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


def with_gaps(data: Any) -> Any:
    """Return data whose missing values NumPy would keep, and not fill with others.

    It drops a mask, and gives a null in a pyarrow dictionary one of the categories.
    """
    if np.ma.is_masked(data):
        return np.ma.filled(data.astype(object), np.nan)
    if not type(data).__module__.startswith("pyarrow"):
        return data
    if hasattr(type(data), "column_names"):
        columns = list(map(with_gaps, data.columns))
        return type(data).from_arrays(columns, data.column_names)
    return data.cast(data.type.value_type) if hasattr(data.type, "index_type") else data


def with_nan(data: MatrixLike) -> MatrixLike:
    """Turn masked entries, nulls and pandas' NA into NaN, where ``float`` would not."""
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    data = with_gaps(data)
    if hasattr(data, "iloc"):
        dtypes = set(data.dtypes) if data.ndim == 2 else {data.dtype}
        has_objects = any(str(t).startswith(("object", "dictionary")) for t in dtypes)
        return data.astype(object).where(data.notna(), np.nan) if has_objects else data
    if isinstance(data, list | tuple):
        array = np.asarray(data)
        data = array if array.dtype == object else data
    if isinstance(data, np.ndarray) and data.dtype == object:
        with np.errstate(invalid="ignore"):  # comparing NaN can set that flag
            return np.where(np.vectorize(is_missing, [bool])(data), np.nan, data)
    return data
