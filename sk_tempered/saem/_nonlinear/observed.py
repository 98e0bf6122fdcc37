"""The observed information, for responses to which no linearisation does justice.

Reweighting one importance sample gives the marginal likelihood as a smooth function of
the parameters, and its differences give the Hessian. The draws move with the
parameters, so that the weights stay nearly as they are and the differences are precise.
"""

from itertools import combinations

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.importance import Conditional, log_joints
from sk_tempered.saem._nonlinear.information import Covariance, Information
from sk_tempered.saem._nonlinear.structure import Population

_STEP = 0.02  # in standard errors
_MARGIN = 0.1  # from the edge of a variance's range, in the same unit
_LEAST_SHARE = 0.02  # of the linearised information that a direction keeps


def observed_information(
    information: Information, conditional: Conditional
) -> tuple[Array, Array]:
    """Return the information, and each subject's scores, in coefficients and variances.

    What the data don't determine, and a variance at the edge of its range, keep the
    linearised information.
    """
    surface = _Surface(information, conditional)
    blocks = information.of_coefficients(), information.of_variances()
    linearised, m = block_diag(*blocks), len(blocks[0])
    margins = np.diag(_MARGIN * Covariance.of(linearised).scales)[m:]
    inside = np.array([surface.holds(step) and surface.holds(-step) for step in margins])
    whitened = Covariance.of(blocks[1] * np.outer(inside, inside)).root
    directions = block_diag(Covariance.of(blocks[0]).root, whitened * inside[:, None])
    steps = [
        step
        for step in _STEP * directions.T
        if surface.holds(2 * step) and surface.holds(-2 * step)
    ]

    ups, downs = (np.array([surface(sign * s) for s in steps]) for sign in (1, -1))
    bends = np.diag((ups + downs).sum(axis=1))
    for i, j in combinations(range(len(steps)), 2):
        both = np.sum(surface(steps[i] + steps[j]) + surface(-steps[i] - steps[j]))
        bends[i, j] = bends[j, i] = (both - bends[i, i] - bends[j, j]) / 2
    shares, axes = np.linalg.eigh(-bends / _STEP**2)
    duals = linearised @ np.transpose(steps) / _STEP
    change = duals @ axes * (np.maximum(shares, _LEAST_SHARE) - 1) @ (duals @ axes).T
    return linearised + change, (duals @ (ups - downs)).T / (2 * _STEP)


class _Surface:
    """The change in each subject's log-likelihood, given one in the parameters."""

    def __init__(self, information: Information, conditional: Conditional) -> None:
        self.information, self.problem = information, information.problem
        self.population = information.population
        # The errors of many subjects average out, so each needs fewer draws.
        count = 2 ** int(np.clip(12.5 - np.log2(len(conditional.draws)), 5, 8))
        self.draws, weights = conditional.draws[:, :count], conditional.weights
        shares = np.log(weights[:, :count] + 1e-300)
        shares -= logsumexp(shares, axis=1, keepdims=True)
        self.offsets = shares - log_joints(self.problem, self.population, self.draws)
        self.offsets[shares < -100] = -np.inf

    def __call__(self, change: Array) -> Array:
        moved = self._moved(change)
        matrices, shifts = self.information.transport(self.population, moved)
        draws = self.draws @ matrices + shifts[:, None]
        ratios = np.exp(log_joints(self.problem, moved, draws) + self.offsets)
        return np.log(ratios.sum(axis=1) * np.linalg.det(matrices))

    def holds(self, change: Array) -> bool:
        """Tell whether the variances are still positive after a change."""
        try:
            return bool(np.isfinite(self._moved(change).noise).all())
        except np.linalg.LinAlgError:
            return False

    def _moved(self, change: Array) -> Population:
        coefficients, factor, noise = self.population
        shift, lower, rest = self.problem.structure.unflatten(change)
        root = np.linalg.cholesky(factor @ factor.T + lower + np.tril(lower, -1).T)
        is_std = self.problem.response.is_std
        return Population(
            coefficients + shift,
            root * np.sign(factor.diagonal()),
            np.where(is_std, np.sqrt(noise**2 + rest), noise + rest),
        )
