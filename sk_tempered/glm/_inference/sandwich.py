"""How the estimate would vary over new samples, if the model is wrong.

With H the rows' curvature, J the covariance of their total score (both tempered) and P
the prior's precision, the robust covariance is ``S (J + P) S`` for ``S = (H + P)^-1``.
Under a right model at alpha = 1, J is H and this is the posterior's own.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.per_row import diagonals
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._elbo.sums import BlockSums
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._gaussian.families import Diagonal, Family, Full
from sk_tempered.glm._inference.jackknife import (
    cluster_scores,
    largest_leverage,
    left_out,
)
from sk_tempered.glm._inference.loo import HIGH_LEVERAGE
from sk_tempered.glm._inference.scores import UnderQ

#: Up to this many parameters, the narrower families can afford whole matrices.
MAX_DENSE_SIZE = 256
_MAX_LEVERAGE = 1.0 - 1e-6
_FEW_EVENTS = 0.5  # a predictor's variance, from which the model's own noise is added
_CONCENTRATED = 0.9  # a cluster's leverage
_SWAMPED = 4.0  # the jackknife's variance over that of the plain scores


class Sandwich(NamedTuple):
    """What the rows' scores say of the fit."""

    covariance: Array | None  # the robust one, as (KD, KD), if it can be afforded
    alpha: float  # the power at which q's average variance is the sampling variance
    is_concentrated: bool  # whether single clusters all but determine some effects


def sandwich(fit: Evaluation, rows: Rows) -> Sandwich:
    """Compare the rows' scores with their curvature."""
    alpha, shape = fit.objective.alpha, fit.point.mean.shape
    family: Family = fit.family
    curvature, bread, of_rows = fit.sums.curvature, fit.covariance, fit.of_rows
    if not family.is_dense:
        family = Full() if fit.point.mean.size <= MAX_DENSE_SIZE else Diagonal()
        sums = BlockSums(fit.likelihood, alpha, fit.point.mean, fit.of_rows, family)
        curvature = rows.sum(sums).curvature
        bread = _inverse(family, curvature, fit.prior_precision)
        of_rows = family.covariance(bread, shape)
    under_q = UnderQ(fit.likelihood, alpha, fit.point.mean, fit.of_rows, family)
    totals = rows.sum(partial(_row_totals, under_q, family, of_rows))
    meat = totals.meat
    expected, seen = np.vdot(bread, curvature), np.vdot(bread, meat)
    is_concentrated = False
    if rows.targets.cluster is not None:
        if family.is_dense:  # a leverage near 1 would magnify the solver's last error
            optimum = fit.point.mean + family.apply(bread, fit.gradient.mean)
            under_q = replace(under_q, mean=optimum)
        scores = cluster_scores(under_q, rows)
        meat = _outer_sum(family, scores, rows.targets)
        seen = np.vdot(bread, meat)
        if family.is_dense:
            moves = left_out(under_q, rows, scores, bread)
            meat = _outer_sum(family, moves, rows.targets)
            is_concentrated = largest_leverage(under_q, rows, bread) > _CONCENTRATED
            if not (is_concentrated and np.vdot(bread, meat) > _SWAMPED * seen):
                seen = np.vdot(bread, meat)
    meat = meat + totals.unseen + family.from_diagonal(fit.prior_precision)
    return Sandwich(
        family.sandwich(bread, meat) if family.is_dense else None,
        float(alpha * expected / max(seen, alpha * expected, 1e-300)) or 1.0,
        is_concentrated,
    )


def _outer_sum(family: Family, scores: Array, targets: Targets) -> Array:
    """Sum the clusters' outer products, with the jackknife's factor."""
    flat = scores.reshape(len(scores), -1)
    total = flat.T @ flat if family.is_dense else (scores**2).sum(axis=0)
    return total * (1.0 - 1.0 / targets.n_clusters)


def _inverse(family: Family, curvature: Array, prior_precision: Array) -> Array:
    # The slack keeps exactly collinear columns from failing under a flat prior.
    slack = 1e-13 * family.diagonal(curvature, prior_precision.shape)
    return family.invert(curvature + family.from_diagonal(prior_precision + slack))[0]


@dataclass(frozen=True)
class _Totals:
    """Sums over rows, with matrices in the family's form."""

    meat: Array
    unseen: Any  # the curvature of rows with too few events near them, or 0

    def __add__(self, other: "_Totals") -> "_Totals":
        return _Totals(*map(operator.add, vars(self).values(), vars(other).values()))


def _row_totals(
    under_q: UnderQ,
    family: Family,
    bread: PredictorCovariance,
    block: Block,
    targets: Targets,
) -> _Totals:
    """Sum the scores' outer products, each over one less its leverage (HC2).

    A row whose leverage is near 1 is fitted exactly, and its score shows no noise.
    There the model's own variance takes over.
    """
    _, gradient, curvature = under_q(block, targets)
    own = under_q.alpha * targets.weight_of_one
    covariance = bread.of_predictors(block)
    leverage = own * np.einsum("jkn,jkn->n", curvature, covariance)
    leverage /= max(len(gradient) - 1, 1)
    rest = 1.0 - np.minimum(
        leverage, _MAX_LEVERAGE if family.is_dense else HIGH_LEVERAGE
    )
    squares = family.outer(gradient) / rest + (1.0 - rest) ** 4 * curvature
    meat = family.curvature(block, under_q.alpha * targets.weight * own * squares)
    is_linked = family.is_dense and not under_q.likelihood.is_quadratic
    vague = _vague_part(curvature, covariance) if is_linked else np.zeros(1)
    unseen: Any = 0.0
    if vague.any():
        unseen = family.curvature(block, under_q.alpha * targets.weight * vague)
    return _Totals(meat, unseen)


def _vague_part(curvature: Array, covariance: Array) -> Array:
    """Return the part of each row's curvature that the scores are unlikely to show.

    A log-odds or log-rate with variance v rests on about 1 / v events. With none, as in
    a level whose outcomes are all alike, the scores are near zero by chance.
    """
    if len(curvature) == 1:
        return curvature * (covariance - _FEW_EVENTS).clip(0.0, 1.0)
    # A softmax's curvature is a sum over the pairs of classes.
    own = diagonals(covariance)
    part = curvature * (own + own[:, None] - 2.0 * covariance - _FEW_EVENTS).clip(0, 1)
    np.einsum("kkn->kn", part)[...] = -part.sum(axis=1)
    return part
