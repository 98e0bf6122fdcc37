"""The order in which to eliminate random effects, so that the factor stays sparse.

The effects form a graph, with an edge where two share a row. Those of low degree are
eliminated in rounds, the largest grouping first, and what is left becomes a dense tail.
Nested groupings leave no tail; two crossed ones leave about the smaller.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from sk_tempered._kernels import sparse_ldl
from sk_tempered._kernels.jit import frozen
from sk_tempered._storage import record
from sk_tempered._typing import Array

#: The widest tail. It takes 18 MB, and about 0.1 s to invert.
MAX_TAIL = 1500

#: A sparse column costs its degree squared, at about 64 times a dense entry's price.
_TAIL_PER_DEGREE = 8


@record("glm.mixed.pattern")
@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a symmetric matrix and its factor keep their entries; see the kernels."""

    starts: Array
    rows: Array
    width: int

    @property
    def n_sparse(self) -> int:
        return len(self.starts) - 1

    @property
    def n_values(self) -> int:
        return len(self.rows) + self.width**2

    @cached_property
    def for_kernels(self) -> sparse_ldl.Pattern:
        return frozen(self.starts, np.intp), frozen(self.rows, np.intp), self.width

    @cached_property
    def diagonal(self) -> Array:
        """The slots of the diagonal."""
        in_tail = len(self.rows) + (self.width + 1) * np.arange(self.width)
        return np.concatenate([self.starts[:-1], in_tail])

    def slots(self, one: Array, other: Array) -> Array:
        """Return where the entries between pairs of positions are kept."""
        column, row = np.minimum(one, other), np.maximum(one, other)
        slots = self.diagonal[column] + row - column
        search = (column < self.n_sparse) & (row > column)
        wanted = column[search] * len(self.diagonal) + row[search]
        slots[search] = np.searchsorted(self._keys, wanted)
        return slots

    def tail(self, values: Array) -> Array:
        """Return a Fortran-ordered view of the tail, whose lower triangle counts."""
        return values[len(self.rows) :].reshape(self.width, self.width).T

    @cached_property
    def _keys(self) -> Array:
        columns = np.repeat(np.arange(self.n_sparse), np.diff(self.starts))
        return columns * len(self.diagonal) + self.rows


@dataclass(frozen=True, eq=False)
class Ordering:
    """A pattern, and each grouping's (levels, effects) positions in it.

    Groupings in different ``parts`` have no entries between them.
    """

    pattern: Pattern
    positions: list[Array]
    parts: tuple[int, ...]


def order_effects(
    codes: Sequence[Array], shapes: Sequence[tuple[int, int]]
) -> Ordering:
    """Order the effects of groupings with these level codes and (levels, effects).

    If the tail would be too wide, the groupings are split into parts, with those that
    share most levels kept together.
    """

    @cache
    def attempt(parts: tuple[int, ...]) -> Ordering | None:
        return _order(codes, shapes, parts)

    def crossing(pair: tuple[int, int]) -> float:
        """Count the levels that a level of the finer meets: 1 if they are nested."""
        cells = tuple(codes[k] for k in pair)
        table = sparse.csr_array((np.ones(len(cells[0]), bool), cells))
        return table.nnz / max(table.shape)

    if whole := attempt((0,) * len(codes)):
        return whole
    best = attempt(tuple(range(len(codes))))
    assert best is not None
    for one, other in sorted(combinations(range(len(codes)), 2), key=crossing):
        low, high = sorted([best.parts[one], best.parts[other]])
        best = attempt(tuple(low if p == high else p for p in best.parts)) or best
    return best


def _order(
    codes: Sequence[Array], shapes: Sequence[tuple[int, int]], parts: tuple[int, ...]
) -> Ordering | None:
    """Eliminate symbolically. Return None if the tail stays too wide."""
    ends = np.cumsum([levels * effects for levels, effects in shapes])
    nodes = [
        np.arange(end - levels * effects, end).reshape(levels, effects)
        for end, (levels, effects) in zip(ends, shapes, strict=True)
    ]
    graph = _Graph(_adjacency(codes, nodes, parts))
    for grouping in sorted(nodes, key=len, reverse=True):
        for effect in grouping.T:
            while graph.eliminate_some(effect, grouping.shape[1]):
                pass
    if len(graph.nodes) > MAX_TAIL:
        return None
    pattern, position = graph.pattern()
    return Ordering(pattern, [position[grouping] for grouping in nodes], parts)


