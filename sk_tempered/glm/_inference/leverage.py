"""Finding the columns whose few outlying cells outweigh all the other rows.

One code of 99999 on the wrong side can hold a coefficient at zero with a tiny sd, and
nothing in the posterior shows it.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.per_row import diagonals
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._result import Fit

_MOST_TESTED = 10
_DOMINANCE = 16.0  # of the outliers' curvature over that of the other rows
_LEAST_Z = 5.0


def dominated_columns(fit: Fit, rows: Rows) -> list[int]:
    """Return columns that outliers determine, where the rest fail a score test."""
    cap, unit = fit.columns.cap, fit.coordinates.unit
    if cap is None or np.isinf(cap).all() or fit.subspace is not None:
        return []
    variances = fit.posterior._spread.variances()[:, : len(cap)]
    precision = fit.prior.precision()[: len(cap)]
    if len(variances) > 1 and fit.family == "full":  # less what all classes share
        variances = np.maximum(variances - 1.0 / (len(variances) * precision), 0.0)
    learned = np.max(1.0 / (variances + 1e-100) - precision, axis=0)
    # Without outliers, the rows can tell a coefficient no more than this.
    usual = rows.sum(partial(_curvature, fit)) * fit.columns.moments.variance / unit**2
    excess = np.where(np.isfinite(cap), learned / (usual + 1e-100), 0.0)
    suspects = np.argsort(-excess)[:_MOST_TESTED]
    suspects = suspects[excess[suspects] > _DOMINANCE]
    if not len(suspects):
        return []
    caps = (cap / unit)[suspects]
    score, variance = rows.sum(partial(_inlier_scores, fit, suspects, caps))
    return sorted(suspects[(score**2 > _LEAST_Z**2 * variance).any(axis=0)].tolist())


def _derivatives(fit: Fit, block: Block, targets: Targets) -> tuple[Array, Array]:
    """Return the rows' weighted scores and curvatures at the mean, each as (K, n)."""
    predictors = block.times(fit.posterior._location) + targets.offset
    predictors = predictors * (targets.weight > 0)
    # A kink has no curvature, so the rows get a little variance.
    variance = np.full_like(
        predictors[:, None], 0.01 * fit.likelihood.predictor_unit**2
    )
    _, gradient, curvature = fit.likelihood.expectations(
        targets.y, predictors, variance
    )
    return targets.weight * gradient, targets.weight * diagonals(curvature)


def _curvature(fit: Fit, block: Block, targets: Targets) -> float:
    return _derivatives(fit, block, targets)[1].sum(axis=1).max()


def _inlier_scores(
    fit: Fit, suspects: Array, caps: Array, block: Block, targets: Targets
) -> Array:
    """Return each suspect's score without its outliers, and the score's variance."""
    values = block.columns(suspects)
    values = values * (np.abs(values) < caps)
    gradient, curvature = _derivatives(fit, block, targets)
    return np.array([gradient @ values, curvature @ values**2])
