"""From filled tables of floats back to the user's own kind of table."""

from datetime import UTC, date
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sk_tempered._table import Table
from sk_tempered._typing import Array
from sk_tempered.imputation._variables import TEMPORAL, Variable

_MICROSECONDS = 86_400e6  # of a day


def as_floats(source: Table, tables: Array, variables: list[Variable]) -> Array:
    """Put numeric labels in the place of their codes, in one table or many."""
    for j, variable in enumerate(variables):
        if variable.labels is not None:
            codes = tables[..., j].astype(np.intp)
            known = np.array(variable.labels, np.float64)[codes.clip(0)]
            given = source.column(j).numbers() if (codes < 0).any() else 0.0
            tables[..., j] = np.where(codes < 0, given, known)
    return tables


def as_source(
    source: Table, holes: Array, table: Array, variables: list[Variable]
) -> Any:
    """Copy the frame or array, with the table's values in its holes."""
    is_array = source.header.labels is None
    filled: Any = np.array(source.native, object) if is_array else {}
    frame: Any = None if is_array else nw.from_native(source.native, eager_only=True)
    for j in np.flatnonzero(holes.any(axis=0)).tolist():
        rows = np.flatnonzero(holes[:, j])
        values = _values(table[rows, j], variables[j])
        if is_array:
            filled[rows, j] = values.tolist()
        elif (declared := source.column(j).declared_levels) is not None:
            levels = [*(variables[j].labels or ()), *declared.tolist()]
            filled[j] = _categories(frame[:, j], rows, values.tolist(), levels)
        else:
            filled[j] = _scattered(frame[:, j], rows, values)
    return filled if is_array else source.with_columns(filled).native


def as_objects(filled: Any) -> Array:
    """Return a table's cells as an array of objects."""
    if isinstance(filled, np.ndarray):
        return filled
    return np.array(nw.from_native(filled, eager_only=True).rows(), object)


def with_marks(filled: Any, names: Array, marks: Array) -> Any:
    """Append columns to a frame or an array."""
    if isinstance(filled, np.ndarray):
        return np.hstack([filled, marks])
    frame = nw.from_native(filled, eager_only=True)
    return frame.with_columns(
        nw.new_series(name, cells, backend=frame.implementation)
        for name, cells in zip(names, marks.T, strict=True)
    ).to_native()


def _values(cells: Array, variable: Variable) -> Array:
    """Decode cells into labels, moments or numbers."""
    if variable.labels is not None:
        labels = np.fromiter(variable.labels, object, len(variable.labels))
        return labels[cells.astype(np.intp)]
    if variable.type in TEMPORAL:
        ticks = np.round(variable.held(cells, -np.inf, np.inf) * _MICROSECONDS)
        return ticks.astype(np.int64).view(TEMPORAL[variable.type])
    return cells


def _scattered(series: Any, rows: Array, values: Array) -> Any:
    """Put values into a series. It keeps its dtype, if that can hold them."""
    native, dtype, backend = series.to_native(), series.dtype, series.implementation
    # A column with no cell at all may have come as floats or as nulls.
    is_blank = len(rows) == len(series) and (
        dtype == nw.Unknown or (dtype.is_numeric() and values.dtype != np.float64)
    )
    cells = _like(series, values)
    if backend.is_pandas_like():
        whole = native.to_numpy(object, copy=True)
        whole[rows] = np.fromiter(cells, object, len(cells))
        objects = type(native)(whole, native.index, dtype=object)
        return objects.infer_objects() if is_blank else objects.astype(native.dtype)
    new = nw.new_series("", cells, None if is_blank else dtype, backend=backend)
    return (new if is_blank else series.scatter(rows, new)).to_native()


def _like(series: Any, values: Array) -> list[Any]:
    """Give values the Python type of the series' own cells."""
    dtype, cells = series.dtype, values.tolist()
    example = next(iter(series.drop_nulls().head(1).to_list()), None)
    if values.dtype.kind in "Mm":
        unit = getattr(dtype, "time_unit", "us").replace("ns", "us")
        if dtype == nw.Date or type(example) is date:
            unit = "D"
        cells = values.astype(f"{values.dtype.kind}8[{unit}]").tolist()
        zone = getattr(dtype, "time_zone", getattr(example, "tzinfo", None))
        return [cell.replace(tzinfo=UTC) for cell in cells] if zone else cells
    if values.dtype == object:
        return cells
    if dtype == nw.Boolean or isinstance(example, bool | np.bool_):
        return [cell > 0.5 for cell in cells]
    if dtype.is_integer() or isinstance(example, int | np.integer):
        return list(map(round, cells))
    if dtype == nw.Decimal:
        return [round(Decimal(cell), dtype.scale) for cell in cells]
    if isinstance(example, Decimal):
        return [Decimal(str(cell)) for cell in cells]
    is_text = isinstance(example, str) or (dtype == nw.String and example is None)
    return (
        [np.format_float_positional(c, trim="-") for c in cells] if is_text else cells
    )


def _categories(series: Any, rows: Array, values: list[Any], levels: list[Any]) -> Any:
    """Put labels into a categorical series, whose levels take the fitted order."""
    native, backend = series.to_native(), series.implementation
    cells, levels = series.to_list(), list(dict.fromkeys([*levels, *values]))
    for row, value in zip(rows.tolist(), values, strict=True):
        cells[row] = value
    if backend.is_polars():
        dtype = nw.Enum(levels) if series.dtype == nw.Enum else series.dtype
        return nw.new_series("", cells, dtype, backend=backend).to_native()
    library = nw.get_native_namespace(series)
    if backend.is_pyarrow():
        position = {level: at for at, level in enumerate(levels)}
        codes = library.array([position[cell] for cell in cells], "int32")
        ordered = native.type.ordered
        array = library.DictionaryArray.from_arrays(codes, levels, ordered=ordered)
        return library.chunked_array([array])
    return library.Categorical(cells, levels, getattr(native.dtype, "ordered", False))
