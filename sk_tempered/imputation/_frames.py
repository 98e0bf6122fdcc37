"""Columns out of pandas and polars frames, and values back into them."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._table.inputs import is_missing
from sk_tempered._typing import Array


class Series(NamedTuple):
    """A column's cells, and what its dtype says about them."""

    name: Any
    cells: Array  # floats with NaN, or objects with None
    declared: str | None = None  # a column type
    levels: Sequence[Any] = ()
    whole: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)


def is_frame(X: Any) -> bool:
    """Tell whether ``X`` is a pandas or polars DataFrame."""
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "get_columns"))


def read_frame(frame: Any) -> list[Series]:
    """Return the columns of a frame."""
    if hasattr(frame, "iloc"):
        return [_read_pandas(name, column) for name, column in frame.items()]
    return [_read_polars(column) for column in frame.get_columns()]


def _read_pandas(name: Any, column: Any) -> Series:
    dtype = column.dtype
    if dtype.kind in "biuf":
        plain = np.dtype(
            getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        )
        return _numbers(name, column.to_numpy(np.float64, na_value=np.nan), plain)
    if dtype.kind not in "OUS":
        raise _unsupported(name, dtype)
    cells = blanked(column.to_numpy(object), column.isna().to_numpy())
    if dtype.name != "category":
        return _objects(name, cells)
    declared = "ordered" if dtype.ordered else "categorical"
    return Series(name, cells, declared, dtype.categories.tolist())


def _read_polars(column: Any) -> Series:
    name, dtype = column.name, column.dtype
    kind = dtype.base_type().__name__
    if dtype.is_integer() or dtype.is_float() or kind == "Boolean":
        plain = column.clear().to_numpy().dtype
        return _numbers(name, column.cast(float).to_numpy(), plain)
    if dtype.is_temporal() or dtype.is_nested():
        raise _unsupported(name, dtype)
    cells = np.fromiter(column.to_list(), object, len(column))
    if kind == "Enum":
        return Series(name, cells, "ordered", dtype.categories.to_list())
    if kind == "Categorical":
        return Series(name, cells, "categorical")
    return _objects(name, cells)


def _numbers(name: Any, cells: Array, dtype: np.dtype) -> Series:
    if dtype.kind == "b":
        return Series(name, cells, "binary", [0.0, 1.0])
    if dtype.kind == "f":  # missing_values is compared before widening
        return Series(name, cells.astype(dtype) if dtype == np.float32 else cells)
    limits = np.iinfo(dtype)
    return Series(name, cells, whole=True, limits=(limits.min, limits.max))


def _objects(name: Any, cells: Array) -> Series:
    cells = blanked(cells, [is_missing(cell) for cell in cells])
    kinds = {type(cell) for cell in cells if cell is not None}
    for kind in kinds:
        if not issubclass(kind, str | bytes | Number | np.bool_):
            raise _unsupported(name, kind.__name__)
    if kinds and kinds <= {bool, np.bool_}:
        return Series(name, cells.astype(np.float64), "binary", [0.0, 1.0])
    return Series(name, cells)


def blanked(cells: Array, missing: Array | list[bool]) -> Array:
    """Copy an array of objects, with None where they are missing."""
    cells = cells.copy()
    cells[missing] = None
    return cells


def _unsupported(name: Any, dtype: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {dtype} values, which can't be imputed. Drop it, or "
        "turn it into numbers, such as days since a fixed date."
    )


def write_frame(frame: Any, holes: Array, values: Sequence[Array]) -> Any:
    """Copy a frame, with ``values[j]`` in the ``holes`` of column j."""
    is_pandas = hasattr(frame, "iloc")
    filled = frame.copy() if is_pandas else frame.clone()
    for j in np.flatnonzero(holes.any(axis=0)).tolist():
        rows = np.flatnonzero(holes[:, j])
        if is_pandas:
            filled.isetitem(j, _write_pandas(frame.iloc[:, j], rows, values[j]))
        else:
            filled.replace_column(j, _write_polars(frame[:, j], rows, values[j]))
    return filled


def _write_pandas(column: Any, rows: Array, values: Array) -> Any:
    dtype = column.dtype
    if dtype.name == "category":  # new rows may lack some of the levels seen in fit
        known = set(dtype.categories)
        added = [
            level for level in dict.fromkeys(values.tolist()) if level not in known
        ]
        dtype = column.cat.add_categories(added).dtype
    elif dtype.kind in "biuf":
        dtype = np.dtype(object) if _has_text(values) else dtype
        values = values if dtype.kind == "O" else _cast(values, dtype.kind)
    elif values.dtype != object:
        # Numbers that were read from text or booleans go back as they came.
        first = next(iter(column.dropna()), None if dtype == np.dtype(object) else "")
        if isinstance(first, str):
            values = _as_text(values)
        elif isinstance(first, bool | np.bool_):
            values = _cast(values, "b")
    cells = column.to_numpy(object, copy=True)
    cells[rows] = values.tolist()
    return type(column)(cells, column.index, dtype=object).astype(dtype)


def _write_polars(column: Any, rows: Array, values: Array) -> Any:
    dtype, kind = column.dtype, column.dtype.base_type().__name__
    if kind == "Null" or (dtype.is_numeric() and _has_text(values)):
        dtype = None
    elif kind == "Boolean" or dtype.is_integer():
        values = _cast(values, "b" if kind == "Boolean" else "i")
    elif kind == "String" and values.dtype != object:
        values = _as_text(values)
    cells = np.fromiter(column.to_list(), object, len(column))
    cells[rows] = type(column)(values.tolist(), dtype=dtype, strict=False).to_list()
    return type(column)(column.name, cells.tolist(), dtype)


def _has_text(values: Array) -> bool:
    """Tell whether a column of floats, being all NaN, needs another dtype."""
    return values.dtype == object and any(isinstance(value, str) for value in values)


def _cast(values: Array, kind: str) -> Array:
    numbers = values.astype(np.float64)
    if kind in "iu":
        return np.array([round(number) for number in numbers.tolist()], object)
    return numbers > 0.5 if kind == "b" else numbers


def _as_text(values: Array) -> Array:
    return np.array([np.format_float_positional(v, trim="-") for v in values], object)


def with_columns(frame: Any, names: Array, values: Array) -> Any:
    """Append columns to a frame."""
    more = dict(zip(names, values.T, strict=True))
    return (
        frame.assign(**more) if hasattr(frame, "iloc") else frame.with_columns(**more)
    )


def as_objects(frame: Any) -> Array:
    """Return a frame's cells as an array of objects."""
    return (
        frame.to_numpy(object)
        if hasattr(frame, "iloc")
        else np.array(frame.rows(), object)
    )
