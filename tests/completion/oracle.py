"""The model's formulas in plain NumPy, one id or one observation at a time."""

import numpy as np
from scipy.special import digamma
from scipy.stats import gamma

from sk_tempered._threads import Workers


def gaussians(moments):
    """Return the means and full covariance matrices."""
    width = moments.width
    outer = moments.mean[:, :, None] * moments.mean[:, None, :]
    second = outer.copy()
    a, b = (np.arange(width),) * 2 if moments.diagonal else np.tril_indices(width)
    second[:, a, b] = second[:, b, a] = moments.second
    return moments.mean, second - outer


def cell_moments(model, X):
    """Return the cells' posterior means and variances, in the units of y."""
    fitted = model._model
    (u, A), (v, B) = (
        gaussians(side.moments.take(side.index.find(ids)))
        for side, ids in zip(fitted.sides, X.T, strict=True)
    )
    variance = (
        np.einsum("na,nab,nb->n", v, A, v)
        + np.einsum("na,nab,nb->n", u, B, u)
        + np.einsum("nab,nba->n", A, B)
    )
    mean = fitted.offset + fitted.scale * np.sum(u * v, axis=1)
    return mean, fitted.scale**2 * variance


def elbo(model, X, y, weights):
    """Add up the expected log-likelihood, log-prior and entropy."""
    mean, variance = cell_moments(model, X)
    noise = model.noise_variance_
    log_likelihood = -(np.log(2 * np.pi * noise) + ((y - mean) ** 2 + variance) / noise)
    total = model.alpha * weights @ log_likelihood / 2
    groups = {}  # for each variance: the number of values, and their sum of squares
    for s in (0, 1):
        terms, squares = _side_terms(model, s)
        total += terms
        for slot, square in squares.items():
            count, earlier = groups.get(slot, (0, 0.0))
            groups[slot] = count + len(model._model.sides[s].index), earlier + square
    a, b = model.prior_shape, model.prior_rate
    for count, square in groups.values():
        shape, rate = a + count / 2, b + square / 2
        precision, log_precision = shape / rate, digamma(shape) - np.log(rate)
        total += (
            count * (log_precision - np.log(2 * np.pi)) / 2 - precision * square / 2
        )
        total += gamma(a, scale=1 / b).logpdf(1.0) + b  # the prior's constant
        total += (a - 1) * log_precision - b * precision
        total += gamma(shape, scale=1 / rate).entropy()
    return total


def _side_terms(model, s):
    """Return the terms free of gamma, and each slot's squares that gamma divides."""
    side, cells = model._model.sides[s], model._model.cells
    mean, covariance = gaussians(side.moments.take(slice(-1)))
    free = [s] * model.fit_bias + list(range(2, mean.shape[1]))
    block = covariance[:, free][:, :, free]
    terms = np.linalg.slogdet(2 * np.pi * np.e * block).logabsdet.sum() / 2
    x = side.covariates.build(
        cells.transposed() if s else cells, side.features[:-1], Workers()
    )
    if x.shape[1] == 1 and not model.fit_bias:
        x = x[:, :0]
    ridge = np.diag(np.where(np.arange(x.shape[1]) == 0, 1.0, 3.0))
    spread = np.linalg.inv(x.T @ x + ridge)
    divergence = np.trace(ridge @ spread) - len(ridge)
    divergence -= np.linalg.slogdet(ridge @ spread).logabsdet
    terms -= len(free) * (np.trace(x @ spread @ x.T) + divergence) / 2
    squares = {}
    for k in free:
        w = spread @ x.T @ mean[:, k]
        residual = np.sum((mean[:, k] - x @ w) ** 2 + covariance[:, k, k])
        squares[k] = residual + w @ ridge @ w
    return terms, squares
