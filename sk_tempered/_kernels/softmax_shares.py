"""How much each class keeps of the chance that it would have against the leader alone.

That chance is an integral in one dimension, which is known. The share varies far less
than the softmax, and lies between 0 and 1, so a few points in float32 can average it.
"""

import math

import numpy as np

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

_ZERO, _ONE = np.float32(0.0), np.float32(1.0)
_LOG2_E, _MOST_TWOS = np.float32(1.0 / math.log(2.0)), np.float32(43.0)
_TWO_SERIES = np.float32(0.07706704), np.float32(0.22764499), np.float32(0.69511679)


@kernel
def softmax_shares(
    gaps: Array,
    covariance: Array,
    leader: Array,
    chances: Array,
    counts: Array,
    points: Array,
    out: Array,
) -> None:
    """Write the (K, n) shares, for logits ``gaps`` below each row's ``leader``.

    Row i takes ``points[:, m : 2 * m]`` and their mirror images, for ``m = counts[i]``.
    Classes of greater ``chances`` get the earlier coordinates, which are more even.
    """
    size, most = len(gaps) - 1, points.shape[1]
    order, factor = np.empty(size, np.intp), np.empty((size, size))
    odds, total = np.empty((size, most), np.float32), np.empty(most, np.float32)
    spread = np.empty(most, np.float32)
    for i in range(len(leader)):
        count = counts[i]
        _rank(chances, i, leader[i], order)
        _factorise(covariance, i, leader[i], order, factor)
        for m in range(2 * count):
            total[m] = _ONE
        for k in range(size):
            for m in range(count):
                spread[m] = _ZERO
            for j in range(k + 1):
                entry, along = np.float32(factor[k, j]), points[j, count:]
                for m in range(count):
                    spread[m] += entry * along[m]
            gap = np.float32(gaps[order[k], i])
            _add_odds(gap, spread, _ONE, count, odds[k], total)
            _add_odds(gap, spread, -_ONE, count, odds[k, count:], total[count:])
        for k in range(size):
            among_all = alone = _ZERO
            for m in range(2 * count):
                against_leader = _ONE + odds[k, m]
                both = odds[k, m] / (against_leader * total[m])
                among_all += both * against_leader
                alone += both * total[m]
            out[order[k], i] = among_all / alone


@kernel
def softmax_means(logits: Array, factor: Array, points: Array, out: Array) -> None:
    """Add each row's plain average over (batches, K - 1, m) points, in float32.

    This suits any spread. The first logit is zero, and logit k takes k coordinates.
    """
    n_batches, _, count = points.shape
    terms = np.empty((logits.shape[1], count), np.float32)
    peak, total = np.empty(count, np.float32), np.empty(count, np.float32)
    for i in range(len(logits)):
        for batch in range(n_batches):
            for m in range(count):
                peak[m] = total[m] = _ZERO
            for k in range(len(terms)):
                own, logit = terms[k], np.float32(logits[i, k])
                for m in range(count):
                    own[m] = logit
                for j in range(k):
                    entry, along = np.float32(factor[i, k, j]), points[batch, j]
                    for m in range(count):
                        own[m] += entry * along[m]
                for m in range(count):
                    peak[m] = own[m] if own[m] > peak[m] else peak[m]
            for k in range(len(terms)):
                own = terms[k]
                for m in range(count):
                    own[m] = _exp(own[m] - peak[m])
                    total[m] += own[m]
            for m in range(count):
                total[m] = _ONE / total[m]
            for k in range(len(terms)):
                own, share = terms[k], _ZERO
                for m in range(count):
                    share += own[m] * total[m]
                out[i, k] += share / (n_batches * count)


@inline
def _add_odds(
    gap: np.float32,
    spread: Array,
    sign: np.float32,
    count: int,
    odds: Array,
    total: Array,
) -> None:
    for m in range(count):
        odds[m] = _exp(gap + sign * spread[m])
        total[m] += odds[m]


@inline
def _exp(x: np.float32) -> np.float32:
    """Return ``exp(x)`` in float32, to a relative 1e-4, with x clipped to +-30."""
    twos = x * _LOG2_E
    twos = _MOST_TWOS if twos > _MOST_TWOS else twos
    twos = -_MOST_TWOS if twos < -_MOST_TWOS else twos
    whole = np.floor(twos)
    rest, (a, b, c) = twos - whole, _TWO_SERIES
    scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return scale * (((a * rest + b) * rest + c) * rest + _ONE)


@inline
def _rank(chances: Array, i: int, leader: int, order: Array) -> None:
    """Sort the other classes by falling chance."""
    for filled in range(len(order)):
        new, at = filled + (filled >= leader), filled
        while at > 0 and chances[order[at - 1], i] < chances[new, i]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = new


@inline
def _factorise(
    covariance: Array, i: int, leader: int, order: Array, factor: Array
) -> None:
    """Write the Cholesky factor of those classes' differences from the leader."""
    for k in range(len(order)):
        common = covariance[leader, leader, i] - covariance[order[k], leader, i]
        for j in range(k + 1):
            rest = covariance[order[k], order[j], i] + common
            rest -= covariance[order[j], leader, i]
            for earlier in range(j):
                rest -= factor[k, earlier] * factor[j, earlier]
            if j < k:
                factor[k, j] = rest / factor[j, j]
            else:
                factor[k, k] = math.sqrt(max(rest, 1e-10))
