"""Columns that a formula computes. They follow X's own, so terms go by position."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial, update_wrapper
from typing import Any, Self

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table import Column, Header, Table
from sk_tempered._terms.syntax import Variable, spelled, symbol
from sk_tempered._typing import Array

_FROM_NUMPY = "sqrt", "log1p", "expm1", "sin", "cos", "pi"


@record("terms.derived")
@dataclass(frozen=True, eq=False)
class Derived:
    """An expression of some columns. It is missing where one of them is."""

    code: str
    label: str
    inputs: Sequence[int]
    is_category: Sequence[bool]  # for each input
    state: dict[str, Any]  # what transforms such as scale learned of the training rows
    width: int = 1

    @classmethod
    def fit(cls, variable: Variable, table: Any) -> Self:
        """Learn the state, and check that a row's values depend on no other row."""
        inputs, state = variable.inputs, dict[str, Any]()
        kinds = [table.column(j).kind == "category" for j in inputs]
        self = cls(variable.code, variable.label(table.header), inputs, kinds, state)
        arguments, is_missing = self._arguments(table)
        if is_missing.all():
            raise ValueError(f"In the formula, {self.label} has no complete row.")
        values = self._evaluated(arguments, state, table.header)
        for some in slice(1), slice(len(values) // 2, None):
            alone = {name: cells[some] for name, cells in arguments.items()}
            again = self._evaluated(alone, deepcopy(state), table.header)
            same = np.allclose if values.dtype == float else np.array_equal
            if not (again.shape == values[some].shape and same(again, values[some])):
                raise ValueError(
                    f"In the formula, {self.label} depends on other rows, so new rows "
                    "would be coded differently. center, scale, poly and bs keep what "
                    "they learn in fit. Compute anything else beforehand."
                )
        return replace(self, width=values.shape[1])

    @property
    def names(self) -> list[str]:
        """The names of its columns."""
        if self.width == 1:
            return [self.label]
        return [f"{self.label}[{k + 1}]" for k in range(self.width)]

    def columns(self, table: Any) -> list[Column]:
        """Compute them for the rows of a table."""
        arguments, is_missing = self._arguments(table)
        values = np.empty((0, self.width))
        if not is_missing.all():
            values = self._evaluated(arguments, deepcopy(self.state), table.header)
        pairs = zip(self.names, values.T, strict=True)
        return [Column(name, cells, is_missing) for name, cells in pairs]

    def _arguments(self, table: Any) -> tuple[dict[str, Array], Array]:
        """Return the complete rows' cells, and which rows are not complete."""
        columns = [table.column(j) for j in self.inputs]
        is_missing = np.any([column.is_missing() for column in columns], axis=0)

        def cells(column: Column, is_category: bool) -> Array:
            if not is_category:
                return column.numbers()[~is_missing]
            codes, levels = column.factorize()
            return levels[codes[~is_missing]]

        found = map(cells, columns, self.is_category)
        return dict(zip(map(symbol, self.inputs), found, strict=True)), is_missing

    def _evaluated(
        self, arguments: dict[str, Array], state: dict[str, Any], header: Header
    ) -> Array:
        from formulaic.utils.stateful_transforms import stateful_eval

        n_rows = len(next(iter(arguments.values())))
        try:
            with np.errstate(all="ignore"):
                found = stateful_eval(
                    self.code, _functions() | arguments, None, state, None
                )
            found = getattr(found, "__wrapped__", found)
            parts = list(found.values()) if isinstance(found, dict) else [found]
            values = np.column_stack(parts)
        except Exception as error:  # the code is the user's
            raise ValueError(
                f"In the formula, {self.label} can't be computed: "
                f"{spelled(str(error), header)}."
            ) from error
        if len(values) != n_rows:
            raise ValueError(f"In the formula, {self.label} has no value for each row.")
        if values.dtype.kind not in "biuf":
            return values
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
            cells = ", ".join(f"{k} is {v[row]}" for k, v in arguments.items())
            raise ValueError(
                f"In the formula, {self.label} is not finite where "
                f"{spelled(cells, header)}."
            )
        return values.astype(float)


@cache
def _functions() -> dict[str, Any]:
    """Return formulaic's, with splines that extrapolate and leave out the constant."""
    from formulaic.transforms import TRANSFORMS

    def preset(name: str, **defaults: Any) -> Any:
        return update_wrapper(partial(TRANSFORMS[name], **defaults), TRANSFORMS[name])

    return {
        **TRANSFORMS,
        **{name: getattr(np, name) for name in _FROM_NUMPY},
        **{name: preset(name, constraints="center") for name in ("cr", "cs", "cc")},
        "bs": preset("bs", extrapolation="extend"),
    }


class Widened(Table):
    """A table's columns, and after them derived ones, computed when first asked for."""

    block = None

    def __init__(self, table: Any, derived: Sequence[Derived]) -> None:
        self._table, self._derived, self._columns = table, derived, {}
        self.native, self.n_rows = None, table.n_rows
        own = table.header
        names = [name for each in derived for name in each.names]
        self.header = Header(
            own.width + len(names), (*(own.labels or own.names), *names)
        )

    def column(self, position: int) -> Column:
        start = self._table.header.width
        if position < start:
            return self._table.column(position)
        for each in self._derived:
            if position not in self._columns and 0 <= position - start < each.width:
                self._columns.update(enumerate(each.columns(self._table), start))
            start += each.width
        return self._columns[position]

    def take(self, rows: Array | slice) -> "Widened":
        return Widened(self._table.take(rows), self._derived)
