"""What each ``likelihood`` makes of the observations before the sweeps, and after."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._data.entries import Entries
from sk_tempered.completion._recommender.distributions import (
    Distribution,
    NormalDistribution,
    OrdinalDistribution,
    StudentDistribution,
    standardise,
)
from sk_tempered.completion._solver import student
from sk_tempered.completion._solver.ascent import State
from sk_tempered.completion._solver.moments import cell_moments
from sk_tempered.completion._solver.noise import NOISE_FLOOR, CommonNoise, NoiseModel
from sk_tempered.completion._solver.outliers import find_outliers
from sk_tempered.completion._solver.probit import OrdinalNoise, marginal_levels
from sk_tempered.completion._solver.problem import Problem, location_and_scale
from sk_tempered.completion._solver.robust import RobustNoise
from sk_tempered.completion._solver.scales import ScaleModel, Scales
from sk_tempered.completion._solver.start import DOMINATED, fit_biases
from sk_tempered.completion._solver.stretch import std_limit

MAX_LEVELS = 30

_SMALLEST_UNIT = 1e-3  # of the values' sd, so that their squares keep enough digits
_LATENT_FLOOR = 0.01  # levels that the cells separate would drive the variance to zero
_DISCOUNTED = 0.5  # an observation of less weight is listed as an outlier
_WORTH_A_REFIT = 0.05  # the share of the weighted squared error in newly found outliers
_NONE = np.empty(0, np.intp)


class Outcome(NamedTuple):
    """What the sweeps found out about the noise."""

    distribution: Distribution
    scales: Scales
    noise_variance: (
        float  # on average over the observations, in the distribution's units
    )
    discounted: Array = _NONE  # entries, the most discounted first
    set_aside: Array | None = None  # entries to fit again without, if that is worth it


@dataclass(frozen=True, eq=False)
class Setup(ABC):
    """Observations made ready for the solver."""

    problem: Problem  # the normal one from which the sweeps start
    noise: NoiseModel
    scale: float  # the unit of the solver's values

    #: The share of what the biases leave that is first put down to noise.
    start_noise: ClassVar[float] = 0.5

    def started(self) -> Self:
        """Return the setup for the sweeps, once the start has been found."""
        return self

    def std_limit(self, side: int) -> float:
        """Return the sd of an id's values beyond which its prior is stretched."""
        return np.inf

    def variance(self, state: State) -> float:
        """Return the noise variance of a typical cell, on the solver's scale."""
        first = state.noise[0]
        return float(first.variance if isinstance(first, Scales) else first)

    @abstractmethod
    def conclude(self, state: State, workers: Workers) -> Outcome:
        """Turn the solver's last state into a distribution."""


@dataclass(frozen=True, eq=False)
class NormalSetup(Setup):
    """Normal noise of one variance."""

    offset: float
    value_range: tuple[float, float]

    @classmethod
    def of(cls, entries: Entries, fit_bias: bool, known: float | None) -> Self:
        """Standardise the values, and the noise variance if it is ``known``."""
        values = entries.values
        problem, offset, scale = _standardised(entries, values, fit_bias)
        noise = CommonNoise(None if known is None else known / scale / scale)
        return cls(problem, noise, scale, offset, _range(values))

    def conclude(self, state: State, workers: Workers) -> Outcome:
        variance = self.variance(state)
        distribution = NormalDistribution(
            self.offset, self.scale, variance, self.value_range
        )
        scales = Scales.even(variance, self.problem.shape)._replace(dofs=[np.inf] * 2)
        return Outcome(distribution, scales, variance * self.scale * self.scale)


