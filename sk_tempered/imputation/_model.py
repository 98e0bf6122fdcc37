"""A fitted table: its columns' types, the law of their features, and its estimates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._low_rank import Factors, Scaling
from sk_tempered.imputation._normal import Normal
from sk_tempered.imputation._outliers import Screen
from sk_tempered.imputation._variables import Variable, feature_spans, features_of


@record("imputer.model")
@dataclass(frozen=True, eq=False)
class Model:
    """The low-rank form has ``factors`` alone.

    The full form adds a ``normal``, and the ``table`` that it was fitted on, which the
    draws of its parameters need. A model stored by 0.2.0 has no ``screen``.
    """

    columns: list[Variable]
    scaling: Scaling
    factors: Factors
    screen: Screen | None = None
    normal: Normal | None = None
    table: Array | None = None

    def rows(self, table: Array, workers: Workers) -> Array:
        """Return the standardised features, with NaN for wild cells too."""
        rows = self.scaling.standardise(features_of(table, self.columns))
        wild = self.wild(rows, workers)
        # Where nothing else is left, the row's own word is better than none.
        wild[(wild | np.isnan(rows)).all(axis=1)] = False
        rows[wild] = np.nan
        return rows

    def wild(self, rows: Array, workers: Workers) -> Array:
        """Mark the wild cells among standardised features."""
        if self.screen is None or not np.isfinite(self.screen.thresholds).any():
            return np.zeros(rows.shape, bool)
        law = self.normal or self.factors
        return self.screen.find(rows, partial(law.residuals, workers=workers))

    def by_column(self, marks: Array) -> Array:
        """Turn marks on the standardised features into marks on the table's cells."""
        owners = np.repeat(
            np.arange(len(self.columns)), [c.width for c in self.columns]
        )
        cells = np.zeros((len(marks), len(self.columns)), bool)
        rows, features = np.nonzero(marks)
        cells[rows, owners[self.scaling.varying][features]] = True
        return cells

    def moments(
        self, rows: Array, with_std: bool, workers: Workers
    ) -> tuple[Array, Array]:
        """Return the missing features' means and, if asked, standard deviations."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.normal is None:
                mean, variance = self.factors.predict(rows, with_std, workers)
            else:
                mean, variance = self.normal.predict(rows, self.factors.rank, workers)
            mean, std = self.scaling.values(mean), self.scaling.deviations(variance)
        check_no_overflow(mean)
        if with_std:
            check_no_overflow(std)
        return mean, std

    def predict(
        self, table: Array, with_std: bool, workers: Workers
    ) -> tuple[Array, Array]:
        """Return an estimate of each missing cell and, if asked, its deviation."""
        mean, std = self.moments(self.rows(table, workers), with_std, workers)
        values, deviations = table.copy(), np.zeros(table.shape)
        for j, span in enumerate(feature_spans(self.columns)):
            holes = np.flatnonzero(np.isnan(table[:, j]))
            estimates = self.columns[j].estimate(mean[holes, span], std[holes, span])
            values[holes, j], deviations[holes, j] = estimates
        return values, deviations

    def unexplained_variance(self) -> Array:
        """Return the variance of each column's features, given all the others."""
        if self.normal is None:
            variance = self.factors.unexplained()
        else:
            variance = 1 / np.diag(self.normal.precision)
        with np.errstate(over="ignore"):
            variance = self.scaling.deviations(variance) ** 2
        return np.array([variance[span].sum() for span in feature_spans(self.columns)])
