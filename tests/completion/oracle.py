"""The model's formulas in plain NumPy, one id or one observation at a time."""

import numpy as np
from scipy.special import digamma, gammaln
from scipy.stats import gamma, norm, t

from sk_tempered.completion._recommender.side import covariates


def gaussians(moments):
    """Return the means and full covariance matrices."""
    width = moments.width
    outer = moments.mean[:, :, None] * moments.mean[:, None, :]
    second = outer.copy()
    a, b = (np.arange(width),) * 2 if moments.diagonal else np.tril_indices(width)
    second[:, a, b] = second[:, b, a] = moments.second
    return moments.mean, second - outer


def tables(model):
    """Return both sides' tables, of a model that has folded in nothing."""
    return [side.blocks[0].table for side in model._model.sides]


def cell_moments(model, X):
    """Return the cells' posterior means and variances, in the units of y."""
    fitted = model._model
    (u, A), (v, B) = (
        gaussians(table.moments.take(codes))
        for table, codes in map(type(fitted.sides[0]).select, fitted.sides, X.T)
    )
    variance = (
        np.einsum("na,nab,nb->n", v, A, v)
        + np.einsum("na,nab,nb->n", u, B, u)
        + np.einsum("nab,nba->n", A, B)
    )
    mean = fitted.distribution.intercept + fitted.distribution.scale * np.sum(
        u * v, axis=1
    )
    return mean, fitted.distribution.scale**2 * variance


def noise_scales(model, X):
    """Return the gamma posteriors of the rows' and the columns' precision factors."""
    selected = map(type(model._model.sides[0]).select, model._model.sides, X.T)
    return [
        gamma(of.dof[codes] / 2, scale=2 * of.precision[codes] / of.dof[codes])
        for of, codes in selected
    ]


def _normal_terms(model, X, y, weights):
    mean, variance = cell_moments(model, X)
    noise = model.noise_variance_
    return (
        -weights
        @ (np.log(2 * np.pi * noise) + ((y - mean) ** 2 + variance) / noise)
        / 2
    )


def _scaled_terms(model, X, y, weights):
    """Return the expected log-likelihood under scales, less their KL divergences."""
    distribution, (mean, variance) = model._model.distribution, cell_moments(model, X)
    a, b = noise_scales(model, X)
    std = distribution.scale * np.sqrt(distribution.variance / (a.mean() * b.mean()))
    if model.likelihood == "ordinal":
        nodes, masses = np.polynomial.hermite_e.hermegauss(3)
        cells, k = (
            norm(mean + np.outer(nodes, variance**0.5), std),
            distribution.levels.searchsorted(y),
        )
        terms = masses @ np.log(
            cells.cdf(distribution.edges[k + 1]) - cells.cdf(distribution.edges[k])
        )
        terms /= masses.sum()
    else:
        error = np.sqrt(
            (y - mean + distribution.scale * distribution.shift) ** 2 + variance
        )
        terms = (t(distribution.dof) if distribution.dof < 1e6 else norm).logpdf(
            error / std
        ) - np.log(std)
    total = weights @ (
        terms + sum(digamma(q.args[0]) - np.log(q.args[0]) for q in (a, b)) / 2
    )
    for side, table in zip(model._model.sides, tables(model), strict=True):
        shape, half = table.dof[:-1] / 2, side.prior.scale_dof / 2
        q = gamma(shape, scale=table.precision[:-1] / shape)
        log_mean = digamma(shape) + np.log(q.mean() / shape)
        log_prior = half * np.log(half) - gammaln(half) + (half - 1) * log_mean
        total += np.sum(log_prior - half * q.mean() + q.entropy())
    return total


def elbo(model, X, y, weights):
    """Add up the expected log-likelihood, log-prior and entropy."""
    terms = _normal_terms if model.likelihood == "normal" else _scaled_terms
    total = terms(model, X, y, model.alpha * weights)
    groups = {}  # for each variance: the number of values, and their sum of squares
    for s in (0, 1):
        terms, squares = _side_terms(model, s)
        total += terms
        for slot, square in squares.items():
            count, earlier = groups.get(slot, (0, 0.0))
            groups[slot] = count + model._model.sides[s].size, earlier + square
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


def _stretches(cells, limit):
    rows = map(np.sort, np.split(cells.total / cells.weight, cells.indptr[1:-1]))
    gaps = [v[-1 - len(v) // 4] - v[len(v) // 4] if len(v) > 5 else 0 for v in rows]
    return np.maximum(np.array(gaps)[:, None] / 1.349 / limit, 1)


def _side_terms(model, s):
    """Return the terms free of gamma, and each slot's squares that gamma divides."""
    prior, table = model._model.sides[s].prior, tables(model)[s]
    cells = tables(model)[0].cells.take(np.arange(len(model.row_ids_)))
    mean, covariance = gaussians(table.moments.take(slice(-1)))
    free = [s] * model.fit_bias + list(range(2, mean.shape[1]))
    block = covariance[:, free][:, :, free]
    terms = np.linalg.slogdet(2 * np.pi * np.e * block).logabsdet.sum() / 2
    cells = cells.transposed() if s else cells
    stretch = _stretches(cells.merged(), prior.std_limit)
    terms -= len(free) * np.log(stretch).sum()
    x = covariates(prior.pattern, cells, table.features[:-1]) / stretch
    mean, covariance = mean / stretch, covariance / stretch[:, None] ** 2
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
