"""The factored precision of the random effects, given the fixed ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from sk_tempered._kernels import sparse_ldl
from sk_tempered._kernels.jit import frozen
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._engines.sparse.ordering import Pattern

_ROWS_PER_CALL = 2**13

_thread_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep SciPy's threads, for the tail, from fighting NumPy's.

    The limit may hold for the whole process. So a library that is at one thread already
    is left alone: restoring that count could outlast another thread's own restoring.
    """
    pools = _thread_pools().select(user_api="blas").lib_controllers
    counts = [(pool, n) for pool in pools if (n := pool.get_num_threads() or 1) > 1]
    try:
        for pool, _ in counts:
            pool.set_num_threads(1)
        yield
    finally:
        for pool, count in counts:
            pool.set_num_threads(count)


@record("glm.mixed.factor")
@dataclass(frozen=True, eq=False)
class Factor:
    """``H = L D L'``, with the tail's Schur complement as its Cholesky factor."""

    pattern: Pattern
    values: Array

    @classmethod
    def of(cls, pattern: Pattern, values: Array) -> "Factor":
        """Factor H in place. Raise LinAlgError unless it is positive definite."""
        sparse_ldl.eliminate(pattern.for_kernels, values)
        failed = False
        if pattern.width:
            tail = pattern.tail(values)
            _, failed = lapack.dpotrf(tail, lower=True, overwrite_a=True, clean=False)
        if failed or not (values[pattern.diagonal] > 0).all():
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        return cls(pattern, values)

    def log_determinant(self) -> float:
        logs = np.log(self.values[self.pattern.diagonal])
        return logs.sum() + logs[self.pattern.n_sparse :].sum()

    def solve(self, right: Array) -> Array:
        """Return the inverse of H times a matrix."""
        x, split = np.array(right, order="C"), self.pattern.n_sparse
        self._substitute(x, transposed=False)
        x[:split] /= self._pivots
        if self.pattern.width:
            x[split:] = lapack.dpotrs(self._tail, x[split:], lower=True)[0]
        self._substitute(x, transposed=True)
        return x

    def colour(self, noise: Array) -> Array:
        """Turn columns of standard normal noise into draws with precision H."""
        x, split = np.array(noise, order="C"), self.pattern.n_sparse
        x[:split] /= np.sqrt(self._pivots)
        if self.pattern.width:
            x[split:] = solve_triangular(self._tail, x[split:], lower=True, trans="T")
        self._substitute(x, transposed=True)
        return x

    def selected_inverse(self) -> Array:
        """Return the entries of the inverse that the pattern has slots for."""
        inverse = self.values.copy()
        inverse[: len(self.pattern.rows)] = 0.0
        if self.pattern.width:
            lapack.dpotri(self.pattern.tail(inverse), lower=True, overwrite_c=True)
        sparse_ldl.invert(self.pattern.for_kernels, frozen(self.values), inverse)
        return inverse

    def quadratic_forms(self, positions: Array, z: Array) -> Array:
        """Return ``z' inv(H) z`` for any rows, with values ``z`` at ``positions``."""
        factor = self.pattern.for_kernels, frozen(self.values), self._tail_inverse
        out = np.empty(len(z))
        for rows in spans(len(z), _ROWS_PER_CALL):
            row_values = frozen(positions[rows], np.intp), frozen(z[rows])
            out[rows] = sparse_ldl.quadratic_forms(*factor, *row_values)
        return out

    @property
    def _tail(self) -> Array:
        return self.pattern.tail(self.values)

    @property
    def _pivots(self) -> Array:
        return self.values[self.pattern.starts[:-1], None]

    @cached_property
    def _tail_inverse(self) -> Array:
        lower = np.tril(self.pattern.tail(self.selected_inverse()))
        return frozen(lower + np.tril(lower, -1).T)

    def _substitute(self, x: Array, transposed: bool) -> None:
        pattern = self.pattern.for_kernels
        sparse_ldl.substitute(pattern, frozen(self.values), transposed, x)
