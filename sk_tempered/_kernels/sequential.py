"""Gibbs steps for a sequence of normal regressions whose predictors have holes.

Arrays have a row for each term or response, and the table's rows along the last axis.
"""

from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._kernels.missing_cells import cholesky, solve_lower, solve_upper
from sk_tempered._typing import Array

#: How a column's responses pick a row of its table of terms.
LINE, CURVE, STEPS, STICKS = range(4)

_ELLIPSES = 2  # slice steps for each cell
_MOST_SHRINKS = 60


class Regressions(NamedTuple):
    """Response k follows the terms ``parents[starts[k]:starts[k + 1]]``."""

    starts: Array
    parents: Array
    slopes: Array  # one for each of the parents
    precision: Array  # of each slope's prior
    variance: Array  # of each response's noise
    squares: Array  # what the prior adds to its sum of squares
    freedom: Array  # and the degrees of freedom of that sum


class Site(NamedTuple):
    """A column's place among the responses and the terms, and the link between them."""

    response: int  # its first
    term: int  # its first
    children: Array  # the responses that follow its terms
    places: Array  # of their slopes on its first term
    shape: int
    knots: Array  # a row for each of its responses
    table: Array  # a row of terms for each knot, step or stick


@inline
def _dot(left: Array, right: Array, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += left[i] * right[i]
    return total


@kernel
def draw_regressions(
    model: Regressions,
    terms: Array,
    residuals: Array,
    first: int,
    n_fitted: int,
    alpha: float,
    rng: np.random.Generator,
) -> None:
    """Draw the regressions from the ``first`` on, given the fitted rows.

    ``residuals`` holds the responses on entry. Neighbouring regressions share their
    first parents, and so that part of the Gram matrix.
    """
    most = np.diff(model.starts).max()
    gram, root = np.empty((most, most)), np.empty((most, most))
    before = model.parents[:0]
    for k in range(first, len(residuals)):
        span = slice(model.starts[k], model.starts[k + 1])
        own, slopes, prior = (
            model.parents[span],
            model.slopes[span],
            model.precision[span],
        )
        size, shared, residual = len(own), 0, residuals[k]
        while shared < min(size, len(before)) and own[shared] == before[shared]:
            shared += 1
        weight, before = alpha / model.variance[k], own
        for a in range(size):
            for b in range(a + 1):
                if a >= shared:
                    gram[a, b] = _dot(terms[own[a]], terms[own[b]], n_fitted)
                root[a, b] = weight * gram[a, b]
            root[a, a] += prior[a]
            slopes[a] = weight * _dot(terms[own[a]], residual, n_fitted)
        cholesky(root, size)
        solve_lower(root, slopes, size)
        for a in range(size):
            slopes[a] += rng.standard_normal()
        solve_upper(root, slopes, size)
        for a in range(size):
            term, slope = terms[own[a]], slopes[a]
            for i in range(len(residual)):
                residual[i] -= slope * term[i]
        squares = alpha * _dot(residual, residual, n_fitted) + model.squares[k]
        model.variance[k] = squares / (2 * rng.standard_gamma(model.freedom[k] / 2))


@inline
def _look_up(shape: int, knots: Array, table: Array, z: Array, out: Array) -> int:
    """Write the terms that responses ``z`` stand for, and return their table's row."""
    row, end, share = 0, len(table) - 1, 0.0
    if shape == LINE:
        out[0] = z[0]
        return row
    if shape == STICKS:
        while row < end and z[row] <= knots[row, 1]:
            row += 1
    else:
        end += shape == STEPS
        while end - row > 1:
            middle = (row + end) // 2
            row, end = (middle, end) if z[0] > knots[0, middle] else (row, middle)
    if shape == CURVE:
        share = (z[0] - knots[0, row]) / (knots[0, end] - knots[0, row])
    following = row + (shape == CURVE)
    for a in range(len(out)):
        out[a] = table[row, a] + share * (table[following, a] - table[row, a])
    return row


@kernel
def set_cells(
    site: Site,
    rows: Array,
    new: Array,
    slopes: Array,
    responses: Array,
    terms: Array,
    residuals: Array,
) -> Array:
    """Give some rows ``new`` responses, and return the rows of the site's table."""
    shape, knots, table = site.shape, site.knots, site.table
    width, found = table.shape[1], np.empty(len(rows), np.intp)
    change, z, out = np.empty((width, len(rows))), np.empty(len(new)), np.empty(width)
    for h, i in enumerate(rows):
        for k in range(len(z)):
            z[k] = new[k, h]
            residuals[site.response + k, i] += z[k] - responses[site.response + k, i]
            responses[site.response + k, i] = z[k]
        found[h] = _look_up(shape, knots, table, z, out)
        for a in range(width):
            change[a, h] = out[a] - terms[site.term + a, i]
            terms[site.term + a, i] = out[a]
    for m, child in enumerate(site.children):
        for a in range(width):
            slope = slopes[site.places[m] + a]
            for h in range(len(rows)):
                residuals[child, rows[h]] -= slope * change[a, h]
    return found


@kernel
def children_likelihood(
    site: Site, rows: Array, model: Regressions, residuals: Array
) -> tuple[Array, Array]:
    """Return g for each row, and H, in ``g'd - d'Hd / 2``.

    That is what the later regressions' log-likelihood gains if the terms move by d.
    """
    width = site.table.shape[1]
    gradient, hessian = np.zeros((width, len(rows))), np.zeros((width, width))
    for m, child in enumerate(site.children):
        for a in range(width):
            weight = model.slopes[site.places[m] + a] / model.variance[child]
            for b in range(width):
                hessian[a, b] += weight * model.slopes[site.places[m] + b]
            for h in range(len(rows)):
                gradient[a, h] += weight * residuals[child, rows[h]]
    return gradient, hessian


@kernel
def draw_cells(
    site: Site,
    rows: Array,
    lower: float,
    upper: float,
    model: Regressions,
    responses: Array,
    terms: Array,
    residuals: Array,
    rng: np.random.Generator,
) -> Array:
    """Return new responses for some rows, given all else in each.

    The column's own regression is the normal prior of elliptical slice sampling, and
    the later ones are its likelihood. For a line, their product is normal too.
    """
    gradient, hessian = children_likelihood(site, rows, model, residuals)
    shape, knots, table = site.shape, site.knots, site.table
    size, width = len(knots), len(hessian)
    new, moved = np.empty((size, len(rows))), np.empty(width)
    z, mean, axis, std = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        std[k] = np.sqrt(model.variance[site.response + k])
    for h, i in enumerate(rows):
        for k in range(size):
            new[k, h] = responses[site.response + k, i]
            mean[k] = new[k, h] - residuals[site.response + k, i]
        if shape == LINE:
            own = 1 / model.variance[site.response]
            precision = own + hessian[0, 0]
            step = (own * (mean[0] - new[0, h]) + gradient[0, h]) / precision
            drawn = new[0, h] + step + rng.standard_normal() / np.sqrt(precision)
            if lower < drawn < upper:
                new[0, h] = drawn
                continue
        gain = 0.0
        if (
            not lower <= new[0, h] <= upper
        ):  # as at the start, or after steps have moved
            new[0, h], gain = min(max(new[0, h], lower), upper), -np.inf
        for _ in range(_ELLIPSES):
            for k in range(size):
                axis[k] = std[k] * rng.standard_normal()
            level = gain - rng.standard_exponential()
            angle = 2 * np.pi * rng.random()
            least, most = angle - 2 * np.pi, angle
            for _ in range(_MOST_SHRINKS):
                cosine, sine = np.cos(angle), np.sin(angle)
                for k in range(size):
                    z[k] = mean[k] + (new[k, h] - mean[k]) * cosine + axis[k] * sine
                _look_up(shape, knots, table, z, moved)
                tried = 0.0
                for a in range(width):
                    moved[a] -= terms[site.term + a, i]
                    slope = gradient[a, h] - hessian[a, a] * moved[a] / 2
                    for b in range(a):
                        slope -= hessian[a, b] * moved[b]
                    tried += slope * moved[a]
                if tried > level and lower < z[0] < upper:
                    gain = tried
                    for k in range(size):
                        new[k, h] = z[k]
                    break
                least, most = (angle, most) if angle < 0 else (least, angle)
                angle = least + (most - least) * rng.random()
    return new
