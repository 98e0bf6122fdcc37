"""Wild cells: those that neither their column's tails nor their row can explain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array

#: Gives each observed cell's z-score, given the other cells of its row.
Residuals: TypeAlias = Callable[[Array], Array]

_ENOUGH = 20  # observed cells, to judge any of them
_SIGMAS = 6.0
_WEAK_TIE = 0.05  # a partial correlation that explains nothing
_HUGE = 1e100
_LEVELS = np.array([0.02, 0.15, 0.5, 0.85, 0.98])  # a normal's 0, ±1 and ±2 sd


def far_limits(features: Array, judged: Array) -> tuple[Array, Array]:
    """Return each column's median, and how far from it its tails can reach.

    The gaps between the quantiles at 0, 1 and 2 normal sds are continued out to 6 sds,
    growing as they have grown. That suits normal and log-normal columns alike.
    """
    medians, limits = np.zeros(len(judged)), np.full(len(judged), np.inf)
    for j in np.flatnonzero(judged):
        values = np.sort(features[~np.isnan(features[:, j]), j])
        if len(values) >= _ENOUGH:
            ranks = np.round(_LEVELS * (len(values) - 1)).astype(int)
            quantiles = values[ranks.clip(1, len(values) - 2)]
            gaps = np.diff(quantiles)
            inner, outer = gaps[[1, 2]], gaps[[0, 3]]
            if inner.all():
                chance = np.exp(6 / np.sqrt(len(values)))  # what a normal might show
                growth = (outer / inner / chance).clip(1, 4)[:, None] ** np.arange(5)
                reach = inner + np.maximum(inner, outer) * growth.sum(axis=1)
                medians[j], limits[j] = quantiles[2], reach.max()
    return medians, limits


@record("imputer.screen")
@dataclass(frozen=True, eq=False)
class OutlierFilter:
    """Finds wild cells among standardised features."""

    medians: Array
    limits: Array  # on the distance from the median
    thresholds: Array  # on the residual
    slack: Array | None  # entry (m, j) raises j's threshold where m is missing

    @classmethod
    def learn(
        cls,
        rows: Array,
        medians: Array,
        limits: Array,
        residuals: Residuals,
        precision: Array | None,
    ) -> Self:
        """Set each threshold by the tails of the residuals of these cleaned rows."""
        judged = np.isfinite(limits)
        errors = np.where(np.isnan(rows), np.nan, residuals(rows))
        thresholds = np.maximum(far_limits(errors, judged)[1], _SIGMAS)
        if precision is None:
            return cls(medians, limits, thresholds, None)
        # A far cell is no surprise if a missing one with long tails could explain it.
        reach = np.where(judged, limits, np.nanmax(np.abs(rows), axis=0, initial=0.0))
        std = np.sqrt(np.diag(precision))
        ties = np.maximum(np.abs(precision) / np.outer(std, std) - _WEAK_TIE, 0)
        slack = np.maximum(reach - _SIGMAS, 0)[:, None] * ties
        return cls(medians, limits, thresholds, slack)

    def find(self, rows: Array, residuals: Residuals) -> Array:
        """Mark the wild cells, setting aside the worst of each row in turn.

        A row in which over a quarter of the cells disagree is merely unlike the others.
        It loses only those that are beyond their columns' limits.
        """
        rows, wild = rows.clip(-_HUGE, _HUGE), np.zeros(rows.shape, bool)
        allowance = np.maximum(np.sum(~np.isnan(rows), axis=1) // 4, 1)
        distance = np.abs(rows - self.medians) / self.limits
        active = np.arange(len(rows))
        while len(active):
            part, thresholds = rows[active], self.thresholds
            if self.slack is not None:
                thresholds = thresholds + (np.isnan(part) & ~wild[active]) @ self.slack
            sizes = np.abs(residuals(part))
            beyond = sizes > thresholds
            found = beyond.any(axis=1)
            active = active[found]
            # Cells tied by an exact rule have equal residuals: blame the least usual.
            blame = sizes[found] * (1 + 0.1 * np.minimum(distance[active], 10))
            worst = np.where(beyond[found], blame, -1).argmax(axis=1)
            wild[active, worst], rows[active, worst] = True, np.nan
            allowance[active] -= 1
            spent = allowance[active] < 0
            wild[active[spent]] = distance[active[spent]] > 1
            active = active[~spent]
        return wild
