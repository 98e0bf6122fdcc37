"""From a guess at the typical parameters to the first state of a run."""

from collections.abc import Mapping

import numpy as np

from sk_tempered._table.frames import column, column_names
from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.covariates import check_magnitude
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.problem import Problem, response_unit, rms
from sk_tempered.saem._nonlinear.scoring import noise_floors
from sk_tempered.saem._nonlinear.structure import Population

_EPSILON = np.finfo(np.float64).eps


def check_response(y: Array, noise_terms: list[str]) -> None:
    """Refuse a response that leaves the noise no size."""
    check_magnitude("y", y)
    if noise_terms == ["proportional"] and not y.any():
        raise ValueError(
            "y is zero in every row, so proportional noise would be zero too. Use "
            "noise='constant'."
        )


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
    if structure.noise_terms == ["proportional"] and not curves.all():
        where = curve.describe(structure.natural(point), int(abs(curves).argmin()))
        raise ValueError(
            f"The curve is zero in a row of {where}, so proportional noise would be "
            "zero too. Leave out such rows, or use noise='combined'."
        )
    nudge = 0.01 * np.where(point, point, 1.0) / (1 + np.arange(len(point)))
    curve.try_stacking(curve.same_for_all(np.array([point, point + nudge])))
    return point


def problem_at(curve: Curve, y: Array, alpha: float, point: Array) -> Problem:
    """Set up the problem, with the parameters' scales as they are near ``point``."""
    (curves,) = curve(curve.same_for_all(point[None]))
    # A guess may miss by far more than y varies, as a baseline of zero does.
    unit = max(response_unit(y), float(rms(y - curves)) / 3)
    scales = _scales(curve, point, unit)
    # Rounding errors in y, in phi or inside the curve call for longer steps.
    error = max(_EPSILON * abs(y).max(), _roughness(curve, point, scales))
    rounding = np.maximum(error / unit, _EPSILON * abs(point) / scales)
    return Problem(curve, y, alpha, scales, scales * (rounding**0.5).clip(1e-6, 0.03))


def first_population(problem: Problem, coefficients: Array) -> Population:
    """Start with wide effects, and noise that explains the pooled residuals alone."""
    structure = problem.structure
    (curves,) = problem.curve(problem.curve.phi(coefficients))
    residuals, sizes = problem.y - curves, np.maximum(abs(curves), abs(problem.y))
    relative = residuals / np.where(sizes, sizes, 1.0)
    stds = {"constant": rms(residuals), "proportional": rms(relative)}
    if len(structure.noise_terms) == 2:
        stds["constant"] = rms(residuals[sizes <= np.median(sizes)])
    noise = np.array([stds[term] for term in structure.noise_terms])
    return Population(
        coefficients,
        np.diag(problem.scales[structure.random] / 2),
        np.maximum(noise, noise_floors(problem)),
    )


def first_draws(
    problem: Problem, population: Population, n_chains: int, rng: np.random.Generator
) -> Array:
    """Let each chain choose among a few draws from the prior, by their likelihood."""
    draws = np.zeros((n_chains, len(problem.subjects), len(population.factor)))
    best = np.full(draws.shape[:2], -np.inf)
    for _ in range(12):
        u = rng.standard_normal(draws.shape)
        curves = problem.curve(problem.phi(population, u))
        merit = problem.log_likelihood(population, curves) + rng.gumbel(size=best.shape)
        better = merit > best
        draws[better], best[better] = u[better], merit[better]
    return draws


def _first_call(curve: Curve, phi: Array) -> Array:
    """Evaluate the curve. If it fails, name any columns that could be the cause."""
    try:
        return curve(phi)
    except (TypeError, ValueError) as error:
        X = curve.X
        if isinstance(X, np.ndarray) and X.dtype.kind not in "biuf":
            error.add_note(
                f"The curve failed on an array of dtype {X.dtype}. Pass X as a data "
                "frame, which keeps a type for each column."
            )
        elif others := [
            name
            for j, name in enumerate(column_names(X) or [])
            if column(X, j).dtype.kind not in "biuf"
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
    with np.errstate(invalid="ignore"):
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
        points = point + np.vstack([np.diag(scales), -np.diag(scales)])
        with np.errstate(all="ignore"):
            up, down = np.split(curve(curve.same_for_all(points)) - middle, 2)
            change, bend = rms(up - down) / 2, rms(up + down) / 2
            fits = (change <= unit) & (bend <= change / 2 + 1e-3 * unit)
        limits = np.where(fits, limits, scales / 2)
        if np.array_equal(grown := np.minimum(2 * scales, limits), scales):
            break
        scales = grown
    return np.where(change == 0, first, scales)
