"""From the user's choice of prior and the columns, to coordinates and a prior."""

import math
from typing import Any

import numpy as np

from sk_tempered._terms.base import Kind
from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior, Scales
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.glm._priors.scales import JoinedScales, SharedScale, StudentScales

# These are in units of the predictor.
WEAK_STD = 2.5  # for one unit of a column
_INTERCEPT_STD = 10.0
#: The hyperprior's scale for the sd of all learned columns together. More columns than
#: rows fit as well at any greater sd, so there it alone would pull the sd down.
_TYPICAL_PREDICTOR_STD, _WIDE_PREDICTOR_STD = 0.7, 10.0
#: The hyperprior's power, and Student's degrees of freedom.
_PENALTY = {Kind.CURVE: (0.25, 1.0), Kind.SURFACE: (1.0, 1.0)}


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
        unit = np.nanmax(choice.std) / choice.std
    # The sizes of a penalised term's columns are the shape of its prior.
    return Coordinates(centre * centred, np.where(choice.is_plain, unit, 1.0), centred)


def plan_prior(
    choice: PriorChoice,
    columns: Columns,
    coordinates: Coordinates,
    likelihood: Likelihood,
    alpha: float,
    intercept: tuple[float, float],
    earlier: Prior | None = None,
) -> Prior:
    """Return the prior at its start. ``intercept`` holds its mean and sd, if any."""
    unit, learned = likelihood.predictor_unit, choice.is_learned
    usual = _TYPICAL_PREDICTOR_STD if earlier is None else earlier.predictor_std
    if choice.is_robust:
        std = np.where(choice.is_weak, WEAK_STD * unit, choice.std * coordinates.unit)
    else:
        std = np.where(learned, np.nan, choice.std[~learned].max(initial=0.0))
    sizes = columns.moments.rms(coordinates.has_intercept) / coordinates.unit
    parts, n_groups, groups = list[Scales](), list[int](), np.zeros(len(std), int)
    for kind in Kind:
        if not (own := learned & (choice.kinds == kind)).any():
            continue
        among = np.unique(choice.groups[own], return_inverse=True)[1]
        rms = sizes[own & (sizes > 0)] if sizes[own].any() else np.ones(1)
        if kind != Kind.PLAIN:
            parts.append(_penalty_scales(rms, likelihood, among.max() + 1, kind))
        elif choice.scales is not None:
            parts.append(choice.scales)
        elif choice.is_robust:
            is_wide = among.max() >= columns.n_distinct - np.sum(~learned)
            among = _joined(among) if is_wide else among
            typical = _WIDE_PREDICTOR_STD if is_wide else usual
            parts.append(_robust_scales(rms, likelihood, among, typical))
        else:
            parts.append(_plain_scale(rms, likelihood, alpha * columns.moments.weight))
        groups[own] = sum(n_groups) + among
        n_groups.append(int(among.max()) + 1)
    scales = JoinedScales.of(parts, n_groups) if parts[1:] else next(iter(parts), None)
    is_in_order = np.array_equal(groups[learned], np.arange(learned.sum()))
    ties = None if is_in_order else groups[learned]
    if not coordinates.has_intercept:
        return Prior(np.zeros(len(std)), std, scales, ties, usual)
    mean = np.append(np.zeros(len(std)), intercept[0])
    return Prior(mean, np.append(std, intercept[1]), scales, ties, usual)


def _joined(groups: Array) -> Array:
    """Join the single columns' groups, for rows that can't tell each one's sd."""
    sizes = np.bincount(groups)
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


def _robust_scales(
    sizes: Array, likelihood: Likelihood, groups: Array, typical: float
) -> Scales:
    """Plan scales under the hyperprior, whose bounds only guard against overflow."""
    # At this scale all the columns together move the predictor by one unit.
    reference = likelihood.predictor_unit / math.sqrt(sizes @ sizes)
    low, start, high = np.log(reference * np.array([1e-15, 2.0, 1e7]))
    # A scale for a column's effects on several classes hides one class's effect among
    # the others' noise. Heavier tails and a firmer hyperprior make up for that.
    power, nu = (2.0, 3.0) if likelihood.n_outputs == 1 else (4.0, 1.5)
    hyperprior = typical * reference, power
    if (n_separate := groups.max() + 1) == 1 < len(groups):
        bounds = np.array([[low], [high]])
        return SharedScale(*hyperprior, parameters=np.array([start]), bounds=bounds)
    bounds = np.column_stack([[low, high], *[[-10.0, 40.0]] * n_separate])
    parameters = np.append(start, np.zeros(n_separate))
    return StudentScales(*hyperprior, nu, parameters=parameters, bounds=bounds)


def _penalty_scales(
    sizes: Array, likelihood: Likelihood, n_terms: int, kind: Kind
) -> Scales:
    """Plan an sd for each curve or surface, with tails that let the idle ones go."""
    reference = likelihood.predictor_unit / math.sqrt(sizes @ sizes)
    low, start, high = np.log(reference * np.array([1e-15, 0.3, 1e7]))
    bounds = np.column_stack([[low, high], *[[-10.0, 40.0]] * n_terms])
    parameters = np.append(start, np.zeros(n_terms))
    return StudentScales(
        reference, *_PENALTY[kind], parameters=parameters, bounds=bounds
    )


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
