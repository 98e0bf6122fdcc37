"""Telling copies of rows, as a join leaves, from rows that agree by chance.

Rows with one predictor should differ in y about as often as rows with neighbouring
predictors do. Copies never differ.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets

_LEAST_SHARE = 0.2  # of the rows: fewer copies narrow an interval by under a tenth
_LEAST_EXPECTED = 20  # differences within runs, of which a tenth may still be seen


def count_copies(predictor: Array, targets: Targets) -> int:
    """Count the rows that copy another: none, if they are few or may be chance."""
    counted = targets.weight > 0
    order = np.argsort(predictor[counted])
    first = _starts_of_runs(predictor[counted][order])
    y, last = targets.y[counted][order], np.append(first[1:], len(order)) - 1
    is_repeated = last > first
    seen = np.count_nonzero(y[first] != y[last])
    expected = np.count_nonzero((y[last[:-1]] != y[first[1:]]) & is_repeated[:-1])
    are_copies = expected >= _LEAST_EXPECTED and seen <= expected / 10
    return len(y) - len(first) if are_copies and _are_many(first, len(y)) else 0


def copies_among(rows: Rows, mean: Array, loo_lpd: Array | None) -> int:
    """Apply :func:`count_copies`. Copies tie in ``loo_lpd``, which may save a pass."""
    if loo_lpd is not None:
        scores = np.sort(loo_lpd[rows.targets.weight > 0])
        if not _are_many(_starts_of_runs(scores), len(scores)):
            return 0
    return count_copies(rows.map(partial(_predictor, mean[-1:])), rows.targets)


def _predictor(mean: Array, block: Block, targets: Targets) -> Array:
    return block.times(mean)[0] + targets.offset


def _starts_of_runs(values: Array) -> Array:
    """Find where sorted values rise by more than rounding."""
    rises = np.diff(values) > 1e-12 * np.maximum(np.abs(values[1:]), 1.0)
    return np.flatnonzero(np.append(True, rises))


def _are_many(starts: Array, n_rows: int) -> bool:
    return n_rows - len(starts) >= _LEAST_SHARE * n_rows
