"""The one reader of tables: frames, arrays, lists of rows and sparse matrices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from sk_tempered._table.column import Column, Kind
from sk_tempered._table.header import Header
from sk_tempered._table.ids import natural_array
from sk_tempered._table.libraries import (
    Frame,
    as_frame,
    is_series,
    refuse_lazy,
    series_column,
    series_frame,
)
from sk_tempered._typing import Array, MatrixLike

_EXACT_INTEGERS = 2.0**53


class Table:
    """Rows and columns in memory. A column is converted when it is first asked for.

    What it returns may be the caller's own memory, and must not be written to.
    """

    def __init__(
        self, native: Any, frame: Frame | None = None, rows: list[Any] | None = None
    ) -> None:
        self.native, self._frame = native, frame
        self._rows = (
            rows  # as given, in which integers beside floats are still integers
        )
        self.n_rows: int = native.shape[0]
        self.header = Header(native.shape[1], frame.labels() if frame else None)
        self._columns: dict[int, Column] = {}

    @cached_property
    def block(self) -> MatrixLike | None:
        """One array or canonical CSR matrix, if all columns are numbers or booleans."""
        X = self.native
        if self._frame:
            return self._frame.block()
        if X.dtype.kind not in "biuf":
            return None
        if not isinstance(X, np.ma.MaskedArray):
            return X
        if X.dtype.kind == "b":
            return None
        return np.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan)

    @cached_property
    def kinds(self) -> Sequence[Kind]:
        """For each column, "number", "category" or "date"."""
        if self.block is not None:
            number: Kind = "number"
            return (number,) * self.header.width
        return tuple(self.column(j).kind for j in range(self.header.width))

    def kind(self, position: int) -> Kind:
        """Return one of ``kinds``, and leave the other columns unread."""
        return "number" if self.block is not None else self.column(position).kind

    def column(self, position: int) -> Column:
        """Return the column at a position, which ``header.find`` gives for a label."""
        if position not in self._columns:
            name = self.header.names[position]
            if self._frame:
                column = self._frame.column(int(position), name)
            elif sparse.issparse(self.native):
                column = Column(name, self._by_column[:, [position]].toarray().ravel())
            elif self._rows and self.native.dtype.kind == "f":
                column = read_column([row[position] for row in self._rows], name)
            else:
                column = read_column(self.native[:, position], name)
            self._columns[position] = column
        return self._columns[position]

    def numbers(self, positions: Sequence[int] | Array | None = None) -> MatrixLike:
        """Return some columns, or all, as floats with NaN. Sparse stays sparse.

        A block of float32 keeps its type.
        """
        every = np.arange(self.header.width)
        chosen = every if positions is None else np.asarray(positions, np.intp)
        if (block := self.block) is not None:
            if not np.array_equal(chosen, every):
                block = block[:, chosen]
                if sparse.issparse(block):
                    block.sort_indices()
            is_float = block.dtype in (np.float32, np.float64)
            return block if is_float else block.astype(np.float64)
        numbers = np.empty((self.n_rows, len(chosen)))
        for at, position in enumerate(chosen.tolist()):
            numbers[:, at] = self.column(position).numbers()
        return numbers

    def take(self, rows: Array | slice) -> "Table":
        """Return some rows: positions, which may repeat, a mask or a slice."""
        if not self._frame:
            return Table(self.native[rows])
        taken = self._frame.take(np.arange(self.n_rows)[rows])
        return Table(taken, as_frame(taken))

    def with_columns(self, columns: Mapping[int, Any]) -> "Table":
        """Return a copy in the same library, with other values at these positions."""
        if self._frame:
            return read_table(self._frame.with_columns(columns))
        arrays = {position: np.asarray(values) for position, values in columns.items()}
        dtypes = {self.native.dtype, *(values.dtype for values in arrays.values())}
        codes = {dtype.kind for dtype in dtypes}
        is_alike = len(codes) == 1 or codes <= set("biuf")
        copy = self.native.astype(np.result_type(*dtypes) if is_alike else object)
        if is_sparse := sparse.issparse(copy):
            copy = copy.tolil()
        for position, values in arrays.items():
            copy[:, [position]] = values.reshape(-1, 1)
        return read_table(copy.tocsr() if is_sparse else copy)

    @cached_property
    def _by_column(self) -> MatrixLike:
        return self.native.tocsc()


def read_table(
    X: Any, name: str = "X", *, lone_column: bool = False, allow_empty: bool = False
) -> Table:
    """Read anything with rows and columns that is in memory, without changing it.

    With ``lone_column``, 1-D input is one column. ``allow_empty`` admits no rows.
    """
    if isinstance(X, Table):
        return X
    frame = rows = None
    if type(X) is not np.ndarray:
        refuse_lazy(X, name)
        if lone_column and is_series(X):
            X = series_frame(X)
        if isinstance(X, Iterator | list | tuple):
            X = rows = list(X)
            if rows and all(map(is_series, rows)):  # whose keys are not positions
                rows = list(map(list, rows))
        frame = as_frame(X)
        X = frame.native if frame else _as_matrix(X)
    if lone_column and len(X.shape) == 1:
        X, rows = X.reshape(-1, 1), None
    if len(X.shape) != 2:
        got = f"{len(X.shape)}D" if X.shape else "scalar"
        raise ValueError(
            f"{name} must have rows and columns. Expected 2D array, got {got} array "
            f"instead, of shape {X.shape}. Reshape your data with reshape(-1, 1) if it "
            "is one column, or reshape(1, -1) if it is one row."
        )
    if X.shape[1] == 0 or (X.shape[0] == 0 and not allow_empty):
        what, unit = ("rows", "sample") if X.shape[0] == 0 else ("columns", "feature")
        raise ValueError(
            f"{name} has no {what}: found 0 {unit}(s) (shape={X.shape}) while a "
            "minimum of 1 is required."
        )
    if frame is None and X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has it.")
    return Table(X, frame, rows)


def read_features(estimator: Any, X: Any, *, reset: bool) -> Table:
    """Read X, and set or check ``n_features_in_`` and ``feature_names_in_``."""
    table = read_table(X)
    width, fitted = table.header.width, vars(estimator)
    if table.header.labels is None and "feature_names_in_" not in fitted:
        if reset:
            estimator.n_features_in_ = width
        if fitted.get("n_features_in_") == width:
            return table
    validate_data(estimator, table.native, reset=reset, skip_check_array=True)
    return table


def read_column(values: Any, name: str) -> Column:
    """Read a series, a 1-D array or any other sequence, as a table's column is read."""
    if isinstance(values, Column):
        return values
    if not isinstance(values, np.ndarray):
        refuse_lazy(values, name)
        if is_series(values):
            return series_column(values, name)
        if hasattr(values, "__array__"):
            values = np.asarray(values)
        elif isinstance(values, Iterable) and not isinstance(values, str | bytes):
            values = natural_array(list(values))
    if not isinstance(values, np.ndarray) or values.ndim != 1:
        raise ValueError(f"{name} must be a 1-D sequence; got {values!r:.80}.")
    if np.ma.is_masked(values):
        return Column(name, np.ma.compressed(values), np.ma.getmaskarray(values))
    return Column(name, np.asarray(values))


def _as_matrix(X: Any) -> MatrixLike:
    """Return an array or a canonical CSR matrix, with no cell altered."""
    if sparse.issparse(X):
        if X.ndim == 2 and not (X := X.tocsr()).has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X
    if np.ma.is_masked(X):
        return X
    if not isinstance(X, list):
        return np.asarray(X)
    # NumPy turns numbers beside text into text, and rounds integers beside floats.
    with suppress(ValueError):
        array = np.asarray(X)
        code = array.dtype.kind
        is_exact = code in "biuc" or (
            code == "f" and not (abs(array) >= _EXACT_INTEGERS).any()
        )
        if is_exact and array.ndim <= 2:
            return array
    if not all(isinstance(row, list | tuple) or np.ndim(row) == 1 for row in X):
        return np.fromiter(X, object, len(X))
    if len(widths := set(map(len, X))) > 1:
        raise ValueError(f"The rows have different lengths: {sorted(widths)}.")
    cells = np.fromiter(chain.from_iterable(X), object)  # in which a tuple is one cell
    return cells.reshape(len(X), -1)
