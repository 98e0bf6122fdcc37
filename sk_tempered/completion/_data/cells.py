"""The observed cells of a matrix, grouped by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.sparse_sums import pattern_sums
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.completion._data.pieces import PIECE, gathered


@record("completion.cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """A CSR matrix of each cell's total weight and its weighted sum of values.

    With the overall sum of squares these are sufficient statistics, so a cell that was
    observed twice still counts as two observations. Where observations are weighed one
    by one, a cell is listed once for each, side by side.
    """

    indptr: Array
    indices: Array
    weight: Array
    total: Array
    n_columns: int

    @classmethod
    def empty(cls, n_rows: int, n_columns: int) -> Self:
        """Return a matrix of which nothing was observed."""
        return cls(
            np.zeros(n_rows + 1, np.int64),
            np.empty(0, np.int32),
            np.empty(0),
            np.empty(0),
            n_columns,
        )

    @classmethod
    def collect(
        cls,
        rows: Array,
        columns: Array,
        values: Array,
        weights: Array,
        shape: tuple[int, int],
    ) -> Self:
        """Group observations, whose weights must be positive."""
        both = _as_complex(weights, weights * values)
        return cls._from_matrix(sparse.csr_array((both, (rows, columns)), shape))

    @classmethod
    def listed(
        cls,
        rows: Array,
        columns: Array,
        weight: Array,
        total: Array,
        shape: tuple[int, int],
    ) -> Self:
        """Sort observations, and keep those of one cell apart."""
        order = np.lexsort((columns, rows))
        indptr = rows[order].searchsorted(np.arange(shape[0] + 1))
        indices = columns[order].astype(np.int32, copy=False)
        return cls(indptr, indices, weight[order], total[order], shape[1])

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of one matrix after another."""
        counts = np.concatenate([[0], *(part.counts for part in parts)])
        arrays = zip(*((p.indices, p.weight, p.total) for p in parts), strict=True)
        indices, weight, total = map(np.concatenate, arrays)
        width = max(part.n_columns for part in parts)
        return cls(counts.cumsum(), indices, weight, total, width)

    # SciPy rearranges one number per cell, so the two statistics travel as one complex.
    @classmethod
    def _from_matrix(cls, matrix: sparse.csr_array) -> Self:
        return cls(
            frozen(matrix.indptr, np.int64),
            frozen(matrix.indices, np.int32),
            frozen(matrix.data.real),
            frozen(matrix.data.imag),
            matrix.shape[1],
        )

    def matrix(self, data: Array | None = None) -> sparse.csr_array:
        """Return a SciPy matrix of ``data``, by default of both statistics."""
        data = _as_complex(self.weight, self.total) if data is None else data
        indptr = self.indptr.astype(np.int32 if len(data) < 2**31 else np.int64)
        return sparse.csr_array((data, self.indices, indptr), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.indptr) - 1, self.n_columns

    @property
    def counts(self) -> Array:
        """The number of cells listed in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def rows(self) -> Array:
        """The row of each cell."""
        return np.arange(len(self.indptr) - 1, dtype=np.int32).repeat(self.counts)

    def transposed(self) -> Self:
        """Group by column."""
        return self._from_matrix(self.matrix().T.tocsr())

    def take(self, rows: Array) -> Self:
        """Select rows, in time that does not grow with the others."""
        starts = self.indptr[:-1][rows]
        counts = self.indptr[1:][rows] - starts
        indptr = np.zeros(len(rows) + 1, np.int64)
        counts.cumsum(out=indptr[1:])
        kept = np.arange(indptr[-1]) + (starts - indptr[:-1]).repeat(counts)
        parts = self.indices[kept], self.weight[kept], self.total[kept]
        return type(self)(indptr, *parts, self.n_columns)

    def merged(self) -> Self:
        """List each cell once."""
        if not (self.indices[1:] == self.indices[:-1]).any():
            return self
        firsts = run_starts(self.rows, self.indices)
        if len(firsts) == len(self.indices):
            return self
        weight, total = (_run_sums(x, firsts) for x in (self.weight, self.total))
        indptr, indices = (
            firsts.searchsorted(self.indptr),
            gathered(self.indices, firsts),
        )
        return type(self)(indptr, indices, weight, total, self.n_columns)

    def overwritten(self, new: Self) -> Self:
        """Return ``new``, which has the same rows, and the cells here that it lacks."""
        if len(self.indices) == 0:
            return new
        keys = [
            c.rows.astype(np.int64) * new.n_columns + c.indices for c in (self, new)
        ]
        kept = keys[1].searchsorted(keys[0]) == keys[1].searchsorted(keys[0], "right")
        old, given = ((c.rows, c.indices, c.weight, c.total) for c in (self, new))
        rows, columns, weight, total = (
            np.concatenate([a[kept], b]) for a, b in zip(old, given, strict=True)
        )
        return self.listed(rows, columns, weight, total, new.shape)

    def relabelled(self, columns: Array) -> Self:
        """Give column j the number ``columns[j]``."""
        indices = columns[self.indices]
        return type(self)(self.indptr, indices, self.weight, self.total, self.n_columns)

    def pattern_product(self, table: Array) -> Array:
        """Multiply the 0/1 matrix of these cells by ``table``, which may be short."""
        out = np.empty((len(self.indptr) - 1, table.shape[1]))
        indptr, indices = frozen(self.indptr, np.int64), frozen(self.indices, np.int32)
        table, step = frozen(table), 8 * PIECE * len(out) // max(len(indices), 1)
        for rows in spans(len(out), step):
            pattern_sums(indptr[rows.start : rows.stop + 1], indices, table, out[rows])
        return out

    def scaled(self, by_column: Array) -> Self:
        """Multiply each cell's weight by its column's factor."""
        factor = by_column[self.indices]
        return replace(self, weight=self.weight * factor, total=self.total * factor)

    def row_sums(self, data: Array) -> Array:
        """Sum one number per cell over each row."""
        return self.matrix(data) @ np.ones(self.n_columns)


def run_starts(*keys: Array) -> Array:
    """Return the positions at which any of these sorted keys takes a new value."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


def _run_sums(data: Array, firsts: Array) -> Array:
    sums = np.empty(len(firsts))
    for span in spans(len(firsts), PIECE):
        stop = firsts[span.stop] if span.stop < len(firsts) else len(data)
        np.add.reduceat(data[:stop], firsts[span], out=sums[span])
    return sums


def _as_complex(real: Array, imaginary: Array) -> Array:
    return np.stack([real, imaginary], axis=1).view(np.complex128)[:, 0]
