"""The data that the solver sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.completion._cells import Cells


@dataclass(frozen=True, eq=False)
class Problem:
    """A standardised matrix. Pairs hold the rows' entry, then the columns'.

    The cells' weights include ``alpha``, and no row or column is empty.
    """

    cells: tuple[Cells, Cells]
    squares: Array  # each column's weighted sum of squared values
    has_bias: tuple[bool, bool]

    @classmethod
    def collect(
        cls,
        rows: Array,
        columns: Array,
        values: Array,
        weights: Array,
        has_bias: tuple[bool, bool],
    ) -> Self:
        """Group observations by row and by column."""
        shape = int(rows.max()) + 1, int(columns.max()) + 1
        cells = Cells.collect(rows, columns, values, weights, shape)
        squares = np.bincount(columns, weights * values**2)
        return cls((cells, cells.transposed()), squares, has_bias)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.cells[0].shape

    @cached_property
    def weights(self) -> list[Array]:
        """Each row's and each column's total weight."""
        return [side.row_sums(side.weight) for side in self.cells]
