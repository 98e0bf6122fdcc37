"""The low-rank model of a table: columns are kept, and rows are solved on demand."""

from dataclasses import dataclass, replace

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.ascent import Settings, Solution, State, solve
from sk_tempered.completion._solver.half_sweep import half_sweep
from sk_tempered.completion._solver.moments import (
    FACTORS,
    DiagonalMoments,
    Moments,
    every_cell,
)
from sk_tempered.completion._solver.prior import Prior, Regression
from sk_tempered.completion._solver.problem import Problem, location_and_scale
from sk_tempered.completion._solver.start import cold_start

_ROWS_PER_BLOCK = 4096
_SUSPECT = 1e-10  # of the offset or the largest scale: perhaps rounding error
# Some columns of a table are nearly determined by others, and need weak components.
_START_NOISE_FRACTION = 0.05


@record("imputer.scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """Feature j is ``offset[j] + scale[j] * standardised``.

    Only the ``varying`` features are modelled. The others are pure noise.
    """

    offset: Array
    scale: Array
    varying: Array

    @classmethod
    def of(cls, features: Array) -> "Scaling":
        """Measure the observed cells. Mere rounding errors count as not varying."""
        measures = np.reshape([_describe(x) for x in features.T], (-1, 3))
        offset, scale, varying = *measures.T[:2], measures[:, 2].astype(bool)
        is_tiny = scale < _SUSPECT * np.abs(offset).clip(scale.max(initial=0))
        if (varying & is_tiny).any():
            filled = np.where(np.isnan(features), offset, features)[:, varying]
            varying[varying] = column_units(filled, np.ones(len(filled))).unit > 0
        return cls(offset.copy(), scale.copy(), varying)

    @property
    def unmeasured(self) -> Array:
        """Whether each feature had too few cells to give it a scale."""
        return ~self.varying & (self.scale == 1.0)

    def standardise(self, features: Array) -> Array:
        """Return the varying features, standardised."""
        rows = features.compress(self.varying, axis=1)
        with np.errstate(over="ignore"):
            rows -= self.offset[self.varying]
            rows /= self.scale[self.varying]
        return rows

    def widen(self, rows: Array, fill: float | bool) -> Array:
        """Put ``fill`` in the places of the features that do not vary."""
        wide = np.full((*rows.shape[:-1], len(self.varying)), fill)
        wide[..., self.varying] = rows
        return wide

    def values(self, rows: Array) -> Array:
        """Turn standardised values into all the features."""
        return self.offset + self.scale * self.widen(rows, 0.0)

    def deviations(self, variance: Array) -> Array:
        """Turn standardised variances into all the features' deviations."""
        return self.scale * self.widen(np.sqrt(variance), 1.0)


def _describe(column: Array) -> tuple[float, float, bool]:
    """Return a column's offset and scale, and whether it varies."""
    values = column[~np.isnan(column)]
    if len(values) < 2:
        return values.sum(), 1.0, False
    if values.min() == values.max():
        return values[0], 0.0, False
    return *location_and_scale(values, np.ones(len(values)), centre=True), True


@record("imputer.factors")
@dataclass(frozen=True, eq=False)
class Factors:
    """Factor analysis of standardised features, each with its own noise variance."""

    loadings: Moments
    row_prior: Prior
    noise: Array
    alpha: float

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.loadings.mean[:, FACTORS].shape[1]

    def widened(self, counts: Array) -> "Factors":
        """Allow for each feature's mean and scale being known from so few cells.

        The factor is the variance of Student's t for a new cell, kept finite.
        """
        factor = (counts + 1) / np.maximum(counts - 3, counts / 4)
        return replace(self, noise=factor * self.noise)

    def covariance(self) -> Array:
        """Return the covariance matrix of a new row."""
        scaled = self.loadings.mean * np.sqrt(self.row_prior.variance)
        own = self.loadings.variance @ self.row_prior.variance
        return scaled @ scaled.T + np.diag(self.noise + own)

    def unexplained(self) -> Array:
        """Return each feature's variance given all the others."""
        ratios = self.row_prior.variance / self.noise[:, None]
        whitened = self.loadings.mean * np.sqrt(ratios)
        precision = np.eye(self.loadings.width) + whitened.T @ whitened
        leverage = np.sum(whitened.T * np.linalg.solve(precision, whitened.T), axis=0)
        return self.noise / (1 - leverage)

    def predict(
        self, rows: Array, with_variance: bool, workers: Workers
    ) -> tuple[Array, Array]:
        """Return every cell's mean, and its variance or, unasked, 0."""
        mean, variance = np.zeros(rows.shape), np.zeros(rows.shape)
        for block in spans(len(rows), _ROWS_PER_BLOCK):
            scores = self._scores(rows[block], workers)
            mean[block] = scores.mean @ self.loadings.mean.T
            if with_variance:
                variance[block] = scores.product_variance(self.loadings, every_cell)
                variance[block] += self.noise
        return mean, variance

    def residuals(self, rows: Array, workers: Workers) -> Array:
        """Return each observed cell's error over its noise's deviation, else 0."""
        errors = rows - self.predict(rows, False, workers)[0]
        return np.where(np.isnan(rows), 0.0, errors / np.sqrt(self.noise))

    def distances(self, rows: Array, workers: Workers) -> Array:
        """Return the squared Mahalanobis distance of each row's observed cells."""
        errors = rows - self.predict(rows, False, workers)[0]
        return np.nansum(rows * errors / self.noise, axis=1)

    def scores(self, rows: Array, workers: Workers) -> Array:
        """Return the mean of each row's factors."""
        return self._scores(rows, workers).mean[:, FACTORS]

    def _scores(self, rows: Array, workers: Workers) -> Moments:
        if not rows.shape[1]:
            return self.loadings.independent(np.zeros((len(rows), 2)), np.zeros(2))
        with np.errstate(over="ignore", invalid="ignore"):
            cells = Cells.collect(*_observed_cells(rows, self.alpha), rows.shape)
            cells, ones = cells.scaled(1 / self.noise), np.ones((len(rows), 1))
            update = half_sweep(
                cells, self.loadings, ones, self.row_prior, 1.0, workers
            )
        check_no_overflow(update.moments.mean)
        return update.moments


def fit_factors(
    rows: Array,
    scale: Array,
    alpha: float,
    max_rank: int,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Factors, Solution]:
    """Fit rows, none empty, that were divided by ``scale``. The ELBO undoes that."""
    if rows.size:
        rank = min(max_rank, *rows.shape)
        advice = "Lower max_rank, or fit on a sample of the rows."
        settings.family.check_memory(sum(rows.shape), rank, advice)
        # Rows have no bias: it would presume that all columns point the same way.
        problem = Problem.collect(*_observed_cells(rows, alpha), has_bias=(False, True))
        regressions = [
            Regression.on(np.ones((n, 1)), np.ones(1), np.ones(n), side, bool(side))
            for side, n in enumerate(problem.shape)
        ]
        start = cold_start(problem, rank, _START_NOISE_FRACTION, rng, workers)
        solution = solve(problem, regressions, start, settings, workers)
        solution = solution.rescaled(problem, scale)
    else:
        solution = _nothing_to_fit()
    state = solution.state
    noise = state.noise * np.ones(rows.shape[1])
    return Factors(state.moments[1], state.priors[0], noise, alpha), solution


def _observed_cells(table: Array, alpha: float) -> tuple[Array, Array, Array, Array]:
    """Return the rows, columns, values and weights of the observed cells."""
    rows, columns = np.nonzero(~np.isnan(table))
    return rows, columns, table[rows, columns], np.full(len(rows), float(alpha))


def _nothing_to_fit() -> Solution:
    """Return the solution for a table in which no column varies."""
    rows = DiagonalMoments.independent(np.array([[0.0, 1.0]]), np.zeros(2))
    prior = Prior(rows.mean, np.zeros(2))
    state = State([rows, rows.take(slice(0))], [prior, prior], [], np.ones(1), 0.0)
    return Solution(state, 0, np.empty(0), np.zeros(1), converged=True)
