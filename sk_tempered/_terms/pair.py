"""What columns do together, beyond the sum of their own effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress, product
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import helmert

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._terms.base import Kind, Layout, Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.group import densify
from sk_tempered._terms.numeric import filled
from sk_tempered._terms.smooth import DECAY, Curve
from sk_tempered._typing import Array

MARGIN_COSINES = 5


@record("terms.product")
@dataclass(frozen=True, eq=False)
class Product(Term):
    """The products of some terms' columns, as R's ``a:b``. Each is a row of the table.

    A category that has its own effects too should come with ``drops_first``. A factor's
    unknown cell takes the value that it does in that column's own term.
    """

    factors: Sequence[Term]
    usual: Sequence[Array]  # those values, for each factor's columns
    drops_first: bool = False  # the cell of all the categories' first levels

    @classmethod
    def fit(
        cls,
        factors: Sequence[Term],
        table: Table,
        weights: Array,
        drops_first: bool = False,
    ) -> Self:
        """Measure the factors. Missing labels get no columns here."""
        own, usual = list[Term](), []
        for factor in factors:
            if isinstance(factor, Category):
                own.append(factor := replace(factor, has_holes=False))
                usual.append(
                    np.ones(len(factor.layout().source)) / max(factor.n_levels, 1)
                )
            else:
                own.append(factor)
                usual.append(np.average(_dense(factor, table), 0, weights))
        return cls(own, usual, drops_first)

    def layout(self) -> Layout:
        size, first, last = self._is_kept.sum(), self.factors[0], self.factors[-1]
        return Layout.separate(np.repeat(first.layout().source[:1], size))._replace(
            scale=np.zeros(size, int), partner=np.repeat(last.layout().source[:1], size)
        )

    def sources(self) -> set[int]:
        return set().union(*(factor.sources() for factor in self.factors))

    def label(self, columns: list[str]) -> str:
        return ":".join(factor.label(columns) for factor in self.factors)

    def names(self, columns: list[str]) -> list[str]:
        each = (factor.names(columns) for factor in self.factors)
        return list(compress(map(":".join, product(*each)), self._is_kept))

    def matrix(self, table: Table) -> Array:
        each = map(
            filled, (_dense(factor, table) for factor in self.factors), self.usual
        )
        return reduce(row_products, each)[:, self._is_kept]

    @cached_property
    def _is_kept(self) -> Array:
        is_later = [
            (np.arange(len(usual)) > 0) & isinstance(factor, Category)
            for factor, usual in zip(self.factors, self.usual, strict=True)
        ]
        return reduce(np.logical_or.outer, is_later).ravel() | (not self.drops_first)


@record("terms.margin")
class Margin(NamedTuple):
    """One column's side of a surface: a few centred functions of it.

    Their variances add up to about a half, whatever the column's kind.
    """

    term: Curve | Category
    centre: Array
    loadings: Array

    @classmethod
    def of_curve(cls, curve: Curve) -> Self:
        """Take the first cosines over k or, if there are none, the line."""
        curve = curve.shortened(MARGIN_COSINES)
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
    was_found: bool = False  # by a search, and not named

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
