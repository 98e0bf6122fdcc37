"""Reading X, in memory or from Dask, for fits and for per-row predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from sk_tempered._inputs import check_same_length
from sk_tempered._lazy import is_dask
from sk_tempered._typing import Array, MatrixLike
from sk_tempered.glm._blocks import canonical
from sk_tempered.glm._posterior import GaussianPosterior
from sk_tempered.glm._rows import LocalRows, Rows, Targets


def read_matrix(estimator: Any, X: MatrixLike, reset: bool) -> Any:
    """Return a checked array, CSR matrix or Dask array, in its own numeric type."""
    if is_dask(X):
        from sk_tempered.glm import _dask

        return _dask.read_matrix(estimator, X, reset)
    return canonical(validate_data(estimator, X, reset=reset, accept_sparse="csr"))


def training_rows(X: Any, targets: Targets) -> Rows:
    """Pair a checked matrix with its targets."""
    X = with_rows(X, len(targets.y))
    if is_dask(X):
        from sk_tempered.glm._dask import DaskRows

        return DaskRows.of(X, targets)
    return LocalRows.of(X, targets)


def count_rows(X: Any) -> tuple[Any, int]:
    """Return X and its length, which may cost a Dask array one pass."""
    if np.isnan(X.shape[0]):
        X = X.copy().compute_chunk_sizes()
    return X, X.shape[0]


def with_rows(X: Any, expected: int) -> Any:
    """Return X, after checking that it has a row for each target."""
    X, n_rows = count_rows(X)
    check_same_length(n_rows, expected)
    return X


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
        if not np.isfinite(covariance).all():
            raise ValueError(
                "X has values so large that their squares overflow float64."
            )
        parts.append(function(mean, covariance, *(column[rows] for column in columns)))
    return np.concatenate(parts)
