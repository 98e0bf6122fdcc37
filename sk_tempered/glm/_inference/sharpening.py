"""The factor on the mean that calibrates a classifier with more parameters than rows.

Any labels can then be separated, so the rows can't show the likelihood how far apart
the classes lie, and even the exact posterior may give the right class too little. Rows
that are left out do show it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.per_row import is_diagonal
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._likelihoods.logistic import Logistic
from sk_tempered.glm._likelihoods.softmax import Softmax
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.glm._result import Fit, Result

_STEP = 0.35  # in the factor's logarithm, whose prior is half of a standard normal
_MOST_LOGITS = 50_000


def needs_sharpening(fit: Fit, choice: PriorChoice) -> bool:
    """Tell whether such a classifier's prior was all left to the model."""
    return (
        isinstance(fit.likelihood, Logistic | Softmax)
        and fit.mixed is None
        and fit.posterior._location.size > fit.columns.n_distinct
        and choice.is_robust
        and bool(choice.is_learned.all())
    )


def sharpened(result: Result, alpha: float) -> tuple[Fit, Array]:
    """Return the fit with its mean multiplied, and the scored rows' log-densities."""
    fit, targets = result.fit, result.rows.targets
    moments = result.rows.map(partial(_left_out, fit, alpha)).T
    if (n_classes := fit.likelihood.n_outputs) > 1:  # whose probabilities cost much
        order = np.random.default_rng(0).permutation(np.flatnonzero(targets.weight))
        some = order[: _MOST_LOGITS // n_classes]
        moments, targets = moments[..., some], targets.take(some)
    mean, covariance = moments[0], moments[1:].swapaxes(0, 1)

    def densities(log_factor: float) -> Array:
        predictors = math.exp(log_factor) * mean + targets.offset
        logs = fit.likelihood.log_probabilities(predictors, covariance)
        return logs[np.arange(len(logs)), targets.y]

    best = _first_peak(lambda t: targets.weight @ densities(t) - 0.5 * t**2)
    location = math.exp(best) * fit.posterior._location
    posterior = replace(fit.posterior, _location=location)
    return replace(fit, posterior=posterior), densities(best)


def _left_out(fit: Fit, alpha: float, block: Block, targets: Targets) -> Array:
    """Return each row's predictors less one copy's site: (n, K, mean and covariance).

    A narrow family doesn't learn how little the row itself leaves to be known, so its
    variances already stand for those without the row.
    """
    counted, posterior = targets.weight > 0, fit.posterior
    mean = block.times(posterior._location) * counted
    covariance = posterior._spread.of_predictors(block) * counted
    _, slope, curvature = fit.likelihood.expectations(
        targets.y, mean + targets.offset, covariance
    )
    weight, covariance = alpha * targets.weight_of_one, covariance.T
    if FAMILIES[fit.family].is_dense:
        rest = np.eye(len(mean)) - covariance @ (weight * curvature).T
        covariance = np.linalg.solve(rest, covariance)
    covariance, slope = covariance.T, weight * slope
    if is_diagonal(covariance):
        mean = mean - covariance[:, 0] * slope
    else:
        mean = mean - np.einsum("jkn,kn->jn", covariance, slope)
    return np.concatenate([mean[None], covariance.swapaxes(0, 1)]).T


def _first_peak(function: Callable[[float], float]) -> float:
    """Step up from zero until the function falls, and interpolate by a parabola."""
    values = [function(0.0), function(_STEP)]
    while len(values) < 3 or values[-1] > values[-2]:
        values.append(function(len(values) * _STEP))
    before, middle, after = values[-3:]
    if (bend := 2.0 * middle - before - after) <= 0:
        return 0.0
    return _STEP * max(len(values) - 2 + 0.5 * (after - before) / bend, 0.0)
