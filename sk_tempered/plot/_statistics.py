"""What a predictive check computes of the data, and of each simulated study."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array

_MAX_COUNTS = 40


class Statistic(NamedTuple):
    """Maps (studies, rows) targets to (studies, lines, bins) values."""

    kind: str
    of: Callable[[Array], Array]
    centres: Array
    names: list[str] | None = None


def along(x: Array, y: Array, n_bins: int, classes: list[str] | None) -> Statistic:
    """Return percentiles in bins of x, or the classes' shares, or a 0/1 mean."""
    bins = _bins(x, n_bins)

    def of_bin(values: Array) -> Array:
        if classes is not None:
            return _tally(values, len(classes)) / values.shape[1]
        if is_binary:
            return values.mean(axis=1, keepdims=True)
        return np.percentile(values, [10, 50, 90], axis=1).T

    is_binary = np.isin(y, [0, 1]).all()
    return Statistic(
        "lines",
        lambda values: np.stack([of_bin(values[:, rows]) for rows in bins], axis=-1),
        np.array([np.median(x[rows]) for rows in bins]),
        classes,
    )


def shares(classes: list[str]) -> Statistic:
    """Return each class's share of the rows."""
    return Statistic(
        "shares",
        lambda values: _tally(values, len(classes))[:, None] / values.shape[1],
        np.arange(len(classes)),
        classes,
    )


def frequencies(y: Array) -> Statistic:
    """Return the number of rows at each count. The last bin takes all that is above."""
    top = int(np.quantile(y, 0.99)) + 1
    edges = np.arange(top + 1)
    if top > _MAX_COUNTS:  # small counts keep their own bins
        edges = np.unique(np.geomspace(1, top + 1, _MAX_COUNTS).round().astype(int)) - 1
    names = [*map(str, edges[:-1]), f"{edges[-1]}+"]
    of = partial(_histogram, np.append(edges, np.inf), 1.0)
    return Statistic("rootogram", of, np.arange(len(edges)), names)


def densities(y: Array, simulated: Array) -> Statistic:
    """Return a histogram over the bulk of the data, and of some simulated targets."""
    ends = [np.quantile(each, [0.005, 0.99]) for each in (y, simulated)]
    n_bins = int(np.clip(2.0 * len(y) ** (1 / 3), 8, 40))
    edges = np.histogram_bin_edges(np.ravel(ends), n_bins)
    of = partial(_histogram, edges, len(y) * np.diff(edges))
    return Statistic("density", of, 0.5 * (edges[1:] + edges[:-1]))


def _histogram(edges: Array, divisor: Array | float, values: Array) -> Array:
    codes = np.searchsorted(edges, values, side="right")
    return _tally(codes, len(edges) + 1)[:, None, 1:-1] / divisor


def _tally(codes: Array, size: int) -> Array:
    return np.array([np.bincount(study, minlength=size) for study in codes])


def _bins(x: Array, n_bins: int) -> list[Array]:
    """Return the rows of each bin, from left to right."""
    distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(distinct) > n_bins:
        middle_ranks = np.cumsum(counts) - counts / 2
        codes = (middle_ranks * n_bins / len(x)).astype(np.intp)[codes]
        # Ties can leave a bin with a few rows, which then join the nearest full one.
        is_full = np.bincount(codes)[codes] >= len(x) / n_bins / 3
        full = np.flatnonzero(is_full)
        for row in np.flatnonzero(~is_full):
            codes[row] = codes[full[abs(x[full] - x[row]).argmin()]]
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]
