"""The Gaussian posteriors of one side of the matrix, held as their first two moments.

A row's vector is ``(bias, 1, factors)`` and a column's ``(1, bias, factors)``, so that
a cell is their dot product: side s has its bias in slot s and a constant in slot 1 - s.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self, TypeAlias

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.sparse_sums import paired_dots
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered._utils.validation import check_memory
from sk_tempered.completion._solver.products import Tiles, tiles_of

#: The slots that hold the factors.
FACTORS = slice(2, None)

#: ``dot(left, right, scale)`` sums ``scale * left[i] * right[j]`` for cells (i, j).
Dot: TypeAlias = Callable[[Array, Array, Array], Array]

_BLOCK = 2**15  # floats of unpacked matrices at a time


@dataclass(frozen=True, eq=False)
class Moments(ABC):
    """``E[z]`` and the free entries of ``E[zz']``, with one row for each id."""

    mean: Array
    second: Array

    diagonal: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def entries(width: int) -> tuple[Array, Array]:
        """Return the indices in ``E[zz']`` of the entries that ``second`` holds."""

    @abstractmethod
    def second_tiles(self) -> Tiles:
        """Return the table of each id's lower triangle of ``E[zz']``, row by row."""

    @abstractmethod
    def totals(self, weights: Array) -> Array:
        """Return the sum of ``E[zz']`` over the ids, under each row of weights."""

    @abstractmethod
    def transformed(self, matrix: Array) -> Self:
        """Return the moments of ``z @ matrix``, as far as the family can hold them."""

    @abstractmethod
    def product_variance(
        self, other: Self, dot: Dot, mean: Array | None = None
    ) -> Array:
        """Return the variance of the cells that ``dot`` selects, given any mean."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """Draw each id's vector once."""

    @classmethod
    def independent(cls, mean: Array, variance: Array) -> Self:
        """Build posteriors whose coordinates are uncorrelated."""
        a, b = cls.entries(mean.shape[1])
        second = mean.take(a, axis=1) * mean.take(b, axis=1)
        second[:, a == b] += variance
        return cls(mean, second)

    @classmethod
    def check_memory(
        cls, n_ids: int, rank: int, advice: str, besides: float = 0
    ) -> None:
        """Refuse posteriors that can't fit in memory with so many bytes ``besides``."""
        width = FACTORS.start + rank
        floats = width + (width if cls.diagonal else width * (width + 1) // 2)
        needed = 2 * 8 * n_ids * floats  # the solver's copy and the model's
        what = f"The data and posteriors of {n_ids:,} rows and columns at rank {rank}"
        check_memory(what, needed + besides, advice)

    @property
    def width(self) -> int:
        """The length of a vector: the number of components plus two."""
        return self.mean.shape[1]

    @property
    def variance(self) -> Array:
        """The variance of each coordinate."""
        a, b = self.entries(self.width)
        return np.maximum(self.second[:, a == b] - self.mean**2, 0.0)

    def take(self, ids: Array | slice) -> Self:
        """Select ids by position."""
        return type(self)(self.mean[ids], self.second[ids])

    def followed_by(self, *more: Self) -> Self:
        """Append ids."""
        mean = np.concatenate([part.mean for part in (self, *more)])
        return type(self)(mean, np.concatenate([part.second for part in (self, *more)]))

    def updated(self, ids: Array, new: Self) -> Self:
        """Return a copy with ``new`` at the positions ``ids``."""
        mean, second = np.array(self.mean), np.array(self.second)
        mean[ids], second[ids] = new.mean, new.second
        return type(self)(mean, second)


@record("completion.full_moments")
class FullMoments(Moments):
    """Any covariance. ``second`` is the lower triangle of ``E[zz']``, row by row."""

    diagonal = False

    @staticmethod
    @cache
    def entries(width: int) -> tuple[Array, Array]:
        rows, columns = np.tril_indices(width)
        return rows, columns

    def second_tiles(self) -> Tiles:
        return tiles_of(self.second)

    def totals(self, weights: Array) -> Array:
        return self._unpack(weights @ self.second)

    def transformed(self, matrix: Array) -> Self:
        a, b = self.entries(matrix.shape[1])
        second = np.empty((len(self.mean), len(a)))
        for ids in self._blocks():
            square = matrix.T @ self._unpack(self.second[ids]) @ matrix
            second[ids] = square.reshape(len(square), -1).take(
                a * matrix.shape[1] + b, 1
            )
        return type(self)(self.mean @ matrix, second)

    def product_variance(
        self, other: Self, dot: Dot, mean: Array | None = None
    ) -> Array:
        a, b = self.entries(self.width)
        square = dot(self.second, other.second, np.where(a == b, 1.0, 2.0))
        if mean is None:
            mean = dot(self.mean, other.mean, np.ones(self.width))
        for span in spans(len(mean), _BLOCK):  # to spare memory
            square[span] -= mean[span] ** 2
        return np.maximum(square, 0.0, out=square)

    def draw(self, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal(self.mean.shape)
        for ids in self._blocks():
            mean, second = self.mean[ids], self._unpack(self.second[ids])
            covariance = second - mean[:, :, None] * mean[:, None, :]
            # Pinned slots have no variance, and the subtraction has rounding error.
            jitter = 1e-14 * np.trace(second, axis1=1, axis2=2)[:, None, None]
            root = np.linalg.cholesky(covariance + jitter * np.eye(self.width))
            draws[ids] = mean + np.einsum("iab,ib->ia", root, draws[ids])
        return draws

    def _blocks(self) -> list[slice]:
        return spans(len(self.mean), _BLOCK // self.width**2)

    def _unpack(self, packed: Array) -> Array:
        return packed.take(_packed_positions(self.width), axis=-1)


@cache
def _packed_positions(width: int) -> Array:
    a, b = FullMoments.entries(width)
    position = np.empty((width, width), np.intp)
    position[a, b] = position[b, a] = np.arange(len(a))
    return position


@record("completion.diagonal_moments")
class DiagonalMoments(Moments):
    """Independent coordinates. ``second`` is the diagonal of ``E[zz']``."""

    diagonal = True

    @staticmethod
    def entries(width: int) -> tuple[Array, Array]:
        return np.arange(width), np.arange(width)

    def second_tiles(self) -> Tiles:
        def fill(ids: slice, first: int, tile: Array) -> None:
            a, b = (
                k[first : first + tile.shape[1]]
                for k in FullMoments.entries(self.width)
            )
            mean, filled = self.mean[ids], tile[: ids.stop - ids.start, : len(a)]
            np.multiply(mean.take(a, axis=1), mean.take(b, axis=1), out=filled)
            filled[:, a == b] = self.second[ids].take(a[a == b], axis=1)

        return fill

    def totals(self, weights: Array) -> Array:
        totals = np.array([(self.mean.T * row) @ self.mean for row in weights])
        totals[:, *self.entries(self.width)] = weights @ self.second
        return totals

    def transformed(self, matrix: Array) -> Self:
        return self.independent(self.mean @ matrix, self.variance @ matrix**2)

    def product_variance(
        self, other: Self, dot: Dot, mean: Array | None = None
    ) -> Array:
        ones = np.ones(self.width)
        square = dot(self.second, other.second, ones)
        square -= dot(self.mean**2, other.mean**2, ones)
        return np.maximum(square, 0.0, out=square)

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.normal(self.mean, np.sqrt(self.variance))


FAMILIES: dict[str, type[Moments]] = {"full": FullMoments, "diagonal": DiagonalMoments}


def every_cell(left: Array, right: Array, scale: Array) -> Array:
    """Select the whole matrix."""
    return (left * scale) @ right.T


def cells_at(rows: Array, columns: Array, workers: Workers | None = None) -> Dot:
    """Select the cells ``(rows[n], columns[n])``."""
    rows, columns = frozen(rows, np.int32), frozen(columns, np.int32)

    def dot(left: Array, right: Array, scale: Array) -> Array:
        left, right, out = frozen(left), frozen(right), np.empty(len(rows))
        (workers or Workers()).map(
            lambda s: paired_dots(left, rows[s], right, columns[s], scale, out[s]),
            spans(len(rows), 2**18),
        )
        return out

    return dot


def cell_moments(
    moments: Sequence[Moments], codes: Sequence[Array], workers: Workers | None = None
) -> tuple[Array, Array]:
    """Return the means and variances of the cells at these rows and columns."""
    (u, v), dot = moments, cells_at(codes[0], codes[1], workers)
    mean = dot(u.mean, v.mean, np.ones(u.width))
    return mean, u.product_variance(v, dot, mean)
