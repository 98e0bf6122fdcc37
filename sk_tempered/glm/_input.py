"""Reading X, in memory or from Dask."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from sk_tempered._inputs import check_same_length
from sk_tempered._lazy import is_dask
from sk_tempered._typing import MatrixLike
from sk_tempered.glm._blocks import canonical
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
