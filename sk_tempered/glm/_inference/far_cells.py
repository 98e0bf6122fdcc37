"""Finding the columns whose few far cells overrule all the other rows.

One code of 99999 on the wrong side can hold a coefficient at zero with a tiny sd, and
nothing in the posterior shows it.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.columns import Columns
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._likelihoods.base import Likelihood

_MOST_TESTED = 10
DOMINANCE = 16.0  # of the far cells' curvature over that of the other rows
LEAST_Z = 5.0


def overruled_columns(
    fit: Evaluation, rows: Rows, columns: Columns, coordinates: Coordinates
) -> list[int]:
    """Return columns that far cells determine, where the rest fail a score test."""
    if columns.cap is None or np.isinf(columns.cap).all():
        return []
    n_columns, mean = len(columns.cap), fit.point.mean
    sizes = np.sqrt(columns.moments.variance) / coordinates.unit
    sizes = np.append(sizes, [1.0] * coordinates.has_intercept)
    curvatures = fit.family.diagonal(fit.sums.curvature, mean.shape).sum(axis=0)
    # Without far cells, this is about the rows' total curvature for every column.
    totals = curvatures / np.where(sizes > 0, sizes, np.nan) ** 2
    excess = np.where(np.isinf(columns.cap), 0.0, totals[:n_columns])
    suspects = np.argsort(-excess)[:_MOST_TESTED]
    usual = np.nanquantile(totals, 0.25, method="lower")
    suspects = suspects[excess[suspects] > DOMINANCE * usual]
    if not len(suspects):
        return []
    caps = (columns.cap / coordinates.unit)[suspects]
    score, variance = rows.sum(
        partial(_near_scores, fit.likelihood, mean, suspects, caps)
    )
    return sorted(suspects[(score**2 > LEAST_Z**2 * variance).any(axis=0)].tolist())


def _near_scores(
    likelihood: Likelihood,
    mean: Array,
    suspects: Array,
    caps: Array,
    block: Block,
    targets: Targets,
) -> Array:
    """Return each suspect's score over its near cells, and the score's variance."""
    values = block.columns(suspects)
    values = values * (np.abs(values) < caps)
    predictors = (block.times(mean) + targets.offset) * (targets.weight > 0)
    certain = np.zeros((len(mean), *predictors.shape))
    _, gradient, curvature = likelihood.expectations(targets.y, predictors, certain)
    information = (targets.weight * curvature.diagonal().T) @ values**2
    return np.array([(targets.weight * gradient) @ values, information])
