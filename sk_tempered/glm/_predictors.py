"""Per-row functions of the linear predictors, in memory or lazily."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sk_tempered._inputs import check_no_overflow
from sk_tempered._lazy import is_dask
from sk_tempered._typing import Array
from sk_tempered.glm._input import with_rows
from sk_tempered.glm._posterior import GaussianPosterior


def map_predictors(
    function: Callable[..., Array],
    posterior: GaussianPosterior,
    X: Any,
    *columns: Array,
    per_row: int = 1,
) -> Array:
    """Apply ``function(mean, covariance, *columns)`` to the rows' linear predictors.

    The result has a row for each row of X, and is lazy if X is. ``per_row`` is roughly
    the number of temporaries that the function needs for each row.
    """
    if columns:
        X = with_rows(X, len(columns[0]))
    task = partial(_map_in_memory, function, posterior, per_row)
    if is_dask(X):
        from sk_tempered.glm._dask import map_rows

        return map_rows(task, posterior._coordinates.centre, X, *columns)
    return task(X, *columns)


def predictor_moments(
    posterior: GaussianPosterior, X: Any, return_std: bool, noise_variance: float = 0.0
) -> Array | tuple[Array, Array]:
    """Return the one predictor's means and, if asked, its sds with the noise added."""
    moments = map_predictors(partial(_mean_and_std, noise_variance), posterior, X)
    return (moments[:, 0], moments[:, 1]) if return_std else moments[:, 0]


def _mean_and_std(noise_variance: float, mean: Array, covariance: Array) -> Array:
    return np.column_stack([mean[0], np.sqrt(covariance[0, 0] + noise_variance)])


def _map_in_memory(
    function: Callable[..., Array],
    posterior: GaussianPosterior,
    per_row: int,
    X: Any,
    *columns: Array,
) -> Array:
    per_row = max(per_row, len(posterior._location) ** 2, posterior._spread.per_row)
    parts = []
    for rows, block in posterior._coordinates.blocks(X, per_row):
        with np.errstate(over="ignore", invalid="ignore"):
            mean, covariance = posterior._predictors(block)
        check_no_overflow(covariance)
        parts.append(function(mean, covariance, *(column[rows] for column in columns)))
    return np.concatenate(parts)
