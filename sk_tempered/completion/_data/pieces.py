"""Work on an array of all the observations, a piece at a time.

Ctrl-C waits for any one NumPy call, and sorting ten million numbers takes seconds.
"""

from collections.abc import Callable

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.sparse_sums import distribute
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans

PIECE = 2**17


def elementwise(function: Callable[..., Array], *arrays: Array) -> Array:
    """Return ``function(*arrays)``, whose n-th item depends on their n-th alone."""
    if (length := len(arrays[0])) <= PIECE:
        return function(*arrays)
    out = np.empty(length, function(*(array[:1] for array in arrays)).dtype)
    for span in spans(length, PIECE):
        out[span] = function(*(array[span] for array in arrays))
    return out


def gathered(array: Array, order: Array) -> Array:
    """Return ``array[order]``."""
    return elementwise(np.ascontiguousarray(array).take, order)


def group_starts(keys: Array) -> Array:
    """Return where each key from 0 up would start among the sorted, and their end."""
    counts = np.zeros(keys.max() + 2, np.int64)
    for span in spans(len(keys), max(PIECE, len(counts))):
        counts[1:] += np.bincount(keys[span], minlength=len(counts) - 1)
    return counts.cumsum()


def sorted_by(keys: Array, starts: Array, order: Array) -> Array:
    """Sort positions by their keys, and keep the ``order`` of equal ones."""
    cursors, out = starts.copy(), np.empty(len(order), np.uint32)
    for span in spans(len(order), PIECE):
        items = frozen(order[span], np.uint32)
        distribute(items, frozen(keys[items], np.int32), cursors, out)
    return out
