"""Unbiased estimates of the marginal likelihood's gradient, with little noise.

By Fisher's identity that gradient is the mean, over ``u`` given ``y``, of the gradient
of the log-joint. Each estimate here adds terms in the log-joint's slope ``d`` in ``u``,
chosen to cancel all the noise where the curve is linear. They have mean zero by Stein's
identity, ``E[d h(u)] = -E[h'(u)]``, if the function ``h`` is fixed before the draw. So
it is made from the other chains' draws, and never from the chain's own.
"""

from typing import NamedTuple, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.information import Information


class Scores(NamedTuple):
    """Gradients of the log marginal likelihood, by subject or in all."""

    coefficients: Array
    factor: Array  # in every entry, free or not
    noise: Array  # in the squares of those that are sds
    covariance: Array  # in L L'. Exact for a linear curve only, but defined at L = 0

    def total(self) -> Self:
        """Add up the subjects, which lie along the first axis."""
        return type(self)(*(part.sum(axis=0) for part in self))


def estimate_scores(
    information: Information, u: Array, curves: Array, jacobian: Array
) -> Scores:
    """Estimate each subject's scores from draws of shape (c, n, q), with c > 1."""
    problem, population = information.problem, information.population
    random = problem.structure.random
    slope = problem.log_likelihood_slope(population, curves)
    g = np.moveaxis(problem.subjects.sum(slope * jacobian), 0, -1)
    d = g @ information.loadings - u
    to_mode = _apply(information.conditional, d)
    g_at_mode = g - _apply(information.gain, d)

    own = g_at_mode[..., random]
    others = _mean_of_others(own)
    factor = _mean_outer(own, u) + _mean_outer(others, to_mode)
    marginal = information.marginal[:, random[:, None], random]
    return Scores(
        g_at_mode.mean(axis=0),
        factor - information.gain[:, random],
        _noise_scores(information, u, to_mode, curves, jacobian[random]),
        (_mean_outer(own, others) - marginal) / 2,
    )


def linearised_scores(
    information: Information, u: Array, curves: Array, jacobian: Array
) -> Array:
    """Return each subject's scores in the coefficients and the free variances.

    They are those of the curve's tangent at one point ``u``. For a linear curve the
    estimates have no noise, so two equal draws will do.
    """
    doubled = (np.repeat(part, 2, axis=-2) for part in (curves, jacobian))
    scores = estimate_scores(information, np.repeat(u, 2, axis=0), *doubled)
    a, b = information.problem.structure.free
    of_effects = scores.covariance[:, a, b] * (1 + (a != b))
    return np.hstack([scores.coefficients, of_effects, scores.noise])


def _noise_scores(
    information: Information, u: Array, to_mode: Array, curves: Array, jacobian: Array
) -> Array:
    """Correct each term's score ``s(u)`` as if it were quadratic, with Hessian ``M``.

    Then ``E s = s(u) + s'((u + mode) / 2) (mode - u) + tr(M C) / 2``.
    """
    problem, population = information.problem, information.population
    plain, slopes = problem.response.noise_scores(problem.y, curves, population.noise)
    scores = problem.alpha * problem.subjects.sum(plain.mean(axis=1))
    from_mode = u - _mean_of_others(u + to_mode)
    for k, M in enumerate(information.noise_curvatures):
        by_effect = problem.alpha * problem.subjects.sum(slopes[k] * jacobian)
        slope = np.moveaxis(by_effect, 0, -1) @ population.factor
        midway = _mean_of_others(slope + _apply(M, to_mode)) + _apply(M, from_mode) / 2
        scores[k] += np.einsum("ciq,ciq->i", midway, to_mode) / len(u)
        scores[k] += np.einsum("iab,iab->i", M, information.conditional) / 2
    return scores.T


def _apply(matrices: Array, vectors: Array) -> Array:
    """Multiply each chain's vector for a subject by the subject's matrix."""
    return (matrices @ vectors.transpose(1, 2, 0)).transpose(2, 0, 1)


def _mean_outer(left: Array, right: Array) -> Array:
    """Return each subject's outer product, averaged over the chains."""
    return left.transpose(1, 2, 0) @ right.transpose(1, 0, 2) / len(left)


def _mean_of_others(values: Array) -> Array:
    return (values.sum(axis=0) - values) / (len(values) - 1)