@dataclass(frozen=True, eq=False)
class RobustSetup(NormalSetup):
    """Student's t noise with scales, and no weight for gross outliers."""

    noise: RobustNoise
    entries: Entries  # as they were given
    reference: Array  # marks the entries that are not at the median value
    gross: Array  # the entries that have no weight

    start_noise = 0.7  # with less, scales and tails are learned from overfitted cells

    @classmethod
    def filtered(cls, entries: Entries, fit_bias: bool, gross: Array | None) -> Self:
        """Set aside the entries ``gross``, by default the gross outliers.

        The start sees spikes cut down, since each would get a component of its own.
        They are sought about the median, and then about the biases.
        """
        values, (rows, columns) = entries.values, entries.codes
        median = np.quantile(values, 0.5, method="lower")
        reference = values != median
        found = find_outliers(entries, values - median, reference)
        gross = found.gross if gross is None else gross
        winsorized = np.array(values)
        winsorized[found.spikes] = median + found.cut
        winsorized[gross] = median
        problem, offset, scale = _standardised(entries, winsorized, fit_bias=True)
        by_row, by_column = (scale * bias for bias in fit_biases(problem).means)
        found = find_outliers(
            entries, winsorized - offset - by_row[rows] - by_column[columns], reference
        )
        if len(found.spikes) or len(gross) or not fit_bias:
            del problem
            for at, residual in (found.spikes, found.cut), (gross, 0.0):
                winsorized[at] = (
                    offset + by_row[rows[at]] + by_column[columns[at]] + residual
                )
            problem, offset, scale = _standardised(entries, winsorized, fit_bias)
        spikes = np.setdiff1d(np.flatnonzero(winsorized != values), gross)
        cuts = np.abs(values[spikes] - winsorized[spikes]) / min(found.limit, 5 * scale)
        kept = replace(entries, values=standardise(values, offset, scale))
        if len(gross):
            kept = replace(kept, weights=np.array(entries.weights))
            kept.values[gross] = kept.weights[gross] = 0.0
        tied = 1 - np.average(reference, weights=entries.weights)
        noise = RobustNoise(*_restraints(kept, tied), spikes, (1 + cuts) ** -2)
        limits = _range(np.delete(values, gross))
        return cls(problem, noise, scale, offset, limits, entries, reference, gross)

    def std_limit(self, side: int) -> float:
        """Stretch priors only where they compete with the ids' noise scales."""
        is_even = self.noise.model.is_even
        return np.inf if is_even else std_limit(self.problem.cells[side])

    def started(self) -> Self:
        """Put the spikes back, and keep a cell's values apart."""
        kept, n_cells = self.noise.model.entries, len(self.problem.cells[0].indices)
        if len(self.noise.spikes) + len(self.gross) == 0 and n_cells == len(
            kept.values
        ):
            return self
        return replace(
            self, problem=Problem.of(kept, kept.values, self.problem.has_bias)
        )

    def conclude(self, state: State, workers: Workers) -> Outcome:
        entries, (scales, dof) = self.entries, state.noise
        residuals, variance = cell_moments(state.moments, entries.codes, workers)
        residuals -= standardise(entries.values, self.offset, self.scale)
        residuals *= -1
        gross = find_outliers(entries, residuals, self.reference).gross
        precision, errors = scales.precision(entries), residuals**2
        errors += variance
        pull = self._pull(errors, scales.variance, dof, gross)
        errors *= precision
        discounted = self._discounted(errors, dof, gross)
        del errors
        weights = np.array(entries.weights) if len(gross) else entries.weights
        weights[gross] = residuals[gross] = 0.0
        shift = 0.0
        if all(self.problem.has_bias):
            shift = _mean_if_clear(residuals, weights, precision)
        residuals -= shift
        errors = np.add(np.square(residuals, out=residuals), variance, out=variance)
        noise_variance = (
            float(weights @ errors / weights.sum()) * self.scale * self.scale
        )
        errors *= precision
        del residuals, precision
        distribution = StudentDistribution(
            self.offset,
            self.scale,
            scales.variance,
            _range(np.delete(entries.values, np.intersect1d(gross, self.gross))),
            dof,
            shift,
            float(weights @ errors / weights.sum()),
            *student.fit_tails(errors, weights),
        )
        set_aside = gross if pull > _WORTH_A_REFIT else None
        return Outcome(distribution, scales, noise_variance, discounted, set_aside)

    def _pull(self, errors: Array, variance: float, dof: float, gross: Array) -> float:
        """Return the pull on the fit of the entries that were misjudged before it.

        The ids' own scales are left out, since an outlier widens those of its cell.
        """
        changed, weights = np.setxor1d(gross, self.gross), self.entries.weights
        errors = errors[changed] / variance
        return weights[changed] @ (student.trust(errors, dof) * errors) / weights.sum()

    def _discounted(self, errors: Array, dof: float, gross: Array) -> Array:
        """Return the entries that had little weight, the furthest first."""
        trust = student.trust(errors, dof)
        trust[np.intersect1d(gross, self.gross)] = 0.0
        listed = np.flatnonzero(trust < _DISCOUNTED)
        return listed[np.argsort(-errors[listed])]


