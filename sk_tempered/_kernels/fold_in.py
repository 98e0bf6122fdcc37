"""The posterior of one id at a time, with the other side and the noise model fixed.

Under heavy tails or ordered levels an id's weights depend on its posterior, so the two
are updated in turn. A sweep would spend far longer between its kernels than in them.
"""

from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.gaussian_blocks import Problems, Solutions, solve_batches
from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._kernels.lanes import LANES, prefetch
from sk_tempered._kernels.probit import probit_site
from sk_tempered._typing import Array

_TOLERANCE = 1e-4  # on the cells' mean squared move, relative to the noise variance
_MAX_STEPS = 500
_UNDAMPED_STEPS = 4
_SURPRISE = 5.0  # standard deviations from the prior


class Ids(NamedTuple):
    """Posteriors, with a row for each id."""

    mean: Array
    second: Array  # E[zz'], packed
    precision: Array  # the factor of the noise precision


class Noise(NamedTuple):
    """Ordered probit if there are ``edges``, and otherwise Student's t."""

    variance: float
    dof: float  # inf for normal tails
    scale_dof: float  # of the prior of an id's precision; inf pins it to 1
    wary_dof: float  # in its place, for an id that has a surprising value
    limit: float  # standard deviations from the prior at which a value is set aside
    edges: Array


@kernel
def solve_ids(
    cells: tuple[Array, Array, Array, Array],
    other: Ids,
    prior_mean: Array,
    prior_std: Array,
    diagonal: bool,
    noise: Noise,
    out: Ids,
) -> int:
    """Solve for each row of the CSR ``(indptr, indices, weight, weight * value)``.

    The prior has a row for each. Return the number of rows that did not converge.
    """
    indptr, indices, weights, totals = cells
    width, size = prior_std.shape[1], other.second.shape[1]
    gram, linear, one = np.empty((1, size)), np.empty((1, width)), np.ones((1, 1))
    pivots, misfit, plain = np.empty((1, width)), np.empty((1, 1)), np.ones((1, 1))
    batch = Problems(_lanes(size), _lanes(width), _lanes(1), _lanes(width), _lanes(1))
    solved = Solutions(_lanes(width), batch.gram, _lanes(width), _lanes(1))
    work = batch, solved, _lanes(size + width + 1), _lanes(6 * (width + 1))
    is_ordinal, failures = len(noise.edges) > 0, 0
    for i in range(len(prior_mean)):
        own = slice(indptr[i], indptr[i + 1])
        ids, weight, values = (
            indices[own],
            weights[own].copy(),
            totals[own] / weights[own],
        )
        mean, second = out.mean[i], out.second[i]
        problem = Problems(gram, linear, one, prior_mean[i : i + 1], plain)
        solution = Solutions(out.mean[i : i + 1], out.second[i : i + 1], pivots, misfit)
        cell, sites = np.zeros((2, len(ids))), np.zeros((2, len(ids)))
        _start(prior_mean[i], prior_std[i], mean, second)
        dof, scale_dof, is_wary = noise.dof, noise.scale_dof, noise.wary_dof < np.inf
        if (
            is_ordinal
            or dof < np.inf
            or (is_wary and _may_surprise(mean, ids, values, other, noise))
        ):
            _move_cells(mean, second, ids, other, cell)
            dof, scale_dof = _screen(ids, values, cell, other, noise, weight)
        reweighs = is_ordinal or dof < np.inf
        precision, scatter, squares = 1.0, 0.0, 0.0
        for step in range(_MAX_STEPS):
            before, move = precision, 0.0
            if reweighs or step == 0:
                damping = 0.5 if is_ordinal and step >= _UNDAMPED_STEPS else 0.0
                scatter = _update_sites(
                    ids,
                    weight,
                    values,
                    cell,
                    other,
                    precision,
                    noise,
                    dof,
                    damping,
                    sites,
                )
                _add_up(ids, sites, other, gram[0], linear[0])
                squares = np.sum(sites[1] * values)
            else:
                scatter = max(squares + misfit[0, 0], 0.0)
            if step > 0 and scale_dof < np.inf:
                precision = (scale_dof + weight.sum()) / (scale_dof + scatter)
            one[0, 0] = 1.0 if is_ordinal else precision
            solve_batches(problem, prior_std[i], diagonal, solution, *work)
            if reweighs:
                move = _move_cells(mean, second, ids, other, cell)
            change = move * precision / noise.variance + (precision / before - 1) ** 2
            if change < _TOLERANCE and (step > 0 or scale_dof == np.inf):
                break
        else:
            failures += 1
        out.precision[i] = precision
    return failures


