"""A dense block that works from the rows of X, for data too large to keep as Z."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sk_tempered._kernels import standardise as kernels
from sk_tempered._kernels.jit import frozen
from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import DenseBlock

_LEAST_EIGENVALUE = 0.02  # of a correlation matrix, if float32 is to leave four digits


class StreamedBlock(DenseBlock):
    """``(X - centre) * factor`` and then ones, up to ``width`` columns.

    A pass with one output writes no more of Z than fits in the cache. It can then take
    many rows at a time, so that threads seldom wait for Python's lock.
    """

    def __init__(self, X: Array, centre: Array, factor: Array, width: int) -> None:
        self.key, self._width, self._is_rough = object(), width, False
        self._X = frozen(X, X.dtype if X.dtype == np.float32 else np.float64)
        self._centre, self._factor = frozen(centre), frozen(factor)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._X), self._width

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        return self._rows(slice(None), None, np.float64)

    def roughly(self) -> Self:
        """Return a block that works in float32, twice as fast, where that is safe."""
        rough = copy(self)
        rough._is_rough = True
        return rough

    def quadratic(self, matrix: Array) -> Array:
        if self._is_rough and _is_benign(matrix):
            with np.errstate(all="ignore"):
                out = super().quadratic(matrix.astype(np.float32))
            if np.isfinite(out).all():
                return out
        return super().quadratic(matrix)

    def gram(self, weights: Array) -> Array:
        if not self._is_rough:
            return super().gram(weights)
        total, slabs = np.zeros((self._width,) * 2), self._slabs()
        for rows in slabs:
            with np.errstate(all="ignore"):
                total += self._gram(rows, weights[rows], np.float32)
            # The whole must be benign. The first rows tell early if it won't be.
            if rows in (slabs[0], slabs[-1]) and not _is_benign(total):
                return super().gram(weights)
        return total

    def times(self, coefficients: Array) -> Array:
        if len(coefficients) > 1:
            return super().times(coefficients)
        return self._times(coefficients[0], squared=False)

    def transposed_times(self, per_row: Array) -> Array:
        if sparse.issparse(per_row) or len(per_row) > 1:
            return super().transposed_times(per_row)
        return self._transposed_times(per_row[0], squared=False)

    def squares_times(self, coefficients: Array) -> Array:
        if len(coefficients) > 1:
            return super().squares_times(coefficients)
        return self._times(coefficients[0], squared=True)

    def squares_transposed_times(self, per_row: Array) -> Array:
        if len(per_row) > 1:
            return super().squares_transposed_times(per_row)
        return self._transposed_times(per_row[0], squared=True)

    def _times(self, vector: Array, squared: bool) -> Array:
        X, centre, factor = self._X, self._centre, self._factor
        out = np.empty((1, len(X)))
        kernels.times(X, centre, factor, squared, frozen(vector), out[0])
        return out + vector[len(centre) :].sum()

    def _transposed_times(self, vector: Array, squared: bool) -> Array:
        X, centre, factor = self._X, self._centre, self._factor
        out = np.zeros((1, self._width))
        kernels.transposed_times(X, centre, factor, squared, frozen(vector), out[0])
        out[0, len(centre) :] = vector.sum()
        return out

    def _rows(self, rows: slice | Array, factors: Array | None, dtype: Any) -> Array:
        X = frozen(self._X[rows], self._X.dtype)
        by_row = frozen(np.empty(0) if factors is None else factors)
        out = np.empty((len(X), self._width), dtype)
        kernels.standardise(X, self._centre, self._factor, by_row, out)
        return out


def _is_benign(matrix: Array) -> bool:
    """Tell whether a matrix is far from singular, and of a size that float32 holds."""
    if not ((own := matrix.diagonal()).min() > 1e-12 and own.max() < 1e12):
        return False
    try:
        np.linalg.cholesky(matrix - np.diag(_LEAST_EIGENVALUE * own))
    except np.linalg.LinAlgError:
        return False
    return True
