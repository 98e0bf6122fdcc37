"""What leaving out each cluster would do to the estimate, to first order (CR3).

A cluster with score u and curvature H moves it by ``S x``, where ``(I - H S) x = u``.
If that cluster alone determines a coefficient, u is only the prior's pull, and the move
is the whole estimate. So such an effect is never significant.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._inference.scores import UnderQ

_MAX_STEPS = 50
_POWER_STEPS = 5
_TOLERANCE = 1e-7  # of the residual, which a leverage near 1 magnifies


def cluster_scores(under_q: UnderQ, rows: Rows) -> Array:
    """Return u for each cluster, as (G, K, D)."""
    assert rows.targets.cluster is not None
    n_clusters = int(rows.targets.cluster.max()) + 1
    check_memory(
        f"The scores of {n_clusters:,} clusters",
        80.0 * n_clusters * under_q.mean.size,
        "Use fewer columns or larger clusters.",
    )
    return rows.sum(partial(_by_cluster, under_q, None)).totals


def left_out(under_q: UnderQ, rows: Rows, scores: Array, covariance: Array) -> Array:
    """Return x for each cluster, by conjugate gradients in the inner product of S.

    All clusters step together, in one pass, and none needs its matrix H.
    """
    moves = partial(_moves, covariance)
    x, residual, direction = np.zeros(scores.shape), scores, scores
    size = first = _dots(residual, moves(residual))
    for _ in range(_MAX_STEPS):
        if not (is_open := size > _TOLERANCE**2 * first).any():
            break
        move = moves(direction)
        image = direction - rows.sum(partial(_by_cluster, under_q, move)).totals
        least = 1e-12 * _dots(move, direction) + 1e-300
        length = is_open * size / np.maximum(_dots(move, image), least)
        x, residual = x + length * direction, residual - length * image
        previous, size = size, _dots(residual, moves(residual))
        direction = residual + is_open * size / (previous + 1e-300) * direction
    return x


def largest_leverage(under_q: UnderQ, rows: Rows, covariance: Array) -> float:
    """Return the greatest share of any effect's information that one cluster holds.

    That is the top eigenvalue of ``H S``. Power steps find it quickly if it is near 1,
    since the others are near one over the number of clusters.
    """
    assert rows.targets.cluster is not None
    start = np.sin(np.arange(1.0, len(covariance) + 1) ** 2)
    start = (start / np.sqrt(covariance.diagonal())).reshape(under_q.mean.shape)
    vectors = np.tile(start, (rows.targets.cluster.max() + 1, 1, 1))
    for _ in range(_POWER_STEPS):
        move = _moves(covariance, vectors)
        image = rows.sum(partial(_by_cluster, under_q, move)).totals
        size = _dots(move, vectors) + 1e-300
        leverage, vectors = _dots(move, image) / size, image / np.sqrt(size)
    return float(leverage.max())


def _moves(covariance: Array, vectors: Array) -> Array:
    return (vectors.reshape(len(vectors), -1) @ covariance).reshape(vectors.shape)


def _dots(left: Array, right: Array) -> Array:
    return (left * right).sum(axis=(1, 2), keepdims=True)


@dataclass(frozen=True)
class _ByCluster:
    """A (K, D) total for each of some clusters."""

    clusters: Array
    totals: Array

    def __add__(self, other: "_ByCluster") -> "_ByCluster":
        clusters = np.union1d(self.clusters, other.clusters)
        totals = np.zeros((len(clusters), *self.totals.shape[1:]))
        for part in self, other:
            totals[np.searchsorted(clusters, part.clusters)] += part.totals
        return _ByCluster(clusters, totals)


def _by_cluster(
    under_q: UnderQ, moves: Array | None, block: Block, targets: Targets
) -> _ByCluster:
    """Return each cluster's score or, given its move, its curvature times that."""
    assert targets.cluster is not None
    _, per_row, curvature = under_q(block, targets)
    clusters, index = np.unique(targets.cluster, return_inverse=True)
    if moves is not None:
        shifts = [block.paired(each, index) for each in moves[clusters].swapaxes(0, 1)]
        per_row = np.einsum("jkn,kn->jn", curvature, shifts)
    cells = index, np.arange(len(index))
    totals = [
        block.transposed_times(sparse.csr_array((values, cells)))
        for values in under_q.alpha * targets.weight * per_row
    ]
    return _ByCluster(clusters, np.stack(totals, axis=1))
