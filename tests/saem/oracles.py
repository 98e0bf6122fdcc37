"""Simulated data, and logistic posteriors by brute force in plain NumPy."""

import numpy as np
from scipy.special import logsumexp


def simulate(n_rows=80, coef=(1.5, -1.0, 0.0), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, len(coef)))
    return X, (X @ coef + 0.3 + rng.logistic(size=n_rows) > 0).astype(int)


def log_likelihood(X, y, weights, points):
    """One value for each row of ``points``."""
    return -np.logaddexp(0, -(2 * y - 1) * (points @ X.T)) @ weights


class Grid:
    """A likelihood on a regular grid, to be integrated against Gaussian priors."""

    def __init__(self, X, y, weights, reach=5.0, n_nodes=81):
        axis, spacing = np.linspace(-reach, reach, n_nodes, retstep=True)
        nodes = np.meshgrid(*[axis] * X.shape[1], indexing="ij")
        self.points = np.stack(nodes, axis=-1).reshape(-1, X.shape[1])
        self.log_cell = X.shape[1] * np.log(spacing)
        self.log_likelihood = log_likelihood(X, y, weights, self.points)

    def _log_joint(self, precision):
        constant = np.log(np.divide(precision, 2 * np.pi)).sum()
        return self.log_likelihood + (constant - self.points**2 @ precision) / 2

    def log_evidence(self, precision):
        return logsumexp(self._log_joint(precision)) + self.log_cell

    def probabilities(self, precision):
        log_joint = self._log_joint(precision)
        return np.exp(log_joint - logsumexp(log_joint))


def assert_moments(posterior, mean, std):
    """Require means and sds within 4.5 Monte Carlo standard errors."""
    error = 4.5 / np.sqrt(posterior.effective_sample_size)
    np.testing.assert_array_less(abs(posterior.mean - mean) / std, error)
    np.testing.assert_array_less(abs(posterior.std / std - 1), error)


def assert_same_posterior(first, second):
    """Require two runs to agree within 4.5 Monte Carlo standard errors."""
    error = 4.5 * np.sqrt(
        1 / first.effective_sample_size + 1 / second.effective_sample_size
    )
    np.testing.assert_array_less(abs(first.mean - second.mean) / first.std, error)
    np.testing.assert_array_less(abs(np.log(first.std / second.std)), error)


def assert_same_predictions(first, second, X, columns=(1, 1)):
    """Require two runs' probabilities to agree within 4.5 Monte Carlo errors."""
    variance = 0.0
    for model in (first, second):
        draws = model.posterior_.draws
        by_draw = (1 + np.tanh((draws[..., 1:] @ X.T + draws[..., :1]) / 2)) / 2
        batch_means = by_draw.reshape(40, -1, len(X)).mean(axis=1)
        variance = variance + batch_means.var(axis=0, ddof=1) / 40
    gap = first.predict_proba(X)[:, columns[0]] - second.predict_proba(X)[:, columns[1]]
    # For ARD the last term covers the error in the precisions, which batches don't see.
    np.testing.assert_array_less(abs(gap), 4.5 * np.sqrt(variance) + 0.005)
