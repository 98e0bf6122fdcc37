"""A fitted table: its columns, their features' joint distribution, and estimates."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from sk_tempered._storage import record
from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._groups import Grouping, share_constants
from sk_tempered.imputation._low_rank import Factors, Scaling
from sk_tempered.imputation._normal import Normal
from sk_tempered.imputation._outliers import OutlierFilter
from sk_tempered.imputation._variables import (
    Categorical,
    Continuous,
    Variable,
    feature_spans,
    features_of,
)


@record("imputer.model")
@dataclass(frozen=True, eq=False)
class Model:
    """The low-rank form has ``factors`` alone, and the full form adds a ``normal``.

    Draws need the ``table`` that it was fitted on.
    """

    columns: list[Variable]
    scaling: Scaling
    factors: Factors
    screen: OutlierFilter | None = None
    normal: Normal | None = None
    table: Array | None = None
    groupings: list[Grouping] = field(default_factory=list)

    @cached_property
    def owners(self) -> Array:
        """The column behind each standardised feature."""
        widths = [variable.width for variable in self.columns]
        return np.repeat(np.arange(len(widths)), widths)[self.scaling.varying]

    def rows(self, table: Array, workers: Workers) -> Array:
        """Return the standardised features, with NaN for outliers too."""
        rows = self.scaling.standardise(features_of(table, self.columns))
        outliers = self.outliers(rows, workers)
        # Where nothing else is left, the row's own word is better than none.
        outliers[(outliers | np.isnan(rows)).all(axis=1)] = False
        rows[outliers] = np.nan
        return rows

    def outliers(self, rows: Array, workers: Workers) -> Array:
        """Mark the outliers among standardised features."""
        if self.screen is None or not np.isfinite(self.screen.thresholds).any():
            return np.zeros(rows.shape, bool)
        law = self.normal or self.factors
        return self.screen.find(rows, partial(law.residuals, workers=workers))

    def by_column(self, marks: Array) -> Array:
        """Turn marks on the standardised features into marks on the table's cells."""
        cells = np.zeros((len(marks), len(self.columns)), bool)
        rows, features = np.nonzero(marks)
        cells[rows, self.owners[features]] = True
        return cells

    def moments(self, rows: Array, workers: Workers) -> tuple[Array, Array]:
        """Return the rows with means filled in, and their variances."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.normal is not None:
                return self.normal.predict(rows, self.factors.rank, workers)
            mean, variance = self.factors.predict(rows, True, workers)
        return np.where(np.isnan(rows), mean, rows), variance

    def predict(
        self, table: Array, with_std: bool, workers: Workers
    ) -> tuple[Array, Array]:
        """Return an estimate of each missing cell and, if asked, its deviation."""
        table = share_constants(self.groupings, table)
        rows, values = self.rows(table, workers), table.copy()
        shifts = sum((g.shifts(table) for g in self.groupings), np.zeros(rows.shape))
        centred, variance = self.moments(rows - shifts, workers)
        for grouping in self.groupings:
            variance *= grouping.unexplained(table)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = self.scaling.values(centred + shifts)
            std = self.scaling.deviations(variance)
        check_no_overflow(mean)
        if with_std:
            check_no_overflow(std)
        deviations = np.zeros(table.shape)
        for j, span in enumerate(feature_spans(self.columns)):
            variable, holes = self.columns[j], np.flatnonzero(np.isnan(table[:, j]))
            moments = mean[holes, span], std[holes, span]
            if isinstance(variable, Categorical):
                own = rows[holes], shifts[holes]
                chances = self._chances(j, moments[0], *own, workers)
                values[holes, j], deviations[holes, j] = variable.likeliest(chances)
            else:
                values[holes, j], deviations[holes, j] = variable.estimate(*moments)
        for grouping in self.groupings:
            holes = np.flatnonzero(np.isnan(table[:, grouping.column]))
            unknown = np.isnan(rows[holes]).sum(axis=1) / max(rows.shape[1], 1)
            values[holes, grouping.column] = grouping.likeliest(
                centred[holes], unknown, table[holes]
            )
        return share_constants(self.groupings, table, values), deviations

    def start(self, table: Array, bounds: Array, workers: Workers) -> Array:
        """Fill the holes with values that their columns can hold, for a chain."""
        cells = self.predict(table, False, workers)[0]
        for j, variable in enumerate(self.columns):
            holes = np.isnan(table[:, j])
            if isinstance(variable, Continuous):
                cells[holes, j] = cells[holes, j].clip(*variable.bounds(*bounds[:, j]))
            else:
                cells[holes, j] = variable.nearest(cells[holes, j].clip(*bounds[:, j]))
        return cells

    def unexplained_variance(self) -> Array:
        """Return the variance of each column's features, given all the others."""
        if self.normal is None:
            variance = self.factors.unexplained()
        else:
            variance = 1 / np.diag(self.normal.precision)
        with np.errstate(over="ignore"):
            variance = self.scaling.deviations(variance) ** 2
        return np.array([variance[span].sum() for span in feature_spans(self.columns)])

    def _chances(
        self, j: int, means: Array, rows: Array, shifts: Array, workers: Workers
    ) -> Array:
        """Return the probabilities of column j's labels, by discriminant analysis.

        The indicators' own means would do for two labels, but with more they mask one
        that lies between the others.
        """
        variable, own = self.columns[j], self.owners == j
        assert isinstance(variable, Categorical)
        if not (2 <= variable.width == own.sum() and len(rows)):
            return _shares(means)
        span, law = feature_spans(self.columns)[j], self.normal or self.factors
        points = np.eye(variable.width + 1)[:, 1:] - self.scaling.offset[span]
        told, logits = rows - shifts, []
        for point in points / self.scaling.scale[span]:
            told[:, own] = point - shifts[:, own]
            alone = law.distances(np.where(own, told, np.nan), workers)
            logits.append((alone - law.distances(told, workers)) / 2)
        usual = variable.group_counts / variable.counts.sum()
        priors = _shares(self.scaling.values(shifts)[:, span]).clip(usual / 100)
        return softmax(np.log(priors) + np.transpose(logits), axis=1)


def _shares(means: Array) -> Array:
    """Return the labels' probabilities, given the means of their indicators."""
    shares = np.column_stack([1 - means.sum(axis=1), means]).clip(0, 1)
    return shares / shares.sum(axis=1, keepdims=True)
