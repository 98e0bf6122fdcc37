"""Products of a sparse matrix and a dense table, blocked for the cache.

Fetching a whole table row for each cell runs at the speed of main memory. So the table
is visited in tiles, a *panel* of its rows by a *strip* of its columns, and each tile
serves all the cells that need it while it sits in the L2 cache. A row's terms are
added in the same order however the rows are shared out among threads.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.lanes import LANES, workspaces
from sk_tempered._kernels.sparse_sums import (
    STRIP,
    add_strip_product,
    copy_strip,
    cut_panel,
)
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.completion._data.cells import Cells

#: ``tiles(rows, first, tile)`` fills the tile with the strip from column ``first`` of
#: these rows of a table, which need not exist as a whole.
Tiles: TypeAlias = Callable[[slice, int, Array], None]

_PANEL = 2048
_PRODUCTS_PER_TASK = 2**30  # about a tenth of a second, so that Ctrl-C is heard
_SUMS_PER_TASK = 2**21
_CELLS_PER_ROW = 30  # the cost of solving for a row


def tiles_of(table: Array) -> Tiles:
    """Cut tiles from an array."""
    table = frozen(table)
    return lambda rows, first, tile: copy_strip(table[rows], first, tile)


def tasks(cells: Cells, width: int, workers: Workers) -> list[slice]:
    """Cut the rows into runs of equal work, as long as time and memory allow."""
    n, width = cells.shape[0], max(width, 8 * STRIP)
    total = cells.indptr[-1] + _CELLS_PER_ROW * n
    needed = width * max(total / _PRODUCTS_PER_TASK, n / _SUMS_PER_TASK)
    count = workers.size * int(np.ceil(needed / workers.size))
    if count == 1:
        return [slice(0, n)]
    work = cells.indptr + _CELLS_PER_ROW * np.arange(n + 1)
    cuts = np.unique(np.searchsorted(work, np.linspace(0, work[-1], count + 1)))
    return [slice(*ends) for ends in pairwise(cuts.tolist())]


def row_products(
    cells: Cells, data: Array, rows: slice, tiles: Tiles, out: Array
) -> None:
    """Write these rows of :func:`product` to ``out``."""
    indptr = frozen(cells.indptr[rows.start : rows.stop + 1], np.int64)
    indices, data = frozen(cells.indices, np.int32), frozen(data)
    cursors, count = indptr[:-1].copy(), indptr[-1] - indptr[0]
    panel = (
        np.empty(len(indptr), np.uint64),
        np.empty(count, np.uint32),
        np.empty(count),
    )
    (tile,) = workspaces([min(_PANEL, cells.n_columns) * STRIP // LANES])
    tile = tile.reshape(-1, STRIP)
    tile.fill(0.0)
    for ids in spans(cells.n_columns, _PANEL):
        cut_panel(cursors, indptr[1:], indices, data, ids.start, ids.stop, panel)
        for first in range(0, out.shape[1], STRIP):
            tiles(ids, first, tile)
            add_strip_product(panel, tile, first, ids.start > 0, out)


def product(cells: Cells, data: Array, table: Array, workers: Workers) -> Array:
    """Multiply the sparse matrix that has ``data`` in these cells by ``table``."""
    out, tiles = np.empty((cells.shape[0], table.shape[1])), tiles_of(table)
    workers.map(
        lambda rows: row_products(cells, data, rows, tiles, out[rows]),
        tasks(cells, table.shape[1], workers),
    )
    return out
