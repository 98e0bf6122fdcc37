"""Each row's score and information, for the parameters that a table estimates.

A row has E predictors: the K - 1 contrasts of a softmax, or else the one, and then the
likelihood's learned hyperparameters, as predictors with a constant for their design.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert, lapack

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block, DenseBlock
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.families import Full
from sk_tempered.glm._likelihoods.base import Likelihood

#: The share of a column's squares, beyond the others' span, that rounding can leave.
_ALIASED = 1e-12


class Jacobian:
    """The linear map from a vector of parameters to some rows' (E, n) predictors."""

    def __init__(self, Z: Array, n_contrasts: int, n_parameters: int) -> None:
        self.designs = [Z] * n_contrasts + [np.ones((len(Z), 1))] * n_parameters
        ends = np.cumsum([0, *(design.shape[1] for design in self.designs)])
        self.spans, self.size = [slice(*pair) for pair in pairwise(ends)], ends[-1]
        #: Several predictors of one design share the products of its columns.
        self._shared = DenseBlock(Z) if n_contrasts > 1 and not n_parameters else None

    def times(self, x: Array) -> Array:
        """Map one vector, or an (n, size) array with one for each row."""
        pairs = zip(self.designs, self.spans, strict=True)
        if x.ndim == 1:
            return np.array([Z @ x[span] for Z, span in pairs])
        return np.array([np.einsum("nd,nd->n", Z, x[:, span]) for Z, span in pairs])

    def pull(self, per_row: Array) -> Array:
        """Sum (E, n) derivatives into one by the parameters."""
        return np.concatenate(list(map(np.matmul, per_row, self.designs)))

    def pull_each(self, per_row: Array) -> Array:
        """Return the terms of that sum, as (n, size)."""
        parts = [Z * a[:, None] for a, Z in zip(per_row, self.designs, strict=True)]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def gram(self, per_row: Array) -> Array:
        """Sum (E, E, n) matrices into one over the parameters."""
        if self._shared is not None:
            return Full().curvature(self._shared, per_row)
        out = np.empty((self.size, self.size))
        for e, f in combinations_with_replacement(range(len(per_row)), 2):
            if e == f and (per_row[e, e] >= 0).all():
                part = DenseBlock(self.designs[e]).gram(per_row[e, e])
            else:
                part = self.designs[e].T @ (per_row[e, f, :, None] * self.designs[f])
            out[self.spans[e], self.spans[f]] = part
            out[self.spans[f], self.spans[e]] = part.T
        return out

    def covariance(self, matrix: Array) -> Array:
        """Map a covariance of the parameters to the predictors' (E, E, n) ones."""
        if self._shared is None:
            return np.array([self.times(each) for each in self.loadings(matrix)])
        shape = len(self.designs), self._shared.shape[1]
        return DenseCovariance(matrix.reshape(shape * 2)).of_predictors(self._shared)

    def loadings(self, matrix: Array) -> list[Array]:
        """Map each column of a (size, m) matrix, to E arrays of shape (n, m)."""
        return [Z @ matrix[s] for Z, s in zip(self.designs, self.spans, strict=True)]


class RowScores(NamedTuple):
    """Some rows at one value of the parameters. Their terms are not weighted."""

    jacobian: Jacobian
    predictor: Array  # (K, n), the likelihood's own
    likelihood: Likelihood
    y: Array
    copies: Array  # the independent rows that each stands for
    own: Array  # the weight of one of them
    cluster: Array | None
    value: Array
    score: Array
    information: Array

    @property
    def weight(self) -> Array:
        """Each row's total weight."""
        return self.copies * self.own


