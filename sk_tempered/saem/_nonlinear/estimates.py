"""The estimates in the user's terms, with standard errors and intervals."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.intervals import tail_levels
from sk_tempered.saem._nonlinear.information import Information
from sk_tempered.saem._nonlinear.scores import Scores
from sk_tempered.saem._nonlinear.scoring import FLOOR
from sk_tempered.saem._nonlinear.structure import Population, Structure

# Finite differences leave about the square of their error in a null direction.
_NULL_EIGENVALUE = 1e-9


class Covariance(NamedTuple):
    """The inverse of an information matrix, where the data determine one."""

    matrix: Array
    null_space: Array  # undetermined directions, as rows in the units of `scales`
    scales: Array

    @classmethod
    def of(cls, information: Array) -> Self:
        diagonal = information.diagonal()
        scales = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
        values, vectors = np.linalg.eigh(information * np.outer(scales, scales))
        kept = values > _NULL_EIGENVALUE
        root = scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        return cls(root @ root.T, vectors[:, ~kept].T, scales)

    def errors(self, gradients: Array) -> Array:
        """Return the standard errors of functions with these rows as gradients."""
        variances = np.einsum("fa,ab,fb->f", gradients, self.matrix, gradients)
        scaled = gradients * self.scales
        loose = np.linalg.norm(scaled @ self.null_space.T, axis=1)
        is_loose = loose > 1e-3 * np.linalg.norm(scaled, axis=1)
        return np.where(is_loose, np.inf, np.sqrt(abs(variances)))

    def sandwich_ratio(self, gradient: Array, scores: Array) -> float:
        """Return a function's variance by the subjects' scores, over the model's.

        For the variance of ``n`` normal values that ratio has the mean
        ``(n - 2) / (n + 1)``, so it is divided by this.
        """
        n, direction = len(scores), self.matrix @ gradient
        if n <= 2 or (variance := gradient @ direction) <= 0:
            return 1.0
        return float(n * np.var(scores @ direction) / variance * (n + 1) / (n - 2))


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
        return float(self._natural(np.array(self.value)))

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
            return self._natural(ends.clip(min=0))
        centre, width = self._location_and_scale()
        ends = centre + width * stdtrit(self.df, tails)
        if self.scale != "correlation":
            return self._natural(ends)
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
        """Return those of Student's law; for a correlation, of Fisher's z."""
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

    def _natural(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            if self.scale == "log":
                return np.exp(values)
        return np.sqrt(values) if self.scale == "variance" else values


def coefficient_names(structure: Structure) -> list[str]:
    """Name the intercepts by their parameters, and the slopes ``parameter:column``."""
    owners = structure.owners[len(structure.names) :]
    slopes = zip(owners, structure.covariates, strict=True)
    return [*structure.names, *(f"{structure.names[k]}:{key}" for k, key in slopes)]


def std_names(structure: Structure) -> list[str]:
    """Name the sds of the random effects, then those of the noise."""
    effects = (
        f"sd({'log ' * bool(structure.positive[k])}{structure.names[k]})"
        for k in structure.random
    )
    return [*effects, *(f"sd({term} noise)" for term in structure.noise_terms)]


def without_floors(information: Information) -> Population:
    """Set to zero the effects that only the solver's floor keeps from it."""
    population, random = information.population, information.problem.structure.random
    precisions = information.marginal.diagonal(axis1=1, axis2=2)[:, random]
    relative = population.covariance.diagonal() * np.linalg.norm(precisions, axis=0)
    is_zero = relative < (3 * FLOOR) ** 2
    return population._replace(factor=population.factor * ~is_zero[:, None])


def coefficient_estimates(
    information: Information, covariance: Covariance
) -> list[Estimate]:
    """Tabulate the intercepts and slopes."""
    structure = information.problem.structure
    matrix = structure.uncentring()
    values = matrix @ information.population.coefficients
    errors, rows = covariance.errors(matrix), []
    effective = _satterthwaite(information, matrix @ covariance.matrix, errors)
    for j, name in enumerate(coefficient_names(structure)):
        is_log = j < len(structure.names) and structure.positive[j]
        counts = _counts(information, j, effective[j])
        scale = "log" if is_log else "linear"
        rows.append(Estimate(name, scale, float(values[j]), float(errors[j]), *counts))
    return rows


def variance_estimates(
    information: Information, population: Population, scores: Scores
) -> list[Estimate]:
    """Tabulate the sds of the effects and of the noise, then any correlations.

    The information assumes normal laws, and heavier tails make variances scatter more.
    So an error is widened to the sandwich of the subjects' ``scores``, if that is more.
    """
    structure = information.problem.structure
    a, b = structure.free
    covariance = Covariance.of(information.of_variances())
    values = np.r_[population.covariance[a, b], population.noise**2]
    by_subject = np.c_[scores.covariance[:, a, b] * (1 + (a != b)), scores.noise]

    def row(
        name: str, scale: str, value: float, gradient: Array, owner: int | None
    ) -> Estimate:
        error = float(covariance.errors(gradient[None])[0])
        plain = Estimate(name, scale, float(value), error, *_counts(information, owner))
        return plain.widened(covariance.sandwich_ratio(gradient, by_subject))

    diagonal, identity = np.flatnonzero(a == b), np.eye(len(values))
    entries = [*diagonal, *range(len(a), len(values))]
    owners = [*structure.random, *[None] * len(population.noise)]
    rows = [
        row(name, "variance", values[j], identity[j], owner)
        for name, j, owner in zip(std_names(structure), entries, owners, strict=True)
    ]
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


def _satterthwaite(information: Information, rows: Array, errors: Array) -> Array:
    """Return the counts ``2 v**2 / var(v)`` for the coefficients' squared errors ``v``.

    ``rows`` are the coefficients' rows of the inverse information.
    """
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
    sums, squares = subjects.sum(problem.curve.design), problem.curve.design**2
    between = np.sum(sums**2 / subjects.counts, axis=1) / (squares.sum(axis=1) + 1e-300)
    between *= np.isin(structure.owners, structure.random)
    if coefficient is not None and between[coefficient] > 0.5:
        count = n
        fitted = between[structure.owners == structure.owners[coefficient]].sum()
    else:
        count = max(len(problem.y) - n * len(structure.random), n)
        fitted = np.sum(1 - between)
    n_units = float(min(count, max(effective, fitted + 2)))
    return n_units, float(max(n_units - fitted, 1))