def _adjacency(
    codes: Sequence[Array], nodes: list[Array], parts: tuple[int, ...]
) -> sparse.csr_array:
    """Join each effect to itself, and to those of its part that share a row with it."""
    size = nodes[-1].max() + 1
    adjacency = sparse.csr_array((size, size), dtype=bool)
    for part in set(parts):
        members = [k for k, p in enumerate(parts) if p == part]
        touched = np.hstack([nodes[k][codes[k]] for k in members])
        incidence = fixed_width_rows(np.ones(touched.shape, bool), touched, size)
        adjacency += incidence.T.tocsr() @ incidence
    return adjacency


def fixed_width_rows(values: Array, columns: Array, n_columns: int) -> sparse.csr_array:
    """Return the sparse matrix with ``values[i]`` at ``columns[i]`` of row i."""
    index_type = np.int32 if max(values.size, n_columns) < 2**31 else np.int64
    starts = values.shape[1] * np.arange(len(values) + 1, dtype=index_type)
    parts = values.ravel(), columns.astype(index_type).ravel(), starts
    return sparse.csr_array(parts, (len(values), n_columns))


class _Graph:
    """The effects not yet eliminated, with the edges that elimination has added."""

    def __init__(self, adjacency: sparse.csr_array) -> None:
        self.adjacency, self.size = adjacency, adjacency.shape[0]
        self.nodes = np.arange(self.size)
        self._max_fill = 10**7 + 16 * adjacency.nnz
        # Scattered ties let a round take a third of a path, rather than its two ends.
        self._tie_break = self.nodes * (5**0.5 - 1) / 2 % 1
        self._columns: list[tuple[Array, Array]] = [(self.nodes[:0], self.nodes[:0])]
        self._order: list[Array] = []

    def eliminate_some(self, candidates: Array, block: int) -> bool:
        """Eliminate candidates that have less degree than their neighbours among them.

        Returns whether there were enough to be worth a round.
        """
        adjacency, left = self.adjacency, len(self.nodes)
        degree = np.diff(adjacency.indptr)
        limit = max(min(left, MAX_TAIL) / _TAIL_PER_DEGREE, block)
        eligible = np.isin(self.nodes, candidates) & (degree <= limit)
        if not eligible.any():
            return False
        rank = np.where(eligible, degree + self._tie_break[self.nodes], np.inf)
        least = np.minimum.reduceat(rank[adjacency.indices], adjacency.indptr[:-1])
        chosen = eligible & (rank == least)
        if left <= MAX_TAIL:
            enough = chosen.sum() >= 0.05 * left
        else:
            enough = chosen.sum() >= 0.004 * min(left, len(candidates))
        fill = min(np.square(degree[chosen], dtype=float).sum(), (~chosen).sum() ** 2)
        if not enough or fill > self._max_fill:
            return False
        self._eliminate(chosen)
        return True

    def _eliminate(self, chosen: Array) -> None:
        edges, rest = self.adjacency[chosen], np.flatnonzero(~chosen)
        self._order.append(self.nodes[chosen])
        owners = np.repeat(self.nodes[chosen], np.diff(edges.indptr))
        self._columns.append((owners, self.nodes[edges.indices]))
        edges = edges[:, rest]
        self.adjacency = self.adjacency[rest][:, rest] + edges.T.tocsr() @ edges
        self.nodes = self.nodes[rest]

    def pattern(self) -> tuple[Pattern, Array]:
        """Return the factor's pattern, and each node's position in it."""
        position = np.argsort(np.concatenate([*self._order, self.nodes]))
        owners, neighbours = map(np.concatenate, zip(*self._columns, strict=True))
        keys = np.sort(position[owners] * self.size + position[neighbours])
        n_sparse = self.size - len(self.nodes)
        starts = np.searchsorted(keys, self.size * np.arange(n_sparse + 1))
        return Pattern(starts, keys % self.size, len(self.nodes)), position
