"""The observations one by one, for noise models that weigh each on its own."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._data.cells import Cells, run_starts
from sk_tempered.completion._data.pieces import (
    PIECE,
    elementwise,
    gathered,
    group_starts,
    sorted_by,
)


@dataclass(frozen=True, eq=False)
class Entries:
    """Observations sorted by row and column. A cell has one for each distinct value.

    Copies of an observation become one entry with their total weight, so that nothing
    can tell repeats from weights.
    """

    rows: Array
    columns: Array
    values: Array
    weights: Array
    shape: tuple[int, int]
    indptrs: tuple[Array, Array]  # where each row starts, and each column
    by_column: Array  # the order that sorts the entries by column
    rows_by_column: Array

    @classmethod
    def collect(
        cls, rows: Array, columns: Array, values: Array, weights: Array
    ) -> Self:
        """Sort observations. A fit needs every row and column to appear."""
        starts = group_starts(rows), group_starts(columns)
        order = np.arange(len(rows), dtype=np.uint32)
        order = sorted_by(rows, starts[0], sorted_by(columns, starts[1], order))
        rows, columns, values = (gathered(x, order) for x in (rows, columns, values))
        weights = _permuted(weights, order)
        if len(firsts := run_starts(rows, columns)) < len(rows):
            kept, weights = _without_copies(firsts, values, weights)
            rows, columns, values = (gathered(x, kept) for x in (rows, columns, values))
            starts = group_starts(rows), group_starts(columns)
        rows, columns = frozen(rows, np.int32), frozen(columns, np.int32)
        order = sorted_by(columns, starts[1], np.arange(len(rows), dtype=np.uint32))
        shape = len(starts[0]) - 1, len(starts[1]) - 1
        flipped = frozen(gathered(rows, order), np.int32)
        return cls(rows, columns, values, weights, shape, starts, order, flipped)

    @property
    def codes(self) -> tuple[Array, Array]:
        """Each entry's row, and its column."""
        return self.rows, self.columns

    def warn_of_copies(self, n: int, alpha: float) -> None:
        """Warn if the n observations' repeats agree too often to be independent."""
        copies = n - len(self.values)
        if copies < max(30, n / 20) or alpha * n < 1.05 * len(self.values):
            return
        n_cells = len(run_starts(*self.codes))
        disagreements = len(self.values) - n_cells
        if disagreements < min(copies, n_cells) / 10 and np.ptp(self.values) > 0:
            warn(
                f"{copies:,} of the {n:,} observations repeat the cell and the value "
                "of another, as after a join or a bootstrap. Each duplicate counts as "
                "new evidence, so noise will pass for signal. Drop the duplicates, or "
                "if they are independent, give their counts as sample_weight."
            )

    def cells(self, side: int, weight: Array, total: Array) -> Cells:
        """Group a weight and a weighted value for each entry by row or by column."""
        if side == 0:
            return Cells(self.indptrs[0], self.columns, weight, total, self.shape[1])
        weight = _permuted(weight, self.by_column)
        total = gathered(total, self.by_column)
        return Cells(self.indptrs[1], self.rows_by_column, weight, total, self.shape[0])

    def both_orders(self, data: Array) -> tuple[Array, Array]:
        """Return a number for each entry, sorted by row and sorted by column."""
        return data, gathered(data, self.by_column)

    def sums(self, side: int, data: Array) -> Array:
        """Add up a number for each entry over each row, or each column."""
        if side == 0:
            return np.add.reduceat(data, self.indptrs[0][:-1])
        size = self.shape[1]
        pieces = spans(len(data), max(PIECE, size))
        return reduce(
            np.add, (np.bincount(self.columns[s], data[s], size) for s in pieces)
        )

    def outer(self, by_row: Array, by_column: Array) -> Array:
        """Return the product of each entry's row's number and its column's."""
        return elementwise(lambda i, j: by_row.take(i) * by_column.take(j), *self.codes)


def _without_copies(
    firsts: Array, values: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the position and total weight of each cell's distinct values, ascending.

    The observations are sorted by cell, and each cell's begin at one of ``firsts``.
    """
    bounds, kept, totals = np.append(firsts, len(values)), [], []
    cuts = np.unique(bounds.searchsorted([*range(0, len(values), PIECE), len(values)]))
    for a, b in pairwise(cuts):
        cells = np.arange(b - a).repeat(np.diff(bounds[a : b + 1]))
        # Complex numbers sort by one part and then the other, quickly if nearly sorted.
        keys = cells + 1j * values[bounds[a] : bounds[b]]
        order = bounds[a] + keys.argsort(kind="stable")
        distinct = run_starts(cells, values[order])
        kept.append(order[distinct].astype(np.uint32))
        totals.append(np.add.reduceat(weights[order], distinct))
    return np.concatenate(kept), np.concatenate(totals)


def _permuted(weights: Array, order: Array) -> Array:
    """Reorder weights, at no cost in the usual case that they are all equal."""
    return weights if weights.min() == weights.max() else gathered(weights, order)
