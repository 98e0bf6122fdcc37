"""How rows of X become rows of Z, and what that does to coefficients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._data.blocks import Block, DenseBlock, SparseBlock
from sk_tempered.glm._data.streamed import StreamedBlock

_DENSE_ENTRIES = 2**17  # a block stays in the cache, and is worth the Python around it
_STREAMED_ENTRIES = 2**20  # with one output, a block need not be written out
_SPARSE_ENTRIES = 2**23
_PER_ROW_ENTRIES = 2**18
_MIN_ROWS = 256  # below this, matrix products lose their efficiency


@record("glm.coordinates")
@dataclass(frozen=True)
class Coordinates:
    """``z = (x - centre) / unit``, then a one if there is an intercept."""

    centre: Array
    unit: Array
    has_intercept: bool

    @classmethod
    def plain(cls, width: int) -> "Coordinates":
        """Take X as it is, without an intercept."""
        return cls(np.zeros(width), np.ones(width), False)

    @property
    def width(self) -> int:
        """The number of columns of Z."""
        return len(self.centre) + self.has_intercept

    def to_user(self, coefficients: Array) -> Array:
        """Turn coefficients of Z, along the last axis, into X's, intercept first."""
        slopes = coefficients[..., : len(self.unit)] / self.unit
        if not self.has_intercept:
            return slopes
        intercept = coefficients[..., -1] - slopes @ self.centre
        return np.concatenate([intercept[..., None], slopes], axis=-1)

    def from_user(self, combinations: Array) -> Array:
        """Restate weights on X's coefficients as weights on Z's: the transpose."""
        if not self.has_intercept:
            return combinations / self.unit
        intercept, slopes = combinations[..., :1], combinations[..., 1:]
        slopes = (slopes - intercept * self.centre) / self.unit
        return np.concatenate([slopes, intercept], axis=-1)

    def change_to(self, new: "Coordinates") -> "Change":
        """Return the map from these coordinates to others of the same X."""
        stretch, shift = self.unit / new.unit, (self.centre - new.centre) / new.unit
        if self.has_intercept:
            stretch, shift = np.append(stretch, 1.0), np.append(shift, 0.0)
        return Change(stretch, shift)

    def block(self, X: Any, streamed: bool = False) -> Block:
        """Convert rows of an array or canonical CSR matrix of any numeric type.

        A ``streamed`` block may refer to X, and suits a single use.
        """
        if sparse.issparse(X):
            return self._sparse_block(X)
        block = StreamedBlock(X, self.centre, 1.0 / self.unit, self.width)
        return block if streamed else DenseBlock(block.values)

    def _sparse_block(self, X: Any) -> SparseBlock:
        data, centre = X.data.astype(np.float64, copy=False), self.centre
        # Centring after the product would cancel all digits of, say, a timestamp. Only
        # a column without zeros can lie that far out, and it can be centred in place.
        filled = np.bincount(X.indices, minlength=len(centre)) == X.shape[0]
        if centre[filled].any():
            data, centre = data - (centre * filled)[X.indices], centre * ~filled
        if (self.unit != 1.0).any():
            data, centre = data / self.unit[X.indices], centre / self.unit
        values = sparse.csr_array((data, X.indices, X.indptr), (X.shape[0], self.width))
        # The ones are an empty column with a shift of -1.
        return SparseBlock(values, np.append(centre, [-1.0] * self.has_intercept))

    def spans(self, X: Any, per_row: int = 1) -> list[slice]:
        """Cut X's rows into blocks of bounded size, at ``per_row`` temporaries each."""
        if sparse.issparse(X):
            size = _SPARSE_ENTRIES * X.shape[0] // max(X.nnz, 1)
        else:
            entries = _STREAMED_ENTRIES if per_row == 1 else _DENSE_ENTRIES
            size = max(entries // self.width, _MIN_ROWS)
        n_rows, size = X.shape[0], min(size, max(_PER_ROW_ENTRIES // per_row, 32))
        if 0 < size < n_rows:  # equal blocks, in pairs, leave no thread waiting
            size = math.ceil(n_rows / (2 * math.ceil(n_rows / (2 * size))))
        return spans(n_rows, size)

    def blocks(self, X: Any, per_row: int = 1) -> Iterator[tuple[slice, Block]]:
        """Yield Z in the blocks of :meth:`spans`."""
        for rows in self.spans(X, per_row):
            yield rows, self.block(take_rows(X, rows))


def take_rows(X: Any, rows: slice) -> Any:
    """Slice X, without the copy that SciPy makes even of all the rows."""
    return X if rows.stop - rows.start == X.shape[0] else X[rows]


@dataclass(frozen=True)
class Change:
    """A change of coordinates: new rows are ``stretch * z + shift * z[-1]``."""

    stretch: Array
    shift: Array

    def of_rows(self, values: Array) -> Array:
        """Map what transforms as rows do, such as gradients, along the last axis."""
        return values * self.stretch + values[..., -1:] * self.shift

    def of_coefficients(self, values: Array) -> Array:
        """Return the coefficients that give the same predictors."""
        out = values / self.stretch
        out[..., -1] -= out @ self.shift
        return out
