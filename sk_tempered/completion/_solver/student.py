"""Student's t, as a function of *errors*: squared noise times its precision."""

import numpy as np
from scipy.special import betaln

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.completion._data.pieces import PIECE

NORMAL_DOF = 1e12

#: Tails this heavy stop a spike from getting a component, and hardly move the mean.
MILD_DOF = 30.0

#: The degrees of freedom to choose from.
DOFS = np.array([1, 1.5, 2, 2.5, 3, 4, 5, 7, 10, 14, 20, MILD_DOF, 60, NORMAL_DOF])

_BINS_PER_NAT, _LOG_RANGE = 3, (-12, 30)  # of the histogram of the errors' logarithms
_EVIDENCE = 2.0  # nats by which heavier tails must win
_SCALE_STEPS = 12
_LEAST_FACTOR = 1e-8


def trust(errors: Array, dof: float) -> Array:
    """Return the weight that the t allows each observation."""
    return np.divide(dof + 1, total := dof + errors, out=total)


def log_density(errors: Array, weights: Array, dof: float) -> float:
    """Return the weighted log-density of the standard t."""
    pieces = spans(len(errors), PIECE)
    tails = sum(weights[span] @ np.log1p(errors[span] / dof) for span in pieces)
    return weights.sum() * _log_peak(dof, 1.0) - (dof + 1) / 2 * tails


def bound(error: float, trust: Array, weights: Array, dof: float) -> float:
    """Return a lower bound of :func:`log_density`, given the trusted errors' sum.

    It is tight if ``trust`` is what :func:`trust` makes of the errors.
    """
    some = np.flatnonzero(trust != 1)
    given = trust[some].astype(np.float64)
    doubt = weights[some] @ ((dof + 1) * np.log(given) + dof * (1 - given))
    each = _log_peak(dof, 1.0) + (1 - (dof + 1) * np.log1p(1 / dof)) / 2
    return weights.sum() * each + (doubt - error) / 2


def is_heavy(errors: Array, weights: Array) -> bool:
    """Tell whether a t with little weight in its tails would beat the normal."""
    total, dof = weights.sum(), DOFS[-2]
    mean = weights @ errors / total
    if not mean > 0:
        return False
    factor = mean * (dof - 2) / dof
    heavy = log_density(errors / factor, weights, dof) - total * np.log(factor) / 2
    return bool(heavy + total * np.log(2 * np.pi * np.e * mean) / 2 > _EVIDENCE)


def weighting_tails(
    errors: Array, weights: Array, above: Array, least_dof: float
) -> tuple[float, float]:
    """Return the freedom and squared scale by which to weigh the observations.

    The tails are no heavier than the lighter of the two, or than mild. One heavy tail
    is skew, and discounting it would pull the fit off the mean.
    """
    evidence, factors = _profile(*_histograms(errors, weights, above))
    both, below, over = map(_lightest, evidence)
    lighter = min(max(below, over), int(DOFS.searchsorted(MILD_DOF)))
    best = max(both, lighter, int(DOFS.searchsorted(least_dof)))
    return float(DOFS[best]), float(factors[0, best])


def fit_tails(errors: Array, weights: Array) -> tuple[float, float]:
    """Return the freedom and squared scale of the t that best fits these errors."""
    evidence, factors = _profile(*_histograms(errors, weights, np.zeros(1, bool)))
    best = _lightest(evidence[0])
    return float(DOFS[best]), float(factors[0, best])


def _log_peak(dof: Array | float, factor: Array | float) -> Array:
    return -betaln(dof / 2, 0.5) - np.log(dof * factor) / 2


def _histograms(errors: Array, weights: Array, above: Array) -> tuple[Array, Array]:
    """Return each bin's weight and mean error: of all, those below and those above."""
    low, high = _LOG_RANGE
    size = _BINS_PER_NAT * (high - low) + 1
    place = errors.clip(np.exp(low), np.exp(high))
    np.log(place, out=place)
    place -= low
    place *= _BINS_PER_NAT
    place += np.int16(size) * above
    bins = place.astype(np.intp)
    sums = np.array(
        [
            np.bincount(bins, terms, 2 * size).reshape(2, size)
            for terms in (weights, np.multiply(weights, errors, out=place))
        ]
    )
    sums = np.concatenate([sums.sum(axis=1, keepdims=True), sums], axis=1)
    mass, total = sums[:, :, sums[0, 0] > 0]
    return mass, total / np.where(mass > 0, mass, 1.0)


def _profile(weights: Array, errors: Array) -> tuple[Array, Array]:
    """Return each histogram's best log-likelihood and squared scale at each freedom."""
    weights, errors, dof = weights[:, None], errors[:, None], DOFS[:, None]
    factor = np.ones((len(weights), len(DOFS), 1))
    for _ in range(_SCALE_STEPS):  # parameter-expanded EM
        trust = weights / (dof + errors / factor)
        mass = trust.sum(axis=2, keepdims=True)
        factor = (trust * errors).sum(axis=2, keepdims=True) / np.where(mass, mass, 1)
        factor = factor.clip(_LEAST_FACTOR)
    density = _log_peak(dof, factor) - (dof + 1) / 2 * np.log1p(errors / factor / dof)
    return (weights * density).sum(axis=2), factor[..., 0]


def _lightest(evidence: Array) -> int:
    return int(np.flatnonzero(evidence >= evidence.max() - _EVIDENCE)[-1])
