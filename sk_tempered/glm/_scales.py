"""Where the search for the prior and noise scales starts, and how far it may go."""

import math
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._rows import Moments
from sk_tempered.glm._settings import Settings

_DEFAULT_INTERCEPT_SCALE = 10.0


class Scales(NamedTuple):
    """Logarithms for the prior and the noise, with ``bounds`` as the objective's.

    ``second_start`` suits the narrowest column. If the columns are alike, it is at the
    lower bound, so that nothing ends below it.
    """

    start: Array
    second_start: Array
    bounds: Array
    intercept: float | None  # its prior sd, which is never learned


def plan_scales(settings: Settings, columns: Moments, target: Moments | None) -> Scales:
    """Plan from the moments. ``target`` is y's, if it is no count or label."""
    prior_scale, noise_variance = settings.prior_scale, settings.noise_variance
    centred = settings.fit_intercept
    unit = 1.0 if target is None else _spread_of(target, centred)
    if noise_variance == "auto":
        # Any lower, and an exact fit leaves float64 no digits for the prior.
        noise = unit * np.array([1e-4, 1.0, 1.0, 1e4])
    else:
        noise = np.full(4, math.sqrt(noise_variance))
        unit = max(unit, noise[0])
    if prior_scale == "auto":
        reach = 30.0 if target is None else 1e3
        prior = unit * _prior_range(columns, settings.alpha, centred, reach)
    else:
        prior = np.full(4, prior_scale, dtype=float)
    low, start, second_start, high = np.log(np.column_stack([prior, noise]))
    intercept = _intercept_scale(settings.intercept_scale, target) if centred else None
    return Scales(start, second_start, np.array([low, high]), intercept)


def _intercept_scale(intercept_scale: Any, target: Moments | None) -> float:
    """Resolve ``"auto"``: wide enough not to pull a target of any size toward zero."""
    if intercept_scale != "auto" or target is None:
        return float(intercept_scale)
    return max(_DEFAULT_INTERCEPT_SCALE, math.sqrt(target.mean**2 + target.variance))


def _prior_range(columns: Moments, alpha: float, centred: bool, reach: float) -> Array:
    """Return the least prior scale, two starts and the greatest, for a unit predictor.

    The bound has no maximum on separable data, and has it at zero on pure noise. At
    the top, the narrowest column can move the predictor by ``reach`` per sd. At the
    bottom, all columns together move it by a tenth of what the data could detect.
    """
    spreads = _spreads(columns, centred)
    spreads = spreads[spreads > 0] if spreads.any() else np.ones(1)
    high = reach / spreads.min()
    low = min(0.1 / math.sqrt(alpha * columns.weight * spreads @ spreads), high)
    suited = np.clip(2 / math.sqrt(len(spreads)) / spreads, low, high)
    second = suited.max() if spreads.max() > 10 * spreads.min() else low
    return np.array([low, np.quantile(suited, 0.75, method="higher"), second, high])


def _spreads(moments: Moments, centred: bool) -> Array:
    """Return root-mean-square sizes, with rounding noise in a constant as zero."""
    spreads = np.sqrt(moments.variance + (0.0 if centred else moments.mean**2))
    return np.where(spreads > 1e-13 * np.abs(moments.mean), spreads, 0.0)


def _spread_of(target: Moments, centred: bool) -> float:
    return float(_spreads(target, centred)) or 1e-3 * (abs(float(target.mean)) or 1.0)
