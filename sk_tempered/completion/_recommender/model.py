"""A fitted matrix, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.completion._recommender.choices import Choices
from sk_tempered.completion._recommender.distributions import (
    Distribution,
    Forecast,
    OrdinalDistribution,
)
from sk_tempered.completion._recommender.side import IdTable, Side
from sk_tempered.completion._solver.moments import FACTORS, cell_moments, cells_at


class Query(NamedTuple):
    """Some cells: a table of rows and one of columns, and each cell's codes in them."""

    tables: Sequence[IdTable]
    codes: Sequence[Array]

    def products(self, rows: Array, columns: Array) -> Array:
        """Return the cells, given a vector for each id of the tables."""
        return cells_at(self.codes[0], self.codes[1])(
            rows, columns, np.ones(rows.shape[1])
        )

    def forecast(self) -> Forecast:
        """Return the posterior of the cells and of their noise."""
        moments = cell_moments([table.moments for table in self.tables], self.codes)
        (a, a_dof), (b, b_dof) = (
            (table.precision[codes], table.dof[codes])
            for table, codes in zip(self.tables, self.codes, strict=True)
        )
        both = inflation(a, a_dof) * inflation(b, b_dof)
        return Forecast(*moments, a * b, both, 1 / a_dof + 1 / b_dof)


def inflation(precision: Array, dof: Array) -> Array:
    """Return ``E[1 / a]`` of a gamma variable with this mean and freedom."""
    return 1 / (precision * (1 - 2 / dof))


@record("completion.model")
@dataclass(frozen=True, eq=False)
class Model:
    """The posterior of a matrix. The columns always form a single block."""

    sides: Sequence[Side]
    distribution: Distribution
    choices: Choices
    alpha: float  # which the cells' weights include
    max_rank: int
    typical_cell: float  # the mean of the observations, as cells

    def mean(self, query: Query) -> Array:
        """Return the posterior mean of values."""
        if isinstance(self.distribution, OrdinalDistribution):
            cells = query.forecast()
            return self.distribution.expected(
                cells.mean, cells.variance, cells.inflation
            )
        return self.distribution.in_units(
            query.products(*(t.moments.mean for t in query.tables))
        )

    def draw(self, query: Query, rng: np.random.Generator) -> Array:
        """Return the mean values in one matrix drawn from the posterior."""
        cells = query.products(*(table.moments.draw(rng) for table in query.tables))
        if isinstance(self.distribution, OrdinalDistribution):
            return self.distribution.expected(
                cells, np.zeros(1), query.forecast().inflation
            )
        return self.distribution.in_units(cells)

    def biases(self, side: int) -> Array:
        """Return one side's mean biases, in the values' units."""
        return self.distribution.scale * self.sides[side].means[1][:, side]

    def factors(self, side: int) -> Array:
        """Return one side's mean factors, whose products are in the values' units."""
        return np.sqrt(self.distribution.scale) * self.sides[side].means[1][:, FACTORS]
