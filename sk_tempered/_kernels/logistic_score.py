"""The logistic log-likelihood and its gradient, in one pass over the design."""

from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.elementary import exp_negative, log1p_unit
from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

#: Tiles hold a multiple of this many columns, which the loops take at once.
COLUMN_GROUP = 4


class TiledData(NamedTuple):
    """A matrix ``tiles + sparse - offset``, with labels of +1 or -1 and weights.

    ``tiles``, of shape (n_tiles, width, height), holds the columns ``tiled_columns`` of
    ``height`` rows at a time. Inner loops run down a tile's columns, whose length suits
    the vector unit however few they are, and the gradient finds the tile in cache. The
    next three fields are a CSC matrix. Its indices are unsigned, which spares the test
    for negative ones.
    """

    tiles: Array
    tiled_columns: Array
    values: Array
    rows: Array
    starts: Array
    offset: Array
    signs: Array
    weights: Array


@inline
def _add_product(tile: Array, coef: Array, out: Array) -> None:
    """Add ``coef @ tile`` to ``out``."""
    for group in range(len(tile) // COLUMN_GROUP):
        j = COLUMN_GROUP * group
        a, b, c, d = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
        for i in range(len(out)):
            first = a * tile[j, i] + b * tile[j + 1, i]
            out[i] += first + c * tile[j + 2, i] + d * tile[j + 3, i]


@inline
def add_row_products(matrix: Array, vector: Array, out: Array) -> None:
    """Add ``matrix @ vector`` to ``out``, summing in the matrix's precision."""
    zero = matrix.dtype.type(0)
    n_groups = len(matrix) // COLUMN_GROUP
    for group in range(n_groups):
        j = COLUMN_GROUP * group
        a = b = c = d = zero
        for i in range(len(vector)):
            a += vector[i] * matrix[j, i]
            b += vector[i] * matrix[j + 1, i]
            c += vector[i] * matrix[j + 2, i]
            d += vector[i] * matrix[j + 3, i]
        out[j] += a
        out[j + 1] += b
        out[j + 2] += c
        out[j + 3] += d
    for j in range(COLUMN_GROUP * n_groups, len(matrix)):
        a = zero
        for i in range(len(vector)):
            a += vector[i] * matrix[j, i]
        out[j] += a


@inline
def _weighted_log1p(values: Array, weights: Array) -> float:
    """Return ``weights @ log1p(values)``, for up to 1000 values between 0 and 1."""
    product, n_unequal = 1.0, 0
    for i in range(len(values)):
        product *= 1.0 + values[i]
        n_unequal += weights[i] != weights[0]
    if n_unequal == 0:  # the usual case, and one logarithm serves
        return weights[0] * np.log(product)
    total = 0.0
    for i in range(len(values)):
        total += weights[i] * log1p_unit(values[i])
    return total


@kernel
def score(data: TiledData, position: Array, gradient: Array) -> float:
    """Return the log-likelihood at ``position``, and write its gradient."""
    tiles, tiled_columns, values, rows, starts, offset, signs, weights = data
    n_tiles, width, height = tiles.shape

    # This holds the sparse columns' share of each predictor, and later the residuals.
    by_row = np.zeros(n_tiles * height)
    shift = 0.0
    for j in range(len(position)):
        entry = position[j]
        shift += offset[j] * entry
        for k in range(starts[j], starts[j + 1]):
            by_row[rows[k]] += values[k] * entry

    coef, sums = np.zeros(width, tiles.dtype), np.zeros(width)
    for j in range(len(tiled_columns)):
        coef[j] = position[tiled_columns[j]]
    in_tile, tails = np.empty(height, tiles.dtype), np.empty(height)
    value = total = 0.0
    for t in range(n_tiles):
        first = np.uint64(t * height)
        for i in range(height):
            in_tile[i] = by_row[first + np.uint64(i)] - shift
        _add_product(tiles[t], coef, in_tile)
        for i in range(height):
            row = first + np.uint64(i)
            error = -signs[row] * in_tile[i]
            # The sigmoid and the softplus of the error, from one exponential.
            tails[i] = tail = exp_negative(abs(error))
            miss = (1.0 if error > 0.0 else tail) / (1.0 + tail)
            value -= weights[row] * (error if error > 0.0 else 0.0)
            by_row[row] = in_tile[i] = residual = weights[row] * signs[row] * miss
            total += residual
        value -= _weighted_log1p(tails, weights[t * height : (t + 1) * height])
        add_row_products(tiles[t], in_tile, sums)

    for j in range(len(position)):
        entry = -offset[j] * total
        for k in range(starts[j], starts[j + 1]):
            entry += values[k] * by_row[rows[k]]
        gradient[j] = entry
    for j in range(len(tiled_columns)):
        gradient[tiled_columns[j]] += sums[j]
    return value
