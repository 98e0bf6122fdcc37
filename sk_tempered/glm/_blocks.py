"""A block of the design matrix Z, and the few products that the solvers need.

Z is X less its centre, then a column of ones if there is an intercept. The intercept
comes last so that a sparse block can share X's index arrays. Coefficients have shape
(K, D) and per-row quantities (K, n), where K counts the linear predictors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from sk_tempered._kernels import csr
from sk_tempered._kernels.jit import frozen
from sk_tempered._threads import spans
from sk_tempered._typing import Array

_DENSE_ENTRIES = 2**16  # a block and one temporary fit in a level-2 cache
_SPARSE_ENTRIES = 2**23
_PER_ROW_ENTRIES = 2**18
_MIN_ROWS = 256  # below this, matrix products lose their efficiency


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """Rows of Z, written out."""

    values: Array

    @property
    def offset(self) -> Array:
        """What is left to subtract from ``values``: nothing."""
        return np.zeros(self.values.shape[1])

    @cached_property
    def _squares(self) -> Array:
        return self.values**2

    def times(self, coefficients: Array) -> Array:
        """Return ``Z b`` for each row b."""
        return coefficients @ self.values.T

    def transposed_times(self, per_row: Array) -> Array:
        """Return ``Z' r`` for each row r."""
        return per_row @ self.values

    def squares_times(self, coefficients: Array) -> Array:
        """Return ``(Z * Z) b`` for each row b."""
        return coefficients @ self._squares.T

    def squares_transposed_times(self, per_row: Array) -> Array:
        """Return ``(Z * Z)' r`` for each row r."""
        return per_row @ self._squares

    def quadratics(self, matrices: Array) -> Array:
        """Return the diagonal of ``Z M Z'`` for each matrix M."""
        if len(matrices) == 1:
            return np.einsum("ij,ij->i", self.values @ matrices[0], self.values)[None]
        folded = matrices + matrices.swapaxes(1, 2)
        np.einsum("mjj->mj", folded)[...] /= 2.0
        out = np.zeros((len(matrices), len(self.values)))
        for j, products in self._column_products():
            out += folded[:, j, j:] @ products
        return out

    def grams(self, weights: Array) -> Array:
        """Return ``Z' diag(w) Z`` for each row w; a single w must not be negative."""
        if len(weights) == 1:
            rooted = self.values * np.sqrt(weights.T)
            return (rooted.T @ rooted)[None]  # a symmetric update: half the work
        out = np.empty((self.values.shape[1], self.values.shape[1], len(weights)))
        for j, products in self._column_products():
            out[j, j:] = out[j:, j] = products @ weights.T
        return np.moveaxis(out, 2, 0)

    def _column_products(self) -> Iterator[tuple[int, Array]]:
        """Yield each column times those from it on: work that all matrices share."""
        columns = np.ascontiguousarray(self.values.T)
        for j, column in enumerate(columns):
            yield j, column * columns[j:]

    def columns(self, index: Array) -> Array:
        """Return some columns of Z."""
        return self.values[:, index]

    def masked(self, mask: Array) -> "DenseBlock":
        """Return a copy with zeros in the columns where ``mask`` is zero."""
        return DenseBlock(self.values * mask)


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Rows of Z as CSR ``values`` less a dense ``offset`` in every row."""

    values: Any
    offset: Array

    @property
    def _csr(self) -> tuple[Array, Array, Array]:
        index_type = self.values.indices.dtype
        return (
            frozen(self.values.data),
            frozen(self.values.indices, index_type),
            frozen(self.values.indptr, index_type),
        )

    def times(self, coefficients: Array) -> Array:
        """Return ``Z b`` for each row b."""
        return (self.values @ coefficients.T - coefficients @ self.offset).T

    def transposed_times(self, per_row: Array) -> Array:
        """Return ``Z' r`` for each row r."""
        return per_row @ self.values - np.outer(per_row.sum(axis=1), self.offset)

    def squares_times(self, coefficients: Array) -> Array:
        """Return ``(Z * Z) b`` for each row b."""
        out = np.outer(coefficients @ self.offset**2, np.ones(self.values.shape[0]))
        for vector, row in zip(coefficients, out, strict=True):
            csr.squares_times(*self._csr, frozen(self.offset), frozen(vector), row)
        return out

    def squares_transposed_times(self, per_row: Array) -> Array:
        """Return ``(Z * Z)' r`` for each row r."""
        out, offset = np.outer(per_row.sum(axis=1), self.offset**2), frozen(self.offset)
        for vector, row in zip(per_row, out, strict=True):
            csr.squares_transposed_times(*self._csr, offset, frozen(vector), row)
        return out

    def quadratics(self, matrices: Array) -> Array:
        """Return the diagonal of ``Z M Z'`` for each matrix M."""
        pulls = matrices @ self.offset + self.offset @ matrices
        out = np.ascontiguousarray(
            (0.5 * pulls @ self.offset - self.values @ pulls.T).T
        )
        for matrix, row in zip(matrices, out, strict=True):
            csr.quadratic(*self._csr, frozen(matrix), row)
        return out

    def grams(self, weights: Array) -> Array:
        """Return ``Z' diag(w) Z`` for each row w."""
        pulls = 0.5 * np.outer(weights.sum(axis=1), self.offset) - weights @ self.values
        half = np.ascontiguousarray(pulls)[:, :, None] * self.offset
        out = np.add(half, half.swapaxes(1, 2), order="C")
        for row, matrix in zip(weights, out, strict=True):
            csr.gram(*self._csr, frozen(row), matrix)
        return out

    def columns(self, index: Array) -> Array:
        """Return some columns of Z."""
        return self.values[:, index].toarray() - self.offset[index]

    def masked(self, mask: Array) -> "SparseBlock":
        """Return a copy with zeros in the columns where ``mask`` is zero."""
        return SparseBlock(self.values @ sparse.diags_array(mask), self.offset * mask)


