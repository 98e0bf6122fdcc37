"""The marginal likelihood near some parameters, from one importance sample.

Reweighting the sample gives a smooth function, which can be maximised and differenced.
The draws move with the parameters, so that their weights stay nearly as they are.
"""

from itertools import combinations

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.importance import Conditional, log_joints
from sk_tempered.saem._nonlinear.information import Covariance, Information
from sk_tempered.saem._nonlinear.structure import Population

# These are in standard errors of the linearised model.
_STEP = 0.01  # of a finite difference
_REACH = 2.0  # within which the sample is trusted
_MARGIN = 0.1  # from the edge of a variance's range

_LEAST_SHARE = 0.02  # of the linearised information that a direction keeps


class Surface:
    """The change in each subject's log-likelihood, along some ``directions``.

    They are rows, in the coefficients, the free variances and the noise, and each is a
    standard error long. They leave out what the data don't determine, and variances at
    the edge of their range.
    """

    def __init__(self, information: Information, conditional: Conditional) -> None:
        self.information, self.problem = information, information.problem
        self.population = information.population
        count = 2 ** min(5 + conditional.draws.shape[2], 7)
        self.draws, weights = conditional.draws[:, :count], conditional.weights
        shares = weights[:, :count] + 1e-300
        shares = np.log(shares / shares.sum(axis=1, keepdims=True))
        self.offsets = shares - log_joints(self.problem, self.population, self.draws)
        self.offsets[shares < -100] = -np.inf

        first, second = information.of_coefficients(), information.of_variances()
        self.linearised = block_diag(first, second)
        margins = np.diag(_MARGIN * Covariance.of(self.linearised).scales)[len(first) :]
        inside = np.array([self._has_room(margin) for margin in margins])
        of_variances = Covariance.of(second * np.outer(inside, inside)).root
        axes = block_diag(Covariance.of(first).root, of_variances * inside[:, None]).T
        self.directions = axes[[self._has_room(2 * _STEP * axis) for axis in axes]]

    def __call__(self, z: Array) -> Array:
        moved = self._moved(z @ self.directions)
        matrices, shifts = self.information.transport(self.population, moved)
        draws = self.draws @ matrices + shifts[:, None]
        ratios = np.exp(log_joints(self.problem, moved, draws) + self.offsets)
        return np.log(ratios.sum(axis=1) * abs(np.linalg.det(matrices)) + 1e-300)

    def maximum(self, tol: float) -> tuple[Population, float]:
        """Return the best parameters within reach, and their likely error.

        The sample is less precise far from its origin, so the move counts in part.
        """
        if not len(self.directions):
            return self.population, 0.0
        best = minimize(
            lambda z: -self(z).sum(),
            np.zeros(len(self.directions)),
            method="L-BFGS-B",
            bounds=[(-_REACH, _REACH)] * len(self.directions),
            options={
                "eps": _STEP,
                "gtol": tol,
                "ftol": tol**2,
                "maxiter": 6,
                "maxls": 4,
            },
        )
        distance = max(abs(best.jac).max(), abs(best.x).max() / 5)
        return self._moved(best.x @ self.directions), float(distance)

    def observed_information(self) -> tuple[Array, Array]:
        """Return minus the Hessian, and each subject's scores.

        Outside the directions, the information stays the linearised one.
        """
        if not len(self.directions):
            return self.linearised, np.zeros((len(self.draws), len(self.linearised)))
        steps = _STEP * np.eye(len(self.directions))
        ups, downs = (np.array([self(sign * s) for s in steps]) for sign in (1, -1))
        bends = np.diag((ups + downs).sum(axis=1))
        for i, j in combinations(range(len(steps)), 2):
            both = np.sum(self(steps[i] + steps[j]) + self(-steps[i] - steps[j]))
            bends[i, j] = bends[j, i] = (both - bends[i, i] - bends[j, j]) / 2
        shares, axes = np.linalg.eigh(-bends / _STEP**2)
        duals = self.directions @ self.linearised
        rotated = axes.T @ duals
        change = rotated.T * (np.maximum(shares, _LEAST_SHARE) - 1) @ rotated
        return self.linearised + change, (ups - downs).T @ duals / (2 * _STEP)

    def _variances(self, change: Array) -> tuple[Array, Array]:
        """Return the effects' covariance and the noise, its sds squared."""
        _, lower, rest = self.problem.structure.unflatten(change)
        noise = self.population.noise ** (1 + self.problem.response.is_std)
        return self.population.covariance + lower + np.tril(lower, -1).T, noise + rest

    def _has_room(self, change: Array) -> bool:
        """Tell whether the variances stay positive, this far either way."""
        is_std = self.problem.response.is_std
        return all(
            self._shrinkage(covariance) > 0 and (noise[is_std] > 0).all()
            for covariance, noise in map(self._variances, (change, -change))
        )

    def _relative(self, covariance: Array) -> Array:
        inverse = np.linalg.inv(self.population.factor)
        return inverse @ covariance @ inverse.T

    def _shrinkage(self, covariance: Array) -> float:
        return float(np.linalg.eigvalsh(self._relative(covariance))[0])

    def _moved(self, change: Array) -> Population:
        """Return the parameters after a change, with no variance cut to below 1%."""
        coefficients, factor, old = self.population
        covariance, noise = self._variances(change)
        values, vectors = np.linalg.eigh(self._relative(covariance))
        root = np.linalg.cholesky(vectors * np.maximum(values, 0.01) @ vectors.T)
        stds = np.sqrt(np.maximum(noise, 0.01 * old**2))
        return Population(
            coefficients + change[: len(coefficients)],
            factor @ root,
            np.where(self.problem.response.is_std, stds, noise),
        )
