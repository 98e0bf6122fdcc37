"""Divergences between two distributions of one kind."""

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_positive
from sk_tempered.theory._distributions import Distribution


def renyi_divergence(p: Distribution, q: Distribution, order: float) -> float | Array:
    """Return Rényi's divergence, ``log(∫ p**order q**(1 - order)) / (order - 1)``.

    It rises with the order, to :func:`kl_divergence` at 1, and stays accurate all the
    way there.

    Parameters
    ----------
    p, q : Normal, MultivariateNormal, Bernoulli, Categorical or Poisson
        Two distributions of one kind. Arrays of them broadcast against each other.
    order : float
        Above 0 and at most 1.

    Returns
    -------
    float or ndarray
        In nats. Below order 1 it is infinite only if p and q share no outcome.

    Examples
    --------
    >>> from sk_tempered.theory import Normal, renyi_divergence
    >>> renyi_divergence(Normal([0, 1, 2], 1), Normal(0, 1), order=0.5)
    array([0.  , 0.25, 1.  ])
    """
    check_positive("order", order)
    if order > 1:
        raise ValueError(f"order must be above 0 and at most 1; got {order!r}.")
    if order == 1:
        return kl_divergence(p, q)
    return _tidy(log_affinity(p, q, order) / (float(order) - 1.0))


def kl_divergence(p: Distribution, q: Distribution) -> float | Array:
    """Return the Kullback-Leibler divergence, ``∫ p log(p / q)``.

    Parameters
    ----------
    p, q : Normal, MultivariateNormal, Bernoulli, Categorical or Poisson
        Two distributions of one kind. Arrays of them broadcast against each other.

    Returns
    -------
    float or ndarray
        In nats. It is infinite if ``q`` rules out an outcome that ``p`` allows.

    Examples
    --------
    >>> from sk_tempered.theory import Bernoulli, kl_divergence
    >>> round(kl_divergence(Bernoulli(1.0), Bernoulli(0.5)), 4)
    0.6931
    """
    _check_pair(p, q)
    with np.errstate(all="ignore"):
        return _tidy(p._kl(q))


def squared_hellinger(p: Distribution, q: Distribution) -> float | Array:
    """Return the squared Hellinger distance, ``∫ (sqrt(p) - sqrt(q))**2``.

    It never exceeds :func:`renyi_divergence` of order 1/2 or more.

    Parameters
    ----------
    p, q : Normal, MultivariateNormal, Bernoulli, Categorical or Poisson
        Two distributions of one kind. Arrays of them broadcast against each other.

    Returns
    -------
    float or ndarray
        Between 0 and 2. Some authors halve it.

    Examples
    --------
    >>> from sk_tempered.theory import Categorical, squared_hellinger
    >>> squared_hellinger(Categorical([0.5, 0.5, 0]), Categorical([0, 0, 1]))
    2.0
    """
    return _tidy(-2.0 * np.expm1(log_affinity(p, q, 0.5)))


def log_affinity(p: Distribution, q: Distribution, order: float) -> Array:
    """Return ``log(∫ p**order q**(1 - order))``, for an order inside (0, 1)."""
    _check_pair(p, q)
    a, b = float(order), 1.0 - float(order)
    with np.errstate(all="ignore"):
        return p._log_affinity(q, a, b) if b <= a else q._log_affinity(p, b, a)


def _check_pair(p: Distribution, q: Distribution) -> None:
    if not isinstance(p, Distribution) or type(p) is not type(q):
        raise TypeError(
            "p and q must be sk_tempered.theory distributions of one kind, such as "
            f"two Normal; got {type(p).__name__} and {type(q).__name__}."
        )


def _tidy(values: Array) -> float | Array:
    """Undo rounding below zero, and unwrap a single value."""
    values = np.where(values <= 0, 0.0, values)
    return values if values.ndim else float(values)
