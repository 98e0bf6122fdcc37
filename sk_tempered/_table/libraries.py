"""Where pandas, polars and Arrow differ. Narwhals does whatever it can do cheaply."""

import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from scipy import sparse

from sk_tempered._table.column import Column
from sk_tempered._table.ids import natural_array
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans

_PIECE = 2**17
_PLAIN = re.compile(r"u?int(8|16|32|64)|float\d*|double|bool(ean)?", re.IGNORECASE)


class Frame:
    """A polars or Arrow table."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self._frame = nw.from_native(native, eager_only=True)

    def labels(self) -> tuple[Any, ...]:
        return tuple(self._frame.columns)

    def block(self) -> MatrixLike | None:
        """Return one array, if all columns are plain numbers or booleans."""
        if dependencies.is_polars_dataframe(self.native):
            types = set(self.native.dtypes)
            columns = None
        else:
            types = set(self.native.schema.types)
            columns = map(np.asarray, self.native.columns)
        if not all(map(_PLAIN.fullmatch, map(str, types))):
            return None
        block = np.array(list(columns)).T if columns else self.native.to_numpy()
        if block.dtype == object:
            return None
        # polars turns booleans with holes into floats, but they are categories.
        flags = self._frame.select(nw.selectors.boolean()) if _has_nan(block) else None
        holes = flags is not None and any(s.null_count() for s in flags.iter_columns())
        return None if holes else block

    def column(self, position: int, name: str) -> Column:
        return _narwhals_column(self._frame[:, position], name)

    def take(self, rows: Array) -> Any:
        return self._frame[rows].to_native()

    def with_columns(self, columns: Mapping[int, Any]) -> Any:
        labels, backend = self.labels(), self._frame.implementation
        replaced = []
        for position, values in columns.items():
            if not is_series(values):
                values = np.asarray(values)
                values = values.tolist() if values.dtype.kind in "OU" else values
                series = nw.new_series("", values, backend=backend)
            else:
                series = nw.from_native(values, series_only=True)
            replaced.append(series.alias(labels[position]))
        return self._frame.with_columns(replaced).to_native()


class PandasFrame(Frame):
    """pandas, which alone has an index, repeated labels and sparse columns."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self._dtypes = set(native.dtypes.tolist())
        if any(dtype.kind == "c" for dtype in self._dtypes):
            raise ValueError("Complex data not supported: X has it.")

    def labels(self) -> tuple[Any, ...]:
        return tuple(self.native.columns.tolist())

    def block(self) -> MatrixLike | None:
        dtypes = self._dtypes
        if any(dtype.kind not in "biuf" for dtype in dtypes):
            return None
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return self.native.to_numpy(np.result_type(*dtypes))
        if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return sparse.csr_array(self.native.sparse.to_coo())
        flags = [dtype.kind == "b" for dtype in self.native.dtypes]
        if self.native.iloc[:, flags].isna().to_numpy().any():
            return None
        return self.native.to_numpy(np.float64, na_value=np.nan)

    def column(self, position: int, name: str) -> Column:
        return series_column(self.native.iloc[:, position], name)

    def take(self, rows: Array) -> Any:
        return self.native.take(rows)

    def with_columns(self, columns: Mapping[int, Any]) -> Any:
        copy = self.native.copy()
        for position, values in columns.items():
            copy.isetitem(position, getattr(values, "array", values))
        return copy


