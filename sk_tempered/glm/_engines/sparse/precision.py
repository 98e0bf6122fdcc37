"""The precision ``H = Z' W Z + P`` of the random effects, whole or split into parts."""

from collections.abc import Callable
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from sk_tempered._typing import Array
from sk_tempered.glm._engines.sparse.factor import Factor
from sk_tempered.glm._engines.sparse.ordering import Ordering, fixed_width_rows

_MAX_SOLVE_STEPS, _MAX_SWEEPS = 2000, 200


class Inversion(NamedTuple):
    """What q needs of the inverse of H."""

    solution: Array  # that inverse times the right-hand side
    factor: Factor
    level_covariances: list[Array]  # (levels, effects, effects) for each grouping
    row_variances: Array  # the diagonal of Z inv(H) Z'
    log_determinant: float
    cavities: Array | None = None  # from which to start the next inversion


class WholePrecision:
    """H on a pattern that holds all of it, so that everything is exact.

    Row i of Z has ``values[i]`` at the positions ``columns[i]``. Its ``parts`` are
    groups of those entries, whose products with each other are left out.
    """

    def __init__(self, ordering: Ordering, columns: Array, values: Array) -> None:
        self._pattern = pattern = ordering.pattern
        self._level_slots = [
            pattern.slots(at[:, :, None], at[:, None, :]) for at in ordering.positions
        ]
        parts = np.repeat(ordering.parts, [at.shape[1] for at in ordering.positions])
        by_part = [
            self._outer_products(columns[:, parts == p], values[:, parts == p])
            for p in np.unique(parts)
        ]
        self._products = sparse.vstack(by_part, format="csr")
        self._products_transposed = self._products.T

    def invert(
        self,
        weights: Array,
        priors: list[Array],
        right: Array,
        last: Inversion | None,
        tolerance: float,
    ) -> Inversion:
        """Take W's diagonal and each grouping's block of P. May raise LinAlgError.

        Iterations start from ``last``, and end well within ``tolerance`` posterior sds.
        """
        factor = self._factor(weights, priors)
        return Inversion(
            factor.solve(right),
            factor,
            *self._variances(factor),
            factor.log_determinant(),
        )

    def neglected_share(self, weights: Array, inversion: Inversion) -> float:
        """Return about how much of what the rows tell a part is counted twice."""
        return 0.0

    def _outer_products(self, columns: Array, values: Array) -> sparse.csr_array:
        """Return, in row i, z_i z_i' at its slots, with the diagonal halved."""
        pairs = list(combinations_with_replacement(range(values.shape[1]), 2))
        slots = [self._pattern.slots(columns[:, a], columns[:, b]) for a, b in pairs]
        a, b = np.transpose(pairs)
        products = values[:, a] * values[:, b] * np.where(a == b, 0.5, 1.0)
        return fixed_width_rows(products, np.transpose(slots), self._pattern.n_values)

    def _factor(self, weights: Array, priors: list[Array]) -> Factor:
        values = self._products_transposed @ weights
        values[self._pattern.diagonal] *= 2.0
        for slots, prior in zip(self._level_slots, priors, strict=True):
            values[slots] += prior
        return Factor.of(self._pattern, values)

    def _variances(self, factor: Factor) -> tuple[list[Array], Array]:
        inverse = factor.selected_inverse()
        of_levels = [inverse[slots] for slots in self._level_slots]
        return of_levels, 2.0 * (self._products @ inverse)


