"""What columns do together, beyond the sum of their own effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import helmert

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._terms.base import Kind, Layout, Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.group import densify
from sk_tempered._terms.smooth import DECAY, Curve
from sk_tempered._typing import Array

MARGIN_COSINES = 5


@record("terms.product")
@dataclass(frozen=True, eq=False)
class Product(Term):
    """The products of some terms' columns, as R's ``a:b``. Each is a row of the table.

    A category that has its own effects too should come with ``drops_first``.
    """

    factors: Sequence[Term]

    def layout(self) -> Layout:
        layouts = [factor.layout() for factor in self.factors]
        holes = reduce(np.logical_or.outer, [each.marks_holes for each in layouts])
        plain = Layout.separate(np.full(holes.size, layouts[0].source[0]))
        return plain._replace(
            scale=np.zeros(holes.size, int),
            marks_holes=holes.ravel(),
            partner=np.full(holes.size, layouts[-1].source[0]),
        )

    def label(self, columns: list[str]) -> str:
        return ":".join(factor.label(columns) for factor in self.factors)

    def names(self, columns: list[str]) -> list[str]:
        each = (factor.names(columns) for factor in self.factors)
        return list(map(":".join, product(*each)))

    def matrix(self, table: Table) -> Array:
        return reduce(row_products, (_dense(factor, table) for factor in self.factors))


@record("terms.margin")
class Margin(NamedTuple):
    """One column's side of a surface: a few centred functions of it.

    Their variances add up to about a half, whatever the column's kind.
    """

    term: Curve | Category
    centre: Array
    loadings: Array

    @classmethod
    def of_curve(cls, curve: Curve, n_cosines: int = MARGIN_COSINES) -> Self:
        """Take the first cosines over k or, if there are none, the line."""
        curve = curve.shortened(n_cosines)
        if not curve.n_cosines:
            unit = np.sqrt(2.0 * curve.covariance)
            return cls(curve, curve.centre, (unit > 0) / np.where(unit > 0, unit, 1.0))
        k = np.arange(len(curve.centre))
        return cls(curve, np.zeros(len(k)), np.diag(k ** (DECAY - 1.0))[:, 1:])

    @classmethod
    def of_category(cls, category: Category, table: Table, weights: Array) -> Self:
        """Take orthonormal contrasts, under which all levels are alike."""
        category = replace(category, drops_first=False)
        totals = np.bincount(category.codes(table) + 1, weights, category.n_levels + 1)
        return cls(category, totals[1:] / totals.sum(), helmert(category.n_levels).T)

    @property
    def width(self) -> int:
        """The number of functions."""
        return self.loadings.shape[1]

    def matrix(self, table: Table) -> Array:
        """Return them at each row, or NaN where the cell is unknown."""
        with np.errstate(invalid="ignore"):  # infinity is refused in the column's term
            return (_dense(self.term, table) - self.centre) @ self.loadings


@record("terms.surface")
@dataclass(frozen=True, eq=False)
class Surface(Term):
    """The products of two margins, under one learned sd.

    The margins are centred, so the columns' own effects stay those on average.
    """

    first: Margin
    second: Margin

    def layout(self) -> Layout:
        size = self.first.width * self.second.width
        return Layout.separate(np.full(size, self.first.term.column))._replace(
            scale=np.zeros(size, int),
            partner=np.full(size, self.second.term.column),
            kind=np.full(size, Kind.SURFACE),
            is_shown=np.zeros(size, bool),
        )

    def label(self, columns: list[str]) -> str:
        return f"{columns[self.first.term.column]}:{columns[self.second.term.column]}"

    def names(self, columns: list[str]) -> list[str]:
        size = self.first.width * self.second.width
        return [f"{self.label(columns)}[{k + 1}]" for k in range(size)]

    def matrix(self, table: Table) -> Array:
        return row_products(self.first.matrix(table), self.second.matrix(table))


def row_products(left: Array, right: Array) -> Array:
    """Multiply every column of one array by every column of the other."""
    with np.errstate(invalid="ignore"):
        return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _dense(term: Term, table: Table) -> Array:
    """Return a term's columns, all of them NaN in a row where one is."""
    matrix = densify(term.matrix(table))
    return np.where(np.isnan(matrix).any(axis=1, keepdims=True), np.nan, matrix)
