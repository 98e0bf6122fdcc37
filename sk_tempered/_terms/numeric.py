"""Columns of numbers or dates, and the indicators of their missing cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._terms.base import Layout, Term
from sk_tempered._typing import Array

MISSING = "<missing>"


@record("terms.numbers")
@dataclass(frozen=True, eq=False)
class Numbers(Term):
    """One slope for each of some columns. A whole numeric X passes through uncopied."""

    columns: Array
    fill: Array | None = None  # for the missing cells; NaN where the fit met none

    def layout(self) -> Layout:
        return Layout.separate(self.columns)

    def names(self, columns: list[str]) -> list[str]:
        return [columns[j] for j in self.columns.tolist()]

    def matrix(self, table: Table) -> Any:
        X = numbers(table, self.columns)
        return X if self.fill is None else filled(X, self.fill)

    def parts(self) -> list[Term]:
        return [
            Numbers(self.columns[[k]], None if self.fill is None else self.fill[[k]])
            for k in range(len(self.columns))
        ]


@record("terms.basis")
@dataclass(frozen=True, eq=False)
class Basis(Term):
    """The columns of one transform, such as a polynomial, which count as one term."""

    numbers: Numbers
    name: str

    def layout(self) -> Layout:
        return self.numbers.layout()

    def label(self, columns: list[str]) -> str:
        return self.name

    def names(self, columns: list[str]) -> list[str]:
        return self.numbers.names(columns)

    def matrix(self, table: Table) -> Any:
        return self.numbers.matrix(table)


@record("terms.holes")
@dataclass(frozen=True, eq=False)
class Holes(Term):
    """For each of some columns, the effect of a cell's being missing."""

    columns: Array

    def layout(self) -> Layout:
        return Layout.separate(self.columns, marks_holes=True)

    def names(self, columns: list[str]) -> list[str]:
        return [f"{columns[j]}[{MISSING}]" for j in self.columns.tolist()]

    def matrix(self, table: Table) -> Any:
        if table.block is not None:
            return where(np.isnan, numbers(table, self.columns))
        return 1.0 * np.column_stack(
            [table.column(j).is_missing() for j in self.columns]
        )

    def parts(self) -> list[Term]:
        return [Holes(column) for column in self.columns[:, None]]


def numbers(table: Table, columns: Array) -> Any:
    """Return some columns, in order: as they are stored, if they are all of X."""
    is_whole = table.block is not None and len(columns) == table.header.width
    return table.block if is_whole else table.numbers(columns)


def where(test: np.ufunc, X: Any) -> Any:
    """Return ones where the cells pass a test that zero fails, in X's own form."""
    if not sparse.issparse(X):
        return test(X).astype(np.float64)
    parts = test(X.data).astype(np.float64), X.indices, X.indptr
    found = sparse.csr_array(parts, X.shape, copy=True)
    found.eliminate_zeros()
    return found


def filled(X: Any, values: Array) -> Any:
    """Return a copy with each column's value in place of NaN."""
    if not sparse.issparse(X):
        return np.where(np.isnan(X), values, X)
    data = np.where(np.isnan(X.data), values[X.indices], X.data)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape)


def is_finite(X: Any) -> bool:
    """Tell, in one pass without a copy, that no cell is NaN or infinite.

    An overflow gives a false no, so the caller must then look at the cells.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return X.dtype.kind != "f" or bool(
            np.isfinite((X.data if sparse.issparse(X) else X).sum())
        )


def count_holes(X: Any, sources: Array, names: list[str]) -> Array:
    """Count each column's missing cells, and refuse infinite ones by name."""
    for j in sources[where(np.isinf, X).sum(axis=0) > 0]:
        raise ValueError(
            f"X contains infinity, in the column {names[j]!r}. If such cells are "
            "unknown, make them NaN."
        )
    return where(np.isnan, X).sum(axis=0)