@dataclass(frozen=True, eq=False)
class OrdinalSetup(Setup):
    """Ordered levels, cut from a latent normal that starts with unit variance."""

    noise: OrdinalNoise
    levels: Array

    @classmethod
    def of(cls, entries: Entries, fit_bias: bool) -> Self:
        """Code the levels, and start from their normal scores."""
        levels = np.unique(entries.values)
        _check_levels(levels, entries)
        codes = levels.searchsorted(entries.values)
        coded = replace(entries, values=codes.astype(np.float64))
        edges, scores = marginal_levels(coded)
        problem = Problem.of(entries, scores[codes], (fit_bias, fit_bias)).merged()
        return cls(
            problem, OrdinalNoise(ScaleModel(coded, _LATENT_FLOOR), edges), 1.0, levels
        )

    def conclude(self, state: State, workers: Workers) -> Outcome:
        (scales, edges), entries = state.noise, self.noise.model.entries
        distribution = OrdinalDistribution(self.levels, edges, float(scales.variance))
        variance = np.average(1 / scales.precision(entries), weights=entries.weights)
        return Outcome(distribution, scales, float(variance))


def _restraints(entries: Entries, tied: float) -> tuple[ScaleModel, float]:
    """Return the model of scales and the least dof, given the share at the median.

    If that is most, scales, tails and variance would close in on those values, and
    put down to noise all the others, which hold the signal.
    """
    if tied < 0.5:
        return ScaleModel(entries, NOISE_FLOOR), 1.0
    floor = max(tied - 0.5, NOISE_FLOOR) if tied < 1 else NOISE_FLOOR
    return ScaleModel(entries, floor, is_even=True), student.MILD_DOF


def _check_levels(levels: Array, entries: Entries) -> None:
    if not 2 <= len(levels) <= MAX_LEVELS:
        advice = "Round the values, or use" if len(levels) > 1 else "For clicks, use"
        raise ValueError(
            f'likelihood="ordinal" takes 2 to {MAX_LEVELS} levels, but y has '
            f'{len(levels):,}. {advice} likelihood="robust".'
        )
    deviations = entries.values - np.quantile(entries.values, 0.5, method="lower")
    if len(gross := find_outliers(entries, deviations, deviations != 0).gross):
        warn(
            f"The levels {np.unique(entries.values[gross]).tolist()} are outliers. "
            "If they are codes or typing errors, remove them: they count in every "
            "expected value."
        )


def _standardised(
    entries: Entries, values: Array, fit_bias: bool
) -> tuple[Problem, float, float]:
    """Return the problem, offset and scale, which a dominant baseline doesn't set."""
    offset, scale = location_and_scale(values, entries.weights, fit_bias)
    has_bias = fit_bias, fit_bias
    problem = Problem.of(entries, standardise(values, offset, scale), has_bias).merged()
    if fit_bias:
        fraction = fit_biases(problem).unexplained
    else:
        fraction = (location_and_scale(values, entries.weights, True)[1] / scale) ** 2
    if fraction < DOMINATED:
        scale *= max(float(fraction) ** 0.5, _SMALLEST_UNIT)
        problem = Problem.of(
            entries, standardise(values, offset, scale), has_bias
        ).merged()
    return problem, offset, scale


def _mean_if_clear(residuals: Array, weights: Array, precision: Array) -> float:
    """Return the mean residual, which fades to zero at two standard errors.

    The standardised residuals must agree, or one noisy column could move all cells.
    """
    z, standardised = np.inf, np.sqrt(precision)
    standardised *= residuals
    for terms in (standardised, residuals):
        total, squares = weights @ terms, np.einsum("n,n,n", weights, terms, terms)
        z = min(z, abs(total) / np.sqrt(squares) if total else 0.0)
    return float(total / weights.sum() * (1 - (2 / z) ** 6)) if z > 2 else 0.0


def _range(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())
