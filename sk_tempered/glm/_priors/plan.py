"""From the user's choice of prior and the columns, to coordinates and a prior."""

import math
from typing import Any

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior, Scales
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.glm._priors.scales import SharedScale, StudentScales

# All three are in units of the predictor.
WEAK_STD = 2.5  # for one unit of a column
_INTERCEPT_STD = 10.0
_TYPICAL_PREDICTOR_STD = 10.0  # of all learned columns together, under the hyperprior


def plan_coordinates(
    choice: PriorChoice, columns: Columns, centred: bool
) -> Coordinates:
    """Choose coordinates in which the columns' priors are as alike as they can be."""
    centre = columns.moments.mean
    if choice.is_robust:  # a constant column shows no unit, so its size stands in
        unit = np.where(columns.unit > 0, columns.unit, np.maximum(np.abs(centre), 1.0))
    elif choice.is_learned.all():
        unit = np.ones(len(centre))
    else:
        unit = choice.std.max() / choice.std
    return Coordinates(centre * centred, unit, centred)


def plan_prior(
    choice: PriorChoice,
    columns: Columns,
    coordinates: Coordinates,
    likelihood: Likelihood,
    alpha: float,
    intercept: tuple[float, float],
) -> Prior:
    """Return the prior at its start. ``intercept`` holds its mean and sd, if any."""
    unit, learned = likelihood.predictor_unit, choice.is_learned
    if choice.is_robust:
        std = np.where(choice.is_weak, WEAK_STD * unit, choice.std * coordinates.unit)
    else:
        std = np.full(len(learned), choice.std.max(initial=0.0))
    sizes = (columns.moments.rms(coordinates.has_intercept) / coordinates.unit)[learned]
    sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
    scales, groups = choice.scales, None
    if learned.any():
        groups = np.unique(choice.groups[learned], return_inverse=True)[1]
        if scales is None and choice.is_robust:
            groups = _tellable(groups, columns.n_distinct - np.count_nonzero(~learned))
            scales = _robust_scales(sizes, likelihood, groups)
        elif scales is None:
            scales = _plain_scale(sizes, likelihood, alpha * columns.moments.weight)
        if np.array_equal(groups, np.arange(len(groups))):
            groups = None
    if not coordinates.has_intercept:
        return Prior(np.zeros(len(std)), std, scales, groups)
    mean = np.append(np.zeros(len(std)), intercept[0])
    return Prior(mean, np.append(std, intercept[1]), scales, groups)


def _tellable(groups: Array, n_rows: int) -> Array:
    """Join the single columns' groups, if the rows can't tell each one's sd."""
    sizes = np.bincount(groups)
    if len(sizes) <= n_rows:
        return groups
    return np.unique(np.where(sizes[groups] > 1, groups, -1), return_inverse=True)[1]


def plan_intercept(
    intercept_scale: Any, choice: PriorChoice, target: Moments, unit: float
) -> tuple[float, float]:
    """Return the mean and sd of the intercept's prior. ``"auto"`` is for a real y."""
    if intercept_scale != "auto":
        return 0.0, float(intercept_scale)
    if choice.is_robust:
        return float(target.mean), _INTERCEPT_STD * unit
    if abs(target.mean) > _INTERCEPT_STD * max(unit, 1.0):  # zero is no guide to y
        return float(target.mean), max(_INTERCEPT_STD, math.sqrt(target.variance))
    return 0.0, max(_INTERCEPT_STD, math.sqrt(target.mean**2 + target.variance))


def _robust_scales(sizes: Array, likelihood: Likelihood, groups: Array) -> Scales:
    """Plan scales under the hyperprior, whose bounds only guard against overflow."""
    # At this scale all the columns together move the predictor by one unit.
    reference = likelihood.predictor_unit / math.sqrt(sizes @ sizes)
    low, start, high = np.log(reference * np.array([1e-15, 2.0, 1e7]))
    # A scale for a column's effects on several classes hides one class's effect among
    # the others' noise. Heavier tails and a firmer hyperprior make up for that.
    power, nu = (2.0, 3.0) if likelihood.n_outputs == 1 else (4.0, 1.5)
    hyperprior = _TYPICAL_PREDICTOR_STD * reference, power
    if (n_separate := groups.max() + 1) == 1 < len(groups):
        bounds = np.array([[low], [high]])
        return SharedScale(*hyperprior, parameters=np.array([start]), bounds=bounds)
    bounds = np.column_stack([[low, high], *[[-10.0, 40.0]] * n_separate])
    parameters = np.append(start, np.zeros(n_separate))
    return StudentScales(*hyperprior, nu, parameters=parameters, bounds=bounds)


def _plain_scale(sizes: Array, likelihood: Likelihood, weight: float) -> SharedScale:
    """Plan one scale without a hyperprior, for columns in the user's units.

    The bound has no maximum on separable data, and has it at zero on pure noise. At
    the top, the narrowest column has the likelihood's largest effect. At the bottom,
    all columns together move the predictor by a tenth of what the data could detect.
    """
    high = likelihood.largest_effect / sizes.min()
    low = min(0.1 / math.sqrt(weight * sizes @ sizes), high)
    suited = np.clip(2 / math.sqrt(len(sizes)) / sizes, low, high)
    start = np.quantile(suited, 0.75, method="higher")
    logs = np.log(likelihood.predictor_unit * np.array([[start], [low], [high]]))
    return SharedScale(parameters=logs[0], bounds=logs[1:])
