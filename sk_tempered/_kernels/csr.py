"""Second-order products with a CSR matrix, which SciPy can't form without copies."""

import numpy as np

from sk_tempered._kernels.jit import kernel
from sk_tempered._typing import Array

# Indices are cast to unsigned, which spares numba's test for negative ones.


@kernel
def squares_times(
    data: Array, indices: Array, indptr: Array, offset: Array, vector: Array, out: Array
) -> None:
    """Add ``sum_j x_ij (x_ij - 2 offset_j) vector_j`` to ``out_i``."""
    for i in range(len(out)):
        total = 0.0
        for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[at])
            total += data[at] * (data[at] - 2.0 * offset[j]) * vector[j]
        out[i] += total


@kernel
def squares_transposed_times(
    data: Array, indices: Array, indptr: Array, offset: Array, vector: Array, out: Array
) -> None:
    """Add ``sum_i x_ij (x_ij - 2 offset_j) vector_i`` to ``out_j``."""
    for i in range(len(vector)):
        weight = vector[i]
        for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[at])
            out[j] += data[at] * (data[at] - 2.0 * offset[j]) * weight


@kernel
def quadratic(
    data: Array, indices: Array, indptr: Array, matrix: Array, out: Array
) -> None:
    """Add ``x_i' matrix x_i`` to ``out_i``."""
    for i in range(len(out)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        for left in range(start, stop):
            row, total = matrix[indices[left]], 0.0
            for right in range(start, stop):
                total += row[np.uint64(indices[right])] * data[right]
            out[i] += data[left] * total


@kernel
def gram(
    data: Array, indices: Array, indptr: Array, weights: Array, out: Array
) -> None:
    """Add ``sum_i weights_i x_i x_i'`` to ``out``."""
    for i in range(len(weights)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        for left in range(start, stop):
            row, scale = out[indices[left]], weights[i] * data[left]
            for right in range(start, stop):
                row[np.uint64(indices[right])] += scale * data[right]
