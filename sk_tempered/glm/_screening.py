"""Finding the pairs of columns that a fit of their separate effects leaves out."""

from dataclasses import replace
from typing import Any

import numpy as np

from sk_tempered._table import Table
from sk_tempered._terms.flexible import MAX_PARAMETERS, main_effects, margin
from sk_tempered._terms.model import Terms
from sk_tempered._terms.pair import Surface
from sk_tempered._typing import Array
from sk_tempered.glm._data.per_row import diagonals
from sk_tempered.glm._data.rows import LocalRows
from sk_tempered.glm._result import Result

_MAX_PAIRS = 10
_MAX_WIDTH = 100  # of one surface


def with_found_pairs(
    terms: Terms, table: Table, weights: Array, result: Result, alpha: float
) -> Terms:
    """Add a surface for each pair whose evidence outweighs the number of pairs."""
    margins = [margin(term, table, weights) for term in main_effects(terms).values()]
    margins = [each for each in margins if 0 < each.width <= _MAX_WIDTH]
    if len(margins) < 2:
        return terms
    widths = np.array([each.width for each in margins])
    A = np.hstack([each.matrix(table) for each in margins])
    A[weights == 0] = 0.0
    gains: Any = 0.0
    for score, curvature in zip(*(alpha * _derivatives(result)), strict=True):
        tau = 20.0 / curvature.sum()
        U, V = (A.T * score) @ A, tau * (A.T**2 * curvature) @ A**2
        gains += (tau * U**2 / (1.0 + V) - np.log1p(V)) / 2
    starts = np.cumsum(widths) - widths
    gains = np.add.reduceat(np.add.reduceat(gains, starts), starts, axis=1)
    first, second = np.triu_indices(len(margins), 1)
    sizes = widths[first] * widths[second]
    gains = np.where(sizes <= _MAX_WIDTH, gains[first, second], 0.0)
    best = np.argsort(-gains)[:_MAX_PAIRS]
    room = MAX_PARAMETERS // result.fit.likelihood.n_outputs - terms.width
    best = best[(gains[best] > np.log(len(gains) + 1)) & (sizes[best].cumsum() < room)]
    found = [Surface(margins[first[k]], margins[second[k]], True) for k in best]
    return replace(terms, fixed=[*terms.fixed, *found]) if found else terms


def _derivatives(result: Result) -> Array:
    """Return the rows' weighted scores and curvatures under q, each as (K, n)."""
    fit, rows = result.fit, result.rows
    assert isinstance(rows, LocalRows)
    targets, parts = rows.targets, []
    offset = np.broadcast_to(targets.offset, len(targets.y))
    for span, mean, covariance in fit.posterior._predictors(rows.X):
        mean = np.where(targets.weight[span] > 0, mean + offset[span], 0.0)
        covariance = np.where(targets.weight[span] > 0, covariance, 0.0)
        found = fit.likelihood.expectations(targets.y[span], mean, covariance)
        parts.append([found.gradient, diagonals(found.curvature)])
    return targets.weight * np.concatenate(parts, axis=-1)
