"""From the user's input to a table of floats, with labels coded, and back."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from sk_tempered._table.inputs import check_numeric_columns, is_missing, with_nan
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_memory, check_option
from sk_tempered._utils.warnings import warn
from sk_tempered.imputation._columns import UNSEEN, Column
from sk_tempered.imputation._frames import (
    Series,
    blanked,
    is_frame,
    read_frame,
    write_frame,
)
from sk_tempered.imputation._inference import TYPES, infer_column

_COPIES = 12  # of a table, at a fit's peak
_NUMERIC = "continuous", "positive", "count"


def learn_table(imputer: Any, X: MatrixLike) -> tuple[Array, list[Column]]:
    """Return the table to fit, and the type of each column."""
    all_series = _split(imputer, X, reset=True)
    types = _wanted_types(imputer.column_types, [series.name for series in all_series])
    table, columns = np.empty((len(all_series[0].cells), len(all_series))), []
    for j, series in enumerate(all_series):
        labels = _labels(series, types.get(j))
        table[:, j] = cells = _code(series, labels)
        columns.append(infer_column(series, cells, labels, types.get(j)))
    return table, columns


def read_table(imputer: Any, X: MatrixLike, columns: list[Column]) -> Array:
    """Return new rows as a table, coded as in ``fit``."""
    all_series = _split(imputer, X, reset=False)
    table = np.empty((len(all_series[0].cells), len(columns)))
    for j, (series, column) in enumerate(zip(all_series, columns, strict=True)):
        table[:, j] = _code(series, column.labels)
        if column.labels and column.width and (table[:, j] == UNSEEN).any():
            unseen = series.cells[table[:, j] == UNSEEN][0]
            warn(
                f"Column {series.name!r} has labels that fit never saw, such as "
                f"{unseen!r}. They are kept, but tell nothing about their rows."
            )
    return table


def read_bound(setting: str, bound: Any, names: Sequence[Any], default: float) -> Array:
    """Return a bound for each column, or one for all."""
    # A pandas Series goes by position, unless its labels name columns.
    named = hasattr(bound, "iloc") and any(
        isinstance(key, str) and key in names for key in bound.index
    )
    if named or isinstance(bound, Mapping):
        given = {_position(setting, key, names): value for key, value in bound.items()}
        bound = [given.get(j, default) for j in range(len(names))]
    values = np.asarray(bound, dtype=np.float64)
    if values.shape not in [(), (len(names),)]:
        raise ValueError(
            "min_value and max_value must be numbers or have one for each of the "
            f"{len(names)} features."
        )
    return values


def has_text(columns: list[Column]) -> bool:
    """Tell whether any label is no number, so that results can't be floats."""
    return any(not isinstance(label, Real) for c in columns for label in c.labels or ())


def as_numbers(X: MatrixLike, tables: Array, columns: list[Column]) -> Array:
    """Put numeric labels in the place of their codes, in one table or many."""
    for j, column in enumerate(columns):
        if column.labels is not None:
            codes = tables[..., j].astype(np.intp)
            tables[..., j] = np.array(column.labels, np.float64)[codes]
            if (unseen := codes == UNSEEN).any():
                given = read_frame(X)[j].cells if is_frame(X) else np.asarray(X)[:, j]
                tables[..., j] = np.where(
                    unseen, given.astype(np.float64), tables[..., j]
                )
    return tables


def as_frame_like(X: Any, holes: Array, table: Array, columns: list[Column]) -> Any:
    """Copy the frame ``X``, with the table's values in its holes."""
    if not is_frame(X):
        raise ValueError("X must be a DataFrame, since the one in fit held text.")
    values = [cells[missing] for cells, missing in zip(table.T, holes.T, strict=True)]
    for j, column in enumerate(columns):
        if column.labels is not None:
            values[j] = np.array(column.labels, object)[values[j].astype(np.intp)]
    return write_frame(X, holes, values)


def check_table_room(n_rows: int, width: int) -> None:
    """Refuse a table whose working copies can't fit in memory."""
    advice = "Fit on a sample of the rows, and transform a part at a time."
    what = f"{n_rows:,} rows of {width:,} features"
    check_memory(what, 8 * _COPIES * n_rows * width, advice)


