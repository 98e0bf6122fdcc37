"""The estimates in the user's terms, with standard errors and intervals."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.intervals import tail_levels
from sk_tempered.saem._engine.result import Trace
from sk_tempered.saem._nonlinear.fit import Fit
from sk_tempered.saem._nonlinear.information import Covariance, Information
from sk_tempered.saem._nonlinear.scoring import FLOOR
from sk_tempered.saem._nonlinear.structure import Population, Structure


@record("nonlinear.estimate")
class Estimate(NamedTuple):
    """One row of the summary, on the scale on which its interval is built."""

    name: str
    scale: str  # "linear", "log", "variance" (reported as an sd) or "correlation"
    value: float
    error: float
    n_units: float  # independent units behind the estimate
    df: float  # those left after fitting the coefficients

    @property
    def mean(self) -> float:
        """The value in the parameter's own unit."""
        return float(_natural(self.scale, np.array(self.value)))

    @property
    def std(self) -> float:
        """The standard error in that unit, by the delta method."""
        if self.scale == "variance" and np.isfinite(self.error):
            # At zero, where the method fails, this is the root of the variance's error.
            return self.error / 2 / max(self.value, self.error / 4) ** 0.5
        return self.error * (self.mean if self.scale == "log" else 1.0)

    @property
    def sign_probability(self) -> float:
        if self.scale in ("log", "variance"):
            return 1.0
        centre, width = self._location_and_scale()
        return float(stdtr(self.df, abs(centre) / width))

    def interval(self, level: float) -> Array:
        tails = tail_levels(level)
        if self.scale == "variance":
            if np.isinf(self.error):
                return np.array([0.0, np.inf])
            # The variance plus that of a unit's measurement is a scaled chi-square.
            total = self.error * np.sqrt(self.n_units / 2)
            ends = self.value + total * (self.n_units / chdtri(self.df, tails) - 1)
            return _natural(self.scale, ends.clip(min=0))
        centre, width = self._location_and_scale()
        ends = centre + width * stdtrit(self.df, tails)
        if self.scale != "correlation":
            return _natural(self.scale, ends)
        with np.errstate(divide="ignore"):
            return np.clip(np.tanh(ends) / self._attenuation(), -1, 1)

    def widened(self, ratio: float) -> Self:
        """Multiply the squared error by any ratio above 1, as fewer units would."""
        ratio = float(np.clip(ratio, 1, self.df))
        return self._replace(
            error=self.error * ratio**0.5,
            n_units=self.n_units / ratio,
            df=self.df / ratio,
        )

    def _location_and_scale(self) -> tuple[float, float]:
        """Return those of Student's t; for a correlation, of Fisher's z."""
        if self.scale != "correlation":
            return self.value, self.error * np.sqrt(self.n_units / self.df)
        seen = np.clip(self._attenuation() * self.value, -1 + 1e-9, 1 - 1e-9)
        return np.arctanh(seen), self.df**-0.5

    def _attenuation(self) -> float:
        """Return the factor ``c`` by which noise weakens a correlation ``r``.

        Fisher's z suits the correlation ``c r`` of the units' noisy measurements, whose
        standard error is ``c * error = (1 - (c r)**2) / sqrt(n)``.
        """
        spread = self.error * np.sqrt(self.n_units)
        return float(2 / (spread + np.hypot(spread, 2 * self.value)))


def _natural(scale: str, values: Array) -> Array:
    with np.errstate(over="ignore"):
        if scale == "log":
            return np.exp(values)
    return np.sqrt(values) if scale == "variance" else values


def coefficient_names(structure: Structure) -> list[str]:
    """Name the intercepts by their parameters, and the slopes ``parameter:column``."""
    owners = structure.owners[len(structure.names) :]
    slopes = zip(owners, structure.covariates, strict=True)
    return [*structure.names, *(f"{structure.names[k]}:{c.name}" for k, c in slopes)]


def _std_names(structure: Structure) -> list[str]:
    return [
        f"sd({'log ' * bool(structure.positive[k])}{structure.names[k]})"
        for k in structure.random
    ]


def named_trace(fit: Fit) -> Trace:
    """Return the run's trace under the names, and in the units, of the summary."""
    structure, trace = fit.problem.structure, fit.result.trace
    populations = map(structure.unflatten, trace.parameters["theta"])
    coefficients, factors, noises = map(np.array, zip(*populations, strict=True))
    values = structure.natural(structure.uncentring() @ coefficients.T)
    names = coefficient_names(structure) + _std_names(structure)
    paths = dict(zip(names, [*values, *np.linalg.norm(factors, axis=2).T], strict=True))
    for rows in zip(*map(structure.response.report, noises), strict=True):
        path = np.array([row.value for row in rows])
        paths[rows[0].name] = _natural(rows[0].scale, path)
    return replace(trace, parameters=paths)


