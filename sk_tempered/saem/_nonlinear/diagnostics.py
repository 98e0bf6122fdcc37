"""Diagnostics of a fit and of its table, in words that say what to change."""

from collections.abc import Iterator

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.covariates import FAR
from sk_tempered.saem._nonlinear.estimates import (
    Estimate,
    coefficient_names,
)
from sk_tempered.saem._nonlinear.fit import Fit
from sk_tempered.saem._nonlinear.information import Covariance

_VAGUE = 3.0  # a standard error of a logarithm
_MAX_VARIANCE = 0.1  # of the estimate of one subject's log-likelihood


def notes(fit: Fit, estimates: list[Estimate], n_zeros: int) -> list[str]:
    """Return the lines under the summary."""
    y, n_subjects = fit.problem.y, len(fit.problem.subjects)
    censored = f" ({np.count_nonzero(y.sides)} censored)" * bool(y.sides.any())
    lines = [
        f"maximum likelihood, from {len(y.values)} rows{censored} of {n_subjects} "
        "subjects; std is the standard error"
    ]
    if n_zeros:
        lines.append(f"{n_zeros} rows that are zero at any parameters are not scored")
    if zeros := [e.name for e in estimates if e.scale == "variance" and not e.value]:
        lines.append(f"the likelihood is highest at zero for {', '.join(zeros)}")
    if fit.mirror and fit.mirror.is_about_as_likely:
        lines.append(fit.mirror.describe(fit.problem.structure))
    return lines


def about_the_fit(fit: Fit, estimates: list[Estimate]) -> Iterator[str]:
    """Yield the signs that the run has found no one, clear maximum."""
    if fit.failure:
        yield fit.failure
    loose = [
        e.name for e in estimates if np.isinf(e.error) and e.scale != "correlation"
    ]
    if loose:
        yield (
            f"The data don't determine {', '.join(loose)}: other values fit as well, "
            "and the standard errors are infinite. Simplify the curve, the covariates "
            "or the random effects."
        )
    if unbounded := _unbounded(fit):
        yield (
            f"The data don't tell {', '.join(unbounded)} from zero or from infinity. "
            "A parameter that may be zero or negative doesn't belong in `positive`. "
            "Otherwise fix its value in the curve."
        )
    if count := _n_separated(fit):
        yield (
            f"In {count:,} rows the curve runs to the end of its range, as when every "
            "response of a group is 0. Some estimates are infinite in truth, and only "
            "their signs mean anything. Merge levels, or drop a covariate."
        )
    if _interpolates(fit):
        yield (
            "The model has enough parameters to pass through every distinct row, so "
            "the noise is estimated as nil, and all intervals are too narrow. Simplify "
            "the model, and drop any rows that a join or a bootstrap has repeated."
        )
    if fit.mirror and fit.mirror.is_far_likelier:
        yield (
            f"Farther from the start, {fit.mirror.describe(fit.problem.structure)}. "
            "Start there if those values make sense. If not, the model of the effects "
            "is at fault: check which are random and correlated."
        )
    variances = fit.untempered.variances
    if np.mean(variances > _MAX_VARIANCE) > 0.02:
        name = fit.problem.subjects.name(int(variances.argmax()))
        yield (
            f"The likelihood and the fits of some subjects, such as {name}, are "
            "unreliable: their parameters lie on a thin curved ridge, or in several "
            "places. Let fewer parameters vary by subject."
        )


def about_the_data(fit: Fit, estimates: list[Estimate]) -> Iterator[str]:
    """Yield the signs that the table is not what the user meant it to be."""
    if _are_rounded(fit.problem.curve.ids):
        yield (
            "The subjects' ids are floats too large to tell neighbouring integers "
            "apart, so several subjects may have become one. Pass a data frame in "
            "which they are integers or text."
        )
    if copies := _n_copies(fit):
        yield (
            f"{copies:,} of the {len(fit.problem.y.values):,} rows repeat another row "
            "of the same subject, as after a join or a bootstrap. Each counts as new "
            "evidence, so the intervals are too narrow. Drop the duplicates; in a "
            "bootstrap, draw whole subjects and give each copy a new id."
        )
    if slopes := _fixed_by_far_cells(fit):
        yield (
            f"A few far cells fix {', '.join(slopes)}, whatever the other rows say. If "
            "they are errors or codes for a missing value, replace them; otherwise "
            "transform those columns."
        )
    if lost := [e.name for e in estimates if e.scale == "log" and abs(e.value) > 700]:
        yield (
            f"Where the covariates are zero, {', '.join(lost)} would leave float64. "
            "Centre the covariates to read it. Slopes and predictions are unaffected."
        )


