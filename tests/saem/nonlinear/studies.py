"""A small study of decay, and its likelihood by quadrature."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm

from sk_tempered import NonlinearMixedSAEM

GRID = np.linspace(-7, 7, 281)
LOG_PRIOR = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def decay(X, top, rate):
    return top * np.exp(-rate * np.asarray(X["time"], dtype=float))


def decay_by_position(X, top, rate):
    return top * np.exp(-rate * X[:, 1])


def simulate(n=20, seed=0):
    """Return subjects of one to six rows, whose rate grows with their weight."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(n), 1 + np.arange(n) % 6)
    time, weight = rng.uniform(0, 5, len(subject)), rng.normal(70, 10, n)[subject]
    X = pd.DataFrame({"id": subject, "time": time, "weight": weight})
    rate = 0.5 * np.exp(0.02 * (weight - 70) + 0.5 * rng.normal(size=n)[subject])
    mean = decay(X, 10.0, rate)
    return X, rng.normal(mean, np.hypot(0.2, 0.1 * mean))


def make(curve=decay, start=None, **settings):
    usual = {"group": "id", "random": ["rate"], "positive": ["rate"], "random_state": 0}
    start = {"top": 5, "rate": 1} if start is None else start
    return NonlinearMixedSAEM(curve, start, **usual | settings)


def row_moments(X, top, log_rate, slope, std, constant, proportional):
    """Return each row's mean and sd at each point of the grid, with the grid first."""
    rate = np.exp(log_rate + slope * X["weight"].to_numpy() + std * GRID[:, None])
    mean = decay(X, top, rate)
    return mean, np.sqrt(constant**2 + (proportional * mean) ** 2)


def log_joint(X, y, theta):
    """Return log p(y, u) du by point of the grid and subject."""
    mean, std = row_moments(X, *theta)
    by_row = -(((y - mean) / std) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * std)
    firsts = np.unique(X["id"], return_index=True)[1]
    return np.add.reduceat(by_row, firsts, axis=1) + LOG_PRIOR[:, None]


def by_subject(X, y, theta):
    return logsumexp(log_joint(X, y, theta), axis=0)


def log_likelihood(X, y, theta):
    return by_subject(X, y, theta).sum()
