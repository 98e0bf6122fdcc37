"""An upper bound on the expected log-sum-exp of normal logits.

With ``v[j, k]`` the variance of the difference between logits j and k, the bound is

    max over probabilities p of  p'mean + min over 0 < s <= 1 of  (H / s + s T / 2)

where H is p's entropy and ``T = sum(p[j] p[k] v[j, k] for j < k)``. At s = 1 this is
Knowles and Minka's tilted bound, exact to first order in v. A smaller s makes it grow
with the logits' sd, as the truth does, and not with their variance.
"""

import math

import numpy as np

from sk_tempered._kernels.elementary import exp_negative
from sk_tempered._kernels.jit import kernel
from sk_tempered._typing import Array

_MAX_TRIALS = 200


@kernel
def logsumexp_bound(
    mean: Array, pair_variance: Array, value: Array, proba: Array, sharpness: Array
) -> None:
    """Write each row's bound, p and s, found by Newton's method on p's logits.

    ``mean`` has shape (rows, K) and a maximum of zero in each row.
    """
    size = mean.shape[1]
    logits, step, spread = np.empty(size), np.empty(size), np.empty(size)
    work = np.empty((2 * size + 3, size))
    for i in range(len(mean)):
        mu, v, p = mean[i], pair_variance[i], proba[i]
        first = 0.0
        for j in range(size):
            for k in range(j):
                first += v[j, k]
        first = 1.0 / math.sqrt(1.0 + first / (4.0 * size * size))
        for k in range(size):
            logits[k], step[k] = first * mu[k], 0.0
        best, longest = -np.inf, np.inf
        for _ in range(_MAX_TRIALS):
            bound, entropy, s = _evaluate(mu, v, logits, p, spread)
            value[i], sharpness[i] = bound, s
            if longest < 1e-5:  # the error after a Newton step is about its square
                break
            if bound >= best - 1e-12 * (1.0 + abs(best)):
                best = bound
                longest = _newton_step(mu, v, logits, p, spread, entropy, s, work, step)
                for k in range(size):
                    logits[k] += step[k]
            else:
                for k in range(size):
                    step[k] *= 0.5
                    logits[k] -= step[k]


@kernel
def _evaluate(
    mean: Array, v: Array, logits: Array, p: Array, spread: Array
) -> tuple[float, float, float]:
    """Return the bound, H and s. Write p, and each logit's variance around p's mix."""
    size, top = len(mean), 0
    for k in range(size):
        if logits[k] > logits[top]:
            top = k
    rest = 0.0
    for k in range(size):
        p[k] = exp_negative(logits[top] - logits[k])
        rest += p[k] if k != top else 0.0
    # Summed without the top class's 1, H keeps its digits when that class is certain.
    entropy, linear, pairs = math.log1p(rest), 0.0, 0.0
    for k in range(size):
        p[k] /= 1.0 + rest
        entropy += p[k] * (logits[top] - logits[k])
        linear += p[k] * mean[k]
    for k in range(size):
        total = 0.0
        for j in range(size):
            total += p[j] * v[k, j]
        spread[k] = total
        pairs += 0.5 * p[k] * total
    for k in range(size):
        spread[k] -= pairs
    s = 1.0 if pairs <= 2.0 * entropy else math.sqrt(2.0 * entropy / pairs)
    return linear + entropy / s + 0.5 * s * pairs, entropy, s


@kernel
def _newton_step(
    mean: Array,
    v: Array,
    logits: Array,
    p: Array,
    spread: Array,
    entropy: float,
    s: float,
    work: Array,
    step: Array,
) -> float:
    """Write the step toward ``logits = s mean + s^2 spread / 2``; return its length."""
    size = len(mean)
    coupling, system = work[:size], work[size : 2 * size]
    root, through_s, solved = work[-3], work[-2], work[-1]
    mean_step, mean_through = 0.0, 0.0
    for k in range(size):
        step[k] = s * mean[k] + 0.5 * s * s * spread[k] - logits[k]
        through_s[k] = logits[k] + 0.5 * s * s * spread[k]
        mean_step += p[k] * step[k]
        mean_through += p[k] * through_s[k]
    factor = 1.0 / math.sqrt(2.0 * entropy) if s < 1.0 and entropy > 1e-20 else 0.0
    for k in range(size):
        step[k] -= mean_step
        through_s[k] = factor * (through_s[k] - mean_through)
        root[k] = math.sqrt(p[k])
        solved[k] = root[k] * step[k]
    for j in range(size):
        for k in range(size):
            entry = 0.5 * s * s * (spread[j] + spread[k] - v[j, k])
            coupling[j, k] = (entry + through_s[j] * through_s[k]) * root[k]
            system[j, k] = root[j] * coupling[j, k]
        system[j, j] += 1.0
    _solve_positive_definite(system, solved)
    longest = 0.0
    for j in range(size):
        for k in range(size):
            step[j] -= coupling[j, k] * solved[k]
        longest = max(longest, abs(step[j]) if p[j] > 1e-30 or step[j] > 1.0 else 0.0)
    return longest


@kernel
def _solve_positive_definite(matrix: Array, vector: Array) -> None:
    """Solve in place by elimination, which needs no pivoting here."""
    size = len(vector)
    for pivot in range(size):
        inverse = 1.0 / matrix[pivot, pivot]
        for j in range(pivot + 1, size):
            ratio = matrix[pivot, j] * inverse
            vector[j] -= ratio * vector[pivot]
            for k in range(j, size):
                matrix[j, k] -= ratio * matrix[pivot, k]
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            vector[j] -= matrix[j, k] * vector[k]
        vector[j] /= matrix[j, j]