def _split(imputer: Any, X: MatrixLike, reset: bool) -> list[Series]:
    refuse_dask(imputer, X)
    if len(shape := getattr(X, "shape", ())) == 2 and not issparse(X):
        check_table_room(*shape)
    marker = imputer.missing_values
    if is_frame(X) and min(X.shape) > 0:
        validate_data(imputer, X, reset=reset, skip_check_array=True)
        all_series = read_frame(X)
    else:
        if isinstance(marker, str):
            raise ValueError(
                "missing_values must be a number unless X is a DataFrame; "
                f"got {marker!r}."
            )
        check_numeric_columns(X)
        floats = [np.float64, np.float32]  # missing_values is compared before widening
        array = validate_data(
            imputer,
            with_nan(X),
            reset=reset,
            dtype=floats,
            ensure_all_finite="allow-nan",
        )
        all_series = [Series(j, cells) for j, cells in enumerate(array.T)]
    if is_missing(marker):
        return all_series
    if not isinstance(marker, Real | str):
        raise ValueError(
            f"missing_values must be a number or a string; got {marker!r}."
        )
    return [_without(series, marker) for series in all_series]


def _without(series: Series, marker: Any) -> Series:
    cells = series.cells
    if cells.dtype == object:
        marked = [cell == marker or _number(cell) == marker for cell in cells]
        levels = [level for level in series.levels if level != marker]
        return series._replace(cells=blanked(cells, marked), levels=levels)
    if isinstance(marker, str):
        return series
    return series._replace(cells=np.where(cells == float(marker), np.nan, cells))


def _wanted_types(column_types: Any, names: Sequence[Any]) -> dict[int, str]:
    """Return the user's types by position."""
    if column_types is None:
        return {}
    if not isinstance(column_types, Mapping):
        raise ValueError(
            f"column_types must map columns to types, or be None; got {column_types!r}."
        )
    types = {}
    for key, kind in column_types.items():
        check_option(f"column_types[{key!r}]", kind, TYPES)
        types[_position("column_types", key, names)] = kind
    return types


def _position(setting: str, key: Any, names: Sequence[Any]) -> int:
    """Find the column that a setting gives by name or position."""
    if key in names:
        return names.index(key)
    if isinstance(key, Integral) and 0 <= int(key) < len(names):
        return int(key)
    raise ValueError(f"{setting} names {key!r}, which is no column of X.")


def _labels(series: Series, wanted: str | None) -> list[Any] | None:
    """Return a column's labels in their order, or None if it holds numbers."""
    if series.cells.dtype != object or wanted in _NUMERIC:
        return None
    seen = {_plain(cell) for cell in series.cells if cell is not None}
    if series.levels:
        return [_plain(level) for level in series.levels]
    words = sorted((label for label in seen if _number(label) is None), key=repr)
    if series.declared is None and wanted != "categorical":
        if not words and (wanted or not any(map(_is_padded, seen))):
            return None
        if words and not wanted and len(seen) - len(words) > max(10, 3 * len(words)):
            raise ValueError(
                f"Column {series.name!r} holds numbers, and text such as {words[0]!r}. "
                "If that marks a missing cell, pass it as missing_values. If it "
                "holds labels, call it 'categorical' in column_types."
            )
    if wanted == "ordered" and len(seen) > 2:
        raise ValueError(
            f"Column {series.name!r} is 'ordered', but text has no order. Make it an "
            "ordered pandas Categorical or a polars Enum."
        )
    return sorted(seen, key=repr)


def _code(series: Series, labels: list[Any] | None) -> Array:
    if labels is not None:
        codes = {label: float(code) for code, label in enumerate(labels)}
        cells = series.cells.tolist()
        return np.array(
            [np.nan if is_missing(c) else codes.get(c, UNSEEN) for c in cells]
        )
    try:
        numbers = series.cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {series.name!r} must hold numbers: {error}") from None
    if np.isinf(numbers).any():
        raise ValueError(f"Column {series.name!r} of X contains infinity.")
    return numbers


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None


def _is_padded(label: Any) -> bool:
    """Tell whether leading zeros mark digits as a code, such as "02139"."""
    return isinstance(label, str) and re.fullmatch(r"0\d+", label) is not None


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label
