"""How far a posterior lies from a prior that owes nothing to the training rows.

A fit's own prior is no such prior. Its centre and its columns' units come from the
rows, and its scales may be learned. So the posterior is compared with independent
normals around the origin of the user's coordinates. Unless ``prior_scale`` is one
number, their scale comes from a fixed grid, whose points share the failure probability
by a union bound. An array is not trusted: it may well be an earlier ``prior_std_``.
"""

import math
from numbers import Real

from sk_tempered._typing import Array
from sk_tempered.glm import GaussianPosterior


def complexity(posterior: GaussianPosterior, prior_scale: object) -> float:
    """Return ``KL(posterior, prior)`` plus the price of choosing that prior."""
    squares = posterior.mean**2 + posterior.std**2
    first = int(posterior.has_intercept)
    cross_entropy = _on_grid(squares[:first]) if first else 0.0
    if isinstance(prior_scale, Real):
        cross_entropy += _cross_entropy(squares[first:], math.log(prior_scale))
    else:
        cross_entropy += _on_grid(squares[first:])
    return max(cross_entropy - posterior.entropy(), 0.0)


def _cross_entropy(squares: Array, log_scale: float) -> float:
    """Return ``-E log prior``."""
    log_normaliser = log_scale + 0.5 * math.log(2 * math.pi)
    return len(squares) * log_normaliser + 0.5 * squares.sum() * math.exp(
        -2 * log_scale
    )


def _on_grid(squares: Array) -> float:
    """Return the cross-entropy at the grid's nearest scale, plus that point's price.

    The log-scales are the multiples of ``1 / sqrt(d)``, at which rounding costs about a
    quarter of a nat at most. Each is weighted by the standard Cauchy's mass in its
    cell, so that the weights sum to one and no unit of measurement is out of reach.
    """
    spacing = len(squares) ** -0.5
    log_scale = spacing * round(0.5 * math.log(squares.mean()) / spacing)
    low, high = log_scale - spacing / 2, log_scale + spacing / 2
    weight = (math.atan(high) - math.atan(low)) / math.pi
    return _cross_entropy(squares, log_scale) - math.log(weight)