def as_frame(X: Any) -> Frame | None:
    """Wrap a data frame, and return None for anything else."""
    if dependencies.is_pandas_like_dataframe(X):
        return PandasFrame(X)
    if dependencies.is_polars_dataframe(X) or dependencies.is_pyarrow_table(X):
        return Frame(X)
    if (arrow := dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        return Frame(arrow.table(X))
    return None


def refuse_lazy(data: Any, name: str) -> None:
    """Refuse a query that has yet to be run, such as a polars LazyFrame."""
    if hasattr(type(data), "collect"):
        raise TypeError(
            f"{name} must be in memory, but it is lazy. Call {name}.collect() first."
        )


def has_index(data: Any) -> bool:
    """Tell whether this is a pandas or Dask frame or series, whose rows have labels."""
    return hasattr(type(data), "loc") and hasattr(data, "index")


def is_series(values: Any) -> bool:
    """Tell whether this is a frame library's column."""
    arrow, pandas = dependencies.get_pyarrow(), dependencies.get_pandas()
    if arrow and isinstance(values, arrow.Array | arrow.ChunkedArray):
        return True
    if pandas and isinstance(values, pandas.api.extensions.ExtensionArray):
        return True
    return (
        dependencies.is_polars_series(values)
        or dependencies.is_pandas_like_series(values)
        or dependencies.is_pandas_like_index(values)
    )


def series_frame(values: Any) -> Any:
    """Return what :func:`is_series` accepts as a frame of one column."""
    return _as_series(values).to_frame().to_native()


def _as_series(values: Any) -> Any:
    arrow = dependencies.get_pyarrow()
    if arrow and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    elif not hasattr(values, "iloc") and hasattr(values, "isin"):  # index or array
        if getattr(values, "nlevels", 1) > 1:
            values = values.to_flat_index()
        values = dependencies.get_pandas().Series(values)
    return nw.from_native(values, series_only=True)


def series_column(values: Any, name: str) -> Column:
    """Read what :func:`is_series` accepts."""
    if not dependencies.is_pandas_like_series(values):
        series = _as_series(values)
        if not series.implementation.is_pandas_like():
            return _narwhals_column(series, name)
        values = series.to_native()
    if isinstance(values.dtype, np.dtype):
        return Column(name, values.to_numpy())
    if hasattr(values.dtype, "pyarrow_dtype"):
        return series_column(dependencies.get_pyarrow().array(values.array), name)
    missing = values.isna().to_numpy(bool)
    present = values[~missing] if missing.any() else values
    if values.dtype.name != "category":
        return Column(name, _pandas_cells(present), missing)
    declared = _pandas_cells(values.cat.categories)
    cells = declared[present.cat.codes.to_numpy()]
    return Column(name, cells, missing, declared, bool(values.cat.ordered))


def _pandas_cells(values: Any) -> Array:
    if getattr(values.dtype, "tz", None) is not None:
        values = values.array.tz_convert(None)
    dtype = getattr(values.dtype, "numpy_dtype", None)
    return _in_pieces(getattr(values, "array", values), dtype)


def _in_pieces(values: Any, dtype: Any = None) -> Array:
    """Convert a long column so that Ctrl-C need not wait for millions of strings."""
    first = np.asarray(values[:_PIECE], dtype)
    if len(values) <= _PIECE:
        return first
    if first.dtype != object:
        return np.asarray(values, dtype)
    rest = (np.asarray(values[span]) for span in spans(len(values), _PIECE)[1:])
    return np.concatenate([first, *rest])


def _narwhals_column(series: Any, name: str) -> Column:
    dtype, native = series.dtype, series.to_native()
    declared, is_ordered = None, False
    if dtype == nw.Enum:
        declared, is_ordered = natural_array(list(dtype.categories)), True
    elif dtype == nw.Categorical and series.implementation.is_pyarrow():
        whole = native.unify_dictionaries().combine_chunks()
        declared = np.asarray(whole.dictionary.drop_null())
        is_ordered = native.type.ordered
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    elif dtype == nw.Categorical:
        # polars shares one list of categories among all columns, in no useful order.
        declared = natural_array(sorted(series.drop_nulls().unique().to_list()))
    missing = series.is_null().to_numpy()
    present = series.drop_nulls() if missing.any() else series
    if dtype.is_nested() or len(present) == 0:
        cells = np.fromiter(present.to_list(), object, len(present))
        if dtype == nw.Datetime or dtype == nw.Date:
            cells = np.empty(0, "M8[us]")
    else:
        cells = _in_pieces(present.to_native())  # moments with a zone come in UTC
    return Column(name, cells, missing, declared, is_ordered)


def _has_nan(block: Array) -> bool:
    return block.dtype.kind == "f" and bool(np.isnan(block.min()))
