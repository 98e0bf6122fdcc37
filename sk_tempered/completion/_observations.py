"""Observations as users give them: ``(X, y)``, or a matrix with holes."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d

from sk_tempered._typing import Array, MatrixLike
from sk_tempered._validation import check_sample_weight, refuse_dask
from sk_tempered.completion._ids import is_missing, read_ids


class Observations(NamedTuple):
    """Ids, values and positive weights, one of each per observation."""

    ids: tuple[Array, Array]
    values: Array
    weights: Array

    @classmethod
    def read(
        cls, ids: tuple[Array, Array], y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Self:
        """Validate, and leave out the observations of zero weight."""
        rows, columns = ids
        if len(rows) == 0:
            raise ValueError("X has no rows: at least one observation is required.")
        values = read_values(y, len(rows))
        weights = check_sample_weight(sample_weight, len(rows))
        kept = slice(None) if weights.all() else weights > 0
        return cls((rows[kept], columns[kept]), values[kept], weights[kept])

    @classmethod
    def none(cls) -> Self:
        """Return no observations."""
        return cls((np.empty(0), np.empty(0)), np.empty(0), np.empty(0))


def read_values(y: ArrayLike | None, count: int) -> Array:
    """Return ``count`` finite floats."""
    if y is None:
        raise ValueError(
            "Matrix completion requires y to be passed, but the target y is None."
        )
    values = column_or_1d(with_nan(y), dtype=np.float64, warn=True)
    assert_all_finite(values, input_name="y")
    if len(values) != count:
        raise ValueError(f"X has {count} rows but y has {len(values)}.")
    return values


def with_nan(data: MatrixLike) -> MatrixLike:
    """Turn masked entries and pandas' NA into NaN, where ``float`` would not."""
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if hasattr(data, "iloc"):
        has_objects = np.any(data.dtypes == np.dtype(object))
        return data.astype(object).where(data.notna(), np.nan) if has_objects else data
    if isinstance(data, list | tuple):
        array = np.asarray(data)
        data = array if array.dtype == object else data
    if isinstance(data, np.ndarray) and data.dtype == object:
        return np.where(np.vectorize(is_missing, otypes=[bool])(data), np.nan, data)
    return data


def location_and_scale(
    values: Array, weights: Array, centre: bool
) -> tuple[float, float]:
    """Return the weighted mean, or zero, and the root mean square about it.

    Values that do not vary take their own size as the scale.
    """
    size = np.abs(values).max() or 1.0
    if centre and np.ptp(values) == 0:
        return float(values[0]), float(size)
    values = values / size  # squares of 1e-200 or 1e200 would leave the floats
    mean = np.average(values, weights=weights) if centre else 0.0
    spread = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(size * mean), float(size * (spread or 1.0))


def matrix_to_observations(matrix: MatrixLike) -> tuple[Array, Array]:
    """List the observed cells of a matrix as the ``X`` and ``y`` of matrix completion.

    Parameters
    ----------
    matrix : {array-like, sparse matrix} of shape (n_rows, n_columns)
        In a dense or masked array or a data frame, every cell that is not NaN, NA or
        masked is observed. In a sparse matrix every stored entry but NaN is, explicit
        zeros included, and repeated entries of a COO matrix stay separate.

    Returns
    -------
    X : ndarray of shape (n_observations, 2)
        Row and column ids: a pandas DataFrame's labels, and otherwise positions.
    y : ndarray of shape (n_observations,)
        The values.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import matrix_to_observations
    >>> X, y = matrix_to_observations([[5.0, np.nan], [np.nan, 0.0]])
    >>> X.tolist(), y.tolist()
    ([[0, 0], [1, 1]], [5.0, 0.0])
    """
    refuse_dask("matrix_to_observations", matrix)
    if sparse.issparse(matrix):
        entries = matrix.tocoo()  # converting its type would sum repeated entries
        values = entries.data.astype(np.float64)
        seen = ~np.isnan(values)
        return np.column_stack([entries.row[seen], entries.col[seen]]), values[seen]
    table = check_array(
        with_nan(matrix),
        dtype=np.float64,
        ensure_all_finite="allow-nan",
        input_name="matrix",
    )
    rows, columns = np.nonzero(~np.isnan(table))
    values = table[rows, columns]
    if hasattr(matrix, "iloc"):
        rows = read_ids(matrix.index, "The matrix's index")[rows]
        columns = read_ids(matrix.columns, "The matrix's columns")[columns]
    dtype = rows.dtype if rows.dtype == columns.dtype else object
    return np.stack([rows.astype(dtype), columns.astype(dtype)], axis=1), values
