"""A numeric column's effect as a curve: its line, and cosines of its rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.interpolate import PchipInterpolator

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._terms.base import Fitted, Kind, Layout, Term
from sk_tempered._terms.categorical import Category
from sk_tempered._typing import Array

MAX_COSINES = 15
#: The prior sd of the k-th cosine falls as this power of k.
DECAY = 1.25
#: The rank is interpolated between so few values, or its own noise would be a wiggle.
_N_KNOTS = 11
#: The line runs on beyond the training range for this share of it. Stopping at once
#: would break the balance of correlated columns' slopes.
_REACH = 0.5


@record("terms.level")
class Level(NamedTuple):
    """One level of a category, by its position among them."""

    category: Category
    code: int

    def indicator(self, table: Table) -> Array:
        """Return 1 for its rows and 0 for the others, or NaN for an unknown level."""
        codes = self.category.codes(table)
        return np.where(codes < 0, np.nan, codes == self.code)


@record("terms.curve")
@dataclass(frozen=True, eq=False)
class Curve(Term):
    """A slope, and ``cos(pi k u) / k^DECAY`` for k = 1, 2, ... under one learned sd.

    u rises from 0 to 1 with the value's rank, so skew and heaps do no harm. Well
    beyond the training range the curve is flat. With ``by``, it is one level's alone.
    """

    column: int
    knots: Array
    ranks: Array  # u at the knots
    centre: Array  # the training means of the line and the cosines
    covariance: Array  # and their covariances
    fill: float = np.nan  # for missing cells, if the fit met any
    by: Level | None = None

    @classmethod
    def fit(
        cls,
        position: int,
        table: Any,
        weights: Array,
        fill: float = np.nan,
        n_cosines: int = MAX_COSINES,
        by: Level | None = None,
    ) -> Self:
        """Measure a column. One with under three distinct values gets its line only."""
        values = table.column(position).numbers()
        values = np.where(np.isnan(values), fill, values)
        if by is not None:
            weights = weights * (by.indicator(table) == 1)
        is_seen = (weights > 0) & ~np.isnan(values)
        distinct, codes = np.unique(values[is_seen], return_inverse=True)
        shares = np.bincount(codes, weights[is_seen]) / weights[is_seen].sum()
        if not len(distinct):
            distinct, shares = np.zeros(1), np.ones(1)
        size = 1 + int(np.clip(len(distinct) - 2, 0, n_cosines))
        knots = _knots(distinct, shares)
        raw = cls(position, *knots, np.zeros(size), np.eye(size), float(fill), by)
        basis = raw.basis(distinct)
        centre = shares @ basis
        basis -= centre
        return replace(raw, centre=centre, covariance=(basis.T * shares) @ basis)

    @property
    def n_cosines(self) -> int:
        """The number of coefficients after the slope."""
        return len(self.centre) - 1

    def shortened(self, n_cosines: int) -> Self:
        """Return the curve with no more than so many cosines."""
        kept = slice(1 + n_cosines)
        return replace(
            self, centre=self.centre[kept], covariance=self.covariance[kept, kept]
        )

    def layout(self) -> Layout:
        is_cosine = np.arange(len(self.centre)) > 0
        plain = Layout.separate(np.full(len(is_cosine), self.column))
        return plain._replace(
            scale=is_cosine.astype(int),
            partner=plain.partner + (self._partner - self.column),
            kind=np.where(is_cosine, Kind.CURVE, Kind.PLAIN),
            is_shown=np.full(len(is_cosine), not self.n_cosines),
            origin=~is_cosine * self.centre[0] * bool(self.n_cosines and not self.by),
        )

    def label(self, columns: list[str]) -> str:
        return f"s({columns[self.column]}){self._suffix(columns)}"

    def names(self, columns: list[str]) -> list[str]:
        cosines = [f"{self.label(columns)}[{k + 1}]" for k in range(self.n_cosines)]
        return [columns[self.column] + self._suffix(columns), *cosines]

    def basis(self, values: Array) -> Array:
        """Return the line and the centred cosines at some values of the column."""
        low, high = self.knots[[0, -1]]
        reach = _REACH * (high - low)
        line = np.where(
            np.isinf(values), values, values.clip(low - reach, high + reach)
        )
        if not self.n_cosines:
            return line[:, None]
        ranks = self._rank(values.clip(low, high))
        basis = chebvander(np.cos(np.pi * ranks), self.n_cosines)
        basis[:, 1:] *= np.arange(1, len(self.centre)) ** -DECAY
        basis[:, 1:] -= self.centre[1:]
        basis[:, 0] = line
        return basis

    def matrix(self, table: Table) -> Array:
        values = table.column(self.column).numbers()
        basis = self.basis(np.where(np.isnan(values), self.fill, values))
        if self.by is None:
            return basis
        basis[:, 0] -= self.centre[0]
        indicator = self.by.indicator(table)[:, None]
        return np.where(indicator == 0, 0.0, indicator * basis)

    def explained(self, fitted: Fitted) -> Array:
        """Count the covariances, for the line and the first cosine are much alike."""
        share = fitted.variance[-1] / (self.covariance[-1, -1] or 1.0)
        return share * (fitted.coef * (fitted.coef @ self.covariance)).sum(axis=0)

    @cached_property
    def _rank(self) -> PchipInterpolator:
        return PchipInterpolator(self.knots, self.ranks, extrapolate=False)

    @property
    def _partner(self) -> int:
        return self.column if self.by is None else self.by.category.column

    def _suffix(self, columns: list[str]) -> str:
        if self.by is None:
            return ""
        levels = replace(self.by.category, drops_first=False).names(columns)
        return f":{levels[self.by.code]}"


def _knots(distinct: Array, shares: Array) -> tuple[Array, Array]:
    """Return values at even steps of u, and u there.

    u is the mean of a value's ranks among the rows and among the distinct values.
    """
    ranks = np.cumsum(shares) - shares / 2 + np.linspace(0.0, 1.0, len(shares))
    ranks = (ranks - ranks[0]) / (np.ptp(ranks) or 1.0)
    steps = np.interp(np.linspace(0, 1, _N_KNOTS), ranks, np.arange(len(ranks)))
    chosen = np.unique(np.round(steps + 1e-6).astype(int))
    return distinct[chosen], ranks[chosen]
