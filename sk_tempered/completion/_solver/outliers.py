"""Telling gross outliers, such as typing errors and codes, from a long tail.

A tail is part of the mean, and a code of 999 is not. Both are measured against the
80% and 90% quantiles of the deviations, so up to a tenth of the values may be gross.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import norm
from scipy.special import bdtrc

from sk_tempered._typing import Array
from sk_tempered.completion._data.entries import Entries

_SPIKE = 3.0  # times the 90% quantile: five standard deviations of a normal
_RARE = 8.0  # times the root mean square, which ties can make far smaller than that
_LEAST_GROWTH = 0.36  # the normal's exponent between those two quantiles
_FALSE_DISCOVERIES = 0.25
_FALSE_ALARMS = 1e-3
_FEWEST = 3  # large deviations that can be typical of an id


class Outliers(NamedTuple):
    """Positions of entries whose deviations exceed ``limit``."""

    limit: float
    spikes: Array  # all of them, but for those that are typical of their row or column
    cut: Array  # their deviations, cut down to the limit
    gross: Array  # the spikes that no smooth tail accounts for


def find_outliers(entries: Entries, deviations: Array, reference: Array) -> Outliers:
    """Compare deviations with those that the mask ``reference`` selects.

    The mask should leave out a value that most entries share, such as the zeros among
    counts: beside it, every other value would be an outlier.
    """
    sizes = np.abs(deviations)
    typical = sizes[reference] if reference.any() else np.zeros(1)
    inner, outer = np.quantile(
        typical, [0.8, 0.9], method="lower", overwrite_input=True
    )
    if inner == 0:
        return Outliers(np.inf, *np.empty((3, 0), np.intp))
    rms = norm(sizes, check_finite=False) / np.sqrt(len(sizes))
    limit = min(_SPIKE * outer, _RARE * rms)
    spikes = np.flatnonzero(sizes > limit)
    spikes = spikes[~_are_typical(entries, spikes)]
    spikes = spikes[np.argsort(-sizes[spikes])]
    # Benjamini-Hochberg, against the Pareto tail through the two quantiles. That is
    # heavier than the tail of a normal, a t, a gamma or a log-normal.
    growth = max(np.log2(outer / inner), _LEAST_GROWTH)
    expected = 0.1 * len(typical) * (outer / sizes[spikes]) ** (1 / growth)
    is_unexpected = expected < _FALSE_DISCOVERIES * np.arange(1, len(spikes) + 1)
    found = np.flatnonzero(is_unexpected & (sizes[spikes] > _SPIKE * outer))
    cut = np.copysign(limit, deviations[spikes])
    return Outliers(limit, spikes, cut, spikes[: found.max(initial=-1) + 1])


def _are_typical(entries: Entries, spikes: Array) -> Array:
    """Mark spikes that fill a third of a row or a column, or that crowd both."""
    share, common, crowded = len(spikes) / len(entries.values), [], []
    for codes, indptr in zip(entries.codes, entries.indptrs, strict=True):
        ids, size = codes[spikes], np.diff(indptr)
        count = np.bincount(ids, minlength=len(size))[ids]
        chance = bdtrc(count - 1, size[ids], share)
        crowded.append((count >= _FEWEST) & (chance < _FALSE_ALARMS))
        common.append(crowded[-1] & (3 * count > size[ids]))
    return common[0] | common[1] | (crowded[0] & crowded[1])
