"""Observations as users give them: ``(X, y)``, or a matrix with holes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sk_tempered._table import Table, read_table
from sk_tempered._table.inputs import (
    check_same_length,
    check_sample_weight,
    read_ids,
    read_numbers,
)
from sk_tempered._table.libraries import has_index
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
        values = read_numbers(y)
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


def read_id_table(X: MatrixLike) -> Table:
    """Return the table of the row ids and the column ids."""
    if sparse.issparse(X):
        raise TypeError(
            "X must be two columns of ids, not a sparse matrix. "
            "Convert it with X, y = matrix_to_observations(matrix)."
        )
    is_empty = isinstance(X, list) and not X
    table = read_table(np.empty((0, 2)) if is_empty else X, allow_empty=True)
    if (width := table.header.width) != 2:
        message = (
            f"X must have two columns, the row id and the column id, but has {width}"
        )
        if width > 2:
            message += (
                f", the third being column {_label(table, 2)!r}. Pass the values as y, "
                "or convert a whole matrix with matrix_to_observations(matrix)"
            )
        raise ValueError(f"{message}.")
    return table


def id_pairs(table: Table) -> tuple[Array, Array]:
    """Return the two columns of ids, each of its own type."""
    rows, columns = (
        table.column(j).ids(f"Column {_label(table, j)!r} of X (the {side} ids)")
        for j, side in enumerate(["row", "column"])
    )
    return rows, columns


def _label(table: Table, position: int) -> Any:
    return (table.header.labels or range(position + 1))[position]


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
    given = read_table(matrix, "matrix")
    for j in range(given.header.width if given.block is None else 0):
        if given.column(j).is_temporal:
            raise ValueError(
                f"The column {given.header.names[j]!r} must hold numbers, but has "
                "dates or durations. Turn them into numbers in a unit of your choice."
            )
    table = given.numbers().astype(np.float64, copy=False)
    table = table.toarray() if sparse.issparse(table) else table  # a sparse frame
    if np.isinf(table).any():
        raise ValueError("matrix contains infinity.")
    rows, columns = np.nonzero(~np.isnan(table))
    values = table[rows, columns]
    if has_index(matrix):
        rows = read_ids(matrix.index, "The matrix's index")[rows]
        columns = read_ids(matrix.columns, "The matrix's columns")[columns]
    dtype = rows.dtype if rows.dtype == columns.dtype else object
    return np.stack([rows.astype(dtype), columns.astype(dtype)], axis=1), values
