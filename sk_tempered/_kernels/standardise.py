"""Centring and rescaling rows in one sweep, alone or within a product."""

from sk_tempered._kernels.jit import kernel
from sk_tempered._typing import Array


@kernel
def standardise(
    X: Array, centre: Array, factor: Array, by_row: Array, out: Array
) -> None:
    """Write ``(X - centre) * factor`` and then ones, times any ``by_row``."""
    n_columns = len(centre)
    for i in range(len(X)):
        row, target, scale = X[i], out[i], by_row[i] if len(by_row) else 1.0
        for j in range(n_columns):
            target[j] = (row[j] - centre[j]) * factor[j] * scale
        for j in range(n_columns, len(target)):
            target[j] = scale


@kernel
def times(
    X: Array, centre: Array, factor: Array, squared: bool, vector: Array, out: Array
) -> None:
    """Write ``Z @ vector``, where Z is ``(X - centre) * factor`` or its square."""
    for i in range(len(X)):
        row, total = X[i], 0.0
        for j in range(len(centre)):
            z = (row[j] - centre[j]) * factor[j]
            total += (z * z if squared else z) * vector[j]
        out[i] = total


@kernel
def transposed_times(
    X: Array, centre: Array, factor: Array, squared: bool, vector: Array, out: Array
) -> None:
    """Add ``vector @ Z`` to ``out``, for the same Z."""
    for i in range(len(X)):
        row, weight = X[i], vector[i]
        for j in range(len(centre)):
            z = (row[j] - centre[j]) * factor[j]
            out[j] += (z * z if squared else z) * weight
