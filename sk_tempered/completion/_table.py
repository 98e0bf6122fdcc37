"""The low-rank model of a table: columns are kept, and rows are solved on demand."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._threads import Workers, spans
from sk_tempered._typing import Array
from sk_tempered.completion._cells import Cells
from sk_tempered.completion._half_sweep import half_sweep
from sk_tempered.completion._moments import DiagonalMoments, Moments, every_cell
from sk_tempered.completion._prior import Prior, Regression
from sk_tempered.completion._problem import Problem, location_and_scale
from sk_tempered.completion._solver import (
    Settings,
    Solution,
    State,
    solve,
)
from sk_tempered.completion._start import cold_start

# Some columns of a table are nearly determined by others, and need weak components.
_START_NOISE_FRACTION = 0.05
_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class TableModel:
    """Column j is ``offset[j] + scale[j] * standardised``.

    Only the ``varying`` columns have factors. The others are pure noise.
    """

    offset: Array
    scale: Array
    varying: Array
    columns: Moments
    row_prior: Prior
    noise: Array  # of the varying columns, standardised
    alpha: float

    def unexplained_std(self) -> Array:
        """Return each column's standard deviation given all the other columns."""
        whitened = self.columns.mean * np.sqrt(
            self.row_prior.variance / self.noise[:, None]
        )
        precision = np.eye(self.columns.width) + whitened.T @ whitened
        leverage = np.sum(whitened.T * np.linalg.solve(precision, whitened.T), axis=0)
        return self._in_units(self.noise / (1 - leverage))

    def _in_units(self, variance: Array) -> Array:
        """Turn the varying columns' variances into all columns' deviations."""
        std = np.ones((*variance.shape[:-1], len(self.scale)))
        std[..., self.varying] = np.sqrt(variance)
        return self.scale * std

    def predict(
        self, table: Array, with_std: bool, workers: Workers
    ) -> tuple[Array, Array]:
        """Return every cell's mean, and its standard deviation or, unasked, 0."""
        mean, std = np.zeros(table.shape), np.zeros(table.shape)
        for block in spans(len(table), _ROWS_PER_BLOCK):
            rows = self._rows(table[block], workers)
            mean[block, self.varying] = rows.mean @ self.columns.mean.T
            if with_std:
                variance = rows.product_variance(self.columns, every_cell)
                std[block] = self._in_units(variance + self.noise)
        return self.offset + self.scale * mean, std

    def draw(
        self, table: Array, n: int, rng: np.random.Generator, workers: Workers
    ) -> Array:
        """Draw every cell ``n`` times."""
        columns = [self.columns.draw(rng) for _ in range(n)]
        draws = np.zeros((n, *table.shape))
        for block in spans(len(table), _ROWS_PER_BLOCK):
            rows = self._rows(table[block], workers)
            for draw, drawn_columns in zip(draws, columns, strict=True):
                draw[block, self.varying] = rows.draw(rng) @ drawn_columns.T
        return rng.normal(self.offset + self.scale * draws, self._in_units(self.noise))

    def _rows(self, table: Array, workers: Workers) -> Moments:
        standardised = _standardised(table, self.offset, self.scale, self.varying)
        cells = Cells.collect(*_observed(standardised, self.alpha), standardised.shape)
        cells = cells.scaled(1 / self.noise)
        ones = np.ones((len(table), 1))
        return half_sweep(
            cells, self.columns, ones, self.row_prior, 1.0, workers
        ).moments


def train_table(
    table: Array,
    alpha: float,
    max_rank: int,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[TableModel, Solution]:
    """Fit a table with NaN. The solution's ELBO is in the table's units."""
    offset, scale, varying = map(np.array, zip(*map(_describe, table.T), strict=True))
    standardised = _standardised(table, offset, scale, varying)
    standardised = standardised[~np.isnan(standardised).all(axis=1)]
    if standardised.size:
        # Rows have no bias: it would presume that all columns point the same way.
        problem = Problem.collect(
            *_observed(standardised, alpha), has_bias=(False, True)
        )
        regressions = [
            Regression.on(np.ones((size, 1)), np.ones(1), side, problem.has_bias[side])
            for side, size in enumerate(problem.shape)
        ]
        rank = min(max_rank, *problem.shape)
        advice = "Lower max_rank, or fit on a sample of the rows."
        settings.family.check_room(sum(problem.shape), rank, advice)
        start = cold_start(problem, rank, _START_NOISE_FRACTION, rng, workers)
        solution = solve(problem, regressions, start, settings, workers)
        solution = solution.rescaled(problem, scale[varying])
    else:
        solution = _nothing_to_fit()
    state = solution.state
    noise = state.noise * np.ones(varying.sum())
    model = TableModel(
        offset, scale, varying, state.moments[1], state.priors[0], noise, alpha
    )
    return model, solution


def _describe(column: Array) -> tuple[float, float, bool]:
    """Return a column's offset and scale, and whether it varies."""
    values = column[~np.isnan(column)]
    if len(values) < 2:
        return values.sum(), 1.0, False
    if np.ptp(values) == 0:
        return values[0], 0.0, False
    return *location_and_scale(values, np.ones(len(values)), centre=True), True


def _standardised(table: Array, offset: Array, scale: Array, varying: Array) -> Array:
    return (table[:, varying] - offset[varying]) / scale[varying]


def _observed(table: Array, alpha: float) -> tuple[Array, Array, Array, Array]:
    """Return the rows, columns, values and weights of the observed cells."""
    rows, columns = np.nonzero(~np.isnan(table))
    return rows, columns, table[rows, columns], np.full(len(rows), float(alpha))


def _nothing_to_fit() -> Solution:
    """Return the solution for a table in which no column varies."""
    rows = DiagonalMoments.independent(np.array([[0.0, 1.0]]), np.zeros(2))
    prior = Prior(rows.mean, np.zeros(2))
    state = State([rows, rows.take(slice(0))], [prior, prior], [], np.ones(1), 0.0)
    return Solution(state, 0, np.empty(0), np.zeros(1), converged=True)
