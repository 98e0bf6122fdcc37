"""From the user's table to one of floats, with its labels coded."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sk_tempered._table import Column, Header, IdIndex, Table, read_features
from sk_tempered._table.column import is_missing
from sk_tempered._table.text import is_placeholder, reads_as_float
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_memory, check_option
from sk_tempered._utils.warnings import warn
from sk_tempered.imputation._inference import FEW_LABELS, TYPES, infer_variable
from sk_tempered.imputation._variables import Categorical, Variable

_COPIES = 12  # of a table, at a fit's peak
_NUMERIC = "continuous", "positive", "count"


def read_source(imputer: Any, X: MatrixLike, reset: bool) -> Table:
    """Read X, refusing what is sparse, lazy or too large."""
    refuse_dask(imputer, X)
    if issparse(X):
        raise TypeError("X must be dense, but it is sparse. Call X.toarray() first.")
    source = read_features(imputer, X, reset=reset)
    check_table_room(source.n_rows, source.header.width)
    return source


def learn_table(
    source: Table, marker: Any, types: Mapping[int, str], ids: Collection[int]
) -> tuple[Array, list[Variable]]:
    """Return the table to fit, and the type of each column."""
    table, variables = np.empty((source.n_rows, source.header.width)), []
    for j in range(source.header.width):
        column = _without(source.column(j), marker)
        labels = _labels(column, "id" if j in ids else types.get(j))
        table[:, j] = cells = _code(column, labels)
        wanted = "categorical" if j in ids else types.get(j)
        variable = infer_variable(column, cells, labels, wanted)
        if j in ids and isinstance(variable, Categorical):
            variable = replace(variable, groups=0 * variable.groups)
        variables.append(variable)
    return table, variables


def code_table(source: Table, marker: Any, variables: list[Variable]) -> Array:
    """Return new rows as a table, coded as in ``fit``."""
    table = np.empty((source.n_rows, len(variables)))
    for j, variable in enumerate(variables):
        column = _without(source.column(j), marker)
        table[:, j] = _code(column, variable.labels)
        if variable.labels and variable.width and (unseen := table[:, j] < 0).any():
            codes, levels = column.factorize()
            warn(
                f"Column {column.name!r} has labels that fit never saw, such as "
                f"{levels.tolist()[codes[unseen][0]]!r}. They are kept, but tell "
                "nothing about their rows."
            )
    return table


def find_ids(keys: Any, header: Header) -> list[int]:
    """Return the positions of the columns that ``random_effects`` names."""
    if isinstance(keys, str | Mapping) or not isinstance(keys, Collection | None):
        raise ValueError(f"random_effects must be a list of columns; got {keys!r}.")
    what = "One of random_effects"
    return [] if keys is None else [header.find(key, what) for key in keys]


def read_bound(setting: str, bound: Any, header: Header, default: float) -> Array:
    """Return a bound for each column."""
    # A pandas Series goes by position, unless its labels name columns.
    named = hasattr(bound, "iloc") and any(
        isinstance(key, str) and key in (header.labels or ()) for key in bound.index
    )
    if named or isinstance(bound, Mapping):
        given = {header.find(key, f"A key of {setting}"): v for key, v in bound.items()}
        bound = [given.get(j, default) for j in range(header.width)]
    values = np.asarray(bound, dtype=np.float64)
    if values.shape not in [(), (header.width,)]:
        raise ValueError(
            "min_value and max_value must be numbers or have one for each of the "
            f"{header.width} features."
        )
    return np.broadcast_to(values, header.width)


def check_table_room(n_rows: int, width: int) -> None:
    """Refuse a table whose working copies can't fit in memory."""
    advice = "Fit on a sample of the rows, and transform a part at a time."
    what = f"{n_rows:,} rows of {width:,} features"
    check_memory(what, 8 * _COPIES * n_rows * width, advice)


def _without(column: Column, marker: Any) -> Column:
    """Make missing the cells that hold the marker, as itself or as text."""
    if is_missing(marker):
        return column
    if not isinstance(marker, Real | str):
        raise ValueError(f"missing_values must be a number or text; got {marker!r}.")

    def marks(levels: Array) -> Array:
        if levels.dtype != object:
            comparable = levels.dtype.kind in "iuf" and not isinstance(marker, str)
            return levels == marker if comparable else np.zeros(len(levels), bool)
        found = [marker in (x, float(x) if reads_as_float(x) else x) for x in levels]
        return np.array(found, bool)

    (codes, levels), declared = column.factorize(), column.declared_levels
    missing = np.append(marks(levels), True)[codes]
    declared = None if declared is None else declared[~marks(declared)]
    cells = levels[codes[~missing]]
    return Column(column.name, cells, missing, declared, column.is_ordered)


def wanted_types(column_types: Any, header: Header) -> dict[int, str]:
    """Return the user's types by position."""
    if column_types is None:
        return {}
    if not isinstance(column_types, Mapping):
        raise ValueError(
            f"column_types must map columns to types, or be None; got {column_types!r}."
        )
    for key, kind in column_types.items():
        check_option(f"column_types[{key!r}]", kind, TYPES)
    return {header.find(k, "A key of column_types"): v for k, v in column_types.items()}


def _labels(column: Column, wanted: str | None) -> list[Any] | None:
    """Return a column's labels in their order, or None if it holds numbers."""
    if wanted in _NUMERIC:
        return None
    if column.declared_levels is not None:
        return column.declared_levels.tolist() or None
    is_number, levels = column.kind == "number", column.factorize()[1]
    if levels.dtype != object and wanted != "id":
        return None
    if wanted not in ("categorical", "id"):
        # Leading zeros mark digits as a code, such as "02139".
        padded = any(re.fullmatch(r"0\d+", str(level)) for level in levels)
        if is_number and (wanted or not padded):
            return None
        # A few that repeat, such as grades K, 1 and 2, lose nothing as labels.
        is_few = len(levels) <= min(FEW_LABELS, len(column.present) / 5)
        if not wanted and (not (padded or is_few) or any(map(is_placeholder, levels))):
            column.check_labels()
    if wanted == "ordered" and len(levels) > 2:
        raise ValueError(
            f"Column {column.name!r} is 'ordered', but text has no order. Make it an "
            "ordered pandas Categorical or a polars Enum."
        )
    return levels.tolist() or None


def _code(column: Column, labels: list[Any] | None) -> Array:
    """Return numbers, or labels' positions. Each unseen label gets one below 0."""
    if labels is None:
        if np.isinf(numbers := column.numbers()).any():
            raise ValueError(f"Column {column.name!r} of X contains infinity.")
        return numbers
    codes, levels = column.factorize()
    found = IdIndex.of(labels).find(levels)
    positions = np.where(found < 0, -1 - np.arange(len(found)), found)
    return np.append(positions, np.nan)[codes]
