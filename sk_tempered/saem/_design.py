"""Labelled rows, centred and laid out for the compiled likelihood.

With an intercept, column 0 is all ones and the others have weighted mean zero, so the
first coordinate is the linear predictor at the column means.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils import gen_batches

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.logistic_score import COLUMN_GROUP, Observations, score
from sk_tempered._typing import Array, MatrixLike

# Work on this many entries at a time bounds both temporary memory and the wait for
# Ctrl-C.
_BLOCK_ENTRIES = 2**19


class Design(ABC):
    """The data of a binary logistic regression, and products with its matrix.

    Attributes
    ----------
    data : Observations
        What the kernels read. Rows may be padded, with weight zero.
    centre : ndarray of shape (n_features,)
        What was subtracted from the user's columns.
    size : int
        Number of coordinates, the intercept included.
    n_entries : int
        Stored entries, a measure of the cost of one pass.
    """

    data: Observations
    centre: Array
    size: int
    n_entries: int

    @property
    def n_intercepts(self) -> int:
        """1 with an intercept, otherwise 0: the coordinate of the first feature."""
        return self.size - len(self.centre)

    @abstractmethod
    def dot(self, position: Array) -> Array:
        """Return ``X @ position``."""

    @abstractmethod
    def transpose_dot(self, values: Array) -> Array:
        """Return ``X.T @ values``."""

    @abstractmethod
    def gram(self, weights: Array) -> Array:
        """Return ``X.T @ diag(weights) @ X``, computed in float64."""

    @abstractmethod
    def gram_diagonal(self, weights: Array) -> Array:
        """Return the diagonal of :meth:`gram`."""

    def log_likelihood(self, position: Array) -> tuple[float, Array]:
        """Return the weighted log-likelihood and its gradient."""
        gradient = np.empty(self.size)
        return score(self.data, np.array(position), gradient), gradient

    def curvature(self, positions: Array) -> Array:
        """Return each row's weight in the negative Hessian, averaged over positions."""
        total = np.zeros(len(self.data.weights))
        for position in positions:
            tail = expit(-np.abs(self.dot(position)))
            total += tail * (1 - tail)
        return self.data.weights * total / len(positions)

    def feature_variances(self) -> Array:
        """Return the features' mean squares about ``centre``; 0 for constant ones."""
        weights = self.data.weights
        variances = self.gram_diagonal(weights / weights.sum())[self.n_intercepts :]
        rounding = 4 * np.finfo(np.float64).eps * np.abs(self.centre)
        return np.where(np.sqrt(variances) > rounding, variances, 0.0)

    def prior_precision(self, intercept_scale: float, precision: Array) -> Array:
        """Put the intercept's precision, if there is one, before the features'."""
        return np.concatenate([[intercept_scale**-2.0] * self.n_intercepts, precision])

    def uncentre(self, positions: Array) -> None:
        """Move the intercepts, in place, to the origin of the user's columns."""
        if self.n_intercepts:
            positions[..., 0] -= positions[..., 1:] @ self.centre


def make_design(
    X: MatrixLike,
    labels: Array,
    weights: Array,
    fit_intercept: bool,
    centred: bool = True,
) -> Design:
    """Lay out a float array or CSR matrix, with labels of 0 or 1."""
    if not weights.all():
        X, labels, weights = (part[weights > 0] for part in (X, labels, weights))
    entries = X.data if sparse.issparse(X) else X
    limit = float(np.finfo(X.dtype).max) ** 0.4  # leaves room for sums of squares
    if max(entries.max(initial=0), -entries.min(initial=0)) > limit:
        raise ValueError(f"X has values above {limit:.0e}, too large for {X.dtype}.")
    kind = SparseDesign if sparse.issparse(X) else DenseDesign
    shares = weights / weights.sum() if fit_intercept and centred else None
    return kind(X, 2.0 * labels - 1.0, weights, shares, int(fit_intercept))


