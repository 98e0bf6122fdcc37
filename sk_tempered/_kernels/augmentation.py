"""Markov moves on a row's missing continuous cells.

A row is a vector u of terms with density ``exp(-u'Pu / 2)``. A *straight* column has
one term z. A *curved* one has two: z, a power or logarithm of the value, and the value
itself, which is then a function v(z).
"""

from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._kernels.missing_cells import (
    cholesky,
    row_dot,
    solve_lower,
    solve_upper,
)
from sk_tempered._typing import Array

_SLICE_WIDTH = 6.0  # in standard deviations of the column
_SHRINKS = 100
_TIED = 0.3  # a partial correlation at which two cells also move as one


class Terms(NamedTuple):
    """An entry for each continuous column.

    With ``t = centre + spread * z``, the value is ``t ** (1 / power)``, or ``exp(t)``
    at power 0, and v is that value less ``offset``.
    """

    z: Array  # positions in u
    v: Array  # the same as z, if straight
    power: Array
    centre: Array
    spread: Array
    offset: Array
    lower: Array  # bounds on z
    upper: Array


@inline
def _curve(z: float, power: float, centre: float, spread: float) -> tuple[float, float]:
    """Return the value and its derivative in z."""
    t = centre + spread * z
    if power == 0.0:
        value = np.exp(t)
        return value, spread * value
    part = t ** (1.0 / power - 1.0)
    return part * t, spread * part / power


@inline
def _linearise(
    u: Array,
    i: int,
    precision: Array,
    z: Array,
    v: Array,
    size: int,
    slope: Array,
    gradient: Array,
    root: Array,
    step: Array,
) -> float:
    """Find the normal law that the cells would have if each v(z) were its tangent.

    Leave Pu at z and v in ``gradient``, the root of the law's precision, and the
    whitened gradient in ``step``. Return the log-determinant of the root.
    """
    for a in range(size):
        gradient[0, a] = row_dot(precision, z[a], u, i)
        gradient[1, a] = row_dot(precision, v[a], u, i) if v[a] != z[a] else 0.0
        step[a] = gradient[0, a] + slope[a] * gradient[1, a]
        for b in range(a + 1):
            root[a, b] = precision[z[a], z[b]] + slope[b] * precision[z[a], v[b]]
            root[a, b] += slope[a] * (
                precision[v[a], z[b]] + slope[b] * precision[v[a], v[b]]
            )
    cholesky(root, size)
    solve_lower(root, step, size)
    log_det = 0.0
    for a in range(size):
        log_det += np.log(root[a, a])
    return log_det


def move_cells(
    u: Array,
    missing: Array,
    precision: Array,
    terms: Terms,
    rng: np.random.Generator,
    reversible: bool = False,
) -> None:
    """Move the ``missing`` cells of each row of ``u``, leaving its law unchanged.

    All of a row's cells are proposed at once from the linearised law. For straight
    columns within their bounds that is an exact draw. Otherwise it passes a Metropolis
    test, and slice sampling follows, which never stays put.

    If ``reversible``, half the rows take those steps backward. The whole is then in
    detailed balance, and can propose for a Metropolis test of a further factor.
    """
    size = missing.shape[1] + 4
    work = np.empty((4, size), np.intp), np.empty((size, size)), np.empty((12, size))
    _move(u, missing, precision, terms, rng, reversible, *work)