def without_floors(information: Information) -> Population:
    """Set to zero the effects that only the solver's floor keeps from it."""
    population, random = information.population, information.problem.structure.random
    precisions = information.marginal.diagonal(axis1=1, axis2=2)[:, random]
    relative = population.covariance.diagonal() * np.linalg.norm(precisions, axis=0)
    is_zero = relative < (3 * FLOOR) ** 2
    return population._replace(factor=population.factor * ~is_zero[:, None])


def coefficient_estimates(fit: Fit) -> list[Estimate]:
    """Tabulate the intercepts and slopes.

    If the responses may vary more than their distribution allows, an error is widened
    to the sandwich of the subjects' scores, where that is more.
    """
    information, structure = fit.information, fit.problem.structure
    matrix = structure.uncentring()
    values, rows = matrix @ fit.population.coefficients, []
    gradients = matrix @ np.eye(len(matrix), len(fit.covariance.scales))
    errors = fit.covariance.errors(gradients)
    effective = _satterthwaite(information, matrix)
    for j, name in enumerate(coefficient_names(structure)):
        is_log = j < len(structure.names) and structure.positive[j]
        counts = _counts(information, j, effective[j])
        scale = "log" if is_log else "linear"
        row = Estimate(name, scale, float(values[j]), float(errors[j]), *counts)
        if structure.response.may_be_overdispersed:
            row = row.widened(fit.covariance.sandwich_ratio(gradients[j], fit.scores))
        rows.append(row)
    return rows


def variance_estimates(fit: Fit, population: Population) -> list[Estimate]:
    """Tabulate the sds of the effects, the noise, and then any correlations.

    The information assumes normal distributions, and heavier tails make variances
    scatter more. So these errors too are widened to the sandwich's.
    """
    information, structure = fit.information, fit.problem.structure
    (a, b), m = structure.free, len(structure.owners)
    values, diagonal = population.covariance[a, b], np.flatnonzero(a == b)

    def row(
        name: str, scale: str, value: float, gradient: Array, owner: int | None
    ) -> Estimate:
        gradient = np.r_[np.zeros(m), gradient]
        error = float(fit.covariance.errors(gradient[None])[0])
        plain = Estimate(name, scale, float(value), error, *_counts(information, owner))
        return plain.widened(fit.covariance.sandwich_ratio(gradient, fit.scores))

    identity = np.eye(len(a) + len(population.noise))
    stds = zip(_std_names(structure), diagonal, structure.random, strict=True)
    rows = [row(name, "variance", values[j], identity[j], k) for name, j, k in stds]
    for name, scale, value, gradient in structure.response.report(population.noise):
        rows.append(row(name, scale, value, gradient @ identity[len(a) :], None))
    for j in np.flatnonzero(a != b):
        pair, (first, second) = diagonal[[b[j], a[j]]], structure.random[[b[j], a[j]]]
        name = f"corr({structure.names[first]}, {structure.names[second]})"
        if product := np.sqrt(values[pair]).prod():
            value, gradient = values[j] / product, identity[j] / product
            gradient[pair] = -value / (2 * values[pair])
            rows.append(row(name, "correlation", value, gradient, first))
        else:
            counts = _counts(information, first)
            rows.append(Estimate(name, "correlation", 0.0, np.inf, *counts))
    return rows


def _satterthwaite(information: Information, gradients: Array) -> Array:
    """Return the counts ``2 v**2 / var(v)`` for some squared errors ``v``.

    They are those of the linearised model's functions with these ``gradients``.
    """
    covariance = Covariance.of(information.of_coefficients())
    rows, errors = gradients @ covariance.matrix, covariance.errors(gradients)
    slopes = np.einsum(
        "ja,fab,jb->jf", rows, information.of_coefficients_slopes(), rows
    )
    of_variances = Covariance.of(information.of_variances()).matrix
    variances = np.einsum("jf,fg,jg->j", slopes, of_variances, slopes)
    unknown = np.full_like(errors, np.inf)
    return np.divide(2 * errors**4, variances, out=unknown, where=variances > 0)


def _counts(
    information: Information, coefficient: int | None, effective: float = np.inf
) -> tuple[float, float]:
    """Return the units behind a coefficient or the noise, and those left free.

    They are the subjects if it competes with their effects, and otherwise the rows that
    those effects leave over; or the ``effective`` count, if that is fewer.
    """
    problem = information.problem
    structure, subjects, n = problem.structure, problem.subjects, len(problem.subjects)
    # The share of each column that the subjects' effects could absorb.
    design = problem.curve.scored_design
    sums, squares = subjects.sum(design), design**2
    between = np.sum(sums**2 / subjects.counts, axis=1) / (squares.sum(axis=1) + 1e-300)
    between *= np.isin(structure.owners, structure.random)
    if coefficient is not None and between[coefficient] > 0.5:
        count = n
        fitted = between[structure.owners == structure.owners[coefficient]].sum()
    else:
        count = max(len(subjects.codes) - n * len(structure.random), n)
        fitted = np.sum(1 - between)
    n_units = float(min(count, max(effective, fitted + 2)))
    return n_units, float(max(n_units - fitted, 1))
