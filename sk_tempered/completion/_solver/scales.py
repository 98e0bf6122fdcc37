"""Noise whose precision in cell (i, j) is ``a_i b_j / variance``.

Each side's factors have the prior ``Gamma(dof / 2, rate dof / 2)``, with a learned dof.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from sk_tempered._typing import Array
from sk_tempered.completion._data.entries import Entries

#: The degrees of freedom to choose from. The last all but pins the factors to 1.
DOFS = np.array([4, 5.5, 7.5, 10, 14, 20, 28, 40, 60, 100, 200, 500, 2000, 1e5])


class Scales(NamedTuple):
    """The posterior of the noise precision. Pairs hold the rows', then the columns'."""

    variance: float
    factors: Sequence[Array]  # E[a] and E[b]
    dofs: Sequence[float]  # of the priors; a posterior has its id's weight besides

    @classmethod
    def even(cls, variance: float, shape: tuple[int, int]) -> Self:
        """Give every cell the same noise."""
        return cls(variance, [np.ones(size) for size in shape], [float(DOFS[-1])] * 2)

    def precision(self, entries: Entries) -> Array:
        """Return each entry's noise precision."""
        return entries.outer(self.factors[0] / self.variance, self.factors[1])


class _Counts(NamedTuple):
    """Each id's total weight, and the distinct totals, on which gamma functions run."""

    each: Array
    distinct: Array
    repeats: Array


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """The ELBO's terms in the scales of these entries, and their updates.

    An id's *scatter* is the sum of its entries' weighted squared noise, each times the
    other side's factor.
    """

    entries: Entries
    floor: float  # of the variance
    is_even: bool = False  # whether the factors stay at 1

    @cached_property
    def _counts(self) -> list[_Counts]:
        totals = (self.entries.sums(side, self.entries.weights) for side in (0, 1))
        return [_Counts(each, *np.unique(each, return_counts=True)) for each in totals]

    def refitted(self, scales: Scales, side: int, scatter: Array) -> Scales:
        """Maximise over one side's factors and their prior, then over the variance."""
        counts = self._counts[side]
        factors, dofs = list(scales.factors), list(scales.dofs)
        if not self.is_even:
            standardised = scatter / scales.variance
            dof = dofs[side] = _best_dof(dofs[side], counts, standardised)
            factor = (dof + counts.each) / (dof + standardised)
            # Scaling the factors and the variance alike changes only the prior's term.
            factors[side] = factor / min(factor.mean(), scales.variance / self.floor)
        variance = factors[side] @ scatter / counts.each.sum()
        return Scales(max(float(variance), self.floor), factors, dofs)

    def objective(self, scales: Scales) -> float:
        """Return the sum of ``n (E[log a] - log E[a]) / 2 - KL(q || prior)``."""
        total = 0.0
        for counts, factor, dof in zip(self._counts, *scales[1:], strict=True):
            prior, shape = dof / 2, (dof + counts.distinct) / 2
            by_count = gammaln(shape) - gammaln(prior) + shape * (1 - np.log(shape))
            by_id = np.log(factor) - factor + np.log(prior)
            total += counts.repeats @ by_count + prior * by_id.sum()
        return total

    def mean_log_precision(self, scales: Scales) -> float:
        """Return the weighted mean over the entries of the log of their precision."""
        pairs = zip(self._counts, scales.factors, strict=True)
        means = (counts.each @ np.log(a) / counts.each.sum() for counts, a in pairs)
        return sum(means) - np.log(scales.variance)


def _best_dof(dof: float, counts: _Counts, scatter: Array) -> float:
    """Move along the grid for as long as the evidence rises."""
    at = int(DOFS.searchsorted(dof))
    best = _log_evidence(DOFS[at], counts, scatter)
    for step in (-1, 1):
        while 0 <= at + step < len(DOFS):
            if (trial := _log_evidence(DOFS[at + step], counts, scatter)) <= best:
                break
            at, best = at + step, trial
    return float(DOFS[at])


def _log_evidence(dof: float, counts: _Counts, scatter: Array) -> float:
    """Return ``sum(log E[a^(n / 2) exp(-a scatter / 2)])`` under the prior."""
    half = counts.distinct / 2
    by_count = gammaln(dof / 2 + half) - gammaln(dof / 2) - half * np.log(dof / 2)
    return counts.repeats @ by_count - (dof + counts.each) @ np.log1p(scatter / dof) / 2
