"""The table of very many rows, none of which matters alone, in one light pass.

One step from the optimum of the fit's sites is then enough, and the rows' leverages,
which cost most of a pass, give way to their mean. For C the correlation matrix of the
covariance S, a row's ``z'S z`` is at most ``sum(z_j² S_jj)`` times C's largest
eigenvalue. That tells cheaply whether any row is too influential for this.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._inference.firth import Firth, Solution
from sk_tempered.glm._inference.sandwich import RowSandwich
from sk_tempered.glm._inference.scores import Parametrisation

_MAX_LEVERAGE = 0.02
_MAX_VARIANCE = 0.1  # of a predictor, unless the likelihood is quadratic
_MOVE = 0.04  # the most that the step may then move one


def solve_tall(firth: Firth, x: Array, information: Array) -> Solution | None:
    """Take one step from the optimum of the rows' sites, if that is enough."""
    model, targets = firth.model, firth.rows.targets
    is_plain = len(x) == len(model.basis) and not firth.penalty.precision.any()
    if not (
        is_plain
        and np.isin(targets.weight_of_one, (0.0, 1.0)).all()
        and model.are_counts
    ):
        return None
    bread = np.linalg.inv(information)
    sds = np.sqrt(bread.diagonal())
    bound = sds**2 * np.linalg.eigvalsh(bread / np.outer(sds, sds))[-1]
    variance, curvature = firth.rows.map(partial(_bounds, model, x, bound)).T
    leverage = (variance * curvature).max()
    is_linear = model.likelihood.is_quadratic or variance.max() < _MAX_VARIANCE
    if not (is_linear and leverage < _MAX_LEVERAGE):
        return None
    typical = len(x) / (targets.weight @ curvature)
    sums = firth.rows.sum(partial(_sums, model, x, typical))
    if not model.likelihood.is_quadratic:  # the fit's information is a shrunk mean's
        bread, sums = np.linalg.inv(sums[: len(x)]), sums[len(x) :]
    meat, (score, adjustment), (pearson, fourths) = sums[:-4], sums[-4:-2], sums[-2:, 0]
    n_rows, dispersion, dof = targets.weight.sum(), 1.0, np.inf
    if firth.has_free_scale:
        dispersion = max(pearson / (dof := n_rows - len(x)), 1e-100)
    # No row has more of an effect's variance than its leverage.
    shares = np.outer([1.0, leverage], np.ones(1 + len(x)))
    moments = np.array([n_rows, pearson, fourths])
    sandwich = RowSandwich(meat / (1.0 - len(x) / n_rows), 0.0, shares, moments)
    step = bread @ (slope := score + dispersion * adjustment)
    if not (model.likelihood.is_quadratic or step @ slope * variance.max() < _MOVE**2):
        return None
    return Solution(x + step, bread, dispersion, dof, n_rows, sandwich, True)


def _predictor(
    model: Parametrisation, x: Array, block: Block, targets: Targets
) -> Array:
    return (block.times((model.expansion @ x)[None]) + targets.offset) * (
        targets.weight > 0
    )


def _bounds(
    model: Parametrisation, x: Array, bound: Array, block: Block, targets: Targets
) -> Array:
    """Return each row's most variance, and its information, as two columns."""
    variance = block.squares_times((model.expansion @ bound)[None])[0]
    predictor = _predictor(model, x, block, targets)
    information = model.likelihood.scores(targets.y, predictor).information[0, 0]
    return np.column_stack([variance * (targets.weight > 0), information])


def _sums(
    model: Parametrisation, x: Array, variance: float, block: Block, targets: Targets
) -> Array:
    """Stack any new information, the meat, the score, Firth's term and two moments."""
    y, weight, likelihood = targets.y, targets.weight, model.likelihood
    predictor = _predictor(model, x, block, targets)
    _, (score,), ((information,),) = likelihood.scores(y, predictor)
    (adjustment,) = likelihood.bias_adjustment(
        y, predictor, np.full((1, 1, 1), variance)
    )
    pulls = [
        block.transposed_times(weight * each[None]) for each in (score, adjustment)
    ]
    squares = score**2 / np.maximum(information, 1e-100)
    moments = np.outer([weight @ squares, weight @ squares**2], np.ones(model.width))
    per_row = [score**2] if likelihood.is_quadratic else [information, score**2]
    grams = [block.gram(weight * each)[model.basis] for each in per_row]
    return np.vstack([*grams, *pulls, moments])[:, model.basis]
