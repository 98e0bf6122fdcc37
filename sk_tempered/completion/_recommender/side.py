"""The ids of one side with their posteriors, kept so that adding a few costs little.

A side is a log-structured merge tree: a tuple of immutable blocks, of which the latest
to hold an id counts. Readers therefore need no lock.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table.ids import IdIndex, distinct
from sk_tempered._typing import Array
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.features import FeatureEncoder
from sk_tempered.completion._recommender.pattern import PatternEncoder
from sk_tempered.completion._solver.moments import Moments
from sk_tempered.completion._solver.prior import Prior

_FAN_OUT = 8  # blocks merge into one of this many times their size


@record("completion.table")
class IdTable(NamedTuple):
    """What is known of some ids, with a row of every field for each."""

    positions: Array  # among all the ids of the side, or -1 for an unknown one
    moments: Moments
    precision: Array  # the mean of the id's factor of the noise precision
    dof: Array  # and the degrees of freedom of its gamma posterior
    features: Array
    cells: Cells  # a row's encoded observations, by column position; a column has none

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Return the ids of one table after another."""
        if len(parts) == 1:
            return parts[0]
        positions, moments, precision, dof, features, cells = zip(*parts, strict=True)
        return cls(
            np.concatenate(positions),
            moments[0].followed_by(*moments[1:]),
            np.concatenate(precision),
            np.concatenate(dof),
            np.concatenate(features),
            Cells.stacked(cells),
        )

    def take(self, codes: Array) -> Self:
        """Select ids."""
        return type(self)(
            self.positions[codes],
            self.moments.take(codes),
            self.precision[codes],
            self.dof[codes],
            self.features[codes],
            self.cells.take(codes),
        )

    def updated(
        self, codes: Array, moments: Moments, precision: Array, dof: Array
    ) -> Self:
        """Return a copy with new posteriors at ``codes``, which must ascend."""
        if len(codes) == len(self.positions):
            return self._replace(moments=moments, precision=precision, dof=dof)
        table = self._replace(
            moments=self.moments.updated(codes, moments),
            precision=np.array(self.precision),
            dof=np.array(self.dof),
        )
        table.precision[codes], table.dof[codes] = precision, dof
        return table


@record("completion.block")
@dataclass(frozen=True, eq=False)
class Block:
    """Ids, and their table in the same order."""

    index: IdIndex
    table: IdTable

    @cached_property
    def rows_by_column(self) -> sparse.csc_array:
        """The pattern of the cells, in which a column's rows are quick to find."""
        cells = self.table.cells
        return cells.matrix(np.ones(len(cells.indices), bool)).tocsc()


@record("completion.side_prior")
@dataclass(frozen=True, eq=False)
class SidePrior:
    """The prior of an id: a regression on 1, its pattern and its features."""

    pattern: PatternEncoder | None
    features: FeatureEncoder
    vectors: Prior
    inverse_gram: Array  # of the regression
    scale_dof: float  # of its factor of the noise precision; inf pins that to 1
    std_limit: float = np.inf  # of its values, beyond which its prior is stretched
    cold_shift: Array | float = 0.0  # added to the mean of an id with no observation

    def unobserved(self, features: Array, family: type[Moments]) -> Moments:
        """Return the prior of ids that have these features and no observation."""
        x = covariates(self.pattern, Cells.empty(len(features), 0), features)
        leverage = np.sum(x @ self.inverse_gram * x, axis=1, keepdims=True)
        variance = (1 + leverage) * self.vectors.variance
        mean = x @ self.vectors.coefficients + self.cold_shift
        return family.independent(mean, variance)


def covariates(pattern: PatternEncoder | None, cells: Cells, features: Array) -> Array:
    """Return a row for each id, given its cells and its encoded features."""
    from_pattern = [pattern.encode(cells)] if pattern else []
    return np.concatenate([np.ones((len(features), 1)), *from_pattern, features], 1)


@record("completion.side")
@dataclass(frozen=True, eq=False)
class Side:
    """The rows or the columns.

    The first block's table ends with an extra entry, which code -1 selects: the prior
    of an unknown id.
    """

    blocks: tuple[Block, ...]
    size: int
    prior: SidePrior

    def select(self, ids: Array) -> tuple[IdTable, Array]:
        """Return a table that holds these ids, and their codes in it."""
        block = self.blocks[0] if len(self.blocks) == 1 else self.gather(distinct(ids))
        return block.table, block.index.find(ids)

    def gather(self, keys: Iterable[Any]) -> Block:
        """Copy out these ids. Unknown ones come last, in the order given."""
        missing, found, parts = dict.fromkeys(keys), [], []
        for block in reversed(self.blocks):
            position = block.index.position
            if shared := missing.keys() & position.keys():
                held = sorted(shared, key=position.__getitem__)
                parts.append(
                    block.table.take(np.array([position[key] for key in held]))
                )
                found += held
                for key in held:
                    del missing[key]
        if missing or not parts:
            parts.append(self.blocks[0].table.take(np.full(len(missing), -1)))
        return Block(IdIndex.of([*found, *missing]), IdTable.stacked(parts))

    def with_block(self, block: Block, compact: bool = False) -> Self:
        """Add or replace ids. With ``compact``, leave a single block."""
        blocks = (*self.blocks, block)
        first, newer = len(blocks), 0
        for at in reversed(range(len(blocks))):
            size = len(blocks[at].index.ids)
            first = at if compact or newer >= (_FAN_OUT - 1) * size else first
            newer += size
        if first < len(blocks):
            index, codes = _latest(blocks[first:])
            codes = codes if first else np.append(codes, len(blocks[0].index))
            table = IdTable.stacked([each.table for each in blocks[first:]]).take(codes)
            blocks = (*blocks[:first], Block(index, table))
        size = max(self.size, int(block.table.positions.max()) + 1)
        return type(self)(blocks, size, self.prior)

    def has_observed(self, columns: Array) -> bool:
        """Tell whether any of these rows has a cell in any of the columns."""
        for block in self.blocks:
            indptr = block.rows_by_column.indptr
            inside = columns[(columns >= 0) & (columns < len(indptr) - 1)]
            if (indptr[inside + 1] > indptr[inside]).any():
                return True
        return False

    def observers(self, columns: Array) -> list[Any]:
        """Return the ids of the rows that have a cell in any of the columns."""
        keys = []
        for block in self.blocks:
            if len(inside := columns[columns < block.table.cells.n_columns]):
                rows = np.unique(block.rows_by_column[:, inside].indices)
                keys += [block.index.keys[row] for row in rows.tolist()]
        return keys

    @cached_property
    def means(self) -> tuple[Array, Array]:
        """All the ids and their posterior means, in the order of their positions."""
        if len(self.blocks) == 1:
            return self.blocks[0].index.ids, self.blocks[0].table.moments.mean[:-1]
        index, codes = _latest(self.blocks)
        means = np.concatenate([block.table.moments.mean for block in self.blocks])
        return index.ids, means[codes]


def _latest(blocks: Sequence[Block]) -> tuple[IdIndex, Array]:
    """Return the ids as they first appear, and their last places among the tables."""
    places: dict[Any, int] = {}
    start = 0
    for block in blocks:
        places.update(zip(block.index.keys, count(start)))
        start += len(block.table.positions)
    return IdIndex.of(places), np.fromiter(places.values(), np.intp, len(places))
