"""The expected softmax of many normal logits, by matrix products.

Likely classes take a plain average over many fixed points. An unlikely class gets its
mass from a tail that those would miss, and takes a few points around its own mode.
Independent logits replace the plain average by an integral in one dimension.
Nothing depends on the classes' ranks, so nothing jumps where two change places.

Rows come first: means are (n, K), shifted to be log-probabilities,
covariances (n, K, K) or (n, 1, K), and points (K, M), each of which also stands for
its mirror image.
"""

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from sk_tempered._kernels.independent_softmax import independent_softmax
from sk_tempered._kernels.jit import frozen
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._data.per_row import written_out

_ENTRIES = 2**16  # of a temporary that stays in the cache
_NEGLIGIBLE = 0.01  # the most that the classes left out of the plain average may weigh
_UNLIKELY, _LIKELY = 1e-3, 5e-3  # between these, the two estimates are blended
_MODE_STEPS = 12
_NEAR_MODE = 1.0  # nats
_WIDEST = 10.0  # the sd beyond which the integral's grid would be too large
_SINGLE_RANGE, _DOUBLE_RANGE = 35.0, 300.0  # of exponents whose products stay finite


def log_expected_softmax(
    mean: Array, covariance: Array, many: Array, few: Array
) -> Array:
    """Return the log-probabilities, from ``many`` points in float32 and a ``few``."""
    logs, covariance = log_softmax(mean, axis=1), _rows_first(covariance)
    parts = [
        _of_some_rows(logs[rows], covariance[rows], many, few)
        for rows in spans(len(logs), _ENTRIES // len(few) ** 2)
    ]
    plain, shifted, counts = map(np.concatenate, zip(*parts, strict=True))
    tails = np.exp(shifted)
    left_out = np.where(counts, 0.0, np.minimum(tails, _NEGLIGIBLE / logs.shape[1]))
    plain = plain * (1.0 - left_out.sum(axis=1, keepdims=True)) + left_out
    share = ((np.maximum(plain, tails) - _UNLIKELY) / (_LIKELY - _UNLIKELY)).clip(0, 1)
    # Where the unlikely classes weigh much together, the plain average knows how much.
    known, found = (
        ((1.0 - share) * proba).sum(axis=1, keepdims=True) + _LIKELY
        for proba in (plain, tails)
    )
    with np.errstate(divide="ignore"):
        rest = shifted + np.log((1.0 - share) * known / found)
        return log_softmax(np.logaddexp(np.log(share * plain), rest), axis=1)


def _rows_first(covariance: Array) -> Array:
    """Copy into C order, a part at a time, so that each entry is fetched only once."""
    out = np.empty(covariance.shape)
    for some in spans(covariance.shape[1], _ENTRIES // 4 // out[:, 0].size):
        out[:, some] = covariance[:, some]
    return out


def _of_some_rows(
    logs: Array, covariance: Array, many: Array, few: Array
) -> tuple[Array, Array, Array]:
    """Return the plain estimates, the shifted ones' logarithms, and which count."""
    proba = np.exp(logs)
    if covariance.shape[1] == 1 and covariance.max() < _WIDEST**2:
        own, plain = covariance[:, 0], np.empty(logs.shape)
        around = own * (1.0 - 2.0 * proba) + (own * proba**2).sum(axis=1, keepdims=True)
        counts, std = _may_count(logs, around), np.sqrt(own)
        independent_softmax(frozen(logs), frozen(std), frozen(counts, bool), plain)
        covariance, spread = covariance * np.eye(len(few)), std[..., None] * few
    else:
        covariance = _around(proba, written_out(covariance.T).T)
        around = np.einsum("nkk->nk", covariance)
        counts, factor = _may_count(logs, around), np.linalg.cholesky(covariance)
        plain, spread = np.zeros(logs.shape), factor @ few
        is_wide = 25.0 * around.max() > _SINGLE_RANGE**2
        ends = np.cumsum(counts.sum(axis=1)).tolist()
        rows = list(map(slice, [0, *ends], ends))
        averages = _wide_averages if is_wide else _averages
        plain[counts] = averages(logs[counts], factor[counts], rows, many)
    return plain, _around_modes(logs, covariance, spread), counts


def _may_count(logs: Array, variances: Array) -> Array:
    """Tell which classes may not be negligible.

    With p the softmax at the mean, and v a logit's variance around the logits' mix
    under p, a class's chance is at most ``p exp(v / 2)``.
    """
    return logs + 0.5 * variances > np.log(_NEGLIGIBLE / logs.shape[1])


def _around(proba: Array, covariance: Array) -> Array:
    """Return the covariance of the logits less their mix, made positive definite."""
    out = np.array(covariance, order="C")
    jitter = 1e-12 * (1.0 + np.einsum("nkk->n", out))
    with_mix = (out @ proba[:, :, None])[..., 0]
    with_mix -= 0.5 * (with_mix * proba).sum(axis=1, keepdims=True)
    # A little common noise changes no probability, and keeps the factor smooth.
    with_mix -= 0.01 / len(proba.T)
    out -= with_mix[:, None]
    out -= with_mix[:, :, None]
    np.einsum("nkk->nk", out)[...] += jitter[:, None]
    return out


def _averages(mean: Array, factor: Array, rows: list[slice], points: Array) -> Array:
    """Return plain averages of the softmax, for the classes of several rows in turn."""
    level, factor = np.exp(mean, dtype=points.dtype), factor.astype(points.dtype)
    totals = np.empty((2, len(mean)), points.dtype)
    for row in rows:
        terms, own = factor[row] @ points, level[row]
        np.exp(terms, out=terms)
        totals[0, row] = terms.dot(np.reciprocal(own.dot(terms)))
        np.reciprocal(terms, out=terms)
        totals[1, row] = terms.dot(np.reciprocal(own.dot(terms)))
    return level * totals.mean(axis=0) / points.shape[1]


def _wide_averages(
    mean: Array, factor: Array, rows: list[slice], points: Array
) -> Array:
    """Return :func:`_averages` where the exponentials would overflow."""
    out = np.zeros(len(mean))
    for row in rows:
        spread = factor[row] @ points
        for side in spread, -spread:
            out[row] += 0.5 * softmax(mean[row, None] + side, axis=0).mean(axis=1)
    return out


def _around_modes(mean: Array, covariance: Array, spread: Array) -> Array:
    """Return each class's log-probability, by importance sampling around its mode.

    Row k of ``tilts`` is a vector t that moves the logits' mean by ``V t``. A point
    with deviations e from there has the weight ``exp(-t'e - t'V t / 2)``.
    """
    is_single = np.abs(spread).max() < _SINGLE_RANGE and mean.min() > -_DOUBLE_RANGE
    if is_single:
        mean, covariance, spread = (
            each.astype(np.float32) for each in (mean, covariance, spread)
        )
    tilts, moves, centres, terms = _tilts(mean, covariance)
    spread = np.concatenate([spread, -spread], axis=2)
    logs = spread + np.einsum("nkk->nk", centres)[..., None]
    if is_single or np.abs(spread).max() < _DOUBLE_RANGE:
        logs -= np.log(terms @ np.exp(spread))
    else:
        for k in range(mean.shape[1]):
            logs[:, k] -= logsumexp(centres[:, k, :, None] + spread, axis=1)
    logs -= tilts @ spread  # last, or huge logits would round it away
    peak = logs.max(axis=2)
    total = peak + np.log(np.einsum("nkm->nk", np.exp(logs - peak[..., None])))
    cost = 0.5 * np.einsum("nkj,nkj->nk", tilts, moves)
    return (total - np.log(spread.shape[2]) - cost).astype(np.float64)


def _tilts(mean: Array, covariance: Array) -> tuple[Array, Array, Array, Array]:
    """Take Frank-Wolfe steps toward each class's mode.

    Return t, V t, the logits there less their largest, and their exponentials. At the
    mode ``t = e_k - p``, for p its softmax. Any t gives an unbiased estimate, so steps
    fade out as the duality gap closes.
    """
    logs, proba, identity = mean, np.exp(mean), np.eye(mean.shape[1], dtype=mean.dtype)
    # The first step heads for the same p from every class, and needs no product.
    tilts = identity - proba[:, None]
    moves = covariance - proba[:, None] @ covariance
    curvature = np.einsum("nkj,nkj->nk", tilts, moves)
    step = np.minimum(-logs / np.maximum(curvature, 1e-30), 1.0)
    entropy = -step * (proba * logs).sum(axis=1, keepdims=True)  # of p, from below
    tilts *= step[..., None]
    moves *= step[..., None]
    for steps_left in reversed(range(_MODE_STEPS + 1)):
        logs = moves + mean[:, None]
        logs -= logs.max(axis=2, keepdims=True)
        terms = np.exp(logs)
        total = np.einsum("nkj->nk", terms)
        cross = np.einsum("nkj,nkj->nk", tilts, logs) - np.einsum("nkk->nk", logs)
        gap = np.log(total) + cross - entropy
        if not (steps_left and (gap > _NEAR_MODE).any()):
            break
        proba = terms / total[..., None]
        turn = identity - proba - tilts
        change = turn @ covariance
        curvature = np.maximum(np.einsum("nkj,nkj->nk", turn, change), 1e-30)
        fading = (gap / _NEAR_MODE - 1.0).clip(0.0, 1.0)
        step = fading * (gap / curvature).clip(0.0, 1.0)
        ahead = np.log(total) - np.einsum("nkj,nkj->nk", proba, logs)
        entropy += step * (ahead - entropy)
        tilts += step[..., None] * turn
        moves += step[..., None] * change
    return tilts, moves, logs, terms
