"""Noticing that neighbouring rows depend on each other.

Tables mostly come in order of time, or with a subject's rows together. So residuals
that follow their neighbours give away a dependence that the fit was not told of.
"""

import numpy as np

from sk_tempered._typing import Array

_LEAST_CORRELATION = 0.25  # which alone can make an sd a fifth too small
_LEAST_Z = 4.0


def lag_sums(residuals: Array) -> Array:
    """Sum a block's squared residuals, neighbours' products, and those squared."""
    products = np.einsum("kn,kn->n", residuals[:, 1:], residuals[:, :-1])
    return np.array(
        [np.vdot(residuals, residuals), products.sum(), products @ products]
    )


def serial_correlation(sums: Array, y: Array) -> float:
    """Return the correlation at lag 1, or 0 if it is slight or y's order gives it."""
    squares, products, variance = sums
    if not products > max(_LEAST_CORRELATION * squares, _LEAST_Z * variance**0.5):
        return 0.0
    return 0.0 if _is_sorted(y) else float(products / squares)


def _is_sorted(y: Array) -> bool:
    """Tell whether the rows are in order of y, or in one run for each of its values."""
    steps = np.diff(y)
    if steps.min() >= 0 or steps.max() <= 0:
        return True
    return int(np.count_nonzero(steps)) < len(np.unique(y)) < len(y) / 10
