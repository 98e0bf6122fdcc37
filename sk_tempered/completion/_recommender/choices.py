"""The chance that a row takes a column, from a truncated SVD of the 0/1 pattern."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.spectral import Scaled, probe

_COMPONENTS = 64
_POWER_ITERATIONS = 2
_LEAST_CHANCE = 1e-9  # so that columns which nobody takes are still ranked by liking


@record("completion.choices")
@dataclass(frozen=True, eq=False)
class Choices:
    """The chances of a row x's columns are ``x C V G V' / C``.

    Here ``R A C = U S V'`` is the SVD of the scaled pattern, and G shrinks components.
    """

    projection: Array  # C V, for the columns of the fit
    loadings: Array  # V G / C, for all columns; float32, since each list reads it whole
    gain: Array  # G / S^2
    average: Array  # the projection of a random observation
    row_ridge: float  # R is (count + row_ridge)^(-1/2)

    @classmethod
    def fit(
        cls,
        cells: tuple[Cells, Cells],
        directions: list[Array],
        rng: np.random.Generator,
        workers: Workers,
    ) -> Self:
        """Factor the pattern of cells that are listed once each, from a guess."""
        rows, columns = (side.counts for side in cells)
        ridge = float(rows.mean() / 4)
        scales = [(rows + ridge) ** -0.5, (columns + columns.mean()) ** -0.125]
        ones = np.ones(len(cells[0].indices))
        matrix = Scaled(cells, [ones, ones], scales)
        guess = directions[matrix.short] / scales[matrix.short][:, None]
        more = probe(cells[matrix.short], _COMPONENTS - guess.shape[1], rng)
        start = np.hstack([guess, more])
        values, vectors = matrix.spectrum(
            start, _POWER_ITERATIONS, _COMPONENTS, workers
        )
        # Leaving a cell out of the SVD takes its own share from both its vectors. To
        # first order, G is the least-squares weight of each component after that.
        own_share = 0.0
        for side in (0, 1):
            squares = cells[side].pattern_product(scales[1 - side][:, None] ** 2)[:, 0]
            own_share += (scales[side] ** 2 * squares) @ vectors[side] ** 2
        shrinkage = 1 - own_share / values**2
        shrinkage[0] = 1.0  # popularity
        kept = shrinkage > 0
        basis, shrinkage = vectors[1].compress(kept, axis=1), shrinkage[kept]
        projection = scales[1][:, None] * basis
        return cls(
            projection,
            (basis * shrinkage / scales[1][:, None]).astype(np.float32),
            shrinkage / values[kept] ** 2,
            columns @ projection / columns.sum(),
            ridge,
        )

    def with_columns(self, size: int, columns: Array, rows: Cells) -> Self:
        """Grow to ``size`` columns, and place ``columns`` by all their ``rows``."""
        loadings = np.zeros((size, len(self.gain)), np.float32)
        loadings[: len(self.loadings)] = self.loadings
        rows = rows.merged()
        places = rows.pattern_product(self.projection)
        places /= (
            rows.pattern_product(np.ones((len(self.projection), 1))) + self.row_ridge
        )
        takers = rows.transposed().take(columns)
        loadings[columns] = self.gain * takers.pattern_product(places)
        return replace(self, loadings=loadings)

    def chances(self, rows: Cells, loadings: Array) -> Array:
        """Return the chance of each row and each column that has these loadings.

        One average observation is added, so that a row with none follows popularity.
        """
        places = rows.pattern_product(self.projection) + self.average
        chances = places.astype(np.float32) @ loadings.T
        return chances.clip(_LEAST_CHANCE, 1.0, out=chances)
