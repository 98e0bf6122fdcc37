"""The types of column: what each can hold, and the features that stand for it.

In a *table*, every cell is a float: a number, the position of a label among its
column's labels, or NaN. A label that ``fit`` never saw has a position below 0.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array

#: The types that count in days, and the dtypes that they go back into.
TEMPORAL = {"date": "M8[us]", "duration": "m8[us]"}


@record("imputer.continuous")
@dataclass(frozen=True, eq=False)
class Continuous:
    """Numbers between two bounds, perhaps whole.

    A skewed column has a ``power`` below 1: ``(x + shift) ** power``, or at 0 its
    logarithm, is nearly normal.
    """

    type: str = "continuous"
    lower: float = -np.inf
    upper: float = np.inf
    whole: bool = False
    power: float = 1.0
    shift: float = 0.0
    quantiles: Array | None = None  # evenly spaced, of a skewed column
    largest: float = np.inf  # of a skewed column

    labels = None
    width = 1
    is_numeric = True

    def features(self, cells: Array) -> Array:
        """Return the values, as a column."""
        return cells[:, None]

    def bounds(self, lower: float, upper: float) -> tuple[float, float]:
        """Narrow the user's bounds by the column's own, if that leaves any room."""
        both = max(lower, self.lower), min(upper, self.upper)
        return both if both[0] < both[1] else (lower, upper)

    def draw_bounds(self, lower: float, upper: float) -> tuple[float, float]:
        """Return the interval that draws lie in, before any rounding."""
        lower, upper = self.bounds(lower, upper)
        if self.whole and np.ceil(lower) <= np.floor(upper):
            return np.ceil(lower) - 0.5, np.floor(upper) + 0.5
        return lower, upper

    def held(self, values: Array, lower: float, upper: float) -> Array:
        """Round draws if the column is whole, and clip any rounding error."""
        values = np.round(values) + 0.0 if self.whole else values
        return values.clip(*self.bounds(lower, upper))

    def estimate(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Turn the features' conditional moments into a value and its deviation."""
        values = mean[:, 0].clip(self.lower, self.upper) if self.whole else mean[:, 0]
        if self.quantiles is not None:  # a line through skewed values can pass below 0
            values = np.maximum(values, self.quantiles[0] / 2)
            # Its far end rests on a few rows, so only a tight line is followed there.
            top = self.quantiles[-1]
            doubt = np.minimum(2 * std[:, 0] / top / np.std(self.quantiles / top), 1)
            values -= doubt * np.maximum(values - self.largest, 0)
        return values, std[:, 0]


@record("imputer.ordered")
@dataclass(frozen=True, eq=False)
class Ordered:
    """Values from a finite, sorted ``support``, with one feature: the value."""

    type: str
    labels: list[Any] | None
    support: Array
    counts: Array

    @property
    def is_numeric(self) -> bool:
        """Whether means and bounds apply."""
        return self.labels is None and self.type != "categorical"

    @property
    def width(self) -> int:
        """The number of features."""
        return 1

    def features(self, cells: Array) -> Array:
        """Return a row of features for each cell, NaN where it says nothing."""
        is_unseen = (cells < 0) & (self.labels is not None)
        return np.where(is_unseen, np.nan, cells)[:, None]

    def nearest(self, cells: Array) -> Array:
        """Return the nearest values of the support."""
        return self.support[nearest(self.support, cells)]

    def held(self, values: Array, lower: float, upper: float) -> Array:
        """Clip numbers, in case no value of the support is within the bounds."""
        return values.clip(lower, upper) if self.is_numeric else values

    def estimate(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Return the mean of numbers, or the nearest label, and its deviation."""
        # A heap of equal values marks an end of the scale. Other ends are mere chance.
        is_end = (self.counts[[0, -1]] > 1) | (self.type in ("binary", "ordered"))
        ends = np.where(is_end, self.support[[0, -1]], [-np.inf, np.inf])
        values = mean[:, 0].clip(*ends)
        return values if self.is_numeric else self.nearest(values), std[:, 0]


@record("imputer.categorical")
@dataclass(frozen=True, eq=False)
class Categorical(Ordered):
    """Labels in no order, in ``groups``. Each group but the first has an indicator.

    Few labels are a group each. Many are all one, so they have no feature.
    """

    groups: Array

    @property
    def width(self) -> int:
        return int(self.groups.max())

    @property
    def group_counts(self) -> Array:
        """The total count of each group."""
        return np.bincount(self.groups, self.counts)

    def features(self, cells: Array) -> Array:
        found = nearest(self.support, cells)
        indicators = np.eye(self.width + 1)[self.groups[found], 1:]
        return np.where((self.support[found] == cells)[:, None], indicators, np.nan)

    def likeliest(self, chances: Array) -> tuple[Array, Array]:
        """Return the best label, and the deviation of its being right or wrong."""
        ranked = np.lexsort((-self.counts, self.groups))
        best = ranked[np.searchsorted(self.groups[ranked], np.arange(self.width + 1))]
        chances = chances * self.counts[best] / self.group_counts
        # The rule of succession keeps a probability short of certainty.
        total = self.counts.sum()
        chance = (total * chances.max(axis=1) + 1) / (total + 2)
        labels = self.support[best[chances.argmax(axis=1)]]
        return labels, np.sqrt(chance * (1 - chance))


Variable: TypeAlias = Continuous | Ordered


def feature_spans(columns: list[Variable]) -> list[slice]:
    """Return where each column's features lie among all."""
    ends = np.cumsum([column.width for column in columns]).tolist()
    return [slice(end - c.width, end) for c, end in zip(columns, ends, strict=True)]


def features_of(table: Array, columns: list[Variable]) -> Array:
    """Return the features of every column, side by side."""
    if all(column.is_numeric for column in columns):
        return table
    return np.hstack([c.features(x) for c, x in zip(columns, table.T, strict=True)])


def nearest(support: Array, cells: Array) -> Array:
    """Return the position of the nearest of some sorted values."""
    return np.searchsorted(support[:-1] / 2 + support[1:] / 2, cells)
