"""The types of column: what each can hold, and the features that stand for it.

In a *table*, every cell is a float: a number, the position of a label among its
column's labels, or NaN. A label that ``fit`` never saw has a position below 0.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtr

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
        return values, std[:, 0]

    def match(self, scores: Array) -> Array:
        """Map standard normal scores to the same quantiles of a skewed column."""
        assert self.quantiles is not None
        levels = (np.arange(len(self.quantiles)) + 0.5) / len(self.quantiles)
        return np.interp(ndtr(scores), levels, self.quantiles)


@record("imputer.ordered")
@dataclass(frozen=True, eq=False)
class Ordered:
    """Values from a finite, sorted ``support``, with one feature: the value.

    Neighbouring values form *groups*, each with a probability of its own. Within a
    group, values keep the ratios of their ``counts``.
    """

    type: str
    labels: list[Any] | None
    support: Array
    counts: Array
    groups: Array

    @property
    def is_numeric(self) -> bool:
        """Whether means and bounds apply."""
        return self.labels is None and self.type != "categorical"

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1

    @property
    def group_counts(self) -> Array:
        """The total count of each group."""
        return np.bincount(self.groups, self.counts)

    @property
    def has_ranges(self) -> bool:
        """Whether the values of some group differ in their features."""
        return self.n_groups < len(self.support)

    @property
    def width(self) -> int:
        """The number of features."""
        return 1

    def group_features(self) -> Array:
        """Return the mean features of each group."""
        return self.group_means(self.features(self.support))

    def group_means(self, rows: Array) -> Array:
        """Average, in each group, a row for each value of the support."""
        sums = np.zeros((self.n_groups, rows.shape[1]))
        shares = self.counts / self.group_counts[self.groups]
        np.add.at(sums, self.groups, rows * shares[:, None])
        return sums

    def features(self, cells: Array) -> Array:
        """Return a row of features for each cell, NaN where it says nothing."""
        return np.where(self.is_known(cells), cells, np.nan)[:, None]

    def is_known(self, cells: Array) -> Array:
        """Mark the cells that are neither missing nor an unseen label."""
        return ~np.isnan(cells) if self.labels is None else cells >= 0

    def group_of(self, cells: Array) -> Array:
        """Return the group of the nearest value."""
        return self.groups[_nearest(self.support, cells)]

    def nearest(self, cells: Array, among: Array | slice = slice(None)) -> Array:
        """Return the nearest values of the support, or of a part of it."""
        return self.support[among][_nearest(self.support[among], cells)]

    def held(self, values: Array, lower: float, upper: float) -> Array:
        """Clip numbers, in case no value of the support is within the bounds."""
        return values.clip(lower, upper) if self.is_numeric else values

    def allowed(self, lower: float, upper: float) -> Array:
        """Return the counts, with 0 outside the bounds. Labels have no bounds."""
        inside = (lower <= self.support) & (self.support <= upper)
        return self.counts * inside if self.is_numeric and inside.any() else self.counts

    def pick(self, groups: Array, counts: Array, rng: np.random.Generator) -> Array:
        """Draw a value from each of these groups, in proportion to ``counts``."""
        order = np.argsort(self.groups, kind="stable")
        totals = np.bincount(self.groups, counts)
        target = np.cumsum(totals)[groups] - totals[groups] * rng.random(groups.shape)
        found = np.searchsorted(np.cumsum(counts[order]), target)
        return self.support[order[found.clip(max=len(order) - 1)]]

    def estimate(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Return the mean of numbers, or the nearest label, and its deviation."""
        # A heap of equal values marks an end of the scale. Other ends are mere chance.
        ends = np.where(
            self.counts[[0, -1]] > 1, self.support[[0, -1]], [-np.inf, np.inf]
        )
        closed = self.type in ("binary", "ordered")
        values = mean[:, 0].clip(*(self.support[[0, -1]] if closed else ends))
        return values if self.is_numeric else self.nearest(values), std[:, 0]

    def match(self, scores: Array, counts: Array) -> Array:
        """Map standard normal scores to the same quantiles of the column."""
        edges = np.cumsum(counts) / counts.sum()
        levels = ndtr(scores).clip(1e-12, 1 - 1e-12)
        return self.support[np.searchsorted(edges, levels)]


@record("imputer.categorical")
@dataclass(frozen=True, eq=False)
class Categorical(Ordered):
    """Labels in no order. Each group but the first has an indicator as its feature."""

    @property
    def has_ranges(self) -> bool:
        return False

    @property
    def width(self) -> int:
        return self.n_groups - 1

    def features(self, cells: Array) -> Array:
        indicators = np.eye(self.n_groups)[self.group_of(cells), 1:]
        return np.where(self.is_known(cells)[:, None], indicators, np.nan)

    def is_known(self, cells: Array) -> Array:
        return np.isin(cells, self.support)

    def probabilities(self, mean: Array) -> Array:
        """Read the groups' probabilities off the indicators' means."""
        shares = np.column_stack([1 - mean.sum(axis=1), mean]).clip(0, 1)
        return shares / shares.sum(axis=1, keepdims=True)

    def estimate(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Return the likeliest label, and the deviation of its being right or wrong."""
        ranked = np.lexsort((-self.counts, self.groups))
        best = ranked[np.searchsorted(self.groups[ranked], np.arange(self.n_groups))]
        share = self.counts[best] / self.group_counts
        chances = self.probabilities(mean) * share
        # The rule of succession keeps a clipped probability short of certainty.
        total = self.counts.sum()
        chance = (total * chances.max(axis=1) + 1) / (total + 2)
        return self.support[best[chances.argmax(axis=1)]], np.sqrt(
            chance * (1 - chance)
        )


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


def _nearest(support: Array, cells: Array) -> Array:
    return np.searchsorted(support[:-1] / 2 + support[1:] / 2, cells)


def choose(weights: Array, rng: np.random.Generator) -> Array:
    """Draw a row of ``weights`` for each of its columns."""
    totals = np.cumsum(weights, axis=0)
    return np.sum(totals < totals[-1] * (1 - rng.random(totals.shape[1])), axis=0)
