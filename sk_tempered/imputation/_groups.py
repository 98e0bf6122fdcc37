"""Rows in groups: which columns group them, and what a group's rows have in common."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.imputation._variables import Categorical, Variable

_CHANCES = 5  # that a column must have had, to vary within a group or to repeat a label
_ROUNDS = 5  # of filling the rows, then averaging them
_MISMATCH = 1e6  # nats that a row loses in a group whose constants are not its own


@record("imputer.grouping")
@dataclass(frozen=True, eq=False)
class Grouping:
    """A column of ids, with a random intercept for each id and standardised feature.

    Along each of some ``axes``, the features have unit variance, of which a share lies
    between groups. Without axes, each feature is its own.
    """

    column: int
    ids: Array  # sorted, as the table codes them
    counts: Array
    constants: Array  # the columns that do not vary within a group
    values: Array  # theirs in each group, or NaN
    intercepts: Array | None = None  # a row for each group
    between: Array | None = None
    axes: Array | None = None

    def codes(self, table: Array) -> Array:
        """Return each row's group: a fitted one, a new one after those, or -1."""
        cells = table[:, self.column]
        codes = np.searchsorted(self.ids, cells).clip(max=len(self.ids) - 1)
        is_new = (self.ids[codes] != cells) & ~np.isnan(cells)
        codes[is_new] = len(self.ids) + np.unique(cells[is_new], return_inverse=True)[1]
        return np.where(np.isnan(cells), -1, codes)

    def values_in(self, table: Array) -> Array:
        """Return every group's constants: those of ``fit``, or else the table's."""
        codes = self.codes(table)
        size = max(codes.max() + 1, len(self.ids))
        found = _medians(table[:, self.constants], codes, size)
        fitted = found[: len(self.ids)]
        fitted[:] = np.where(np.isnan(self.values), fitted, self.values)
        return found

    def shifts(self, table: Array) -> Array:
        """Return each row's intercepts, which are 0 in a group that is not known."""
        assert self.intercepts is not None
        codes = self.codes(table)
        is_known = (codes >= 0) & (codes < len(self.ids))
        return self.intercepts[codes * is_known] * is_known[:, None]

    def unexplained(self, table: Array) -> Array:
        """Return the share of each cell's variance that its group leaves."""
        codes = self.codes(table).clip(max=len(self.ids))
        left = self._left(np.append(self.counts, 0))
        if self.axes is not None:
            left = left @ (self.axes**2 / np.sum(self.axes**2, axis=1, keepdims=True)).T
        return left[codes]

    def likeliest(self, filled: Array, unknown: Array, table: Array) -> Array:
        """Return the best id for each filled row, a share of which is ``unknown``."""
        assert self.intercepts is not None
        centres, rows = self._along(self.intercepts), self._along(filled)
        weights = 1 / (self._left(self.counts).mean(axis=0) + unknown[:, None] + 1e-3)
        best, everyone = np.empty(len(rows), np.intp), np.arange(len(self.ids))[None]
        for span in spans(len(rows), 2**20 // len(self.ids)):
            w = weights[span]
            scores = (w * rows[span]) @ centres.T - w @ centres.T**2 / 2
            scores -= mismatch(table[span][:, self.constants], self.values, everyone)
            best[span] = np.argmax(scores + np.log(self.counts), axis=1)
        return self.ids[best]

    def analysed(self, filled: Array, table: Array, whitener: Array | None) -> Self:
        """Find the axes along which groups differ by more than chance, and how much."""
        is_known = self.codes(table) >= 0
        rows = filled if whitener is None else filled @ whitener.T
        rows = rows - rows[is_known].mean(axis=0)
        n, size, width = is_known.sum(), len(self.ids), rows.shape[1]
        means, axes = self._means(rows, table) * np.sqrt(self.counts[:, None]), None
        if whitener is None:
            chance = (1 + np.sqrt(np.log(width + 1) / size)) ** 2
        else:  # Marchenko and Pastur's edge
            chance = (1 + np.sqrt(width / size)) ** 2
            rotation = np.linalg.eigh(means.T @ means)[1]
            rows, means, axes = rows @ rotation, means @ rotation, whitener.T @ rotation
        squares = np.sum(means**2, axis=0)
        within = (np.sum(rows[is_known] ** 2, axis=0) - squares) / max(n - size, 1)
        ratio = squares / max(size - 1, 1) / within.clip(1e-9)
        excess = np.where((ratio > chance) & (n > size), ratio - 1, 0.0)
        return replace(self, between=excess / (excess + n / size), axes=axes)

    def fitted(self, rows: Array, table: Array) -> Self:
        """Make intercepts of the groups' means, shrunk along each axis."""
        shrunk = self._along(self._means(rows, table)) * self._reliability(self.counts)
        if self.axes is not None:
            shrunk = np.linalg.solve(self.axes.T, shrunk.T).T
        return replace(self, intercepts=shrunk)

    def _along(self, rows: Array) -> Array:
        return rows if self.axes is None else rows @ self.axes

    def _means(self, rows: Array, table: Array) -> Array:
        codes = self.codes(table)
        known = np.flatnonzero(codes >= 0)
        where, shape = (codes[known], known), (len(self.ids), len(rows))
        return csr_array((1 / self.counts[codes[known]], where), shape) @ rows

    def _reliability(self, counts: Array) -> Array:
        assert self.between is not None
        signal = np.outer(counts, self.between)
        return signal / (signal + 1 - self.between + 1e-12)

    def _left(self, counts: Array) -> Array:
        return 1 - self.between * self._reliability(counts)


def find_groupings(
    table: Array, variables: list[Variable], named: Collection[int]
) -> list[Grouping]:
    """Return the ``named`` columns and those of many repeated labels, finest first."""
    groupings = []
    for j, variable in enumerate(variables):
        if not isinstance(variable, Categorical) or variable.width:
            continue
        cells = table[:, j]
        ids, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        repeats = counts.sum() - len(ids)
        if len(ids) > 1 and (j in named or repeats >= max(_CHANCES, counts.sum() / 10)):
            grouping = Grouping(j, ids, counts, np.empty(0), np.empty(0))
            codes = grouping.codes(table)
            values = _medians(table, codes, len(ids))
            at = np.setdiff1d(_constants(table, codes, values), j).astype(np.intp)
            groupings.append(replace(grouping, constants=at, values=values[:, at]))
    return sorted(groupings, key=lambda grouping: -len(grouping.ids))


def fit_intercepts(
    groupings: list[Grouping],
    table: Array,
    rows: Array,
    fill: Callable[[Array], tuple[Array, Array]],
    whitener: Array | None,
) -> list[Grouping]:
    """Fit each grouping to what the others leave of the rows, as filled."""
    groupings, shifts = list(groupings), np.zeros((len(groupings), *rows.shape))
    for _ in range(_ROUNDS if groupings else 0):
        centred, _ = fill(rows - shifts.sum(axis=0))
        for k in reversed(range(len(groupings))):  # a school before its classes
            centred += shifts[k]
            if groupings[k].between is None:
                groupings[k] = groupings[k].analysed(centred, table, whitener)
            groupings[k] = groupings[k].fitted(centred - centred.mean(axis=0), table)
            shifts[k] = groupings[k].shifts(table)
            centred -= shifts[k]
    return groupings


def share_constants(
    groupings: list[Grouping], table: Array, estimates: Array | None = None
) -> Array:
    """Fill the holes in constants from their groups' other rows.

    Given ``estimates`` of all holes, return those, made to agree within each group.
    """
    table = table.copy()
    for grouping in groupings:
        at, own = grouping.constants, table[:, grouping.column]
        if estimates is not None:
            np.copyto(own, estimates[:, grouping.column], where=np.isnan(own))
        values = grouping.values_in(table)
        if estimates is not None:
            guesses = _medians(estimates[:, at], grouping.codes(table), len(values))
            values = np.where(np.isnan(values), guesses, values)
        shared = np.vstack([values, np.full(len(at), np.nan)])[grouping.codes(table)]
        table[:, at] = np.where(np.isnan(table[:, at]), shared, table[:, at])
    return table if estimates is None else np.where(np.isnan(table), estimates, table)


def mismatch(cells: Array, values: Array, groups: Array) -> Array:
    """Return each row's penalty in each candidate group, by its constants."""
    penalty = np.zeros((len(cells), groups.shape[1]))
    for own, theirs in zip(cells.T, values.T, strict=True):
        penalty += ~np.isnan(own)[:, None] & (own[:, None] != theirs[groups])
    return _MISMATCH * penalty


def _medians(cells: Array, codes: Array, size: int) -> Array:
    """Return each group's lower median in each column, or NaN if it has no cell."""
    medians = np.full((size, cells.shape[1]), np.nan)
    for median, column in zip(medians.T, cells.T, strict=True):
        rows = np.flatnonzero((codes >= 0) & ~np.isnan(column))
        rows = rows[np.lexsort((column[rows], codes[rows]))]
        groups, first, counts = np.unique(codes[rows], True, return_counts=True)
        median[groups] = column[rows[first + (counts - 1) // 2]]
    return medians


def _constants(table: Array, codes: Array, medians: Array) -> list[int]:
    """Return the columns that never vary within a group, though chance would have."""
    constants = []
    for j, cells in enumerate(table.T):
        seen = (codes >= 0) & ~np.isnan(cells)
        if seen.any() and (cells[seen] == medians[codes[seen], j]).all():
            shares = np.unique(cells[seen], return_counts=True)[1] / seen.sum()
            repeats = seen.sum() - np.sum(~np.isnan(medians[:, j]))
            if repeats * (1 - shares @ shares) >= _CHANCES:
                constants.append(j)
    return constants
