"""The mathematics again, in plain NumPy and by adaptive quadrature."""

import numpy as np
from scipy.integrate import quad, quad_vec
from scipy.special import expit, gammaln
from scipy.stats import norm


def derivatives(kind, y, t):
    """Return log p and its first and negated second derivatives (unit noise)."""
    if kind == "logistic":
        return np.array(
            [y * t - np.logaddexp(0, t), y - expit(t), expit(t) * expit(-t)]
        )
    if kind == "poisson":
        return np.array([y * t - np.exp(t) - gammaln(y + 1), y - np.exp(t), np.exp(t)])
    return np.array([norm.logpdf(y, t), y - t, np.ones_like(t)])


def expected_derivatives(kind, y, mean, variance):
    def integrand(z):
        return derivatives(kind, y, mean + np.sqrt(variance) * z) * norm.pdf(z)

    return quad_vec(integrand, -12, 12, epsabs=1e-11, epsrel=1e-11)[0]


def log_normal_average(log_function, mean, variance):
    """Return log E exp(log_function(t)), with the integrand found on a grid first."""
    sd = np.sqrt(variance)

    def log_integrand(t):
        with np.errstate(over="ignore"):
            return log_function(t) + norm.logpdf(t, mean, sd)

    grid = np.linspace(min(mean, 0) - 12 * sd, max(mean, 20) + 12 * sd, 400_001)
    logs = log_integrand(grid)
    inside = grid[logs > logs.max() - 40]
    mass = quad(
        lambda t: np.exp(log_integrand(t) - logs.max()),
        inside[0],
        inside[-1],
        points=[grid[logs.argmax()]],
        limit=200,
    )[0]
    return logs.max() + np.log(mass)


def centred_view(model, X, weights=None):
    """Return the design, and q's mean and covariance, around the column means."""
    centre = np.average(X, axis=0, weights=weights)
    to_centred = np.eye(X.shape[1] + 1)
    to_centred[0, 1:] = centre
    posterior = model.posterior_
    covariance = to_centred @ posterior.covariance() @ to_centred.T
    return np.c_[np.ones(len(X)), X - centre], to_centred @ posterior.mean, covariance


def conjugate_posterior(X, y, weights, alpha, noise_variance, prior_scale):
    """Return the tempered linear model's exact posterior, in the user's coordinates."""
    Z = np.c_[np.ones(len(X)), X]
    at_centre = np.average(Z, axis=0, weights=weights)
    prior = np.diag(np.r_[0, np.full(X.shape[1], prior_scale**-2)])
    prior += np.outer(at_centre, at_centre) / 10**2
    power = alpha * weights / noise_variance
    covariance = np.linalg.inv(prior + Z.T * power @ Z)
    return covariance @ Z.T @ (power * y), covariance
