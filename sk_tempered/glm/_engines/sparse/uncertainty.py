"""The posterior of the variances around their mode, and what it does to the effects.

The Hessian gives uncorrelated axes, as near as can be to the parameters' own. Each axis
has an independent normal score, and a table from that score to the parameters. Where an
axis is short the table is Laplace's approximation. Where it is long, as with few
levels, the density is skewed, and so it is traced by refitting q at a few points.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._engines.sparse.evidence import Evidence, Point
from sk_tempered.glm._engines.sparse.mode import Mode

_SCORES = np.linspace(-4.5, 4.5, 91)
_WEIGHTS = np.exp(-0.5 * _SCORES**2) / np.exp(-0.5 * _SCORES**2).sum()

#: An axis is traced if a parameter's sd along it exceeds this: about 100 levels' worth.
_LONG_AXIS = 0.07

# A trace goes by the signed root of twice the fall in log-density, which is a normal
# score if the density is normal.
_ROOT_STEP, _LAST_ROOT, _MAX_POINTS = 1.25, 3.5, 10
_LEAST_STEP = 0.01  # or a refit's error would bend the spline through the nodes

_TOLERANCE = 0.03  # of each refit, in posterior sds


@record("glm.mixed.variances")
@dataclass(frozen=True, eq=False)
class VariancePosterior:
    """Parameters as ``mode + sum_j table[j](score_j)``, for standard normal scores."""

    mode: Array
    table: Array  # (axes, scores, parameters)

    def at(self, scores: Array) -> Array:
        """Turn (n, axes) normal scores into (n, parameters)."""
        place = np.interp(scores, _SCORES, np.arange(len(_SCORES)))
        below = np.minimum(place.astype(int), len(_SCORES) - 2)
        out = np.tile(self.mode, (len(scores), 1))
        for table, i, share in zip(self.table, below.T, (place - below).T, strict=True):
            out += table[i] + share[:, None] * (table[i + 1] - table[i])
        return out

    def even_draws(self) -> Array:
        """Return fixed, evenly spread draws, over which to average."""
        return self.at(_even_scores(len(self.table)))


@cache
def _even_scores(n_axes: int) -> Array:
    points = qmc.Sobol(max(n_axes, 1), scramble=False).random_base2(12)[:, :n_axes]
    return ndtri(points + 0.5 / len(points))


class Uncertainty(NamedTuple):
    """The variances' posterior, and the mean of (b, u) as a function of its scores."""

    variances: VariancePosterior
    mean: Array
    loadings: Array  # (parameters of q, axes)
    is_wide: bool


def explore(evidence: Evidence, mode: Mode) -> Uncertainty:
    """Measure the Hessian, and trace the long axes. The prior of b stays as it is."""
    n_variances = len(mode.free) - len(evidence.prior.parameters)
    mode = mode._replace(free=mode.free & (np.arange(len(mode.free)) < n_variances))
    centre = mode.point.fit.q.mean
    hessian, sensitivity = _differences(evidence, mode)
    axes = np.zeros((len(hessian), len(mode.free)))
    axes[:, mode.free] = _inverse_root(hessian)
    tables, loadings, mean = (
        _SCORES[:, None] * axes[:, None],
        axes @ sensitivity,
        centre,
    )
    is_wide = False
    for j, own in enumerate(np.flatnonzero(mode.free).tolist()):
        if axes[j, own] > _LONG_AXIS:
            tables[j], shift, loadings[j] = _trace(evidence, mode.point, axes[j], own)
            mean, is_wide = mean + shift, True
    variances = VariancePosterior(
        mode.point.parameters[:n_variances], tables[:, :, :n_variances].copy()
    )
    return Uncertainty(variances, mean, loadings.T, is_wide)


