"""Cheap steps between the costly ones, for classifiers in the full family.

On nearly separable data the bound has a long valley along which the mean, the
posterior's sds and the prior's all grow together. Moving the mean, or dilating along
that valley, needs no new factorisation and no new per-row covariances.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from sk_tempered._typing import Array
from sk_tempered.glm._blocks import Block
from sk_tempered.glm._covariance import Covariance
from sk_tempered.glm._likelihoods import Likelihood, Logistic
from sk_tempered.glm._rows import CACHED_ENTRIES

if TYPE_CHECKING:
    from sk_tempered.glm._objective import Objective

_TRIALS = 4


def pays_to_refine(likelihood: Likelihood, n_rows: int, n_columns: int) -> bool:
    """Tell whether such steps cost much less than a whole iteration."""
    n_outputs = likelihood.n_outputs
    if n_outputs > 1:
        return n_rows < 20 * n_outputs * n_columns
    stays_in_memory = n_rows * n_columns <= CACHED_ENTRIES
    return isinstance(likelihood, Logistic) and n_columns >= 50 and stays_in_memory


class ScaledCovariance:
    """A covariance times ``factor``, that computes each living block's part once."""

    def __init__(self, covariance: Covariance, factor: float = 1.0) -> None:
        self.covariance, self.factor = covariance, factor
        self._parts: WeakKeyDictionary[Block, Array] = WeakKeyDictionary()

    def of_predictors(self, block: Block) -> Array:
        """Return the covariance of each row's linear predictors, as (K, K, n)."""
        if block not in self._parts:
            self._parts[block] = self.covariance.of_predictors(block)
        return self.factor * self._parts[block]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.covariance, self.factor)


def refine(
    objective: "Objective",
    mean: Array,
    log_prior_scale: float,
    prior: Array,
    spread: ScaledCovariance,
) -> tuple[Array, float]:
    """Return a better mean, and the log of a dilation of q and the prior together."""
    shared = np.zeros(mean.shape, dtype=bool)
    shared[:, objective.coefficients] = True
    variances = spread.covariance.variances()
    root = np.linalg.cholesky(spread.covariance.matrix().reshape(mean.size, -1))
    low, high = objective.bounds[:, 0] - log_prior_scale
    freedom = (1.0 - prior * variances)[shared].sum()
    unit = (low < high) / math.sqrt(1.0 + abs(freedom))

    def decode(z: Array) -> tuple[Array, float]:
        dilation = min(max(unit * z[-1], low, -1.0), high, 1.0)
        moved = mean + (root @ z[:-1]).reshape(mean.shape)
        return math.exp(dilation) * moved, dilation

    def loss(z: Array) -> tuple[float, Array]:
        at, dilation = decode(z)
        spread.factor = math.exp(2.0 * dilation)
        sums = objective.rows.sum(objective.terms(at, spread).slopes)
        fit, trace, gradient = sums[0], sums[1], sums[2:]
        precision = np.where(shared, prior / spread.factor, prior)
        squares = precision * (at**2 + spread.factor * variances)
        value = fit - 0.5 * squares.sum() + dilation * (~shared).sum()
        slope = gradient - (precision * at).ravel()
        by_dilation = gradient @ at.ravel() - trace + (1.0 - squares)[~shared].sum()
        by_dilation *= unit * (dilation == unit * z[-1])
        return -value, -np.append(math.exp(dilation) * slope @ root, by_dilation)

    return decode(_descend(loss, np.zeros(mean.size + 1)))


def _descend(loss: Callable[[Array], tuple[float, Array]], at: Array) -> Array:
    """Take a few L-BFGS steps, the first of which is Newton's in whitened coordinates.

    SciPy's own driver would call into its BLAS, whose threads fight with NumPy's.
    """
    value, slope = loss(at)
    steps, changes = np.empty((2, 0, len(at)))
    length = 1.0
    for _ in range(_TRIALS):
        if not slope @ slope > 1e-12:
            break
        step = -length * LbfgsInvHessProduct(steps, changes).matvec(slope)
        new_value, new_slope = loss(at + step)
        if not new_value < value:
            length /= 3.0
            continue
        if step @ (new_slope - slope) > 0:
            steps = np.vstack([steps, step])
            changes = np.vstack([changes, new_slope - slope])
        at, value, slope, length = at + step, new_value, new_slope, 1.0
    return at
