"""How the estimate would vary over new samples, if the model's variance is wrong.

With S the inverse information and J the covariance of the total score, that is
``S J S``. For independent rows J sums the scores' squares, each over one less its
leverage (HC2). For clusters it comes from leaving each out, to first order (CR3).

A row or cluster has the share ``q = e'S H S e`` in the variance of an effect e, for H
its information. Satterthwaite's degrees of freedom are ``(sum q)^2 / sum q^2``.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._inference.scores import Parametrisation, RowScores

_FEW_EVENTS = (
    0.5  # a predictor's variance, from which its rows' scores can't be trusted
)
_MAX_STEPS = 50
_TOLERANCE = 1e-7  # of conjugate gradients' residual, which a high leverage magnifies
_LONE = 1e-9  # one less the leverage of a cluster that alone determines an effect


@dataclass(frozen=True)
class RowSandwich:
    """Sums over independent rows."""

    meat: Array
    unseen: Any  # the information of rows whose scores show no noise, or 0
    shares: Array  # the sums of q and of its square, in two rows
    moments: Array  # from `pearson_moments`

    def __add__(self, other: "RowSandwich") -> "RowSandwich":
        parts = map(operator.add, vars(self).values(), vars(other).values())
        return RowSandwich(*parts)

    @property
    def dof(self) -> Array:
        """For the intercept, each estimated column and each hyperparameter."""
        return np.maximum(self.shares[0] ** 2 / (self.shares[1] + 1e-300), 1.0)

    def excess(self, dispersion: float) -> float:
        """Return the share of the residuals' variance that is beyond this."""
        count, squares, _ = self.moments
        return 1.0 - dispersion / max(squares / count, dispersion)

    @property
    def efficiency(self) -> float:
        """What a row tells of a variance, over what one with normal noise would."""
        count, squares, fourths = self.moments
        return 2.0 / max(count * fourths / (squares**2 + 1e-300) - 1.0, 2.0)


def row_sandwich(
    model: Parametrisation,
    rows: RowScores,
    bread: Array,
    covariance: Array,
    origin: Array,
    moments: Array,
) -> RowSandwich:
    """Sum a block's rows, given the inverse information and the predictors'."""
    leverage = model.leverage(rows, covariance)
    roots = rows.own * np.sqrt(rows.copies / (1.0 - leverage))
    # A row of leverage 1 is fitted exactly. And a log-odds or log-rate with variance v
    # rests on about 1 / v events: with none, the scores are near zero by chance.
    blind = np.where(leverage > 0.5, leverage**4, 0.0)
    if not rows.likelihood.is_quadratic:  # such a row's score is Firth's term, no noise
        roots *= 1.0 - blind
    scores = rows.jacobian.pull_each(roots * rows.score)
    if not rows.likelihood.is_quadratic and rows.likelihood.is_discrete(rows.y):
        variance = np.einsum(
            "een->n", covariance[: model.n_contrasts, : model.n_contrasts]
        )
        blind = np.maximum(blind, (variance - _FEW_EVENTS).clip(0.0, 1.0))
    unseen: Any = 0.0
    if blind.any():
        unseen = rows.jacobian.gram(rows.weight * rows.own * blind * rows.information)
    shares, factor = _shares(model, rows, bread, origin), rows.weight * rows.own
    first = factor @ shares
    second = factor * rows.own**2 @ np.square(shares, out=shares)
    return RowSandwich(scores.T @ scores, unseen, np.array([first, second]), moments)


def pearson_moments(weight: Array, score: Array, information: Array) -> Array:
    """Return the sums of Pearson residuals' 0th, 2nd and 4th powers."""
    squares = score**2 / np.maximum(information, 1e-100)
    return np.array([weight.sum(), weight @ squares, weight @ squares**2])


def _shares(
    model: Parametrisation, rows: RowScores, bread: Array, origin: Array
) -> Array:
    """Return each row's q at unit weight. A softmax's contrasts are pooled."""
    first, n_contrasts = model.n_coefficients, model.n_contrasts
    columns = bread[:, :first].reshape(len(bread), n_contrasts, -1)
    effects = np.dstack([columns @ origin, columns]).reshape(len(bread), -1)
    loadings = rows.jacobian.loadings(np.hstack([effects, bread[:, first:]]))
    if len(loadings) == 1:
        return np.square(loadings[0], out=loadings[0]) * rows.information[0].T
    each = np.stack(loadings, axis=1)
    shares = np.einsum("nem,nem->nm", each, rows.information.T @ each)
    of_columns, of_parameters = np.hsplit(shares, [effects.shape[1]])
    pooled = of_columns.reshape(len(shares), n_contrasts, len(origin) + 1).sum(axis=1)
    return np.hstack([pooled, of_parameters])


class ClusterSandwich(NamedTuple):
    """The estimate's covariance under one way of clustering."""

    covariance: Array
    dof: Array
    unreplicated: Array  # rows that span the directions which one cluster determines


