"""The moments of rows' linear predictors, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered.glm._data.coordinates import Coordinates, take_rows
from sk_tempered.glm._gaussian.covariance import Covariance


def predictor_batches(
    location: Array,
    covariance: Covariance,
    coordinates: Coordinates,
    X: Any,
    per_row: int = 1,
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield some rows, their (K, n) means and their (K, K or 1, n) covariances.

    ``per_row`` is roughly the number of temporaries that the caller needs for a row.
    """
    spans = coordinates.spans(X, max(per_row, covariance.per_row))
    for rows in spans:
        with np.errstate(over="ignore", invalid="ignore"):
            block = coordinates.block(take_rows(X, rows), streamed=len(spans) > 1)
            moments = block.times(location), covariance.of_predictors(block)
        check_no_overflow(moments[1])
        yield rows, *moments
