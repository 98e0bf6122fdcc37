"""From filled tables of floats back to the user's own kind of table."""

from collections.abc import Iterator
from datetime import UTC, date
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sk_tempered._table import IdIndex, Table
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


def as_sources(
    source: Table, holes: Array, tables: Array, variables: list[Variable]
) -> list[Any]:
    """Copy the frame or array for each table, with that table's values in its holes."""
    gaps = {j: np.flatnonzero(marks) for j, marks in enumerate(holes.T) if marks.any()}
    values = {j: _values(tables[:, rows, j], variables[j]) for j, rows in gaps.items()}
    if source.header.labels is None:
        arrays = np.repeat(np.array(source.native, object)[None], len(tables), axis=0)
        for j, rows in gaps.items():
            arrays[:, rows, j] = values[j].astype(object)
        return list(arrays)
    frame, columns = nw.from_native(source.native, eager_only=True), {}
    for j, rows in gaps.items():
        if (declared := source.column(j).declared_levels) is None:
            columns[j] = _scattered(frame[:, j], rows, values[j])
        else:
            levels = [*(variables[j].labels or ()), *declared.tolist()]
            columns[j] = _categories(frame[:, j], rows, values[j], levels)
    return [
        source.with_columns({j: next(each) for j, each in columns.items()}).native
        for _ in tables
    ]


def as_objects(filled: Any) -> Array:
    """Return a table's cells as an array of objects."""
    if isinstance(filled, np.ndarray):
        return filled
    return np.array(nw.from_native(filled, eager_only=True).rows(), object)


def marked(filled: Any, names: Array, marks: Array) -> Any:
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


def _scattered(series: Any, rows: Array, values: Array) -> Iterator[Any]:
    """Put each row of values into a series. It keeps its dtype, if that holds them."""
    native, dtype, backend = series.to_native(), series.dtype, series.implementation
    # A column with no cell at all may have come as floats or as nulls.
    is_blank = len(rows) == len(series) and (
        dtype == nw.Unknown or (dtype.is_numeric() and values.dtype != np.float64)
    )
    cells = np.fromiter(_like(series, values.ravel()), object).reshape(values.shape)
    if not backend.is_pandas_like():
        order = np.arange(len(series))  # pyarrow can't scatter every type
        order[rows] = len(series) + np.arange(len(rows))
        for own in cells.tolist():
            new = nw.new_series("", own, None if is_blank else dtype, backend=backend)
            if not is_blank:
                both = nw.concat([series.alias("").to_frame(), new.to_frame()])
                new = both.get_column("")[order]
            yield new.to_native()
        return
    pandas, whole = nw.get_native_namespace(series), native.to_numpy(object, copy=True)
    for whole[rows] in cells:
        objects = pandas.Series(whole, dtype=object, copy=True)
        yield objects.infer_objects() if is_blank else objects.astype(native.dtype)


def _like(series: Any, values: Array) -> list[Any]:
    """Give values the Python type of the series' own cells."""
    dtype, cells = series.dtype, values.tolist()
    if values.dtype == object or (dtype.is_float() and values.dtype == np.float64):
        return cells
    example = next(iter(series.drop_nulls().head(1).to_list()), None)
    if values.dtype.kind in "Mm":
        unit = getattr(dtype, "time_unit", "us").replace("ns", "us")
        if dtype == nw.Date or type(example) is date:
            unit = "D"
        cells = values.astype(f"{values.dtype.kind}8[{unit}]").tolist()
        zone = getattr(dtype, "time_zone", getattr(example, "tzinfo", None))
        return [cell.replace(tzinfo=UTC) for cell in cells] if zone else cells
    if dtype == nw.Boolean or isinstance(example, bool | np.bool_):
        return [cell > 0.5 for cell in cells]
    if dtype.is_integer() or isinstance(example, int | np.integer):
        return list(map(round, cells))
    if dtype == nw.Decimal:
        return [round(Decimal(cell), dtype.scale) for cell in cells]
    if isinstance(example, Decimal):
        return [Decimal(str(cell)) for cell in cells]
    if isinstance(example, str) or (dtype == nw.String and example is None):
        return [np.format_float_positional(cell, trim="-") for cell in cells]
    return cells


def _categories(
    series: Any, rows: Array, values: Array, levels: list[Any]
) -> Iterator[Any]:
    """Put each row of labels into a categorical series with these levels."""
    native, backend = series.to_native(), series.implementation
    library = nw.get_native_namespace(series)
    whole = np.fromiter(series.to_list(), object)
    levels = list(dict.fromkeys([*levels, *values.ravel().tolist()]))
    for whole[rows] in values:
        if backend.is_polars():
            dtype = nw.Enum(levels) if series.dtype == nw.Enum else series.dtype
            yield nw.new_series("", whole.tolist(), dtype, backend=backend).to_native()
        elif backend.is_pyarrow():
            codes, ordered = IdIndex.of(levels).find(whole), native.type.ordered
            array = library.DictionaryArray.from_arrays(codes, levels, ordered=ordered)
            yield library.chunked_array([array])
        else:
            ordered = getattr(native.dtype, "ordered", False)
            yield library.Categorical(whole, levels, ordered)