@kernel
def _move(
    u: Array,
    missing: Array,
    precision: Array,
    terms: Terms,
    rng: np.random.Generator,
    reversible: bool,
    indices: Array,
    root: Array,
    vectors: Array,
) -> None:
    holes, z, v, places = indices[0], indices[1], indices[2], indices[3]
    slope, step, jump, rise = vectors[0], vectors[1], vectors[2], vectors[3]
    before, after, saved = vectors[4:6], vectors[6:8], vectors[8:10]
    shifts = vectors[10:]
    z_of, v_of, power, centre, spread, offset, lower, upper = terms
    for i in range(len(u)):
        size, curved = 0, False
        for j in range(missing.shape[1]):
            holes[size] = j
            size += missing[i, j]
        for a in range(size):
            j = holes[a]
            z[a], v[a] = z_of[j], v_of[j]
            curved |= v[a] != z[a]
        backward = reversible and rng.random() < 0.5
        if curved and backward:
            _slices(u, i, precision, terms, holes, size, backward, rng, places, shifts)
        for a in range(size):
            j = holes[a]
            saved[0, a], saved[1, a], slope[a] = u[i, z[a]], u[i, v[a]], 0.0
            if v[a] != z[a]:
                slope[a] = _curve(u[i, z[a]], power[j], centre[j], spread[j])[1]

        log_ratio = -_linearise(u, i, precision, z, v, size, slope, before, root, step)
        for a in range(size):
            noise = rng.standard_normal()
            jump[a] = noise - step[a]
            log_ratio += noise * noise / 2
        solve_upper(root, jump, size)
        accepted = True
        for a in range(size):
            u[i, z[a]] += jump[a]
            accepted &= lower[holes[a]] < u[i, z[a]] < upper[holes[a]]

        if accepted and curved:
            for a in range(size):
                j = holes[a]
                if v[a] != z[a]:
                    value, slope[a] = _curve(u[i, z[a]], power[j], centre[j], spread[j])
                    u[i, v[a]] = value - offset[j]
                rise[a] = u[i, v[a]] - saved[1, a]
            log_ratio += _linearise(
                u, i, precision, z, v, size, slope, after, root, step
            )
            for a in range(size):
                noise = step[a]  # what would lead back
                for b in range(a, size):
                    noise -= root[b, a] * jump[b]
                # The trapezoid rule is exact for the change in a quadratic form.
                change = jump[a] * (before[0, a] + after[0, a])
                change += rise[a] * (before[1, a] + after[1, a])
                log_ratio -= (noise * noise + change) / 2
            accepted = -rng.standard_exponential() < log_ratio

        if not accepted:
            for a in range(size):
                u[i, z[a]], u[i, v[a]] = saved[0, a], saved[1, a]
        if not (backward if curved else accepted):
            _slices(u, i, precision, terms, holes, size, backward, rng, places, shifts)


@kernel
def _slices(
    u: Array,
    i: int,
    precision: Array,
    terms: Terms,
    holes: Array,
    size: int,
    backward: bool,
    rng: np.random.Generator,
    places: Array,
    shifts: Array,
) -> None:
    """Move each of a row's missing cells alone, and then with any partner."""
    for count in range(2 * size):
        turn = 2 * size - 1 - count if backward else count
        j, paired = holes[turn // 2], turn % 2 == 1
        k = _partner(precision, terms.v, holes, size, j) if paired else j
        if k != j or not paired:
            _slice(u, i, precision, terms, j, k, rng, places, shifts)


@inline
def _partner(precision: Array, v: Array, holes: Array, size: int, j: int) -> int:
    """Return the hole whose value is most closely tied to j's, or j if none is."""
    partner, best = j, _TIED**2 * precision[v[j], v[j]]
    for b in range(size):
        k = holes[b]
        tie = precision[v[j], v[k]] ** 2 / precision[v[k], v[k]]
        if k != j and tie > best:
            partner, best = k, tie
    return partner


@kernel
def _slice(
    u: Array,
    i: int,
    precision: Array,
    terms: Terms,
    j: int,
    k: int,
    rng: np.random.Generator,
    places: Array,
    shifts: Array,
) -> None:
    """Move column j's cell by Neal's slice sampler, with shrinkage.

    If k is another column, its value makes up for the change. So two parts of a known
    total can trade places, along a ridge that is curved in z.
    """
    z, v, power, centre, spread, offset, lower, upper = terms
    places[0], places[1], places[2], places[3] = z[j], v[j], z[k], v[k]
    size, shift, gradient = 2 if k == j else 4, shifts[0], shifts[1]
    for a in range(size):
        gradient[a] = row_dot(precision, places[a], u, i)
    start, other = u[i, z[j]], u[i, v[k]] + offset[k]
    exchange = precision[v[j], v[k]] / precision[v[k], v[k]]
    headroom = rng.standard_exponential()
    left = start - _SLICE_WIDTH * rng.random()
    left, right = max(left, lower[j]), min(left + _SLICE_WIDTH, upper[j])
    for _ in range(_SHRINKS):
        point = left + (right - left) * rng.random()
        shift[0], shift[1], shift[2], shift[3] = point - start, 0.0, 0.0, 0.0
        rise, change = shift[0], 0.0
        if v[j] != z[j]:
            rise = (
                _curve(point, power[j], centre[j], spread[j])[0]
                - offset[j]
                - u[i, v[j]]
            )
            shift[1] = rise
        if k != j:
            moved = other - exchange * rise
            if v[k] != z[k]:
                shift[3] = moved - other
                change = (1 - power[k]) * np.log(moved / other)  # the Jacobian of z(v)
                bent = moved ** power[k] if power[k] else np.log(moved)
                moved = (bent - centre[k]) / spread[k]
            shift[2] = moved - u[i, z[k]]
            change = change if lower[k] < moved < upper[k] else np.inf
        for a in range(size):
            change += shift[a] * gradient[a]
            for b in range(size):
                change += shift[a] * precision[places[a], places[b]] * shift[b] / 2
        if change < headroom:
            for a in range(size):
                u[i, places[a]] += shift[a]
            return
        left, right = (point, right) if point < start else (left, point)
