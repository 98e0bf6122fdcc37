"""Noticing that rows depend on each other, from their order.

Tables mostly come in order of time or of subject. So residuals that follow those of
some rows before give away a dependence that the fit was not told of.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtr

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets

_LEAST_CORRELATION = 0.25  # which alone can make an sd a fifth too small
_FALSE_ALARMS = 0.01  # of fits; lag k is allowed the share 1 / (k (k + 1)) of them
_MAX_ROWS = 2**17


@record("glm.echo")
class Echo(NamedTuple):
    """A clear correlation between the residuals of rows that lie ``lag`` apart."""

    lag: int
    correlation: float


def find_echo(residuals: Array, targets: Targets) -> Echo | None:
    """Test the neighbours and the strongest lag, but no pair within a cluster."""
    is_single = targets.weight < 2.0 * targets.weight_of_one  # neither none nor a count
    counted = np.flatnonzero(is_single)[:_MAX_ROWS]
    residuals = residuals[counted]
    if len(counted) < 4 or not residuals.any():
        return None
    residuals /= np.abs(residuals).max()
    for lag in 1, _strongest_lag(residuals):
        products = residuals[lag:] * residuals[:-lag]
        if targets.cluster is not None:
            products *= (
                targets.cluster[counted[lag:]] != targets.cluster[counted[:-lag]]
            )
        correlation = products.sum() / (residuals @ residuals)
        if correlation > _LEAST_CORRELATION:
            chance = ndtr(-products.sum() / np.linalg.norm(products))
            if chance * lag * (lag + 1) < _FALSE_ALARMS:
                is_arranged = _is_arranged(targets.y[counted], lag)
                return None if is_arranged else Echo(lag, float(correlation))
    return None


def _strongest_lag(residuals: Array) -> int:
    most = len(residuals) // 2
    size = fft.next_fast_len(len(residuals) + most, real=True)
    power = np.abs(fft.rfft(residuals.astype(np.float32), size)) ** 2
    return 1 + int(fft.irfft(power, size)[1 : most + 1].argmax())


def _is_arranged(y: Array, lag: int) -> bool:
    """Tell whether few labels are sorted, or take turns as cases and controls do."""
    changes = int(np.count_nonzero(y[lag:] != y[:-lag]))
    return changes < len(np.unique(y)) <= max(len(y) / 10, 3)
