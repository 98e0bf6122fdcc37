"""A block of the design matrix Z, and the few products that the solvers need.

Z is X centred and rescaled, then a column of ones for any intercept. The intercept
comes last so that a sparse block can share X's index arrays. Coefficients have shape
(K, D) and per-row quantities (K, n), where K counts the linear predictors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from sk_tempered._kernels import csr
from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.row_products import multiply_rows
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._data.packed import pack, unfold, upper_pairs

_BAND = 32
_SLAB_ENTRIES = 2**17
_TILE = 300  # rows, and pairs of columns, whose products fit in a level-2 cache


@dataclass(eq=False)
class _Keyed:
    #: Blocks that were built from the same rows may be given the same key.
    key: object = field(default_factory=object, init=False)

    def roughly(self) -> Self:
        """Return a block whose products of two columns need only be good to 1e-4."""
        return self


@record("glm.dense_block")
@dataclass(eq=False)
class DenseBlock(_Keyed):
    """Rows of Z, written out."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and columns."""
        return self.values.shape

    @property
    def column_shift(self) -> Array:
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

    def quadratic(self, matrix: Array) -> Array:
        """Return the diagonal of ``Z M Z'``, from the lower bands of a symmetric M."""
        if len(matrix) <= 2 * _BAND and self.shape[0] * len(matrix) <= _SLAB_ENTRIES:
            return np.einsum("ij,ij->i", self.values @ matrix, self.values)
        bands, out = spans(len(matrix), _BAND), np.empty(self.shape[0])
        strips = [matrix[band.start :, band].copy() for band in bands]
        for strip in strips:
            strip[_BAND:] *= 2.0
        for rows in self._slabs():
            half = np.empty_like(values := self._rows(rows, None, matrix.dtype))
            for band, strip in zip(bands, strips, strict=True):
                np.matmul(values[:, band.start :], strip, out=half[:, band])
            out[rows] = np.einsum("ij,ij->i", half, values)
        return out

    def gram(self, weights: Array) -> Array:
        """Return ``Z' diag(w) Z``, at its fastest if no weight is negative."""
        return reduce(np.add, (self._gram(at, weights[at]) for at in self._slabs()))

    def _gram(self, rows: slice, weights: Array, dtype: Any = np.float64) -> Array:
        return signed_gram(self._rows(rows, np.sqrt(np.abs(weights)), dtype), weights)

    def _slabs(self) -> list[slice]:
        """Return spans of as many rows as stay in the cache."""
        n_rows, width = self.shape
        return spans(max(n_rows, 1), max(_SLAB_ENTRIES // width, 4 * width))

    def _rows(self, rows: slice | Array, factors: Array | None, dtype: Any) -> Array:
        values = self.values[rows]
        return values if factors is None else values * factors[:, None]

    def quadratics(self, folded: Array) -> Array:
        """Return :meth:`quadratic` for many folded matrices, in their precision."""
        out = np.zeros((len(folded), len(self.values)), folded.dtype)
        for rows, pairs, products in self._column_products(folded.dtype):
            out[:, rows] += folded[:, pairs] @ products
        return out

    def grams(self, weights: Array) -> Array:
        """Return a packed :meth:`gram` for each row of weights, in their precision."""
        n_pairs = len(upper_pairs(self.values.shape[1])[0])
        out = np.zeros((len(weights), n_pairs), weights.dtype)
        for rows, pairs, products in self._column_products(weights.dtype):
            out[:, pairs] += weights[:, rows] @ products.T
        return out

    def _column_products(self, dtype: np.dtype) -> Iterator[tuple[slice, slice, Array]]:
        """Yield tiles of the products of columns: work that all matrices share."""
        j, k = upper_pairs(self.values.shape[1])
        for rows in spans(len(self.values), _TILE):
            columns = frozen(self.values[rows].T, dtype)
            tile = np.empty((min(len(j), _TILE), columns.shape[1]), dtype)
            for pairs in spans(len(j), _TILE):
                products = tile[: pairs.stop - pairs.start]
                multiply_rows(columns, j[pairs], k[pairs], products)
                yield rows, pairs, products

    def columns(self, index: Array) -> Array:
        """Return some columns of Z."""
        return self.values[:, index]

    def take(self, rows: Array) -> "DenseBlock":
        """Return some rows of Z."""
        return DenseBlock(self._rows(rows, None, np.float64))

    def masked(self, mask: Array) -> "DenseBlock":
        """Return a copy with zeros in the columns where ``mask`` is zero."""
        return DenseBlock(self.values * mask)


@record("glm.sparse_block")
@dataclass(eq=False)
class SparseBlock(_Keyed):
    """Rows of Z as CSR ``values`` less a dense ``column_shift`` in every row."""

    values: Any
    column_shift: Array

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and columns."""
        return self.values.shape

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
        return (self.values @ coefficients.T - coefficients @ self.column_shift).T

    def transposed_times(self, per_row: Array) -> Array:
        """Return ``Z' r`` for each row r."""
        return per_row @ self.values - np.outer(per_row.sum(axis=1), self.column_shift)

    def squares_times(self, coefficients: Array) -> Array:
        """Return ``(Z * Z) b`` for each row b."""
        out = np.outer(
            coefficients @ self.column_shift**2, np.ones(self.values.shape[0])
        )
        for vector, row in zip(coefficients, out, strict=True):
            csr.squares_times(
                *self._csr, frozen(self.column_shift), frozen(vector), row
            )
        return out

    def squares_transposed_times(self, per_row: Array) -> Array:
        """Return ``(Z * Z)' r`` for each row r."""
        out, column_shift = (
            np.outer(per_row.sum(axis=1), self.column_shift**2),
            frozen(self.column_shift),
        )
        for vector, row in zip(per_row, out, strict=True):
            csr.squares_transposed_times(*self._csr, column_shift, frozen(vector), row)
        return out

    def quadratic(self, matrix: Array) -> Array:
        """Return the diagonal of ``Z M Z'``."""
        return self._quadratics(matrix[None])[0]

    def gram(self, weights: Array) -> Array:
        """Return ``Z' diag(w) Z``."""
        return self._grams(weights[None])[0]

    def quadratics(self, folded: Array) -> Array:
        """Return :meth:`quadratic` for many folded matrices."""
        return self._quadratics(unfold(folded))

    def grams(self, weights: Array) -> Array:
        """Return a packed :meth:`gram` for each row of weights."""
        return pack(self._grams(frozen(weights)))

    def _quadratics(self, matrices: Array) -> Array:
        pulls = matrices @ self.column_shift + self.column_shift @ matrices
        out = np.ascontiguousarray(
            (0.5 * pulls @ self.column_shift - self.values @ pulls.T).T
        )
        for matrix, row in zip(matrices, out, strict=True):
            csr.quadratic(*self._csr, frozen(matrix), row)
        return out

    def _grams(self, weights: Array) -> Array:
        pulls = (
            0.5 * np.outer(weights.sum(axis=1), self.column_shift)
            - weights @ self.values
        )
        half = np.ascontiguousarray(pulls)[:, :, None] * self.column_shift
        out = np.add(half, half.swapaxes(1, 2), order="C")
        for row, matrix in zip(weights, out, strict=True):
            csr.gram(*self._csr, frozen(row), matrix)
        return out

    def columns(self, index: Array) -> Array:
        """Return some columns of Z."""
        return self.values[:, index].toarray() - self.column_shift[index]

    def take(self, rows: Array) -> "SparseBlock":
        """Return some rows of Z."""
        return SparseBlock(self.values[rows], self.column_shift)

    def masked(self, mask: Array) -> "SparseBlock":
        """Return a copy with zeros in the columns where ``mask`` is zero."""
        return SparseBlock(
            self.values @ sparse.diags_array(mask), self.column_shift * mask
        )


Block: TypeAlias = DenseBlock | SparseBlock


def row_products(left: Block, right: Block) -> Array:
    """Return ``left right'``, the inner products between two blocks' rows."""
    raw: Any = left.values @ right.values.T
    raw = raw.toarray() if sparse.issparse(raw) else raw
    return (
        raw - right.values @ left.column_shift - left.times(right.column_shift[None]).T
    )


def signed_gram(rooted: Array, weights: Array) -> Array:
    """Return ``Z' diag(w) Z``, given Z's rows times the roots of ``abs(w)``."""
    gram = rooted.T @ rooted  # a symmetric update: half the work
    if (is_negative := weights < 0).any():  # where a likelihood is not log-concave
        gram -= 2.0 * (against := rooted[is_negative]).T @ against
    return gram
