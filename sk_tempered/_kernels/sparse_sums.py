"""Sums over each row's observed cells, which is most of a completion sweep.

These loops hop through memory in short runs, so they prefetch a few rows ahead.
"""

import numpy as np

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._kernels.lanes import LANES, load_at, prefetch, splat, store_at
from sk_tempered._typing import Array

#: The width of a strip: four lanes values, which stay in registers along a row.
STRIP = 4 * LANES

_AHEAD = 4


@inline
def _prefetch_strip(array: Array, at: int) -> None:
    for k in range(0, STRIP + 1, LANES):
        prefetch(array, at + k)


@kernel
def cut_panel(
    cursors: Array,
    stops: Array,
    indices: Array,
    data: Array,
    first: int,
    last: int,
    out: tuple[Array, Array, Array],
) -> None:
    """Copy the columns from ``first`` up to ``last`` of a CSR matrix to a CSR ``out``.

    Each row's sorted cells run from its cursor, which is moved on, to its stop.
    """
    out_indptr, out_indices, out_data = out
    one = np.uintp(1)  # unsigned indices spare numba's check for negative ones
    count = out_indptr[0] = np.uintp(0)
    for i in range(len(cursors)):
        upcoming = cursors[min(i + _AHEAD, len(cursors) - 1)]
        _prefetch_strip(indices, upcoming)
        _prefetch_strip(data, upcoming)
        n, stop = np.uintp(cursors[i]), np.uintp(stops[i])
        while n < stop and indices[n] < last:
            out_indices[count], out_data[count] = indices[n] - first, data[n]
            n, count = n + one, count + one
        cursors[i], out_indptr[i + 1] = n, count


@kernel
def copy_strip(table: Array, first: int, tile: Array) -> None:
    """Copy the strip of ``table`` from column ``first`` to the top of ``tile``."""
    width = table.shape[1]
    for j in range(len(table)):
        _prefetch_strip(table, (j + 2 * _AHEAD) * width + first)
        if j * width + first + STRIP <= table.size:  # any overhang is never used
            for k in range(0, STRIP, LANES):
                store_at(tile, j * STRIP + k, load_at(table, j * width + first + k))
        else:
            for k in range(min(STRIP, width - first)):
                tile[j, k] = table[j, first + k]


@kernel
def add_strip_product(
    panel: tuple[Array, Array, Array], tile: Array, first: int, keep: bool, out: Array
) -> None:
    """Put the CSR ``panel`` times ``tile`` in ``out``, from column ``first`` on.

    With ``keep`` it is added to what the strip holds.
    """
    indptr, indices, data = panel
    width, sums = out.shape[1], np.empty(LANES)
    for i in range(len(out)):
        _prefetch_strip(out, (i + _AHEAD) * width + first)
        a = b = c = d = splat(0.0)
        for n in range(indptr[i], indptr[i + 1]):
            weight, at = splat(data[n]), STRIP * indices[n]
            a = a + weight * load_at(tile, at)
            b = b + weight * load_at(tile, at + LANES)
            c = c + weight * load_at(tile, at + 2 * LANES)
            d = d + weight * load_at(tile, at + 3 * LANES)
        for k, total in enumerate((a, b, c, d)):
            column = first + k * LANES
            if column + LANES <= width:
                at = i * width + column
                store_at(out, at, total + load_at(out, at) if keep else total)
            elif column < width:
                store_at(sums, 0, total)
                for lane in range(width - column):
                    before = out[i, column + lane] if keep else 0.0
                    out[i, column + lane] = before + sums[lane]


@kernel
def distribute(items: Array, keys: Array, cursors: Array, out: Array) -> None:
    """Put each item at its key's cursor in ``out``, as a counting sort does."""
    for n in range(len(items)):
        out[cursors[keys[n]]] = items[n]
        cursors[keys[n]] += 1


@kernel
def paired_dots(
    left: Array, rows: Array, right: Array, columns: Array, scale: Array, out: Array
) -> None:
    """Set ``out[n]`` to the sum of ``scale * left[rows[n]] * right[columns[n]]``."""
    for n in range(len(out)):
        i, j, total = rows[n], columns[n], 0.0
        for k in range(len(scale)):
            total += scale[k] * left[i, k] * right[j, k]
        out[n] = total


@kernel
def pattern_sums(indptr: Array, indices: Array, table: Array, out: Array) -> None:
    """Set each row of ``out`` to the sum of the table's rows at its distinct indices.

    Equal indices must be adjacent, and those past the table's end add nothing.
    """
    for i in range(len(out)):
        out[i] = 0.0
        for n in range(indptr[i], indptr[i + 1]):
            j = indices[n]
            if j < len(table) and (n == indptr[i] or j != indices[n - 1]):
                for k in range(table.shape[1]):
                    out[i, k] += table[j, k]


@kernel
def scaled_squares(
    indptr: Array,
    indices: Array,
    weight: Array,
    total: Array,
    factor: Array,
    trust: Array,
    out: Array,
) -> None:
    """Sum each row's ``total^2 / weight``, times the column's factor and any trust."""
    for i in range(len(out)):
        squares = 0.0
        for n in range(indptr[i], indptr[i + 1]):
            scale = factor[indices[n]] * (trust[n] if len(trust) else 1.0)
            squares += scale * total[n] * (total[n] / weight[n]) if weight[n] else 0.0
        out[i] = squares
