"""Exact weighted medians and capped sums of columns, in memory or in chunks of rows.

The arguments ``origin``, ``negligible`` and ``fold`` are those of the kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from sk_tempered._kernels import column_medians as kernels
from sk_tempered._kernels.jit import frozen
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans

#: Adds up a function of ``(chunk, chunk_weights)`` over all chunks of rows.
Total: TypeAlias = Callable[[Callable[[Any, Array], Any]], Any]

_BLOCK_CELLS = 2**20
_TILE_ROWS = 4096
_STRIDE = 41  # a prime, which few patterns in the rows will share
_LEAST_SAMPLE = 200


@dataclass(frozen=True)
class CappedSums:
    """What :func:`kernels.capped_sums` writes, with the weight of all the rows."""

    total: float
    moments: Array
    extremes: Array

    def __add__(self, other: "CappedSums") -> "CappedSums":
        return CappedSums(
            self.total + other.total,
            self.moments + other.moments,
            np.maximum(self.extremes, other.extremes),
        )


@dataclass(frozen=True)
class _Histograms:
    """Occupied bins, each with its weight and its least and greatest values."""

    keys: Array
    bins: Array

    def __add__(self, other: "_Histograms") -> "_Histograms":
        keys, bins = np.r_[self.keys, other.keys], np.r_[self.bins, other.bins]
        return _Histograms(keys, bins).merged()

    def merged(self) -> "_Histograms":
        """Sort the bins, and join those of one key."""
        order = np.argsort(self.keys, kind="stable")
        keys, bins = self.keys[order], self.bins[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        joins = zip((np.add, np.minimum, np.maximum), bins.T, strict=True)
        joined = [join.reduceat(field, starts) for join, field in joins]
        return _Histograms(keys[starts], np.column_stack(joined))


@dataclass(frozen=True)
class Columns:
    """Neighbouring columns of a matrix, each contiguous in memory."""

    cells: kernels.Cells
    sample: "Columns | None" = None  # some of their rows, which bracket a median

    @classmethod
    def of(cls, X: MatrixLike, weights: Array, span: slice) -> "Columns":
        """Copy one of the :func:`column_spans`, in the rows of positive weight."""
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        if not sparse.issparse(X):
            return cls._dense(_transposed(X[rows, span]), weights[rows])
        X, weights = (X if weights.all() else X[rows]).tocsc(), weights[rows]
        arrays = frozen(X.data), frozen(weights[X.indices]), frozen(X.indptr, np.intp)
        return cls((*arrays, len(weights), float(weights.sum())))

    @classmethod
    def _dense(cls, values: Array, weights: Array) -> "Columns":
        n_rows, sample = len(weights), None
        if n_rows >= _STRIDE * _LEAST_SAMPLE:
            sample = cls._dense(values[:, ::_STRIDE], weights[::_STRIDE])
        starts = frozen(n_rows * np.arange(len(values) + 1), np.intp)
        arrays = frozen(values).ravel(), frozen(weights), starts
        return cls((*arrays, n_rows, float(weights.sum())), sample)

    @property
    def n_columns(self) -> int:
        return len(self.cells[2]) - 1

    @cached_property
    def work(self) -> Array:
        return np.empty((2, 2, self.cells[3] + 1))

    def medians(self, origin: Array, negligible: Array, fold: bool) -> Array:
        question = frozen(origin), frozen(negligible), fold
        return (0.5 * self._quantiles(question, kernels.LEVELS)).sum(axis=1)

    def _quantiles(
        self, question: tuple[Array, Array, bool], levels: tuple[float, float]
    ) -> Array:
        if self.sample is None:
            brackets = np.full((self.n_columns, 2), (-np.inf, np.inf))
        else:
            margin = 1.5 / self.sample.cells[3] ** 0.5  # three sds of a sample's rank
            wider = levels[0] - margin, levels[1] + margin
            brackets = self.sample._quantiles(question, wider)
        kernels.quantiles(self.cells, *question, levels, self.work, brackets)
        return brackets

    def capped_sums(self, origin: Array, negligible: Array, cap: Array) -> CappedSums:
        out = np.empty((5, self.n_columns))
        kernels.capped_sums(
            self.cells, frozen(origin), frozen(negligible), frozen(cap), out
        )
        return CappedSums(self.cells[-1], out[:3], out[3:])


def column_spans(X: MatrixLike) -> list[slice]:
    """Cut a dense matrix into a few columns at a time, and leave a sparse one whole."""
    n_rows, n_columns = X.shape
    step = n_columns if sparse.issparse(X) else _BLOCK_CELLS // max(n_rows, 1)
    return spans(n_columns, step)


def _transposed(X: Array) -> Array:
    """Copy a tile at a time, so that each row is fetched from memory only once."""
    out = np.empty(X.shape[::-1])
    for rows in spans(len(X), _TILE_ROWS):
        out[:, rows] = X[rows].T
    return out


@dataclass(frozen=True)
class ChunkedColumns:
    """The same results as :class:`Columns` gives, from sums over chunks of rows.

    Given a ``sample`` of the rows, the medians are its own, which saves their passes.
    """

    total: Total
    n_columns: int
    sample: Columns | None = None

    def medians(self, origin: Array, negligible: Array, fold: bool) -> Array:
        if self.sample is None:
            return self._exact(origin, negligible, fold, np.ones(self.n_columns, bool))
        found = self.sample.medians(origin, negligible, fold)
        # A column that is constant in the sample may have rare cells in the rest.
        return found + self._exact(origin, negligible, fold, fold & (found == 0))

    def _exact(
        self, origin: Array, negligible: Array, fold: bool, wanted: Array
    ) -> Array:
        """Narrow a bracket on each of the two middle quantiles until it is a point."""
        brackets = np.where(wanted.repeat(2)[:, None], [-np.inf, np.inf], 0.0)
        ranks = None
        while len(open_ := np.flatnonzero(brackets[:, 0] < brackets[:, 1])):
            # A column's two brackets share one histogram for as long as they agree.
            asked = np.column_stack([open_ // 2, brackets[open_]])
            is_new = np.r_[True, (asked[1:] != asked[:-1]).any(axis=1)]
            question = origin, negligible, fold, open_[is_new] // 2, asked[is_new, 1:]
            found = self.total(partial(_histograms, *question)).merged()
            owners, weights = found.keys // kernels.BINS, frozen(found.bins[:, 0])
            if ranks is None:
                totals = np.zeros(self.n_columns)
                totals[wanted] = np.bincount(owners, weights, wanted.sum())
                ranks = np.outer(totals, kernels.LEVELS).ravel()
            owner, rank = np.cumsum(is_new) - 1, ranks[open_]
            first, stop = np.searchsorted(owners, [owner, owner + 1])
            kernels.locate(weights, first, stop, rank)
            ranks[open_], brackets[open_] = rank, 0.0
            brackets[open_[first < stop]] = found.bins[first[first < stop], 1:]
        return 0.5 * brackets[::2, 0] + 0.5 * brackets[1::2, 0]

    def capped_sums(self, origin: Array, negligible: Array, cap: Array) -> CappedSums:
        return self.total(partial(_capped_sums, origin, negligible, cap))


def _histograms(
    origin: Array,
    negligible: Array,
    fold: bool,
    columns: Array,
    brackets: Array,
    chunk: MatrixLike,
    weights: Array,
) -> _Histograms:
    all_keys, all_bins = [], []
    for span in column_spans(chunk):
        block = Columns.of(chunk, weights, span)
        first, stop = np.searchsorted(columns, [span.start, span.stop])
        local = columns[first:stop] - span.start
        room = np.minimum(np.diff(block.cells[2])[local] + 1, kernels.BINS).sum()
        keys, bins = np.empty(room, np.int64), np.empty((room, 3))
        count = kernels.histograms(
            block.cells,
            frozen(origin[span]),
            frozen(negligible[span]),
            fold,
            local,
            frozen(brackets[first:stop]),
            block.work,
            keys,
            bins,
        )
        all_keys.append(keys[:count] + first * kernels.BINS)
        all_bins.append(bins[:count])
    return _Histograms(np.concatenate(all_keys), np.concatenate(all_bins))


def _capped_sums(
    origin: Array, negligible: Array, cap: Array, chunk: MatrixLike, weights: Array
) -> CappedSums:
    parts = [
        Columns.of(chunk, weights, at).capped_sums(origin[at], negligible[at], cap[at])
        for at in column_spans(chunk)
    ]
    moments = np.hstack([part.moments for part in parts])
    extremes = np.hstack([part.extremes for part in parts])
    return CappedSums(parts[0].total, moments, extremes)
