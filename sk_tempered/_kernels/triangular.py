"""The inverse of a small triangular matrix."""

from sk_tempered._kernels.jit import kernel
from sk_tempered._typing import Array


@kernel
def invert_lower(matrix: Array, out: Array) -> None:
    """Write the inverse into zeros, by forward substitution on whole rows."""
    for i in range(len(matrix)):
        out[i, i] = 1.0
        for k in range(i):
            entry = matrix[i, k]
            for j in range(k + 1):
                out[i, j] -= entry * out[k, j]
        for j in range(i + 1):
            out[i, j] /= matrix[i, i]