def _differences(evidence: Evidence, mode: Mode) -> tuple[Array, Array]:
    """Return the free parameters' negated Hessian, and the mean's derivatives."""
    point, hessian = mode.point, mode.curvature.copy()
    sensitivity = np.zeros((len(hessian), len(point.fit.q.mean)))
    for j in np.flatnonzero(mode.free):
        step, sd = np.zeros(len(hessian)), hessian[j, j] ** -0.5
        step[j] = min(sd, 0.1)
        if point.parameters[j] + step[j] > evidence.bounds[1, j]:
            step = -step
        tolerance = _TOLERANCE * abs(step[j]) / sd
        near = evidence.move(point, point.parameters + step, tolerance)
        if near is not None:
            hessian[j] = (mode.gradient - evidence.derivatives(near)[0]) / step[j]
            sensitivity[j] = (near.fit.q.mean - point.fit.q.mean) / step[j]
    return 0.5 * (hessian + hessian.T)[np.ix_(mode.free, mode.free)], sensitivity


def _inverse_root(hessian: Array) -> Array:
    """Return rows A with ``A' A = inv(hessian)``, as nearly diagonal as can be."""
    # The floors only bound the first step of a trace, which then finds its own scale.
    scale = np.sqrt(np.maximum(hessian.diagonal(), 0.1))
    scaled = hessian / scale / scale[:, None]
    np.fill_diagonal(scaled, 1.0)
    values, vectors = np.linalg.eigh(scaled)
    return vectors / np.sqrt(np.maximum(values, 0.02)) @ vectors.T / scale


def _trace(
    evidence: Evidence, mode: Point, axis: Array, own: int
) -> tuple[Array, Array, Array]:
    """Return an axis's table, and the mean's average change and slope in the score."""
    nodes = {0.0: (0.0, mode.fit.q.mean)}
    for direction in -1.0, 1.0:
        nodes |= _walk(evidence, mode, axis, own, direction)
    distances = np.array(sorted(nodes))
    roots, means = map(np.array, zip(*map(nodes.__getitem__, distances), strict=True))
    if len(nodes) == 1:
        return np.zeros((len(_SCORES), len(axis))), 0.0 * means[0], 0.0 * means[0]
    grid = np.interp(
        np.arange(0, len(nodes) - 0.99, 1 / 32), range(len(nodes)), distances
    )
    density = np.exp(-0.5 * PchipInterpolator(distances, roots)(grid) ** 2)
    cumulative = cumulative_trapezoid(density, grid, initial=0.0)
    quantiles = np.interp(ndtr(_SCORES) * cumulative[-1], cumulative, grid)
    # The nodes' shares in the mean at each score, by a spline through them.
    shares = CubicSpline(distances, np.eye(len(nodes)), bc_type="natural")(quantiles).T
    shift, slope = [_WEIGHTS, _WEIGHTS * _SCORES] @ shares.T @ (means - mode.fit.q.mean)
    return _bend(axis, own, quantiles), shift, slope


def _walk(
    evidence: Evidence, mode: Point, axis: Array, own: int, direction: float
) -> dict[float, tuple[float, Array]]:
    """Return the signed root and q's mean at distances along one side of an axis."""
    nodes, point, distance, root = {}, mode, 0.0, 0.0
    step = _ROOT_STEP
    bound = evidence.bounds[int(direction > 0), own]
    reach = abs(bound - mode.parameters[own]) / axis[own]
    for _ in range(_MAX_POINTS):
        # Larger variances can be far less likely, and far harder to fit.
        step = min(step, reach - distance, (1.0 if direction > 0 else 5.0) / axis[own])
        if step < _LEAST_STEP or root > _LAST_ROOT:
            break
        to = mode.parameters + _bend(axis, own, direction * (distance + step))
        if (trial := evidence.move(point, to, _TOLERANCE)) is None:
            step /= 2.0
            continue
        point, distance, before = trial, distance + step, root
        root = np.sqrt(2.0 * max(mode.log_density - point.log_density, 0.0))
        nodes[direction * distance] = direction * root, point.fit.q.mean
        step *= _ROOT_STEP / max(root - before, 0.4 * _ROOT_STEP)
    return nodes


def _bend(axis: Array, own: int, distance: Array | float) -> Array:
    """Return the change of the parameters at distances along an axis.

    The others follow the axis's own parameter only so far: once an sd is near zero,
    lowering its logarithm further changes nothing.
    """
    change = axis[own] * np.asarray(distance)
    out = np.tanh(change)[..., None] * axis / axis[own]
    out[..., own] = change
    return out
