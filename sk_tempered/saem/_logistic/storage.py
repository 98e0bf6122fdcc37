"""A user's matrix, centred and laid out for the compiled likelihood.

Each column is stored in the form that is faster to multiply. One that nearly always
holds the same value, such as a rare indicator, standardised or not, becomes that value
plus a sparse column. The others go into dense tiles. Only those can have a mean that
dwarfs their spread, as a timestamp's does, and they are centred before they are stored,
so centring the rest inside each product loses no digits.
"""

import numpy as np
from scipy import sparse

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.logistic_score import TiledData
from sk_tempered._kernels.tiles import COLUMN_BYTES
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans

#: Blocks of this many entries bound temporary memory and the wait for Ctrl-C.
BLOCK_ENTRIES = 2**19

# A sparse entry takes as long as this many bytes of a tile.
_SPARSE_ENTRY_BYTES = 48

# Emptier columns of a sparse matrix stay sparse, for memory's sake.
_LEAST_TILED_DENSITY = 0.25


def lay_out(
    X: MatrixLike, signs: Array, weights: Array, n_intercepts: int, centre: Array
) -> tuple[TiledData, MatrixLike]:
    """Return ``X - centre`` as the kernels' data, and its sparse part in CSR."""
    height = COLUMN_BYTES // X.dtype.itemsize
    row_length = 1 + X.size // len(signs)  # a sparse matrix's size is what it stores
    tiles_per_block = 1 + BLOCK_ENTRIES // (height * row_length)
    blocks = spans(len(signs), height * tiles_per_block)
    usual, tiled, rest = _separate(X, blocks)

    offset = centre - usual
    offset[tiled] = 0

    tiled_columns = np.concatenate([np.arange(n_intercepts), n_intercepts + tiled])
    n_tiles = -(-len(signs) // height)
    tiles = _aligned_zeros((n_tiles, len(tiled_columns), height), X.dtype)
    for rows in blocks:
        own = tiles[rows.start // height : -(-rows.stop // height)]
        own[:, :n_intercepts] = 1  # in one go, the page faults would hold up Ctrl-C
        _fill(own[:, n_intercepts:], _dense(X[rows], tiled) - centre[tiled])

    intercepts, padding = (n_intercepts, 0), (0, -len(signs) % height)
    by_row = sparse.csr_array(
        (rest.data, rest.indices + n_intercepts, np.pad(rest.indptr, padding, "edge")),
        shape=(len(tiles) * height, n_intercepts + X.shape[1]),
    )
    by_column = _to_csc(by_row)
    data = TiledData(
        frozen(tiles, X.dtype),
        frozen(tiled_columns, np.intp),
        frozen(by_column.data, X.dtype),
        frozen(by_column.indices, np.uint32),
        frozen(by_column.indptr, np.uint64),
        frozen(np.pad(offset, intercepts)),
        frozen(np.pad(signs, padding)),
        frozen(np.pad(weights, padding)),
    )
    return data, by_row


def _separate(X: MatrixLike, blocks: list[slice]) -> tuple[Array, Array, MatrixLike]:
    """Return the usual values, the columns to tile, and the rest's departures (CSR)."""
    n_rows, n_columns = X.shape
    threshold = X.dtype.itemsize / _SPARSE_ENTRY_BYTES
    if sparse.issparse(X):
        threshold = max(threshold, _LEAST_TILED_DENSITY)
        usual = np.zeros(n_columns, X.dtype)
        counts = sum(
            np.bincount(X[rows].indices, minlength=n_columns) for rows in blocks
        )
    else:
        usual = np.quantile(X[:: 1 + n_rows // 64], 0.5, axis=0, method="lower")
        counts = sum(np.count_nonzero(X[rows] != usual, axis=0) for rows in blocks)
    is_tiled = np.asarray(counts) > threshold * n_rows

    def departures(block: MatrixLike) -> MatrixLike:
        if not sparse.issparse(block):
            return sparse.csr_array((block - usual) * ~is_tiled)
        block = sparse.csr_array(block, copy=True)
        block.data[is_tiled[block.indices]] = 0
        block.eliminate_zeros()
        return block

    rest = sparse.vstack([departures(X[rows]) for rows in blocks], format="csr")
    return usual, np.flatnonzero(is_tiled), rest


def _to_csc(matrix: MatrixLike) -> MatrixLike:
    """Convert in slabs of columns, since Ctrl-C would have to wait for one call."""
    n_slabs = 1 + matrix.nnz // (8 * BLOCK_ENTRIES)
    slabs = spans(matrix.shape[1], 1 + matrix.shape[1] // n_slabs)
    return sparse.hstack([matrix[:, slab].tocsc() for slab in slabs], format="csc")


def _dense(block: MatrixLike, columns: Array) -> Array:
    chosen = block[:, columns]
    return chosen.toarray() if sparse.issparse(chosen) else chosen


def _fill(tiles: Array, block: Array) -> None:
    """Write rows into their tiles."""
    for tile, rows in zip(tiles, spans(len(block), tiles.shape[2]), strict=True):
        tile[: block.shape[1], : rows.stop - rows.start] = block[rows].T


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return zeros that start on a cache line, so no vector load straddles two."""
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
