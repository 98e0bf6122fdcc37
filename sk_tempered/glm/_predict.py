"""Per-row functions of a fit's linear predictors, in memory or lazily."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sk_tempered._table import Table
from sk_tempered._table.inputs import check_same_length
from sk_tempered._terms.base import Fitted
from sk_tempered._terms.model import Design, Terms
from sk_tempered._typing import Array
from sk_tempered.glm._data.per_row import is_diagonal
from sk_tempered.glm._engines.sparse.posterior import MixedPosterior, new_level_variance
from sk_tempered.glm._gaussian.posterior import GaussianPosterior


@dataclass(frozen=True)
class RowMap:
    """Applies ``function(mean, covariance, *columns)`` to new rows' predictors.

    It gets (K, n) means and (K, K or 1, n) covariances, and needs about ``per_row``
    temporaries for each row. This goes to Dask's workers, and so holds no estimator.
    """

    function: Callable[..., Array]
    terms: Terms
    fitted: Fitted
    posterior: GaussianPosterior
    mixed: MixedPosterior | None
    ceiling: float
    per_row: int = 1
    #: Given this, variances stop there, but for that between a grouping's new levels.
    max_variance: float = np.inf

    def of(self, table: Any, offset: Array | None, *columns: Array) -> Array:
        """Return a result for each row of a Table, or lazily of a DaskTable."""
        if offset is not None:
            columns = (*columns, offset)
        for column in columns:
            check_same_length(table.n_rows, len(column))
        task = self._of_table if offset is None else self._with_offset
        if isinstance(table, Table):
            return task(table, *columns)
        typical = Design(self.fitted.centre[None])
        firsts = [
            column[:1] for column in columns[: len(columns) - (offset is not None)]
        ]
        return table.map(
            task, replace(self, mixed=None)._of_design(typical, *firsts), *columns
        )

    def _of_table(self, table: Table, *columns: Array) -> Array:
        return self._of_design(self.terms.design(table, self.fitted), *columns)

    def _with_offset(self, table: Table, *columns: Array) -> Array:
        design = self.terms.design(table, self.fitted)
        design = design._replace(offset=design.offset + columns[-1])
        return self._of_design(design, *columns[:-1])

    def _of_design(self, design: Design, *columns: Array) -> Array:
        if self.mixed is None:
            batches = self.posterior._predictors(design.X, self.per_row)
        else:
            coordinates = self.posterior._coordinates
            batches = self.mixed.predictors(design, coordinates, self.per_row)
        parts = []
        for rows, mean, covariance in batches:
            mean = np.minimum(mean, self.ceiling)
            if isinstance(design.offset, np.ndarray):
                mean = mean + design.offset[rows]
            if design.unknown is not None:
                shift, variance = (part[:, rows] for part in design.unknown)
                form = 1.0 if is_diagonal(covariance) else np.eye(len(mean))[..., None]
                mean, covariance = mean + shift, covariance + form * variance[:, None]
            if self.max_variance < np.inf:
                whole, central = self._between_levels(design, rows)
                covariance = np.minimum(covariance - whole, self.max_variance) + central
            parts.append(self.function(mean, covariance, *(c[rows] for c in columns)))
        return np.concatenate(parts)

    def _between_levels(self, design: Design, rows: slice) -> tuple[Any, Any]:
        """Return new levels' variance at its posterior mean, and at its median."""
        if self.mixed is None:
            return 0.0, 0.0
        levels = self.mixed.unseen([each.take(rows) for each in design.levels])
        return (
            new_level_variance(levels, self.mixed.covariances),
            new_level_variance(levels, self.mixed.central_covariances),
        )
