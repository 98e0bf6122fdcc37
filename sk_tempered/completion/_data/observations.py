"""Observations as users give them: ``(X, y)``, or a matrix with holes."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from sk_tempered._table.inputs import (
    check_numeric_columns,
    check_same_length,
    check_sample_weight,
    read_ids,
    read_numbers,
    with_nan,
)
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask


class Observations(NamedTuple):
    """Ids, values and positive weights, one of each per observation."""

    ids: tuple[Array, Array]
    values: Array
    weights: Array | float  # 1 if none were given
    kept: Array | None = None  # their positions in X, if some were left out

    @classmethod
    def read(
        cls, ids: tuple[Array, Array], y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Self:
        """Validate, and leave out the observations of zero weight."""
        rows, columns = ids
        weights = check_sample_weight(sample_weight, len(rows))
        values = _read_values(y)
        check_same_length(len(rows), len(values))
        if sample_weight is None:
            return cls(ids, values, 1.0)
        if weights.all():
            return cls(ids, values, weights)
        kept = np.flatnonzero(weights)
        return cls((rows[kept], columns[kept]), values[kept], weights[kept], kept)

    def powers(self, alpha: float) -> Array:
        """Return the power of each observation's likelihood."""
        return np.full(len(self.values), alpha * self.weights, np.float64)

    @classmethod
    def none(cls) -> Self:
        """Return no observations."""
        return cls((np.empty(0), np.empty(0)), np.empty(0), np.empty(0))


def _read_values(y: ArrayLike) -> Array:
    """Spare a clean array the general checks, which take as long as folding in."""
    if (
        type(y) is np.ndarray
        and y.ndim == 1
        and y.dtype.kind in "fiu"
        and np.isfinite(y).all()
    ):
        return y.astype(np.float64, copy=False)
    return read_numbers(y)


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
    check_numeric_columns(matrix, "matrix")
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