def _are_rounded(ids: Array) -> bool:
    """Tell whether ids are floats so large that their type skips some integers."""
    return ids.dtype.kind == "f" and bool(np.spacing(abs(ids).max()) > 1)


def _unbounded(fit: Fit) -> list[str]:
    """Name the positive parameters whose logarithms have run to where nothing changes.

    They are judged at the covariates' centres, since zero may be far from the data.
    """
    structure = fit.problem.structure
    intercepts = np.eye(len(structure.names), len(structure.owners))
    errors = Covariance.of(fit.information.of_coefficients()).errors(intercepts)
    is_vague = structure.positive & np.isfinite(errors) & (errors > _VAGUE)
    return [structure.names[k] for k in np.flatnonzero(is_vague)]


def _n_separated(fit: Fit) -> int:
    """Count the rows near a bound of the curve, at an undetermined distance."""
    problem, m = fit.problem, len(fit.population.coefficients)
    low, high = problem.response.bounds
    if np.isinf(low) and np.isinf(high):
        return 0
    phi = problem.curve.phi(fit.population.coefficients)
    (curves,), jacobian = problem.curve.jacobian(phi, problem.steps)
    gaps = np.minimum(curves - low, high - curves)
    errors = np.linalg.norm(jacobian[:, 0].T @ fit.covariance.root[:m], axis=1) / gaps
    return int(np.sum((gaps < 0.01) & (errors > np.maximum(_VAGUE, -np.log(gaps) / 2))))


def _interpolates(fit: Fit) -> bool:
    """Tell whether the noise has vanished only because no row is left to show it."""
    problem, structure = fit.problem, fit.problem.structure
    noise, y = fit.population.noise, problem.y.values
    is_left = noise > 3 * problem.response.least_noise(problem.y)
    if not len(noise) or is_left[problem.response.is_std].any():
        return False
    n_free = len(structure.owners) + len(problem.subjects) * len(structure.random)
    n_distinct = len(_group_sizes(problem.subjects.codes, y))
    return n_distinct <= n_free and np.ptp(y) > 0


def _n_copies(fit: Fit) -> int:
    """Count the rows that repeat another, if far more do than rounding would explain.

    Rows are replicates if they have one subject and one typical curve.
    """
    problem, (coefficients, _, noise) = fit.problem, fit.population
    # The least value may be a limit of detection, which many true replicates share.
    values, sides = problem.y
    rows = (values > values.min()) & (sides == 0)
    if not rows.any():
        return 0
    (curves,) = problem.curve(problem.curve.phi(coefficients))
    cell, y = (problem.subjects.codes[rows], curves[rows]), values[rows]
    replicates, copies = _group_sizes(*cell), _group_sizes(*cell, y)
    # Two normal readings, rounded to a grid, agree with this probability.
    variance = problem.response.variance(y, noise)
    grid = np.diff(np.unique(values)).min()
    chance = np.mean(grid / np.sqrt(4 * np.pi * variance + grid**2))
    count = len(y) - len(copies)
    is_rare = count < max(5, len(y) / 20)
    is_chance = copies @ (copies - 1) < 3 * chance * (replicates @ (replicates - 1))
    is_tempered = problem.alpha * len(y) < 1.05 * len(copies)
    return 0 if is_rare or is_chance or is_tempered else count


def _fixed_by_far_cells(fit: Fit) -> list[str]:
    """Name the slopes that owe over 99% of their information to far cells."""
    information, structure = fit.information, fit.problem.structure
    curve, owners = fit.problem.curve, structure.owners
    cells = structure.standardised(curve.table)[:, curve.scored]
    by_row = information.weights * information.outer[owners, owners] * cells**2
    is_fixed = by_row.sum(axis=1, where=abs(cells) > FAR) > 0.99 * by_row.sum(axis=1)
    return np.array(coefficient_names(structure))[is_fixed].tolist()


def _group_sizes(*columns: Array) -> Array:
    """Return how often each distinct row of these columns occurs."""
    return np.unique(np.column_stack(columns), axis=0, return_counts=True)[1]
