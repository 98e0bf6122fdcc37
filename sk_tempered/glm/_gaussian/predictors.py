"""Per-row functions of the linear predictors, in memory or lazily."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered._utils.lazy import is_dask
from sk_tempered.glm._data.coordinates import Coordinates, take_rows
from sk_tempered.glm._data.reading import with_rows
from sk_tempered.glm._gaussian.covariance import Covariance


def map_predictors(
    function: Callable[..., Array],
    location: Array,
    covariance: Covariance,
    coordinates: Coordinates,
    X: Any,
    *columns: Array,
    per_row: int = 1,
) -> Array:
    """Apply ``function(mean, covariance, *columns)`` to the rows' linear predictors.

    It gets (K, n) means and (K, K or 1, n) covariances. The result has a row for each
    row of X, and is lazy if X is. ``per_row`` is roughly the number of temporaries that
    the function needs for each row.
    """
    if columns:
        X = with_rows(X, len(columns[0]))
    per_row = max(per_row, covariance.per_row)
    task = partial(_in_memory, function, location, covariance, coordinates, per_row)
    if is_dask(X):
        from sk_tempered.glm._data.dask import map_rows

        return map_rows(task, coordinates.centre, X, *columns)
    return task(X, *columns)


def _in_memory(
    function: Callable[..., Array],
    location: Array,
    covariance: Covariance,
    coordinates: Coordinates,
    per_row: int,
    X: Any,
    *columns: Array,
) -> Array:
    parts = []
    spans = coordinates.spans(X, per_row)
    for rows in spans:
        with np.errstate(over="ignore", invalid="ignore"):
            block = coordinates.block(take_rows(X, rows), streamed=len(spans) > 1)
            moments = block.times(location), covariance.of_predictors(block)
        check_no_overflow(moments[1])
        parts.append(function(*moments, *(column[rows] for column in columns)))
    return np.concatenate(parts)
