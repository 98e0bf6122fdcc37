"""Cheap steps between the costly ones, in the full family.

On nearly separable data the bound has a long valley along which the mean, the
posterior's sds and the prior's all grow together. Moving the mean, or dilating along
that valley, needs no new factorisation and no new per-row covariances.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from sk_tempered._typing import Array
from sk_tempered.glm._elbo.objective import Candidate, Objective, Point, kappa
from sk_tempered.glm._gaussian.covariance import Remembered
from sk_tempered.glm._priors.base import Prior


def refine(
    objective: Objective, start: Candidate, n_steps: int = 4, dilates: bool = True
) -> Candidate:
    """Move the mean, and dilate q together with the prior's learned sds."""
    family, (mean, site, _) = objective.family, start.point
    root, of_rows = family.root(start.covariance), Remembered.of(start.of_rows)
    variances = family.diagonal(start.covariance, mean.shape)
    unit = low = high = 0.0  # of the dilation's logarithm
    if dilates and start.prior.scales is not None:
        low, high = (start.prior.bounds[:, 0] - start.prior.parameters[0]).clip(-1, 1)
        freedom = start.prior.pull_back(1.0 - start.prior.precision() * variances)[0]
        unit = 1.0 / math.sqrt(1.0 + abs(freedom))

    def decode(z: Array) -> tuple[Array, float, Prior]:
        dilation = min(max(unit * z[-1], low), high)
        moved = mean + (root @ z[:-1]).reshape(mean.shape)
        return math.exp(dilation) * moved, dilation, start.prior.dilated(dilation)

    def loss(z: Array) -> tuple[float, Array]:
        at, dilation, prior = decode(z)
        factor, precision = math.exp(2.0 * dilation), prior.precision()
        scaled, hyperprior = of_rows.times(factor), prior.log_hyperprior()
        sums = objective.sums(start.likelihood, at, scaled, curvature=False)
        shares, deviation = precision * factor * variances, at - prior.mean
        squares = precision * deviation**2 + shares
        kl = 0.5 * (squares - np.log(precision * factor)).sum()
        slope = sums.gradient - precision * deviation
        by_dilation = np.vdot(slope, at) - sums.trace + (1.0 - shares).sum()
        by_dilation += (prior.pull_back(squares - 1.0) + hyperprior.gradient)[:1].sum()
        by_dilation *= unit * (dilation == unit * z[-1])
        by_z = np.append(math.exp(dilation) * slope.ravel() @ root, by_dilation)
        return kl - sums.value - hyperprior.value, -by_z

    mean, dilation, prior = decode(descend(loss, np.zeros(mean.size + 1), n_steps))
    factor = math.exp(2.0 * dilation)
    # The site takes up whatever part of the new precision the prior doesn't.
    rest = np.broadcast_to(
        start.prior.precision() / factor - prior.precision(), mean.shape
    )
    site = site / factor + family.from_diagonal(rest / kappa(start.likelihood))
    return Candidate(
        Point(mean, site, np.append(prior.parameters, start.likelihood.parameters)),
        prior,
        start.likelihood,
        factor * start.covariance,
        start.log_determinant - 2.0 * dilation * mean.size,
        of_rows.times(factor),
    )


def descend(
    loss: Callable[[Array], tuple[float, Array]], at: Array, n_steps: int
) -> Array:
    """Take a few L-BFGS steps, the first of which is Newton's in whitened coordinates.

    SciPy's own driver would call into its BLAS, whose threads fight with NumPy's.
    """
    value, slope = loss(at)
    steps, changes = np.empty((2, 0, len(at)))
    length = 1.0
    for _ in range(n_steps):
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
