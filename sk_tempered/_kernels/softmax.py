"""The expected softmax at logits ``mean + factor @ z``, over fixed points z.

Shapes: ``mean`` (rows, K); ``factor`` (rows, K, K - 1), zero on and above its diagonal;
``points`` (K - 1, M). Points are the innermost axis, so that loops vectorise.
"""

import math

import numpy as np

from sk_tempered._kernels.elementary import exp_negative
from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

_SHIFT_STEPS = 12


@inline
def _spread(factor: Array, points: Array, out: Array) -> None:
    for k in range(len(out)):
        for m in range(points.shape[1]):
            out[k, m] = 0.0
        for j in range(k):
            entry = factor[k, j]
            for m in range(points.shape[1]):
                out[k, m] += entry * points[j, m]


@inline
def _exponentiate(
    centre: Array, spread: Array, top: Array, terms: Array, total: Array
) -> None:
    """Write the largest logit, ``exp(logit - top)`` and its sum, for each point."""
    for m in range(len(top)):
        top[m], total[m] = -np.inf, 0.0
    for k in range(len(centre)):
        level = centre[k]
        for m in range(len(top)):
            logit = level + spread[k, m]
            top[m] = logit if logit > top[m] else top[m]
    for k in range(len(centre)):
        level = centre[k]
        for m in range(len(top)):
            terms[k, m] = exp_negative(abs(top[m] - level - spread[k, m]))
            total[m] += terms[k, m]


@kernel
def _shift_to_mode(
    mean: Array, factor: Array, label: int, shift: Array, centre: Array
) -> None:
    """Move ``shift`` toward the mode of ``softmax(logits(z))[label] phi(z)``.

    These are Frank-Wolfe steps on the dual problem. Any shift gives an unbiased
    estimate, so a fixed number will do, and keeps the result continuous in the input.
    """
    n_classes = len(mean)
    dual, move = np.zeros(n_classes), np.empty(n_classes)
    direction = np.empty(n_classes - 1)
    dual[label], negative_entropy = 1.0, 0.0
    for j in range(n_classes - 1):
        shift[j] = 0.0
    for k in range(n_classes):
        centre[k] = mean[k]
    for _ in range(_SHIFT_STEPS):
        top, total = -np.inf, 0.0
        for k in range(n_classes):
            top = max(top, centre[k])
        for k in range(n_classes):
            move[k] = exp_negative(top - centre[k])
            total += move[k]
        normaliser = top + math.log(total)
        gap, target_entropy, curvature = negative_entropy, 0.0, 1e-300
        for k in range(n_classes):
            gap += dual[k] * (normaliser - centre[k])
            target_entropy += move[k] / total * (centre[k] - normaliser)
            move[k] = move[k] / total - dual[k]
        for j in range(n_classes - 1):
            direction[j] = 0.0
            for k in range(j + 1, n_classes):
                direction[j] -= factor[k, j] * move[k]
            curvature += direction[j] ** 2
        step = min(1.0, max(gap, 0.0) / curvature)
        negative_entropy += step * (target_entropy - negative_entropy)
        for k in range(n_classes):
            dual[k] += step * move[k]
            for j in range(k):
                centre[k] += step * factor[k, j] * direction[j]
        for j in range(n_classes - 1):
            shift[j] += step * direction[j]


@kernel
def log_expected_softmax(mean: Array, factor: Array, points: Array, out: Array) -> None:
    """Write ``log E softmax``, by importance sampling around each class's own mode.

    A plain average would miss the tail from which an unlikely class gets its mass.
    """
    n_classes, n_points = mean.shape[1], points.shape[1]
    spread, terms = np.empty((n_classes, n_points)), np.empty((n_classes, n_points))
    top, total, logs = np.empty(n_points), np.empty(n_points), np.empty(n_points)
    shift, centre = np.empty(n_classes - 1), np.empty(n_classes)
    for i in range(len(mean)):
        _spread(factor[i], points, spread)
        for k in range(n_classes):
            _shift_to_mode(mean[i], factor[i], k, shift, centre)
            _exponentiate(centre, spread, top, terms, total)
            for m in range(n_points):
                logs[m] = centre[k] + spread[k, m] - top[m]
            for j in range(n_classes - 1):
                along = shift[j]
                for m in range(n_points):
                    logs[m] -= along * (points[j, m] + 0.5 * along)
            peak, summed = -np.inf, 0.0
            for m in range(n_points):
                peak = max(peak, logs[m])
            for m in range(n_points):
                summed += exp_negative(peak - logs[m]) / total[m]
            out[i, k] = peak + math.log(summed / n_points)
