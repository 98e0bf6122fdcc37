"""A second term for skewed discrete columns, such as incomes in brackets.

With the value alone, the draws would weaken a relation that is linear in its logarithm.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats import zscore

from sk_tempered._typing import Array
from sk_tempered.imputation._variables import Ordered, Variable

_SKEW = 0.5
_ALIKE = 0.97  # a correlation at which the value can stand for its logarithm
_CELLS_PER_FEATURE = 10  # of the table, that a column needs to afford another


class Bend(NamedTuple):
    """The standardised logarithm of a value, where 0 counts as ``floor``."""

    floor: float
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, values: Array) -> Self:
        """Put 0 at half the least positive value."""
        least = values[values > 0].min()
        floor = least if values.min() > 0 else least / 2
        logs = cls(floor).forward(values)
        return cls(floor, logs.mean(), logs.std())

    def forward(self, values: Array) -> Array:
        """Return the term."""
        return (np.log(np.maximum(values, self.floor)) - self.centre) / self.spread


def choose_bends(
    columns: list[Variable], own: dict[int, Array], table: Array
) -> dict[int, Bend]:
    """Bend the skewed ones among the ordered numbers that have ``own`` features."""
    bends, needed = {}, _CELLS_PER_FEATURE * sum(map(len, own.values()))
    for j in own:
        if isinstance(column := columns[j], Ordered) and column.is_numeric:
            values = table[~np.isnan(table[:, j]), j]
            if len(values) >= needed and _is_skewed(values):
                bends[j] = Bend.of(values)
    return bends


def _is_skewed(values: Array) -> bool:
    """Tell whether the values have a long right tail, and differ from their logs."""
    if values.min() < 0 or len(np.unique(values)) < 3:
        return False
    plain, logs = zscore(values / values.max()), Bend.of(values).forward(values)
    return np.mean(plain**3) > _SKEW and np.mean(plain * logs) < _ALIKE
