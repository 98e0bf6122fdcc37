"""Many small Gaussian posteriors, solved side by side.

The matrices are too small for SIMD within one, so each lane holds a matrix of its own.
Symmetric matrices are *packed*: the lower triangle, row by row.
"""

from typing import Any, NamedTuple

import numpy as np

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._kernels.lanes import (
    LANES,
    from_lanes,
    load,
    splat,
    store,
    to_lanes,
    workspaces,
)
from sk_tempered._typing import Array


class Problems(NamedTuple):
    """Log-likelihoods of the form ``precision * (z'linear - z'gram z / 2)``."""

    gram: Array  # (n, packed)
    linear: Array  # (n, width)
    precision: Array  # (n, 1)
    prior_mean: Array  # (n, width)
    stretch: Array  # (n, 1): a factor of the prior's standard deviations


class Solutions(NamedTuple):
    """The posteriors of the problems' z."""

    mean: Array  # (n, width)
    second: Array  # (n, packed): E[zz']
    pivots: Array  # (n, width): their product is det(prior) / det(posterior)
    misfit: Array  # (n, 1): E[z'gram z - 2 z'linear]


def solve_blocks(
    problems: Problems, prior_std: Array, diagonal: bool, out: Solutions
) -> None:
    """Write the posteriors under independent normal priors to ``out``.

    A ``prior_std`` of zero pins its coordinate to the prior mean. With ``diagonal``,
    the result is the best posterior that has independent coordinates.
    """
    width, size = len(prior_std), problems.gram.shape[1]
    gram, *buffers, system, pending = workspaces(
        [size, width, 1, width, 1, width, width, 1, size + width + 1, 6 * (width + 1)]
    )
    batch = Problems(gram, *buffers[:4])
    solved = Solutions(buffers[4], gram, *buffers[5:])  # shared, to fit the L1 cache
    solve_batches(problems, prior_std, diagonal, out, batch, solved, system, pending)


@kernel
def solve_batches(
    problems: Problems,
    prior_std: Array,
    diagonal: bool,
    out: Solutions,
    batch: Problems,
    solved: Solutions,
    system: Array,
    pending: Array,
) -> None:
    """Do the work of :func:`solve_blocks`, in workspaces of ``LANES`` columns."""
    for first in range(0, len(problems.gram), LANES):
        for field in range(5):
            to_lanes(problems[field], first, batch[field])
        _whiten(batch, prior_std, system, solved.pivots)
        _invert(system, prior_std, pending, not diagonal, solved.pivots)
        _unwhiten(system, batch, prior_std, diagonal, solved)
        for field in range(4):
            from_lanes(solved[field], first, out[field])


@inline
def _packed(a: int, b: int) -> int:
    return a * (a + 1) // 2 + b if a > b else b * (b + 1) // 2 + a


@inline
def _whiten(batch: Problems, prior_std: Array, system: Array, diagonal: Array) -> None:
    """Write the posterior precision of ``(z - prior_mean) / prior_std``.

    One further row takes the gradient of the log-likelihood at the prior mean.
    """
    width, stretch = len(prior_std), load(batch.stretch, 0)
    precision = stretch * load(batch.precision, 0)
    p, last = 0, _packed(width, 0)
    for a in range(width):
        scale = precision * stretch * splat(prior_std[a])
        mean = load(batch.prior_mean, a)
        gradient = load(batch.linear, a)
        for b in range(a):
            entry = load(batch.gram, p + b)
            store(system, p + b, scale * entry * splat(prior_std[b]))
            store(system, last + b, load(system, last + b) - entry * mean)
            gradient = gradient - entry * load(batch.prior_mean, b)
        entry = load(batch.gram, p + a)
        store(diagonal, a, splat(1.0) + scale * entry * splat(prior_std[a]))
        store(system, p + a, load(diagonal, a))
        store(system, last + a, gradient - entry * mean)
        p += a + 1
    for a in range(width):
        store(
            system, last + a, precision * splat(prior_std[a]) * load(system, last + a)
        )
    store(system, _packed(width, width), splat(0.0))


@inline
def _invert(
    system: Array, prior_std: Array, pending: Array, record: bool, pivots: Array
) -> None:
    """Turn the matrix into minus its inverse, and the last row into the solution.

    This is the sweep operator, a symmetric Gauss-Jordan elimination. Each pivot is a
    rank-one update, and three are applied in one pass, because stores set the pace.
    """
    size, count = len(prior_std) + 1, np.intp(0)
    for k in range(size - 1):
        if prior_std[k] > 0.0:
            pivot = _extract(system, size, k, pending, count)
            if record:
                store(pivots, k, pivot)
            count += 1
        if count == 3 or (count > 0 and k == size - 2):
            _apply(system, size, pending, count)
            count = np.intp(0)


@inline
def _extract(system: Array, size: int, k: int, pending: Array, count: np.intp) -> Any:
    """Move column k out of the matrix, queue its update, and return its pivot.

    Update g subtracts the outer product of ``pending[g::6]`` and ``pending[g+3::6]``.
    """
    for a in range(size):
        entry = load(system, _packed(a, k))
        for g in range(count):
            entry = entry - load(pending, 6 * a + g) * load(pending, 6 * k + g + 3)
        store(pending, 6 * a + count, entry)
        store(system, _packed(a, k), splat(0.0))
    for g in range(count):
        store(pending, 6 * k + g, splat(0.0))
        store(pending, 6 * k + g + 3, splat(0.0))
    pivot = load(pending, 6 * k + count)
    store(pending, 6 * k + count, splat(-1.0))  # so the update refills row and column k
    reciprocal = splat(1.0) / pivot
    for a in range(size):
        store(pending, 6 * a + count + 3, load(pending, 6 * a + count) * reciprocal)
    return pivot


@inline
def _apply(system: Array, size: int, pending: Array, count: np.intp) -> None:
    """Subtract the ``count`` queued updates."""
    for a in range(size):
        for g in range(count, 3):
            store(pending, 6 * a + g, splat(0.0))
            store(pending, 6 * a + g + 3, splat(0.0))
        x, y, z = (
            load(pending, 6 * a + 3),
            load(pending, 6 * a + 4),
            load(pending, 6 * a + 5),
        )
        for b in range(a + 1):
            p = a * (a + 1) // 2 + b
            entry = load(system, p) - x * load(pending, 6 * b)
            entry = entry - y * load(pending, 6 * b + 1)
            store(system, p, entry - z * load(pending, 6 * b + 2))


@inline
def _unwhiten(
    system: Array, batch: Problems, prior_std: Array, diagonal: bool, solved: Solutions
) -> None:
    """Read the moments of z off the swept system."""
    width, misfit, stretch = len(prior_std), splat(0.0), load(batch.stretch, 0)
    p = 0
    for a in range(width):
        std = stretch * splat(prior_std[a])
        stretched = std * stretch
        mean = load(batch.prior_mean, a) + std * load(system, _packed(width, a))
        store(solved.mean, a, mean)
        half = splat(0.0) - mean * load(batch.linear, a)
        for b in range(a):
            other_std = splat(0.0 if diagonal else prior_std[b])
            second = mean * load(solved.mean, b) - stretched * other_std * load(
                system, p
            )
            half = half + second * load(batch.gram, p)
            store(solved.second, p, second)
            p += 1
        variance: Any = splat(0.0) - load(system, p)
        if diagonal:
            variance = splat(1.0) / load(solved.pivots, a)
        second = mean * mean + std * std * variance
        misfit = misfit + half + half + second * load(batch.gram, p)
        store(solved.second, p, second)
        p += 1
    store(solved.misfit, 0, misfit)
