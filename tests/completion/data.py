"""Simulated matrices."""

from typing import NamedTuple

import numpy as np


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def rmse(self, model):
        return np.sqrt(np.mean((model.predict(self.X_test) - self.y_test) ** 2))


def simulate(shape, rank, n, noise=0.5, *, seed=0, bias=0.0, tail=0.0, preference=0.0):
    """Draw n training cells and n / 4 test cells of a noisy low-rank matrix.

    ``tail`` makes some ids much busier than others, and ``preference`` makes high cells
    more likely to be observed.
    """
    rng = np.random.default_rng(seed)
    m, p = shape
    matrix = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, p))
    matrix += bias * (rng.normal(size=(m, 1)) + rng.normal(size=p))
    log_odds = tail * (rng.normal(size=(m, 1)) + rng.normal(size=p))
    log_odds += preference * matrix + rng.gumbel(size=shape)
    cells = rng.permutation(np.argsort(-log_odds, axis=None)[: n + n // 4])
    X = np.column_stack(np.unravel_index(cells, shape))
    y = matrix.ravel()[cells] + noise * rng.normal(size=len(cells))
    return Split(X[:n], y[:n], X[n:], y[n:])


def small_ratings():
    """Return a quick problem in which the biases and the pattern both matter."""
    return simulate((90, 80), 2, 1600, bias=1.0, preference=1.0)


def holed_table(n=200, width=8, seed=0):
    """Return a rank-2 table whose columns differ in scale, and a copy with holes."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(n, 2)) @ rng.normal(size=(2, width))
    table += rng.normal(size=table.shape) * np.linspace(0.2, 0.8, width)
    table = (table + rng.normal(size=width)) * np.logspace(-1, 2, width)
    return table, np.where(rng.random(table.shape) < 0.25, np.nan, table)
