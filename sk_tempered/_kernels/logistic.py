"""Expectations of the logistic function under a normal distribution.

Gauss-Hermite rules fail at the large variances that rare columns reach. Instead the
sigmoid is written as a mixture of normal distribution functions (Monahan and
Stefanski's idea), whose expectations are closed-form at any variance.
"""

import math

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from sk_tempered._kernels.elementary import exp_negative, polynomial
from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

# sigmoid(t) = sum(WEIGHTS * Phi(SLOPES * t)) to 3e-9; tests/glm/probit_mixture.py.
WEIGHTS = (
    0.0013846769383973818,
    0.026820200889001278,
    0.1272687593154248,
    0.2699431915615168,
    0.3164155936693491,
    0.20022413500575353,
    0.05440076859790153,
    0.003542674022655512,
)
SLOPES = (
    0.2375905114086053,
    0.30766905776313985,
    0.39416207935029246,
    0.5047769812058442,
    0.6460420267510999,
    0.8248641151306451,
    1.0526412017964057,
    1.3579294098958206,
)

_PHI_AT_ZERO = 1.0 / math.sqrt(2.0 * math.pi)


def _mills_series() -> tuple[float, ...]:
    """Interpolate ``(z + 4) Phi(-z) / phi(z)`` in ``u = (z - 4) / (z + 4)``."""

    def scaled_ratio(u: Array) -> Array:
        z = 4.0 * (1.0 + u) / (1.0 - u)
        return (z + 4.0) * math.sqrt(math.pi / 2.0) * erfcx(z / math.sqrt(2.0))

    series = Chebyshev.interpolate(scaled_ratio, 19).convert(kind=Polynomial)
    return tuple(series.coef[::-1].tolist())


_MILLS_SERIES = _mills_series()


@inline
def _normal_pdf_and_cdf(z: float) -> tuple[float, float]:
    pdf = _PHI_AT_ZERO * exp_negative(0.5 * z * z)
    shrink = 1.0 / (abs(z) + 4.0)
    tail = pdf * shrink * polynomial(_MILLS_SERIES, 1.0 - 8.0 * shrink)
    return pdf, tail if z < 0.0 else 1.0 - tail


@kernel
def logistic_expectations(mean: Array, variance: Array, out: Array) -> None:
    """Add E softplus, E sigmoid and E sigmoid' to the three rows of ``out``."""
    softplus, sigmoid, slope = out[0], out[1], out[2]
    for k in range(len(WEIGHTS)):
        weight, own_variance = WEIGHTS[k], SLOPES[k] ** -2
        for i in range(len(mean)):
            spread = math.sqrt(own_variance + variance[i])
            inverse = 1.0 / spread
            pdf, cdf = _normal_pdf_and_cdf(mean[i] * inverse)
            softplus[i] += weight * (mean[i] * cdf + spread * pdf)
            sigmoid[i] += weight * cdf
            slope[i] += weight * pdf * inverse
