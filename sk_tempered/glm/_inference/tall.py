"""The table of very many rows, in one light pass.

One step from the optimum of the fit's sites is then enough, and only a few rows need
their leverage, which costs most of a pass. For C the correlation matrix of the
covariance S, a row's ``z'S z`` is at most ``sum(z_j² S_jj)`` times C's largest
eigenvalue. That tells cheaply which rows those may be.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._inference.firth import Firth, Solution
from sk_tempered.glm._inference.sandwich import (
    RowSandwich,
    pearson_moments,
    row_sandwich,
)
from sk_tempered.glm._inference.scores import Parametrisation

_LIGHT = 0.005  # the leverage below which a row's variance is taken as the usual one
_WIDE = 0.15  # a predictor's variance that one step can't deal with
_MOVE = 0.05  # the most that the step may move a predictor


@dataclass(frozen=True)
class _Sums:
    information: Any  # or 0, where it doesn't depend on the estimate
    sandwich: RowSandwich  # with the shares of the rows that are not light
    pulls: Array  # the score, and Firth's term
    n_wide: int
    widest: list[float]  # for each block, a bound on its predictors' variances

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(operator.add, vars(self).values(), vars(other).values()))


def solve_tall(firth: Firth, x: Array, information: Array) -> Solution | None:
    """Take one step from the optimum of the rows' sites, if that is enough."""
    model, rows, targets = firth.model, firth.rows, firth.rows.targets
    is_plain = len(x) == len(model.basis) and not firth.penalty.precision.any()
    is_counted = model.are_counts and np.isin(targets.weight_of_one, (0.0, 1.0)).all()
    if not (is_plain and is_counted):
        return None
    bread, n_rows = np.linalg.inv(information), targets.weight.sum()
    sds, effects = np.sqrt(bread.diagonal()), np.c_[firth.origin, np.eye(len(x))]
    bound = sds**2 * np.linalg.eigvalsh(bread / np.outer(sds, sds))[-1]
    usual = len(x) / n_rows
    sums = rows.sum(partial(_sums, model, x, bread, firth.origin, bound, usual))
    if sums.n_wide:
        return None
    # No light row has more of an effect's variance than its leverage.
    totals = (effects * (bread @ effects)).sum(axis=0)
    shares = np.array([totals, sums.sandwich.shares[1] + _LIGHT * totals**2])
    dispersion, dof = 1.0, np.inf
    if firth.has_free_scale:
        dispersion = max(sums.sandwich.moments[1] / (dof := n_rows - len(x)), 1e-100)
    if not model.likelihood.is_quadratic:  # the fit's information is a shrunk mean's
        bread = np.linalg.inv(sums.information)
        # Firth's term rested on the old sds: it is off by their change, in errors.
        if abs(np.sqrt(bread.diagonal()) - sds).max() > _MOVE / 2:
            return None
    step = bread @ ([1.0, dispersion] @ sums.pulls)
    farthest = max(sums.widest) * (step @ information @ step)
    if not (model.likelihood.is_quadratic or farthest < _MOVE**2):
        moves, curvature = rows.map(partial(_moves, model, x, step)).T
        # Where a row is nearly certain, its move changes little.
        usual = np.average(curvature, weights=targets.weight)
        if (moves * np.minimum(curvature / usual, 1.0)).max() > _MOVE:
            return None
    sandwich = replace(sums.sandwich, shares=shares)
    measured = dispersion, dof, n_rows, sandwich
    return Solution(x + step, bread, *measured, sums.pulls[1], True)


def _times(model: Parametrisation, x: Array, block: Block, targets: Targets) -> Array:
    return block.times((model.expansion @ x)[None]) * (targets.weight > 0)


def _moves(
    model: Parametrisation, x: Array, step: Array, block: Block, targets: Targets
) -> Array:
    """Return how far each row's predictor moves, and its information."""
    predictor = _times(model, x, block, targets) + targets.offset * (targets.weight > 0)
    information = model.likelihood.scores(targets.y, predictor).information[0, 0]
    return np.column_stack([abs(_times(model, step, block, targets)[0]), information])


def _sums(
    model: Parametrisation,
    x: Array,
    bread: Array,
    origin: Array,
    bound: Array,
    usual_leverage: float,
    block: Block,
    targets: Targets,
) -> _Sums:
    """Sum a block, whose rows that may not be light are summed as any table's are."""
    y, weight, likelihood = targets.y, targets.weight, model.likelihood
    block = block.roughly()
    predictor = _times(model, x, block, targets) + targets.offset * (weight > 0)
    _, (score,), ((information,),) = likelihood.scores(y, predictor)
    most = block.squares_times((model.expansion @ bound)[None])[0] * (weight > 0)
    usual = usual_leverage * weight.sum() / (weight @ information + 1e-300)
    variance, size = np.minimum(most, usual), information
    if not likelihood.is_quadratic:
        size = np.maximum(size, _LIGHT / _WIDE)
    exact = np.flatnonzero(most * size > _LIGHT)
    rows = model.scores(x, block.take(exact), targets.take(exact))
    covariance = rows.jacobian.covariance(bread)
    variance[exact] = covariance[0, 0]
    moments = pearson_moments(weight, score, information)
    sandwich = row_sandwich(model, rows, bread, covariance, origin, moments)

    def gram(per_row: Array) -> Array:
        return block.gram(weight * per_row)[np.ix_(model.basis, model.basis)]

    squares = score**2 / (1.0 - np.minimum(variance * information, _LIGHT))
    squares[exact] = 0.0
    (adjustment,) = likelihood.bias_adjustment(y, predictor, variance[None, None])
    pulls = [block.transposed_times(weight * a[None])[0] for a in (score, adjustment)]
    return _Sums(
        0.0 if likelihood.is_quadratic else gram(information),
        replace(sandwich, meat=sandwich.meat + gram(squares)),
        np.array(pulls)[:, model.basis],
        0 if likelihood.is_quadratic else int(np.sum(variance > _WIDE)),
        [most.max()],
    )
