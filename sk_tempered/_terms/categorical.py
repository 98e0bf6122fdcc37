"""A column of labels, with an effect for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table import Column, Table
from sk_tempered._table.ids import IdIndex, warn_of_other_type
from sk_tempered._terms.base import Fitted, Layout, StandIns, Term
from sk_tempered._terms.numeric import MISSING
from sk_tempered._typing import Array

#: Beyond this many labels with one row each, such labels are names, and share a level.
_MAX_SINGLE_LEVELS = 20


@record("terms.category")
@dataclass(frozen=True, eq=False)
class Category(Term):
    """An indicator for each level, then for the rare labels, then for missing ones.

    Under a learned prior every level has one, so that none is singled out. With
    ``drops_first``, the first level has none, and the others are differences from it.
    """

    column: int
    levels: Array
    has_rare: bool = False
    has_holes: bool = False
    drops_first: bool = False

    @classmethod
    def fit(
        cls,
        position: int,
        column: Column,
        weights: Array,
        drops_first: bool,
        keeps_declared: bool,
    ) -> Self:
        """Find the levels: those with rows, or all that the dtype declares."""
        codes, levels = column.factorize()
        holes, *_ = totals = np.bincount(codes + 1, weights, len(levels) + 1)
        is_kept = totals[1:] > 0
        rows = np.bincount(codes + 1, np.ceil(weights), len(levels) + 1)[1:]
        has_rare = int(np.count_nonzero(rows == 1)) > _MAX_SINGLE_LEVELS
        if keeps_declared and column.declared_levels is not None:
            levels, has_rare = column.declared_levels, False
        else:
            levels = levels[rows > 1 if has_rare else is_kept]
        return cls(position, levels, has_rare, bool(holes), drops_first)

    @property
    def n_levels(self) -> int:
        """The number of levels, with those of the rare and the missing labels."""
        return len(self.levels) + self.has_rare + self.has_holes

    def layout(self) -> Layout:
        level = np.arange(self._first, self.n_levels)
        return Layout.separate(np.full(len(level), self.column))._replace(
            scale=np.zeros(len(level), int),
            reference=np.full(len(level), -self._first),
            marks_holes=(level == self.n_levels - 1) & self.has_holes,
        )

    def label(self, columns: list[str]) -> str:
        return columns[self.column]

    def names(self, columns: list[str]) -> list[str]:
        labels = self.levels.tolist()
        labels += ["<rare>"] * self.has_rare + [MISSING] * self.has_holes
        return [f"{columns[self.column]}[{label}]" for label in labels[self._first :]]

    def codes(self, table: Table) -> Array:
        """Return each row's level, or -1 if the fit has met no such row."""
        column = table.column(self.column)
        codes = column.codes(self._index)
        if len(self.levels) and (codes < 0).all():
            given = column.factorize()[1]
            warn_of_other_type(self._index, given, f"column {column.name!r}")
        unseen = len(self.levels) if self.has_rare else -1
        missing = self.n_levels - 1 if self.has_holes else -1
        return np.select([codes == -2, codes == -1], [unseen, missing], codes)

    def matrix(self, table: Table) -> Any:
        """Mark a row of no known level by NaN in its first column."""
        codes = self.codes(table)
        has_cell = (codes < 0) | (codes >= self._first)
        codes = codes[has_cell]
        parts = (
            np.where(codes < 0, np.nan, 1.0),
            np.maximum(codes - self._first, 0),
            np.append(0, np.cumsum(has_cell)),
        )
        return sparse.csr_array(parts, (len(has_cell), self.n_levels - self._first))

    def stand_ins(self, fitted: Fitted) -> StandIns:
        """Take a new level for a draw from the known ones."""
        effects, stds = self._of_levels(fitted.coef), self._of_levels(fitted.coef_std)
        variance = effects.var(axis=1) + (stds**2).mean(axis=1)
        ones = np.ones(len(fitted.centre))
        return StandIns(
            0.0 * ones, np.outer(effects.mean(axis=1), ones), np.outer(variance, ones)
        )

    def explained(self, fitted: Fitted) -> Array:
        # Without an intercept the columns are not centred, and these are their shares.
        shares = np.where(fitted.centre > 0, fitted.centre, fitted.variance)
        mean = fitted.coef @ shares
        return shares * (fitted.coef * (fitted.coef - mean[:, None])).sum(axis=0)

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.levels)

    @property
    def _first(self) -> int:
        """The first level that has a column."""
        return int(self.drops_first and self.n_levels > 1)

    def _of_levels(self, values: Array) -> Array:
        return np.pad(values, [(0, 0), (self._first, 0)])