Block: TypeAlias = DenseBlock | SparseBlock


def canonical(X: Any) -> Any:
    """Sum a CSR matrix's repeated entries, on a copy: their squares would be wrong."""
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def row_products(left: Block, right: Block) -> Array:
    """Return ``left right'``, the inner products between two blocks' rows."""
    raw: Any = left.values @ right.values.T
    raw = raw.toarray() if sparse.issparse(raw) else raw
    return raw - right.values @ left.offset - left.times(right.offset[None]).T


@dataclass(frozen=True)
class Coordinates:
    """How rows of X become rows of Z."""

    centre: Array
    has_intercept: bool

    @classmethod
    def plain(cls, width: int) -> "Coordinates":
        """Take X as it is, uncentred and without an intercept."""
        return cls(np.zeros(width), False)

    @property
    def width(self) -> int:
        """The number of columns of Z."""
        return len(self.centre) + self.has_intercept

    def block(self, X: Any) -> Block:
        """Convert rows of an array or canonical CSR matrix of any numeric type."""
        if sparse.issparse(X):
            return self._sparse_block(X)
        values = np.empty((len(X), self.width))
        np.subtract(X, self.centre, out=values[:, : len(self.centre)])
        values[:, len(self.centre) :] = 1.0
        return DenseBlock(values)

    def _sparse_block(self, X: Any) -> SparseBlock:
        data, centre = X.data.astype(np.float64, copy=False), self.centre
        # Centring after the product would cancel all digits of, say, a timestamp. Only
        # a column without zeros can lie that far out, and it can be centred in place.
        filled = np.bincount(X.indices, minlength=len(centre)) == X.shape[0]
        if centre[filled].any():
            data, centre = data - (centre * filled)[X.indices], centre * ~filled
        values = sparse.csr_array((data, X.indices, X.indptr), (X.shape[0], self.width))
        # The ones are an empty column with an offset of -1.
        return SparseBlock(values, np.append(centre, [-1.0] * self.has_intercept))

    def blocks(self, X: Any, per_row: int = 1) -> Iterator[tuple[slice, Block]]:
        """Yield Z in blocks of bounded size, at ``per_row`` temporaries a row."""
        n_rows = X.shape[0]
        if sparse.issparse(X):
            size = _SPARSE_ENTRIES * n_rows // max(X.nnz, 1)
        else:
            size = max(_DENSE_ENTRIES // self.width, _MIN_ROWS)
        size = min(size, _PER_ROW_ENTRIES // per_row)
        for rows in spans(n_rows, size):
            yield rows, self.block(X if size >= n_rows else X[rows])
