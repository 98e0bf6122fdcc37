"""A quick truncated SVD that does not depend on how the ids are named or ordered."""

from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.pieces import elementwise
from sk_tempered.completion._solver.products import product

_OVERSAMPLING = 8
_POWER_ITERATIONS = 4


class Spectrum(NamedTuple):
    """Singular values, largest first, and the vectors of the rows and the columns."""

    values: Array
    vectors: list[Array]


class Scaled(NamedTuple):
    """The matrix ``diag(scales[0]) @ A @ diag(scales[1])``.

    ``A`` is given twice: ``data[s]`` are its entries in the order of ``cells[s]``.
    """

    cells: tuple[Cells, Cells]
    data: list[Array]
    scales: list[Array]

    @property
    def short(self) -> int:
        """The side with fewer ids, which alone is orthogonalised."""
        return int(np.argmin(self.cells[0].shape))

    def onto(self, side: int, table: Array, workers: Workers) -> Array:
        """Multiply vectors of the other side by the matrix or its transpose."""
        scaled = self.scales[1 - side][:, None] * table
        image = product(self.cells[side], self.data[side], scaled, workers)
        return np.multiply(image, self.scales[side][:, None], out=image)

    def spectrum(
        self, basis: Array, steps: int, rank: int, workers: Workers
    ) -> Spectrum:
        """Factor the matrix by subspace iteration, from vectors of the short side."""
        short = self.short
        for _ in range(steps):
            image = self.onto(1 - short, basis, workers)
            basis = np.linalg.qr(self.onto(short, image, workers)).Q
        image = self.onto(1 - short, basis, workers)
        squares, rotation = np.linalg.eigh(image.T @ image)
        kept = np.flatnonzero(squares > 1e-12 * squares[-1])[::-1][:rank]
        values, rotation = np.sqrt(squares[kept]), rotation[:, kept]
        vectors = [basis @ rotation, image @ (rotation / values)]
        return Spectrum(values, vectors[::-1] if short else vectors)


def truncated_svd(
    cells: tuple[Cells, Cells],
    data: list[Array],
    scales: list[Array],
    rank: int,
    rng: np.random.Generator,
    workers: Workers,
) -> Spectrum:
    """Factor the :class:`Scaled` matrix of these parts, from a random start."""
    matrix = Scaled(cells, data, scales)
    start = probe(cells[matrix.short], rank + _OVERSAMPLING, rng)
    return matrix.spectrum(start, _POWER_ITERATIONS, rank, workers)


def probe(cells: Cells, size: int, rng: np.random.Generator) -> Array:
    """Return random vectors whose entries follow each row's contents, not its position.

    They are random Fourier features of a fingerprint of the row's values.
    """
    size = min(size, cells.shape[0])
    marks = elementwise(
        lambda t, w: np.cos(1 + 3 * t / np.where(w > 0, w, 1.0)),
        cells.total,
        cells.weight,
    )
    fingerprint = cells.row_sums(marks)
    frequency, phase = rng.normal(scale=30.0, size=(2, size))
    waves = np.sin(np.outer(fingerprint, frequency) + phase)
    return waves + rng.normal(scale=1e-9, size=waves.shape)  # parts equal rows
