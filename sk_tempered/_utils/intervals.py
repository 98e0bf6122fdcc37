"""Central intervals."""

import numpy as np
from scipy.special import ndtri

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_fraction


def tail_levels(level: float) -> Array:
    """Return the two quantile levels that enclose a central ``level``."""
    check_fraction("level", level)
    return np.array([1.0 - level, 1.0 + level]) / 2.0


def normal_interval(mean: Array, std: Array, level: float) -> Array:
    """Return central intervals, with their ends along a new last axis."""
    return mean[..., None] + std[..., None] * ndtri(tail_levels(level))
