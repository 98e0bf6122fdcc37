"""The expected softmax of independent normal logits, as an integral in one dimension.

Class k wins when its logit plus Gumbel noise is the largest. If those sums have
densities f and distribution functions F, its chance is the integral of
``f_k prod(F_j for j != k)``. All three integrals take the trapezoid rule.
"""

import math

import numpy as np

from sk_tempered._kernels.elementary import exp_negative
from sk_tempered._kernels.jit import kernel
from sk_tempered._typing import Array

_REACH = 4.5  # of the grid on a logit, in its sds
_LEVEL_STEP = 0.6


@kernel
def independent_softmax(mean: Array, std: Array, counts: Array, out: Array) -> None:
    """Write each row's probabilities among the classes for which ``counts`` is true."""
    for i in range(len(mean)):
        low, high, widest = -np.inf, -np.inf, 1.0
        for k in range(mean.shape[1]):
            if counts[i, k]:
                low = max(low, mean[i, k] - 4.0 * std[i, k] - 2.5)
                high = max(high, mean[i, k] + 4.0 * std[i, k] + 12.0)
                widest = max(widest, std[i, k])
        n_levels, n_steps = int((high - low) / _LEVEL_STEP) + 1, int(_REACH * widest)
        decay, all_below = np.empty(n_levels), np.ones(n_levels)
        for t in range(n_levels):
            decay[t] = exp_negative(t * _LEVEL_STEP)
        hazards = np.zeros((mean.shape[1], n_levels))
        for k in range(mean.shape[1]):
            if counts[i, k]:
                level = mean[i, k] - low
                _add_class(level, std[i, k], n_steps, decay, hazards[k], all_below)
        total = 0.0
        for k in range(mean.shape[1]):
            chance = 0.0
            for t in range(n_levels):
                chance += hazards[k, t] * all_below[t]
            out[i, k], total = chance, total + chance
        for k in range(mean.shape[1]):
            out[i, k] /= total


@kernel
def _add_class(
    mean: float, std: float, n_steps: int, decay: Array, hazard: Array, all_below: Array
) -> None:
    """Write a class's ``f / F`` over the zeros in ``hazard``, and multiply in its F."""
    below, total = np.zeros(len(decay)), 0.0
    for step in range(-n_steps, n_steps + 1):
        z = step * _REACH / n_steps
        weight, size = math.exp(-0.5 * z * z), math.exp(mean + std * z)
        total += weight
        for t in range(len(decay)):
            rate = size * decay[t]
            term = weight * exp_negative(rate)
            below[t] += term
            hazard[t] += term * rate
    for t in range(len(decay)):
        hazard[t] /= below[t]
        all_below[t] *= below[t] / total
