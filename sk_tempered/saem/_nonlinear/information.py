"""Fisher information of the model whose curves are linear in the coefficients.

With Jacobian ``J`` and weights ``W``, a subject's rows have the information
``Lambda = J' W J`` about its coefficients. Woodbury's identity then gives everything
about the marginal covariance ``V = inv(W) + J L L' J'`` from matrices of that size.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.structure import Population

# Finite differences leave about the square of their error in a null direction.
_NULL_EIGENVALUE = 1e-9


class Covariance(NamedTuple):
    """The inverse of an information matrix, where the data determine one."""

    root: Array  # with a column for each direction that they do
    null_space: Array  # undetermined directions, as rows in the units of `scales`
    scales: Array

    @classmethod
    def of(cls, information: Array) -> Self:
        diagonal = information.diagonal()
        scales = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
        values, vectors = np.linalg.eigh(information * np.outer(scales, scales))
        kept = values > _NULL_EIGENVALUE
        root = scales[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        return cls(root, vectors[:, ~kept].T, scales)

    @property
    def matrix(self) -> Array:
        return self.root @ self.root.T

    def errors(self, gradients: Array) -> Array:
        """Return the standard errors of functions with these rows as gradients."""
        variances = np.einsum("fa,ab,fb->f", gradients, self.matrix, gradients)
        scaled = gradients * self.scales
        loose = np.linalg.norm(scaled @ self.null_space.T, axis=1)
        is_loose = loose > 1e-3 * np.linalg.norm(scaled, axis=1)
        return np.where(is_loose, np.inf, np.sqrt(abs(variances)))

    def sandwich_ratio(self, gradient: Array, scores: Array) -> float:
        """Return a function's variance by the subjects' scores, over the model's.

        For the variance of ``n`` normal values that ratio has the mean
        ``(n - 2) / (n + 1)``, so it is divided by this.
        """
        n, direction = len(scores), self.matrix @ gradient
        if n <= 2 or (variance := gradient @ direction) <= 0:
            return 1.0
        return float(n * np.var(scores @ direction) / variance * (n + 1) / (n - 2))


class Linearization(NamedTuple):
    """Each row's weighted ``J J'`` and squared curve, averaged over some draws."""

    outer: Array  # (m, m, n_rows), for m coefficients
    squares: Array

    @classmethod
    def of(
        cls, problem: Problem, population: Population, curves: Array, jacobian: Array
    ) -> Self:
        weights = problem.response.weights(problem.y, curves, population.noise)
        outer = np.einsum("acr,bcr->abr", weights / len(curves) * jacobian, jacobian)
        return cls(outer, np.mean(curves**2, axis=0))

    def toward(self, other: "Linearization", weight: float) -> Self:
        pairs = zip(self, other, strict=True)
        return type(self)(*(old + weight * (new - old) for old, new in pairs))


class Information:
    """The linearised model at some parameters. Subjects lie along the first axis.

    Attributes
    ----------
    loadings : ``L``, the factor with a row for every coefficient.
    conditional : ``C = inv(I + L' Lambda L)``, the covariance of ``u`` given ``y``.
    gain : ``K = Lambda L C``. A shift ``d`` of the coefficients moves u by ``-d K``.
    marginal : ``P = J' inv(V) J``, the information about the coefficients.
    noise_curvatures : ``L' J' W E J L`` for each parameter of the noise, which goes
        first. ``E`` is the derivative of the rows' log-variances in it.
    """

    def __init__(
        self, problem: Problem, population: Population, linearization: Linearization
    ) -> None:
        structure = problem.structure
        self.problem, self.population = problem, population
        self.outer, squares = linearization
        sizes, response = np.sqrt(squares), problem.response
        self.weights = problem.alpha * response.precision(sizes, population.noise)
        self.shares = response.shares(sizes, population.noise)
        factors = self.weights * np.vstack([np.ones_like(sizes), self.shares])
        sums = problem.subjects.sum(factors[:, None, None] * self.outer)
        sums = np.moveaxis(sums, -1, 1)
        self.own, self.by_term = sums[0], sums[1:]

        self.loadings = L = np.zeros((len(structure.owners), len(structure.random)))
        L[structure.random] = population.factor
        pulled = self.own @ L
        self.conditional = symmetric(np.linalg.inv(np.eye(L.shape[1]) + L.T @ pulled))
        self.gain = pulled @ self.conditional
        self.marginal = self.own - self.gain @ transposed(pulled)
        self.noise_curvatures = L.T @ self.by_term @ L

    @cached_property
    def carried(self) -> Array:
        """``I - L K'``: how a subject's coefficients follow the population's."""
        return np.eye(len(self.loadings)) - self.loadings @ transposed(self.gain)

    @cached_property
    def _through_noise(self) -> Array:
        """``J' inv(V) dV inv(V) J`` for each noise term, summed over subjects."""
        return (transposed(self.carried) @ self.by_term @ self.carried).sum(axis=1)

    def transport(self, old: Population, new: Population) -> tuple[Array, Array]:
        """Return each subject's ``A`` and ``b``, for which ``u A + b`` suits ``new``.

        Whatever a subject's data pin down stays put, and the rest follows the
        population. So draws stay near equilibrium at any size of the variances.
        """
        of_effects = self.gain[:, self.problem.structure.random]
        matrices = np.eye(len(old.factor)) - (new.factor - old.factor).T @ of_effects
        return matrices, (old.coefficients - new.coefficients) @ self.gain

    def of_coefficients(self) -> Array:
        """Return the information about the coefficients."""
        return symmetric(self.marginal.sum(axis=0))

    def of_coefficients_slopes(self) -> Array:
        """Return its derivative in each variance, in the order of ``of_variances``."""
        structure = self.problem.structure
        a, b = structure.free
        P = self.marginal[..., structure.random]
        halves = np.einsum("iaf,ibf->fab", P[..., a], P[..., b])
        effects = halves + (a != b)[:, None, None] * transposed(halves)
        return -np.concatenate([effects, self._through_noise])

    def of_variances(self) -> Array:
        """Return that about the free entries of ``L L'``, then the noise.

        Each entry is ``tr(inv(V) dV inv(V) dV) / 2``.
        """
        structure = self.problem.structure
        random, (a, b) = structure.random, structure.free
        both_sides = np.where(a == b, 1.0, 2.0)  # an entry off the diagonal is two
        P = self.marginal[:, random[:, None], random]
        i, j = a[:, None], b[:, None]
        traces = (P[:, i, a] * P[:, j, b] + P[:, i, b] * P[:, j, a]).sum(axis=0) / 2
        effects = both_sides[:, None] * traces * both_sides

        mixed = self._through_noise[:, random[a], random[b]] * both_sides

        factor, codes = self.population.factor, self.problem.subjects.codes
        of_rows = (factor @ self.conditional @ factor.T).T.take(codes, axis=2)
        outer = self.outer[random[:, None], random]
        leverage = self.weights * np.einsum("abr,abr->r", of_rows, outer)
        products = self.conditional @ self.noise_curvatures
        noise = (self.shares * (self.problem.alpha - 2 * leverage)) @ self.shares.T
        noise += np.einsum("kiab,liba->kl", products, products)
        return np.vstack([np.hstack([effects, mixed.T]), np.hstack([mixed, noise])]) / 2


def transposed(matrices: Array) -> Array:
    """Transpose each matrix of a stack."""
    return matrices.swapaxes(-1, -2)


def symmetric(matrices: Array) -> Array:
    """Remove the asymmetry that rounding leaves."""
    return (matrices + transposed(matrices)) / 2
