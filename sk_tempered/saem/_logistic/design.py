"""The data of a binary logistic regression, and products with its matrix."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from sk_tempered._kernels.logistic_score import score
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans
from sk_tempered.saem._logistic.storage import BLOCK_ENTRIES, lay_out

_MAX_LEVERAGE = 4.0


class Design:
    """A float array or CSR matrix ``X``, with labels of 0 or 1 and weights.

    With an intercept, column 0 is all ones and the others have their robust centres
    subtracted, so the first coordinate is the linear predictor at those centres.

    Attributes
    ----------
    data : TiledData
        What the kernels read. Its rows are padded, with weight zero.
    units : Units
        Of the user's columns. Their ``centre`` is what was subtracted.
    n_intercepts : int
        1 or 0: the coordinate of the first feature.
    size : int
        Number of coordinates, the intercept included.
    cost : int
        The work of one pass over the data, in dense entries.
    """

    def __init__(
        self,
        X: MatrixLike,
        labels: Array,
        weights: Array,
        fit_intercept: bool,
        centred: bool = True,
    ) -> None:
        if not weights.all():
            X, labels, weights = (part[weights > 0] for part in (X, labels, weights))
        if sparse.issparse(X) and not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        entries = X.data if sparse.issparse(X) else X
        limit = float(np.finfo(X.dtype).max) ** 0.4  # leaves room for sums of squares
        if max(entries.max(initial=0), -entries.min(initial=0)) > limit:
            raise ValueError(
                f"X has values above {limit:.0e}, too large for {X.dtype}."
            )

        self.n_intercepts = int(fit_intercept)
        self.size = self.n_intercepts + X.shape[1]
        self.units = column_units(X, weights, centred=fit_intercept and centred)
        data, self._sparse = lay_out(
            X, 2.0 * labels - 1, weights, self.n_intercepts, self.units.centre
        )
        self.data = data
        self.cost = data.tiles.size + 6 * len(data.values) + 10 * len(labels)

    def dot(self, position: Array) -> Array:
        """Return ``X @ position``, for a vector or a matrix with one in each column."""
        coef = position.astype(self.data.tiles.dtype)
        tiled = self.data.tiles.swapaxes(1, 2) @ coef[self.data.tiled_columns]
        stored = tiled.reshape(-1, *position.shape[1:]) + self._sparse @ coef
        return stored.astype(np.float64, copy=False) - self.data.offset @ position

    def transpose_dot(self, values: Array) -> Array:
        """Return ``X.T @ values``."""
        narrow = values.astype(self.data.tiles.dtype)
        product = narrow @ self._sparse - self.data.offset * values.sum()
        by_tile = self.data.tiles @ narrow.reshape(len(self.data.tiles), -1, 1)
        product[self.data.tiled_columns] += by_tile.sum(axis=(0, 2), dtype=np.float64)
        return product

    def gram(self, weights: Array) -> Array:
        """Return ``X.T @ diag(weights) @ X``, computed in float64."""
        tiled, offset = self.data.tiled_columns, self.data.offset
        half, sums = np.zeros((self.size, self.size)), np.zeros(self.size)
        for dense, rest, roots in self._scaled_blocks(weights):
            half[np.ix_(tiled, tiled)] += dense @ dense.T / 2
            sums[tiled] += dense @ roots
            if rest is not None:
                half += (rest.T @ rest).toarray() / 2
                half[:, tiled] += rest.T @ dense.T
                sums += roots @ rest
        half -= np.outer(offset, sums - weights.sum() / 2 * offset)
        return half + half.T

    def gram_diagonal(self, weights: Array) -> Array:
        """Return the diagonal of :meth:`gram`."""
        offset = self.data.offset
        diagonal = weights.sum() * offset**2
        for dense, rest, roots in self._scaled_blocks(weights):
            diagonal[self.data.tiled_columns] += np.einsum("ji,ji->j", dense, dense)
            if rest is not None:
                shifts = offset[rest.indices] * _by_entry(rest, roots)
                terms = rest.data * (rest.data - 2 * shifts)
                diagonal += np.bincount(rest.indices, terms, self.size)
        return diagonal.clip(min=0)

    def log_likelihood(self, position: Array) -> tuple[float, Array]:
        """Return the weighted log-likelihood and its gradient."""
        gradient = np.empty(self.size)
        return score(self.data, np.array(position), gradient), gradient

    def curvature(self, positions: Array) -> Array:
        """Return each row's weight in the negative Hessian, averaged over positions.

        A row with a far cell is a wall, and one position that touches it would swamp
        the average. So a row's leverage, this weight times the variance of its linear
        predictor, is cut to 1 if it is far more. On a Gaussian posterior it is below 1.
        """
        mean = self.dot(positions.mean(axis=0))
        total, squares = np.zeros((2, len(mean)))
        for batch in spans(len(positions), BLOCK_ENTRIES // (16 * len(mean))):
            predictors = np.ascontiguousarray(self.dot(positions[batch].T).T)
            odds = np.exp(-np.abs(predictors))
            total += (odds / (1 + odds) ** 2).sum(axis=0)
            squares += np.square(predictors - mean).sum(axis=0)
        curvature = self.data.weights * total / len(positions)
        leverage = curvature * squares / len(positions)
        return curvature / np.where(leverage > _MAX_LEVERAGE, leverage, 1.0)

    def prior_precision(self, intercept_scale: float, precision: Array) -> Array:
        """Put the intercept's precision, if there is one, before the features'."""
        intercepts = [precision_of(intercept_scale)] * self.n_intercepts
        return np.concatenate([intercepts, precision])

    def uncentre(self, positions: Array) -> None:
        """Move the intercepts, in place, to the origin of the user's columns."""
        if self.n_intercepts:
            positions[..., 0] -= positions[..., 1:] @ self.units.centre

    def _scaled_blocks(
        self, weights: Array
    ) -> Iterator[tuple[Array, MatrixLike, Array]]:
        """Yield rows times root weights: tiled (transposed), then any sparse."""
        n_tiles, width, height = self.data.tiles.shape
        for batch in spans(n_tiles, 1 + BLOCK_ENTRIES * n_tiles // self.cost):
            rows = slice(batch.start * height, batch.stop * height)
            roots = np.sqrt(weights[rows])
            by_column = self.data.tiles[batch].swapaxes(0, 1)
            dense = np.multiply(by_column, roots.reshape(-1, height), order="C")
            rest = self._sparse[rows] if self._sparse.nnz else None
            if rest is not None:
                rest.data = rest.data * _by_entry(rest, roots)
            yield dense.reshape(width, len(roots)), rest, roots


def precision_of(scale: float) -> float:
    """Return a normal prior's precision, short of where it would leave float64."""
    return min(max(float(scale), 1e-100), 1e100) ** -2


def _by_entry(matrix: MatrixLike, by_row: Array) -> Array:
    """Repeat a value for each row of a CSR matrix along the row's entries."""
    return by_row.repeat(np.diff(matrix.indptr))
