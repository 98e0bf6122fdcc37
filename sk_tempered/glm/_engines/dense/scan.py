"""A look along the prior's common scale, for a higher maximum than the one at hand.

At given hyperparameters the bound is concave. In the scale it has a maximum for each
group of directions that the data measure alike: for columns in different units, or for
the sum and the difference of two nearly collinear ones.
"""

from collections.abc import Iterator

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._elbo.evaluation import Evaluation

_GRID_STEP = 0.25
_VALLEY = 0.01  # nats: a shallower dip parts no maxima
_SLACK = 2.0  # nats by which the sites may understate a distant maximum


def other_maximum(at: Evaluation) -> float | None:
    """Return the log of the factor on the learned sds that leads to one, if any does.

    With the rows' sites held fixed, and the learned coefficients whitened by their
    prior, let the curvature have eigenvalues l and the gradient at zero components u.
    A factor c on the sds then has the log-evidence

        sum(c^2 u^2 / (1 + c^2 l) - log(1 + c^2 l)) / 2.
    """
    if (scales := at.prior.scales) is None:
        return None
    low, high = (at.prior.bounds[:, 0] - at.prior.parameters[0]) / _GRID_STEP
    grid = _GRID_STEP * np.arange(np.ceil(max(low, -40.0)), np.floor(high) + 1.0)
    knots = np.append(grid[:-1:8], grid[-1:])  # the hyperprior is smooth and slow
    dilated = scales.parameters + knots[:, None] * scales.dilation
    at_knots = [scales.at(each).log_hyperprior().value for each in dilated]
    hyperprior = np.interp(grid, knots, at_knots)
    here, best, height = int(np.abs(grid).argmin()), None, -_SLACK
    for values, components in _spectra(at):
        curve = hyperprior + _log_evidence(np.exp(2.0 * grid), values, components)
        for side in slice(here, None), slice(here, None, -1):
            gains = np.where(_beyond_a_valley(curve[side]), curve[side], -np.inf)
            if gains.max() - curve[here] > height:
                best, height = grid[side][gains.argmax()], gains.max() - curve[here]
    return best


def _log_evidence(variances: Array, values: Array, components: Array) -> Array:
    total = np.zeros(len(variances))
    for part in spans(len(values), 256):
        ratios = 1.0 + variances[:, None] * values[part]
        total += variances * (1.0 / ratios @ components[part] ** 2)
        total -= np.log(ratios).sum(axis=1)
    return 0.5 * total


def _beyond_a_valley(curve: Array) -> Array:
    """Tell which points come after a fall and then a rise."""
    has_fallen = np.maximum.accumulate(curve) - curve > _VALLEY
    floor = np.minimum.accumulate(np.where(has_fallen, curve, np.inf))
    return curve - floor > _VALLEY


def _spectra(at: Evaluation) -> Iterator[tuple[Array, Array]]:
    """Yield l and u for the columns one by one and, if it is known, for the eigenbasis.

    The first misses collinear columns. The second loses a column in a tiny unit,
    and takes several outputs as independent.
    """
    mean, curvature = at.point.mean - at.prior.mean, at.sums.curvature
    learned = np.broadcast_to(at.prior.is_learned, mean.shape)
    std, diagonal = at.prior_precision**-0.5, at.family.diagonal(curvature, mean.shape)
    slopes = at.sums.gradient + diagonal * mean
    yield np.maximum(std**2 * diagonal, 0.0)[learned], (std * slopes)[learned]
    if not at.family.is_dense:
        return
    blocks = np.einsum("kdke->kde", curvature.reshape(mean.shape * 2))
    slopes = at.sums.gradient + np.einsum("kde,ke->kd", blocks, mean)
    spectra = [
        _spectrum(std[0, :, None] * block * std[0], std[0] * slope, learned[0])
        for block, slope in zip(blocks, slopes, strict=True)
    ]
    values, components = np.hstack(spectra)
    yield values, components


def _spectrum(curvature: Array, slopes: Array, own: Array) -> Array:
    """Return l and u in two rows, with all but the ``own`` columns integrated out."""
    across = curvature[~own][:, own]
    fixed = curvature[~own][:, ~own] + np.eye(len(across))
    solved = np.linalg.lstsq(fixed, across, rcond=None)[0]
    values, vectors = np.linalg.eigh(curvature[own][:, own] - across.T @ solved)
    real = values > 1e-14 * curvature.diagonal()[own].sum()
    components = (slopes[own] - slopes[~own] @ solved) @ vectors[:, real]
    return np.array([values[real], components])