class DenseDesign(Design):
    """A centred copy of an array in tiles, in the array's own precision."""

    def __init__(
        self, X: Array, signs: Array, weights: Array, shares: Array | None, first: int
    ) -> None:
        n_rows, n_features = X.shape
        self.size = first + n_features
        self.centre = np.zeros(n_features) if shares is None else _mean(X, shares)
        height = 512 // X.itemsize
        width = -(-self.size // COLUMN_GROUP) * COLUMN_GROUP
        tiles = _aligned_zeros((-(-n_rows // height), width, height), X.dtype)
        tiles[:, :first] = 1
        for tile, rows in zip(tiles, gen_batches(n_rows, height), strict=True):
            tile[first : self.size, : rows.stop - rows.start] = (
                X[rows] - self.centre
            ).T
        self.tiles = tiles[:, : self.size]
        self.n_entries = tiles.size
        padding = (0, -n_rows % height)
        self.data = Observations(
            frozen(tiles, X.dtype),
            frozen(np.zeros(self.size)),
            frozen(np.pad(signs, padding)),
            frozen(np.pad(weights, padding)),
        )

    def dot(self, position: Array) -> Array:
        return (
            (position.astype(self.tiles.dtype) @ self.tiles).ravel().astype(np.float64)
        )

    def transpose_dot(self, values: Array) -> Array:
        by_tile = values.astype(self.tiles.dtype).reshape(len(self.tiles), -1, 1)
        return (self.tiles @ by_tile).sum(axis=(0, 2), dtype=np.float64)

    def gram(self, weights: Array) -> Array:
        gram = np.zeros((self.size, self.size))
        for block in self._scaled_blocks(weights):
            gram += block @ block.T
        return gram

    def gram_diagonal(self, weights: Array) -> Array:
        blocks = self._scaled_blocks(weights)
        return sum((np.einsum("ji,ji->j", b, b) for b in blocks), np.zeros(self.size))

    def _scaled_blocks(self, weights: Array) -> Iterator[Array]:
        """Yield blocks of ``X.T @ diag(sqrt(weights))``."""
        roots = np.sqrt(weights).reshape(len(self.tiles), -1)
        for batch in gen_batches(len(roots), 1 + _BLOCK_ENTRIES // self.tiles[0].size):
            block = np.multiply(
                self.tiles[batch].swapaxes(0, 1), roots[batch], order="C"
            )
            yield block.reshape(self.size, -1)


class SparseDesign(Design):
    """A CSR matrix whose column means are subtracted inside each product."""

    def __init__(
        self,
        X: MatrixLike,
        signs: Array,
        weights: Array,
        shares: Array | None,
        first: int,
    ) -> None:
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        shift = means = np.zeros(X.shape[1])
        if shares is not None:
            X, shift = _shift_full_columns(X)
            means = shares @ X
        ones = sparse.csr_array(np.ones((X.shape[0], first), X.dtype))
        self.matrix = X = sparse.csr_array(sparse.hstack([ones, X], format="csr"))
        self.offset = frozen(np.concatenate([np.zeros(first), means]))
        self.centre = shift + means
        self.size, self.n_entries = X.shape[1], 4 * (X.nnz + X.shape[0])
        csr = (
            frozen(X.data, X.dtype),
            frozen(X.indices, np.uint32),
            frozen(X.indptr, np.uint64),
        )
        self.data = Observations(csr, self.offset, frozen(signs), frozen(weights))

    def dot(self, position: Array) -> Array:
        return self.matrix @ position.astype(self.matrix.dtype) - self.offset @ position

    def transpose_dot(self, values: Array) -> Array:
        return (
            values.astype(self.matrix.dtype) @ self.matrix - self.offset * values.sum()
        )

    def gram(self, weights: Array) -> Array:
        gram, sums = np.zeros((self.size, self.size)), np.zeros(self.size)
        for block, part in self._blocks(weights):
            gram += (block.T @ block.multiply(part[:, None]).tocsr()).toarray()
            sums += part @ block
        cross = np.outer(self.offset, sums - weights.sum() / 2 * self.offset)
        return gram - cross - cross.T

    def gram_diagonal(self, weights: Array) -> Array:
        diagonal = weights.sum() * self.offset**2
        for block, part in self._blocks(weights):
            diagonal += part @ block.power(2) - 2 * self.offset * (part @ block)
        return diagonal.clip(min=0)

    def _blocks(self, weights: Array) -> Iterator[tuple[MatrixLike, Array]]:
        """Yield blocks of rows in float64, with their weights."""
        height = 1 + _BLOCK_ENTRIES * len(weights) // self.n_entries
        for rows in gen_batches(len(weights), height):
            yield self.matrix[rows].astype(np.float64), weights[rows]


def _mean(X: Array, shares: Array) -> Array:
    """Return weighted column means, exactly the value of any constant column."""
    origin = X[0].astype(np.float64)
    batches = gen_batches(len(X), 1 + _BLOCK_ENTRIES // X.shape[1])
    return origin + sum(shares[rows] @ (X[rows] - origin) for rows in batches)


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return zeros that start on a cache line, so no vector load straddles two."""
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def _shift_full_columns(X: MatrixLike) -> tuple[MatrixLike, Array]:
    """Subtract its maximum from each column that is stored in most rows.

    Subtracting a mean after the product loses digits if the mean dwarfs the spread, as
    a timestamp's does, and only such columns can be like that. Shifting them at most
    doubles their entries, and makes an indicator sparser.
    """
    n_rows, n_columns = X.shape
    full = np.bincount(X.indices, minlength=n_columns) > n_rows / 2
    shift = np.where(full, X.max(axis=0).toarray().ravel(), 0).astype(X.dtype)
    ones = sparse.csr_array(np.ones((n_rows, 1), X.dtype))
    return X - ones @ sparse.csr_array(shift[None]), shift
