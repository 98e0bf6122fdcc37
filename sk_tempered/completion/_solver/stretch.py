"""Wider priors for the ids whose values dwarf the others', as a large country's do.

Under one prior for all, such an id's factors are so unlikely that a noise scale of its
own explains it more cheaply, and its signal is lost. So an id whose values' sd is
beyond a *limit* has its prior's standard deviations *stretched* by the excess.
"""

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.pieces import PIECE

_LIMIT = 2.0  # times the median id's standard deviation
_FEWEST = 6  # cells, so that no one outlier moves a quartile
_NORMAL_IQR = 1.349
_MOST = 1e6
_ROUNDING = 1e-6  # a standardised deviation that may be no more than that


def std_limit(cells: Cells) -> float:
    """Return the limit for these rows, whose cells are listed once each."""
    deviations = _deviations(cells)[cells.counts >= _FEWEST]
    typical = float(np.median(deviations)) if len(deviations) else 0.0
    return _LIMIT * typical if typical > _ROUNDING else np.inf


def stretches(cells: Cells, limit: float) -> Array:
    """Return each row's stretch. Its standard deviation is read off its quartiles."""
    stretch = np.ones(cells.shape[0])
    if limit == np.inf:
        return stretch
    # The quartiles are at most two standard deviations apart.
    wide = np.flatnonzero(2 * _deviations(cells) > _NORMAL_IQR * limit)
    for span in spans(len(wide), PIECE * len(wide) // max(cells.counts[wide].sum(), 1)):
        own = cells.take(wide[span]).merged()
        values = own.total / own.weight
        values, quarter = values[np.lexsort((values, own.rows))], own.counts // 4
        gaps = values[own.indptr[1:] - 1 - quarter] - values[own.indptr[:-1] + quarter]
        stretch[wide[span]] = gaps / (_NORMAL_IQR * limit) * (own.counts >= _FEWEST)
    return stretch.clip(1, _MOST)


def _deviations(cells: Cells) -> Array:
    """Return the standard deviation of each row's values. No row may be empty."""
    values, starts = cells.total / cells.weight, cells.indptr[:-1]
    mean = np.add.reduceat(values, starts) / cells.counts
    square = np.add.reduceat(np.square(values, out=values), starts) / cells.counts
    return np.sqrt(np.maximum(square - mean**2, 0.0))
