"""From a guess at the typical parameters to the first state of a run."""

from collections.abc import Mapping

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.responses.base import Observed, rms
from sk_tempered.saem._nonlinear.structure import Population

_EPSILON = np.finfo(np.float64).eps
_IMPOSSIBLE = -1e10  # a log-likelihood


def read_start(curve: Curve, start: Mapping[str, float]) -> Array:
    """Return the start as ``phi``, after trying the curve there."""
    structure = curve.structure
    point = np.array([start[name] for name in structure.names], dtype=np.float64)
    point[structure.positive] = np.log(point[structure.positive])
    phi = curve.same_for_all(point[None])
    curves = _first_call(curve, phi)
    curve.require_finite(phi, curves)
    if not np.allclose(curve(phi), curves, rtol=0, atol=1e-4 * abs(curves).max()):
        raise ValueError(
            "The curve gave two results for the same parameters. It must not change "
            "the values in X, or draw random numbers."
        )
    nudge = 0.01 * np.where(point, point, 1.0) / (1 + np.arange(len(point)))
    curve.try_stacking(curve.same_for_all(np.array([point, point + nudge])))
    return point


def zeros_by_design(curve: Curve, y: Observed, point: Array) -> Array:
    """Mark the rows, such as those before a dose, that are zero at any parameters.

    If their responses are all zero too, they were not measured. They would shrink the
    noise, and leave a likelihood with no maximum wherever it can vanish.
    """
    structure = curve.structure
    axes = np.vstack([np.eye(len(point)), np.full(len(point), 0.2)])
    jumps = 5.0 * np.vstack([0 * point, axes, -axes])
    plain = np.where(point, point * np.exp(jumps), jumps)
    points = np.where(structure.positive, point + jumps, plain)
    sizes = abs(curve(curve.same_for_all(points)))
    rounding = 1e-14 * np.median(np.nan_to_num(sizes), axis=1, keepdims=True)
    # Some of these points may be outside the curve's domain.
    is_zero = ~(sizes > rounding).any(axis=0) & (np.isnan(sizes).mean(axis=0) < 0.5)
    is_other = is_zero & (y.values != 0) & (y.sides <= 0)
    if is_other.any() and structure.response.is_exact_at_zero:
        subject = curve.subjects.name(curve.subjects.codes[is_other.argmax()])
        raise ValueError(
            f"In a row of subject {subject}, the curve is zero at any parameters, and "
            "so is this kind of noise, but y is not. Set such responses to NaN, give "
            "the curve a baseline or, for measurements, use noise='combined'."
        )
    return is_zero & ~is_other.any() & ~is_zero.all()


def problem_at(curve: Curve, y: Observed, alpha: float, point: Array) -> Problem:
    """Set up the problem, with the parameters' scales as they are near ``point``."""
    (curves,) = curve(curve.same_for_all(point[None]))
    # A guess may miss by far more than y varies, as a baseline of zero does.
    unit = max(y.unit, float(rms(y.values - curves)) / 3)
    scales = _scales(curve, point, unit)
    # Rounding errors in y, in phi or inside the curve call for longer steps.
    error = max(_EPSILON * abs(y.values).max(), _roughness(curve, point, scales))
    rounding = np.maximum(error / unit, _EPSILON * abs(point) / scales)
    return Problem(curve, y, alpha, scales, scales * (rounding**0.5).clip(1e-6, 0.03))


def first_population(problem: Problem, coefficients: Array) -> Population:
    """Start with wide effects, and noise that explains the pooled residuals alone."""
    response, y = problem.response, problem.y
    (curves,) = problem.curve(problem.curve.phi(coefficients))
    return Population(
        coefficients,
        np.diag(problem.scales[problem.structure.random] / 2),
        np.maximum(response.first_noise(y, curves), response.least_noise(y)),
    )


def first_draws(
    problem: Problem, population: Population, n_chains: int, rng: np.random.Generator
) -> Array:
    """Let each chain choose among a few draws from the prior, by their likelihood.

    The search widens while some subject's rows are impossible, as before a lag time.
    """
    draws = np.zeros((n_chains, len(problem.subjects), len(population.factor)))
    best = np.full(draws.shape[:2], -np.inf)
    for attempt in range(100):
        if attempt >= 12 and best.max(axis=0).min() > _IMPOSSIBLE:
            break
        u = rng.standard_normal(draws.shape) * max(1, attempt / 12)
        curves = problem.curve(problem.phi(population, u))
        merit = problem.log_likelihood(population, curves) + rng.gumbel(size=best.shape)
        merit -= np.sum(u**2, axis=2) / 2 * (attempt >= 12)
        better = merit > best
        draws[better], best[better] = u[better], merit[better]
    return draws


def _first_call(curve: Curve, phi: Array) -> Array:
    """Evaluate the curve. If it fails, name any columns that could be the cause."""
    try:
        return curve(phi)
    except (TypeError, ValueError) as error:
        table, X = curve.table, curve.table.native
        if isinstance(X, np.ndarray) and X.dtype.kind not in "biuf":
            error.add_note(
                f"The curve failed on an array of dtype {X.dtype}. Pass X as a data "
                "frame, which keeps a type for each column."
            )
        elif others := [
            name
            for j, name in enumerate(table.header.labels or [])
            if table.column(j).is_temporal or table.column(j).kind != "number"
        ]:
            error.add_note(
                f"The curve failed on a table whose columns {others} hold no numbers. "
                "Convert those that it computes with, such as dates and durations."
            )
        raise


def _roughness(curve: Curve, point: Array, scales: Array) -> float:
    """Estimate the error of a curve that rounds, or that solves to a tolerance.

    Over so short a line, a smooth curve has no sixth differences. Independent errors
    have some of 30 times their sd. The median leaves out the rows that meet a kink.
    """
    direction = scales / (1 + np.arange(len(point))) ** 0.5
    curves = curve(curve.same_for_all(point + np.outer(np.arange(7) / 500, direction)))
    sizes = abs(np.diff(curves, 6, axis=0)[0])
    return float(np.median(np.nan_to_num(sizes, posinf=0.0))) / 20


def _scales(curve: Curve, point: Array, unit: float) -> Array:
    """Find each phi's largest change that is nearly linear and moves y by under an sd.

    A logarithm's is at most 1.
    """
    is_log = curve.structure.positive
    first = np.where(is_log | (point == 0), 1.0, abs(point))
    scales, limits = first.copy(), np.where(is_log, 1.0, 1e9 * first)
    middle = curve(curve.same_for_all(point[None]))
    for _ in range(80):
        points = point + np.kron([[1], [-1], [0.5], [-0.5]], np.diag(scales))
        up, down, *halfway = np.split(curve(curve.same_for_all(points)) - middle, 4)
        change, bend = rms(up - down) / 2, rms(up + down) / 2
        levelling = rms(halfway[0] - halfway[1]) - change  # as of a sigmoid
        fits = np.maximum(bend, levelling) <= change / 2 + 1e-3 * unit
        fits &= change <= unit
        limits = np.where(fits, limits, scales / 2)
        if np.array_equal(grown := np.minimum(2 * scales, limits), scales):
            break
        scales = grown
    return np.where(change == 0, first, scales)
