"""The logistic log-likelihood and its gradient, in one pass over the design.

A dense design is an array of tiles, of shape (n_tiles, n_columns, tile_height). Every
inner loop then runs down a column of one tile, whose length suits the vector unit
however few the columns are, and the tile is still in cache for the gradient. A sparse
design is the three arrays of a CSR matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from sk_tempered._kernels.elementary import sigmoid, softplus
from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

#: Tiles hold a multiple of this many columns, which the loops take at once.
COLUMN_GROUP = 4


class Observations(NamedTuple):
    """Rows ``x_i = matrix[i] - offset``, with labels of +1 or -1 and weights."""

    matrix: Array | tuple[Array, Array, Array]
    offset: Array
    signs: Array
    weights: Array


@inline
def _to_residuals(predictor: Array, shift: float, signs: Array, weights: Array) -> Any:
    """Overwrite predictors by their residuals; return log-likelihood and their sum."""
    value = total = 0.0
    for i in range(len(predictor)):
        error = signs[i] * (shift - predictor[i])
        residual = weights[i] * signs[i] * sigmoid(error)
        value -= weights[i] * softplus(error)
        total += residual
        predictor[i] = residual
    return value, total


@inline
def _dense_score(
    tiles: Array, data: Observations, position: Array, gradient: Array
) -> float:
    n_tiles, width, height = tiles.shape
    coef, sums = np.zeros(width, tiles.dtype), np.zeros(width)
    for j in range(len(position)):
        coef[j] = position[j]
    row = np.empty(height, tiles.dtype)
    value = 0.0
    for t in range(n_tiles):
        tile, rows = tiles[t], slice(t * height, (t + 1) * height)
        for i in range(height):
            row[i] = 0.0
        for group in range(width // COLUMN_GROUP):
            j = COLUMN_GROUP * group
            a, b, c, d = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
            for i in range(height):
                row[i] += (a * tile[j, i] + b * tile[j + 1, i]) + (
                    c * tile[j + 2, i] + d * tile[j + 3, i]
                )
        value += _to_residuals(row, 0.0, data.signs[rows], data.weights[rows])[0]
        for group in range(width // COLUMN_GROUP):
            j = COLUMN_GROUP * group
            a = b = c = d = tiles.dtype.type(0)
            for i in range(height):
                a += row[i] * tile[j, i]
                b += row[i] * tile[j + 1, i]
                c += row[i] * tile[j + 2, i]
                d += row[i] * tile[j + 3, i]
            sums[j] += a
            sums[j + 1] += b
            sums[j + 2] += c
            sums[j + 3] += d
    for j in range(len(position)):
        gradient[j] = sums[j]
    return value


@inline
def _sparse_score(
    csr: Any, data: Observations, position: Array, gradient: Array
) -> float:
    values, columns, starts = csr  # unsigned, so no test for negative indices
    shift = 0.0
    for j in range(len(position)):
        shift += data.offset[j] * position[j]
        gradient[j] = 0.0
    row = np.empty(len(data.signs))
    for i in range(len(row)):
        product = 0.0
        for k in range(starts[i], starts[i + 1]):
            product += values[k] * position[columns[k]]
        row[i] = product
    value, total = _to_residuals(row, shift, data.signs, data.weights)
    for i in range(len(row)):
        residual = row[i]
        for k in range(starts[i], starts[i + 1]):
            gradient[columns[k]] += values[k] * residual
    for j in range(len(position)):
        gradient[j] -= data.offset[j] * total
    return value


@kernel
def score(data: Observations, position: Array, gradient: Array) -> float:
    """Return the log-likelihood at ``position``, and write its gradient."""
    matrix = data.matrix
    if isinstance(matrix, tuple):  # settled while compiling
        return _sparse_score(matrix, data, position, gradient)
    return _dense_score(matrix, data, position, gradient)
