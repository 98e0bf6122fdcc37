"""Telling copies of rows, as a join leaves, from rows that agree by chance.

Rows with one predictor should differ in y about as often as rows with neighbouring
predictors do. Copies never differ, so they halve that rate or more unless most
of the originals share their predictor too.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets

_LEAST_SHARE = 0.2  # of the rows: fewer copies narrow an interval by under a tenth
_LEAST_Z = 4.0


def count_copies(predictor: Array, targets: Targets) -> int:
    """Count the rows that copy another: none, if they are few or may be chance."""
    counted = targets.weight > 0
    order = np.argsort(predictor[counted], kind="stable")
    first = _starts_of_runs(predictor[counted][order])
    y, last = targets.y[counted][order], np.append(first[1:], len(order)) - 1
    is_repeated = last > first
    seen = np.count_nonzero(y[first] != y[last])
    expected = np.count_nonzero((y[last[:-1]] != y[first[1:]]) & is_repeated[:-1])
    if expected - seen <= max(expected / 2, _LEAST_Z * expected**0.5):
        return 0
    run = np.repeat(np.arange(len(first)), last - first + 1)
    n_copies = len(y) - len(np.unique(run + 1j * y))
    return n_copies if n_copies >= _LEAST_SHARE * len(y) else 0


def copies_among(rows: Rows, mean: Array, loo_lpd: Array | None) -> int:
    """Apply :func:`count_copies`. Copies tie in ``loo_lpd``, which may save a pass."""
    if loo_lpd is not None:
        scores = np.sort(loo_lpd[rows.targets.weight > 0])
        if len(_starts_of_runs(scores)) > (1.0 - _LEAST_SHARE) * len(scores):
            return 0
    return count_copies(rows.map(partial(_predictor, mean[-1:])), rows.targets)


def _predictor(mean: Array, block: Block, targets: Targets) -> Array:
    return block.times(mean)[0] + targets.offset


def _starts_of_runs(values: Array) -> Array:
    """Find where sorted values rise by more than rounding."""
    rises = np.diff(values) > 1e-12 * np.maximum(np.abs(values[1:]), 1.0)
    return np.flatnonzero(np.append(True, rises))