class SplitPrecision(WholePrecision):
    """H for crossed groupings whose factor would not fit, in time linear in the rows.

    Solves are exact, by conjugate gradients. Variances and the determinant come from
    Gaussian belief propagation between the parts: each is factored on its own, and
    takes the others' uncertainty about a row for more noise in it. With c a part's
    variance of a row's predictor, had it not seen that row, the row weighs

        w / (1 + w * the sum of the other parts' c)

    This is exact if the rows join the parts' levels in no cycle, and close to exact if
    cycles are long or levels well measured. Equal rows of Z, which are the shortest
    cycles, are merged.
    """

    def __init__(self, ordering: Ordering, columns: Array, values: Array) -> None:
        first, self._cells = _distinct_rows([*columns.T, *values.T])
        columns, values = columns[first], values[first]
        super().__init__(ordering, columns, values)
        self._positions, self._n_parts = ordering.positions, len(set(ordering.parts))
        self._Z = fixed_width_rows(values, columns, len(self._pattern.diagonal))
        self._Z_transposed = self._Z.T.tocsr()
        sizes = [len(at) for at in ordering.positions]
        starts = np.cumsum([0, *(at.shape[1] for at in ordering.positions)])
        finest = {ordering.parts[k]: starts[k] for k in np.argsort(sizes)}
        self._finest_levels = [columns[:, finest[p]].copy() for p in sorted(finest)]

    def invert(
        self,
        weights: Array,
        priors: list[Array],
        right: Array,
        last: Inversion | None,
        tolerance: float,
    ) -> Inversion:
        weights = np.bincount(self._cells, weights)
        solution = _conjugate_gradients(
            self._matrix(weights, priors),
            self._factor(np.tile(weights, self._n_parts), priors),
            right,
            last.solution if last else 0.0 * right,
            0.01 * tolerance,
        )
        cavities = np.zeros((self._n_parts, len(weights)))
        if last and last.cavities is not None:
            cavities = last.cavities
        for _ in range(_MAX_SWEEPS):
            before = cavities
            own = _discounted(weights, cavities)
            factor = self._factor(own.ravel(), priors)
            of_levels, variances = self._variances(factor)
            variances = variances.reshape(own.shape)
            unexplained = np.maximum(1.0 - own * variances, 1e-12)
            cavities = variances / unexplained
            change = own * (cavities - before) * unexplained  # of the leverages
            if np.linalg.norm(change) < 0.1 * tolerance:
                break
        total = cavities.sum(axis=0)
        bethe = np.log1p(weights * total).sum() + np.log(unexplained).sum()
        return Inversion(
            solution,
            factor,
            of_levels,
            (total / (1.0 + weights * total))[self._cells],
            factor.log_determinant() + bethe,
            cavities,
        )

    def neglected_share(self, weights: Array, inversion: Inversion) -> float:
        """Sum over pairs of unequal rows that join the same two levels."""
        assert inversion.cavities is not None
        cavities = inversion.cavities
        gains = _discounted(np.bincount(self._cells, weights), cavities) * cavities
        parts = zip(self._finest_levels, gains / (1.0 + gains), strict=True)
        shares = []
        for (levels, a), (others, b) in combinations(parts, 2):
            _, pairs = _distinct_rows([levels, others])
            cycles = np.bincount(pairs, a) @ np.bincount(pairs, b) - a @ b
            shares.append(cycles / max(min(a.sum(), b.sum()), 1.0))
        return max(shares)

    def _matrix(self, weights: Array, priors: list[Array]) -> sparse.csr_array:
        """Return H, with the entries between parts."""
        blocks = [
            np.broadcast_arrays(prior, at[:, :, None], at[:, None, :])
            for at, prior in zip(self._positions, priors, strict=True)
        ]
        values, *index = (
            np.concatenate(part, None) for part in zip(*blocks, strict=True)
        )
        gram = self._Z_transposed @ (sparse.diags_array(weights).tocsr() @ self._Z)
        return gram + sparse.csr_array((values, tuple(index)), gram.shape)


def _discounted(weights: Array, cavities: Array) -> Array:
    """Return each part's weights, given the other parts' uncertainty."""
    return weights / (1.0 + weights * (cavities.sum(axis=0) - cavities))


def _distinct_rows(columns: list[Array]) -> tuple[Array, Array]:
    """Return one of each set of equal rows, and each row's set."""
    varying = [column for column in columns if column.min() < column.max()]
    order = np.lexsort(varying[::-1])
    is_new = np.r_[True, np.any([np.diff(c[order]) != 0 for c in varying], axis=0)]
    sets = np.empty_like(order)
    sets[order] = np.cumsum(is_new) - 1
    return order[is_new], sets


def _conjugate_gradients(
    matrix: sparse.csr_array,
    preconditioner: Factor,
    right: Array,
    guess: Array,
    tolerance: float,
) -> Array:
    """Solve for all columns as one system, so that they share each pass.

    The last column's solution is a mean, and the tolerance is in its sds.
    """
    length = np.sqrt(right[:, -1] @ preconditioner.solve(right[:, -1:])[:, 0])
    scale = np.linalg.norm(right, axis=0)
    scale[scale == 0] = 1.0

    def operator(function: Callable[[Array], Array]) -> LinearOperator:
        shape = right.size, right.size
        return LinearOperator(
            shape, lambda x: function(x.reshape(right.shape)), dtype=float
        )

    solution, failed = cg(
        operator(matrix.dot),
        (right / scale).ravel(),
        (guess / scale).ravel(),
        rtol=np.clip(tolerance / (1.0 + length), 1e-12, 1e-4),
        maxiter=_MAX_SOLVE_STEPS,
        M=operator(preconditioner.solve),
    )
    if failed:
        raise np.linalg.LinAlgError("Conjugate gradients did not converge.")
    return solution.reshape(right.shape) * scale