@dataclass(frozen=True, eq=False)
class Parametrisation:
    """Which parameters are estimated, and how rows count. It goes to Dask's workers."""

    likelihood: Likelihood
    width: int  # of Z
    basis: Array  # the columns of Z that are estimated; the others are held at zero
    holes: Array  # columns of Z that are positive in the rows to be left out
    are_counts: bool  # whether the weights count rows
    unit_weight: float
    adjustment_scale: float = 0.0  # the factor on Firth's term in a solved estimate

    @cached_property
    def contrasts(self) -> Array:
        """Orthonormal columns that span the part of the K outputs that y can tell."""
        n_outputs = self.likelihood.n_outputs
        return helmert(n_outputs).T if n_outputs > 1 else np.ones((1, 1))

    @property
    def n_contrasts(self) -> int:
        """The number of predictors that have coefficients."""
        return self.contrasts.shape[1]

    @property
    def n_coefficients(self) -> int:
        """The length of x, less the hyperparameters at its end."""
        return self.n_contrasts * len(self.basis)

    @cached_property
    def expansion(self) -> Array:
        """The matrix from x to the flattened (K, D) coefficients of Z."""
        matrix = np.kron(self.contrasts, np.eye(self.width)[:, self.basis])
        return np.pad(matrix, [(0, 0), (0, self.likelihood.n_estimated)])

    def likelihood_at(self, x: Array) -> Likelihood:
        """Return the likelihood at the hyperparameters in x."""
        return self.likelihood.at(x[self.n_coefficients :])

    def weights(self, block: Block, targets: Targets) -> tuple[Array, Array]:
        """Return each row's copies, or 0 if it is left out, and the weight of one."""
        counted = targets.weight > 0
        if len(self.holes):
            counted = counted & ~(block.columns(self.holes) > 0).any(axis=1)
        copies = targets.copies if self.are_counts else np.ones(len(counted))
        return copies * counted, targets.weight / copies / self.unit_weight

    def design(self, block: Block) -> Array:
        """Return the estimated columns of a block."""
        is_whole = isinstance(block, DenseBlock) and len(self.basis) == self.width
        return block.values if is_whole else block.columns(self.basis)

    def scores(self, x: Array, block: Block, targets: Targets) -> RowScores:
        """Return the terms of the rows that count."""
        (copies, own), Z = self.weights(block, targets), self.design(block)
        if not copies.all():
            kept = copies > 0
            Z, targets, copies, own = (
                Z[kept],
                targets.take(kept),
                copies[kept],
                own[kept],
            )
        likelihood = self.likelihood_at(x)
        jacobian = Jacobian(Z, self.n_contrasts, likelihood.n_estimated)
        predictor = (
            self.contrasts @ jacobian.times(x)[: self.n_contrasts] + targets.offset
        )
        value, score, information = likelihood.scores(targets.y, predictor)
        if likelihood.n_outputs > 1:
            score, information = (
                self.contrasts.T @ score,
                congruent(self.contrasts.T, information),
            )
        rows = targets.y, copies, own, targets.cluster
        return RowScores(
            jacobian, predictor, likelihood, *rows, value, score, information
        )

    def adjustment(self, rows: RowScores, covariance: Array) -> Array:
        """Return Firth's term, given the (E, E, n) covariance of the predictors."""
        if rows.likelihood.n_outputs == 1:
            return rows.likelihood.bias_adjustment(rows.y, rows.predictor, covariance)
        covariance = congruent(self.contrasts, covariance)
        adjustment = rows.likelihood.bias_adjustment(rows.y, rows.predictor, covariance)
        return self.contrasts.T @ adjustment

    def leverage(self, rows: RowScores, covariance: Array) -> Array:
        """Return that of one of each row's copies, averaged over the contrasts."""
        own = slice(self.n_contrasts)
        trace = np.einsum(
            "efn,efn->n", rows.information[own, own], covariance[own, own]
        )
        return (rows.own * trace / self.n_contrasts).clip(0.0, 1.0 - 1e-9)


def congruent(matrix: Array, per_row: Array) -> Array:
    """Return ``M A M'`` for each A of an (E, E, n) array."""
    return matrix @ np.tensordot(matrix, per_row, 1)


def independent_columns(gram: Array) -> tuple[Array, Array]:
    """Return columns that span them all, and an orthonormal basis of the null space."""
    if not len(gram):
        return np.arange(0), gram
    scale = np.sqrt(np.maximum(gram.diagonal(), 0.0))
    scale = np.where(scale > 1e-9 * scale.max(initial=0.0), scale, np.inf)
    _, pivots, rank, _ = lapack.dpstrf(gram / scale / scale[:, None], tol=_ALIASED)
    kept, others = np.sort(pivots[:rank] - 1), pivots[rank:] - 1
    null = np.eye(len(gram))[:, others]
    if rank and len(others):
        null[kept] = -np.linalg.solve(gram[kept][:, kept], gram[kept][:, others])
    return kept, np.linalg.qr(null)[0] if len(others) else null
