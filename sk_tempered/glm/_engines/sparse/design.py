"""The training rows as the solver sees them: ``predictor = X b + Z u``."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._terms.group import Levels, densify
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import check_memory
from sk_tempered.glm._data.coordinates import Coordinates, take_rows
from sk_tempered.glm._engines.sparse.ordering import fixed_width_rows, order_effects
from sk_tempered.glm._engines.sparse.precision import SplitPrecision, WholePrecision

_CHUNK_ENTRIES = 2**22


def dense_rows(coordinates: Coordinates, matrix: Any) -> Array:
    """Return rows of the user's numeric columns as rows of X."""
    return coordinates.block(densify(matrix)).values


class MixedDesign:
    """X in chunks, Z, and the layout of the precision of u."""

    def __init__(
        self, matrix: Any, coordinates: Coordinates, terms: Sequence[Levels]
    ) -> None:
        self.n_fixed = coordinates.width
        shapes = [(term.n_levels, term.values.shape[1]) for term in terms]
        _check_memory(matrix.shape[0], self.n_fixed, shapes)
        ordering = order_effects([term.codes for term in terms], shapes)
        self.levels, self.positions = terms, ordering.positions
        columns = np.hstack(
            [at[term.codes] for at, term in zip(self.positions, terms, strict=True)]
        )
        values = np.hstack([term.values for term in terms])
        self.Z = fixed_width_rows(values, columns, len(ordering.pattern.diagonal))
        layout = SplitPrecision if len(set(ordering.parts)) > 1 else WholePrecision
        self.precision = layout(ordering, columns, values)

        # Dense rows are converted once; sparse ones a chunk at a time, as needed.
        self._to_fixed: Callable[[Any], Array] = partial(dense_rows, coordinates)
        if not sparse.issparse(matrix):
            matrix, self._to_fixed = self._to_fixed(matrix), np.asarray
        self._matrix = matrix
        chunks = spans(len(values), _CHUNK_ENTRIES // (self.n_fixed + 1))
        self._chunks = [
            (rows, take_rows(matrix, rows), take_rows(self.Z, rows)) for rows in chunks
        ]
        self._transposes = [Z.T for _, _, Z in self._chunks]

    def cross_products(self, weights: Array, per_row: Array) -> Array:
        """Return ``Z' diag(weights) X``, and ``Z' per_row`` as one more column."""
        cross = np.zeros((self.Z.shape[1], self.n_fixed + 1))
        for (rows, X, _), transpose in zip(self._chunks, self._transposes, strict=True):
            cross[:, :-1] += transpose @ (weights[rows, None] * self._to_fixed(X))
            cross[:, -1] += transpose @ per_row[rows]
        return cross

    def residual_rows(self, rows: Array, regression: Array) -> Array:
        """Return some rows of ``X - Z regression``."""
        return self._to_fixed(self._matrix[rows]) - self.Z[rows] @ regression

    def residual_columns(self, regression: Array) -> Iterator[tuple[slice, Array]]:
        """Yield ``X - Z regression`` in chunks of rows."""
        for rows, X, Z in self._chunks:
            explained = Z @ regression
            yield rows, np.subtract(self._to_fixed(X), explained, out=explained)


def whole_groups(codes: Array, size: int) -> list[Array]:
    """Return blocks of about ``size`` indices, sorted by code, that split no code."""
    order = np.argsort(codes, kind="stable")
    cuts = np.unique(np.searchsorted(codes[order], codes[order[::size]]))
    return np.split(order, cuts[1:])


def is_nested(codes: Array, others: Array) -> bool:
    """Tell whether rows that share one of the codes share one of the others."""
    image = np.empty(codes.max() + 1, others.dtype)
    image[codes] = others
    return np.array_equal(image[codes], others)


def _check_memory(n_rows: int, n_fixed: int, shapes: list[tuple[int, int]]) -> None:
    n_effects = sum(levels * effects for levels, effects in shapes)
    per_row = sum(effects for _, effects in shapes)
    check_memory(
        f"{n_fixed:,} fixed and {n_effects:,} random effects",
        64.0 * n_fixed * (n_fixed + n_effects) + 20.0 * n_rows * per_row**2,
        "Use fewer columns or slopes, or make a one-hot coded column a grouping.",
    )