def cluster_sandwich(
    rows: Rows, model: Parametrisation, x: Array, bread: Array, origin: Array, way: int
) -> ClusterSandwich:
    """Sum the squared moves from leaving out each cluster.

    One with score u and information H moves the estimate by ``S z``, where
    ``(I - H S) z = u``. That matrix is singular if the cluster alone determines an
    effect, as it does its own indicator's, and no such error can be measured.
    """
    assert rows.targets.cluster is not None
    n_clusters = int(rows.targets.cluster[:, way].max()) + 1
    what, advice = (
        f"The scores of {n_clusters:,} clusters",
        "Use fewer of them or of columns.",
    )
    check_memory(what, 100.0 * n_clusters * len(x), advice)

    def total(function: Any, *arguments: Any) -> Array:
        found = rows.sum(
            partial(_by_cluster, model, x, way, partial(function, *arguments))
        )
        out = np.zeros((n_clusters, found.totals.shape[1]))
        out[found.clusters] = found.totals
        return out

    def complement(z: Array) -> Array:
        return z - total(_information_times, z @ bread)

    scores, shares = np.hsplit(
        total(_scores_and_shares, model, bread, origin), [len(x)]
    )
    count = np.count_nonzero(shares.any(axis=1))
    # Each cluster's part of a probe that its own equations can't recover.
    probe = np.sin(np.arange(1.0, len(x) + 1) ** 2) / np.sqrt(bread.diagonal())
    probe = np.tile(probe, (n_clusters, 1))
    lost = probe - _conjugate_gradients(complement, complement(probe), bread)
    size = _dots(lost @ bread, lost)
    is_lone = (size > 1e-8 * len(x)) & (
        _dots(lost @ bread, complement(lost)) < 1e-6 * size
    )
    moves = _conjugate_gradients(complement, scores, bread) @ bread
    dof = shares.sum(axis=0) ** 2 / ((shares**2).sum(axis=0) + 1e-300)
    return ClusterSandwich(
        moves.T @ moves * (1.0 - 1.0 / count),
        np.maximum(dof - 1.0, 1.0),
        (lost / np.sqrt(size + 1e-300))[is_lone[:, 0]] @ bread,
    )


def _conjugate_gradients(matrix: Any, right: Array, metric: Array) -> Array:
    """Solve each cluster's system in the inner product of S. All step in one pass."""
    z, residual, direction = np.zeros(right.shape), right, right
    size = first = _dots(residual @ metric, residual)
    is_open = size > 0
    for _ in range(_MAX_STEPS):
        if not (is_open := is_open & (size > _TOLERANCE**2 * first)).any():
            break
        image, move = matrix(direction), direction @ metric
        curvature = _dots(move, image)
        is_open &= curvature > _LONE * _dots(move, direction)
        length = is_open * size / np.where(is_open, curvature, 1.0)
        z, residual = z + length * direction, residual - length * image
        previous, size = size, _dots(residual @ metric, residual)
        direction = residual + is_open * size / (previous + 1e-300) * direction
    return z


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("gd,gd->g", left, right)[:, None]


@dataclass(frozen=True)
class _ByCluster:
    """A row of totals for each of some clusters."""

    clusters: Array
    totals: Array

    def __add__(self, other: "_ByCluster") -> "_ByCluster":
        clusters = np.union1d(self.clusters, other.clusters)
        totals = np.zeros((len(clusters), self.totals.shape[1]))
        for part in self, other:
            totals[np.searchsorted(clusters, part.clusters)] += part.totals
        return _ByCluster(clusters, totals)


def _by_cluster(
    model: Parametrisation,
    x: Array,
    way: int,
    function: Any,
    block: Block,
    targets: Targets,
) -> _ByCluster:
    rows = model.scores(x, block, targets)
    assert rows.cluster is not None
    codes = rows.cluster[:, way]
    clusters, index = np.unique(codes, return_inverse=True)
    cells, shape = (index, np.arange(len(index))), (len(clusters), len(index))
    weights = sparse.csr_array((rows.weight, cells), shape)
    return _ByCluster(clusters, weights @ function(rows, codes))


def _information_times(moves: Array, rows: RowScores, codes: Array) -> Array:
    shifts = rows.jacobian.times(moves[codes])
    return rows.jacobian.pull_each(np.einsum("efn,fn->en", rows.information, shifts))


def _scores_and_shares(
    model: Parametrisation, bread: Array, origin: Array, rows: RowScores, codes: Array
) -> Array:
    """Return the rows' scores, adjusted as the estimate's were, and then their q."""
    score = rows.score
    if model.adjustment_scale:
        covariance = rows.jacobian.covariance(bread)
        score = score + model.adjustment_scale * model.adjustment(rows, covariance)
    shares = rows.own[:, None] * _shares(model, rows, bread, origin)
    return np.hstack([rows.jacobian.pull_each(score), shares])
