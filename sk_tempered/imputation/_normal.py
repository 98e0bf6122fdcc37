"""A normal law with a full covariance, fitted by EM from the low-rank one.

The covariance has an inverse-Wishart prior with mean S0, worth ``weight`` rows, so
each step is ``Sigma = (E[scatter] + weight S0) / (n + weight)``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import gammaln

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.missing_cells import deleted_residuals, fill_means
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.imputation._rules import doubt_rare_cells, yield_to_rules

#: Added to standardised variances, so that an exact rule leaves them invertible.
JITTER = 1e-10


@record("imputer.normal")
@dataclass(frozen=True, eq=False)
class Normal:
    """The law of a row's standardised features."""

    mean: Array
    covariance: Array
    prior: Array  # S0
    weight: float
    counts: Array  # of each feature's observed cells, times alpha

    @cached_property
    def whitener(self) -> Array:
        """The inverse of the covariance's Cholesky factor."""
        return np.linalg.inv(np.linalg.cholesky(self.covariance))

    @cached_property
    def precision(self) -> Array:
        """The inverse of the covariance."""
        return frozen(self.whitener.T @ self.whitener)

    def predict(self, rows: Array, rank: int, workers: Workers) -> tuple[Array, Array]:
        """Return the rows with means filled in, and the variances of those cells.

        The variances are those of Student's t, which allows for the error in the
        parameters: larger with few observed cells and for rows far from the centre.
        """
        filled, variance = self.conditional(rows, workers)
        distance = np.sum((filled @ self.whitener.T) ** 2, axis=1, keepdims=True)
        used = np.sum(~np.isnan(rows), axis=1, keepdims=True)
        # A cell is regressed on the row's others, or by the prior on ``rank`` factors.
        share = self.counts / (self.counts + self.weight)
        slopes = share * used + (1 - share) * np.minimum(used, rank)
        spare = np.maximum(self.counts - slopes - 3, self.counts / 4)
        variance *= (self.counts + 1 + distance * slopes / np.maximum(used, 1)) / spare
        return filled + self.mean, variance

    def distances(self, rows: Array, workers: Workers) -> Array:
        """Return the squared Mahalanobis distance of each row's observed cells."""
        filled, _ = self.conditional(rows, workers)
        return np.sum((filled @ self.whitener.T) ** 2, axis=1)

    def residuals(self, rows: Array, workers: Workers) -> Array:
        """Return each observed cell's z-score given the others in its row, else 0."""
        out = np.empty(rows.shape)

        def score(span: slice) -> None:
            centred = np.subtract(rows[span], self.mean, order="C")
            deleted_residuals(centred, self.precision, out[span], *self._workspace())

        workers.map(score, self._blocks(rows))
        return out

    def expected_moments(self, rows: Array, workers: Workers) -> tuple[Array, Array]:
        """Return the expected mean and covariance of the completed rows."""

        def sums(span: slice) -> tuple[Array, Array]:
            filled = np.subtract(rows[span], self.mean, order="C")
            total = self._fill(filled, np.empty(filled.shape))
            return filled.sum(axis=0), filled.T @ filled + total + np.tril(total, -1).T

        first, second = np.zeros_like(self.mean), np.zeros_like(self.covariance)
        blocks = self._blocks(rows)
        for batch in spans(len(blocks), 8 * workers.size):
            for total, scatter in workers.map(sums, blocks[batch]):
                first += total / len(rows)
                second += scatter / len(rows)
        return self.mean + first, second - np.outer(first, first)

    def step(self, rows: Array, alpha: float, workers: Workers) -> Self:
        """Make one step of EM under the present prior."""
        (mean, covariance), n = self.expected_moments(rows, workers), alpha * len(rows)
        pooled = (n * covariance + self.weight * self.prior) / (n + self.weight)
        return replace(self, mean=mean, covariance=pooled + JITTER * np.eye(len(mean)))

    def conditional(self, rows: Array, workers: Workers) -> tuple[Array, Array]:
        """Return the rows less the mean, filled in, and those cells' variances."""
        filled, variance = np.subtract(rows, self.mean, order="C"), np.zeros(rows.shape)
        workers.map(
            lambda span: self._fill(filled[span], variance[span]), self._blocks(rows)
        )
        return filled, variance

    def _fill(self, centred: Array, variance: Array) -> Array:
        total = np.zeros(self.covariance.shape)
        fill_means(centred, self.precision, variance, total, *self._workspace())
        return total

    def _workspace(self) -> tuple[Any, ...]:
        width = len(self.mean)
        squares = np.empty((2, width, width))
        return np.empty(width + 1, np.intp), squares, np.empty(width)

    def _blocks(self, rows: Array) -> list[slice]:
        return spans(len(rows), min(2048, 2**25 // len(self.mean) ** 2))


def fit_normal(
    rows: Array, prior: Array, alpha: float, max_iter: int, tol: float, workers: Workers
) -> tuple[Normal, bool]:
    """Run EM under a weak prior, learn the prior's weight from that, and go on."""
    observed, width = ~np.isnan(rows), len(prior)
    counts = alpha * observed.sum(axis=0)
    weak = width * float(width / np.median(counts)) ** 2
    normal = Normal(np.zeros(width), prior, prior, weak, counts)
    normal, _ = run_em(normal, rows, alpha, max_iter, 3 * tol, workers)
    _, covariance = normal.expected_moments(rows, workers)
    covariance += JITTER * np.eye(width)
    prior = yield_to_rules(prior, covariance, rows) + JITTER * np.eye(width)
    # A covariance is only as precise as the number of rows that show both its columns.
    pairs = alpha * np.sum(observed.mean(axis=1) ** 2)
    ratios = eigvalsh(covariance, prior).clip(0, width)
    normal = replace(normal, prior=prior, weight=_best_weight(ratios, pairs))
    normal, converged = run_em(normal, rows, alpha, max_iter, tol, workers)
    covariance = doubt_rare_cells(normal.covariance, rows)
    return replace(normal, covariance=covariance), converged


def run_em(
    normal: Normal,
    rows: Array,
    alpha: float,
    max_iter: int,
    tol: float,
    workers: Workers,
) -> tuple[Normal, bool]:
    """Run EM from ``normal``, under its prior. Also tell whether that converged."""
    for _ in range(max_iter):
        before, normal = normal, normal.step(rows, alpha, workers)
        change = normal.covariance - before.covariance
        relative = np.linalg.eigvalsh(before.whitener @ change @ before.whitener.T)
        if np.abs(relative).max() < tol or np.abs(change).max() < 10 * JITTER:
            return normal, True
    # The variance along an exact rule falls by a fixed factor for ever.
    return normal, bool(np.abs(change).max() < tol / 100)


def _best_weight(ratios: Array, n: float) -> float:
    """Maximise the marginal likelihood of a covariance of ``n`` rows.

    The ``ratios`` are the eigenvalues of ``inv(S0) @ covariance``.
    """
    width = len(ratios)
    weights = width * np.geomspace(1e-4, 100, 100)[:, None]
    freedom = weights + width + 1
    halves = (freedom - np.arange(width)) / 2
    terms = gammaln(halves + n / 2) - gammaln(halves) + freedom / 2 * np.log(weights)
    terms -= (freedom + n) / 2 * np.log(weights + n * ratios)
    return float(weights[terms.sum(axis=1).argmax(), 0])
