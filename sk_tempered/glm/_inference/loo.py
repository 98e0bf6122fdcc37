"""What each row says of a fit once its own site is divided out."""

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._result import RowSites

#: The narrower families can overstate a leverage without limit, so it stops here. In
#: the full family, a greater one would magnify the solver's last error.
HIGH_LEVERAGE = 0.5


def left_out(sites: RowSites) -> tuple[Array, Array]:
    """Return the mean and variance of each row's predictor, less one copy's site."""
    mean, variance, slope, precision, max_leverage = sites
    own = variance / np.maximum(precision * variance / max_leverage, 1.0)
    cavity = own / (1.0 - precision * own)
    return mean - cavity * slope, variance + cavity - own


def leave_one_out(likelihood: ScalarLikelihood, y: Array, sites: RowSites) -> Array:
    """Return each row's log-predictive density, with one of its copies left out."""
    return likelihood.log_predictive(y, *left_out(sites))


def dispersion(sites: RowSites, targets: Targets, alpha: float) -> float:
    """Return Pearson's statistic over its degrees of freedom."""
    squares = sites.slope**2 / np.maximum(sites.precision, 1e-200)
    rest = 1.0 - np.minimum(sites.precision * sites.variance, sites.max_leverage)
    return float(targets.copies @ squares / (alpha * (targets.weight @ rest)))