@inline
def _lanes(size: int) -> Array:
    return np.empty((size, LANES))


@inline
def _start(prior_mean: Array, prior_std: Array, mean: Array, second: Array) -> None:
    """Set the moments to the prior's."""
    p = 0
    for a in range(len(mean)):
        mean[a] = prior_mean[a]
        for b in range(a + 1):
            second[p + b] = prior_mean[a] * prior_mean[b]
        second[p + a] += prior_std[a] ** 2
        p += a + 1


@kernel
def _move_cells(
    mean: Array, second: Array, ids: Array, other: Ids, cell: Array
) -> float:
    """Write the cells' means and variances, and return the mean squared move."""
    doubled, move = 2.0 * second, 0.0
    for a in range(len(mean)):
        doubled[a * (a + 3) // 2] /= 2.0
    for n, j in enumerate(ids):
        first = square = 0.0
        for a in range(len(mean)):
            first += mean[a] * other.mean[j, a]
        for p in range(len(doubled)):
            square += doubled[p] * other.second[j, p]
        move += (first - cell[0, n]) ** 2
        cell[0, n], cell[1, n] = first, max(square - first**2, 0.0)
    return move / len(ids)


@inline
def _may_surprise(
    mean: Array, ids: Array, values: Array, other: Ids, noise: Noise
) -> bool:
    """Tell, from the noise alone, whether any value may be a surprise."""
    for n, j in enumerate(ids):
        residual = values[n]
        for a in range(len(mean)):
            residual -= mean[a] * other.mean[j, a]
        if residual**2 * other.precision[j] > _SURPRISE**2 * noise.variance:
            return True
    return False


@inline
def _screen(
    ids: Array, values: Array, cell: Array, other: Ids, noise: Noise, weight: Array
) -> tuple[float, float]:
    """Zero the weights of values far from the prior; return the id's two freedoms.

    If a third of its values are far, it is the id that is unusual, and all count fully.
    """
    std = np.sqrt(cell[1] + noise.variance / other.precision[ids])
    distance, count, dof = np.abs(values - cell[0]) / std, 0, noise.dof
    for z in distance:
        count += z > noise.limit
    if count >= 3 and 3 * count > len(ids):
        return np.inf, np.inf
    for n, z in enumerate(distance):
        if z > noise.limit:
            weight[n] = values[n] = 0.0
        elif z > _SURPRISE:
            dof = noise.wary_dof
    return dof, noise.scale_dof


@inline
def _update_sites(
    ids: Array,
    weight: Array,
    values: Array,
    cell: Array,
    other: Ids,
    own_precision: float,
    noise: Noise,
    dof: float,
    damping: float,
    sites: Array,
) -> float:
    """Renew each cell's normal stand-in, and return the id's standardised scatter.

    Only the ordered probit's stand-ins include the id's own precision.
    """
    scatter = 0.0
    for n, j in enumerate(ids):
        shared = other.precision[j] / noise.variance
        precision, mean, variance = own_precision * shared, cell[0, n], cell[1, n]
        if len(noise.edges):
            k = int(values[n] + 0.5)
            site, total, square, _ = probit_site(
                noise.edges[k], noise.edges[k + 1], mean, variance, precision
            )
        else:
            square = (values[n] - mean) ** 2 + variance
            trust = (1 + 1 / dof) / (1 + precision * square / dof)
            site, square = trust * shared, trust * square
            total = site * values[n]
        scatter += weight[n] * shared * square
        sites[0, n] = damping * sites[0, n] + (1 - damping) * weight[n] * site
        sites[1, n] = damping * sites[1, n] + (1 - damping) * weight[n] * total
    return scatter


@kernel
def _add_up(ids: Array, sites: Array, other: Ids, gram: Array, linear: Array) -> None:
    gram[:] = 0.0
    linear[:] = 0.0
    for n, j in enumerate(ids):
        weight, total = sites[0, n], sites[1, n]
        upcoming = np.intp(ids[min(n + 2, len(ids) - 1)]) * len(gram)
        for p in range(0, len(gram), LANES):
            prefetch(other.second, upcoming + p)
        for p in range(len(gram)):
            gram[p] += weight * other.second[j, p]
        for a in range(len(linear)):
            linear[a] += total * other.mean[j, a]
