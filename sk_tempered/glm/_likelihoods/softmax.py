"""The softmax likelihood: a bound for the fit, and fixed points for predictions."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, ndtri, softmax
from scipy.stats import qmc

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.logsumexp_bound import logsumexp_bound
from sk_tempered._kernels.softmax import log_expected_softmax
from sk_tempered._kernels.softmax_shares import softmax_means, softmax_shares
from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.per_row import diagonals, is_diagonal, written_out
from sk_tempered.glm._likelihoods import many_classes
from sk_tempered.glm._likelihoods.base import Expectations, Likelihood, Scores
from sk_tempered.glm._likelihoods.logistic import logistic_moments

_FEW_CLASSES = 10  # up to here, every class can afford many points of its own
_PREDICT_POINTS = 512
_FAR_POINTS, _SHARP_STD = (1024, 8192), 35.0  # for each class, below that sd and above
_UNLIKELY = 1e-3
_INTERVAL_POINTS = 2048
QUICK_STD = 13.0  # beyond it, two classes' odds can both overflow the quick rule
#: The pairs of points that keep the quick rule's error under 0.002, up to each risk.
_RISKS, _SHARE_POINTS = (0.015, 0.15, 0.8, 2.0), np.array([32, 128, 256, 512, 4096])


#: The pairs (j, k) of classes with j > k.
class_pairs = cache(partial(np.tril_indices, k=-1))


def pair_variances(covariance: Array) -> Array:
    """Map (K, K, n) covariances to the variances of the pairs' differences."""
    (j, k), own = class_pairs(len(covariance)), diagonals(covariance)
    return np.maximum(own[j] + own[k] - 2.0 * covariance[j, k], 0.0)


class Bound(NamedTuple):
    """Each row's lower bound on E[log p], with curvature ``s (diag(p) - p p')``."""

    value: Array
    gradient: Array
    proba: Array  # p
    sharpness: Array  # s
    trace: Array  # of the curvature times the covariance

    @classmethod
    def of(
        cls,
        y: Array,
        mean: Array,
        variance: Array,
        independent: bool = False,
        factor: float = 1.0,
        tol: float | None = None,
    ) -> "Bound":
        """Solve the rows, given the variances of pairs or of independent logits."""
        tol = tol or min(1e-12 * len(mean) ** 3, 1e-5)  # the solver's widens too
        logits, rows = frozen(mean - mean.max(axis=0)), np.arange(len(y))
        proba, out = np.empty(logits.shape), np.empty((3, len(y)))
        logsumexp_bound(logits, frozen(variance), independent, factor, tol, proba, out)
        gradient = -proba
        gradient[y, rows] += 1.0
        return cls(logits[y, rows] - out[0], gradient, proba, out[1], out[1] * out[2])

    def diagonal(self) -> Array:
        """Return the curvatures' diagonals, with all their digits where p is near 1."""
        is_major, others = self.proba > 0.75, 1.0 - self.proba
        np.copyto(others, np.where(is_major, 0.0, self.proba).sum(0), where=is_major)
        others *= self.proba
        others *= self.sharpness
        return others


@record("glm.softmax")
@dataclass(frozen=True, eq=False)
class Softmax(Likelihood):
    """Class indices, with one predictor per class.

    The fit uses a bound because, on separable classes, it would learn to slip between
    any fixed set of points.
    """

    n_outputs: int = 3
    quick_std: float = 0.0  # up to which a difference of logits suits the quick rule

    saturates = True
    points_per_row = _INTERVAL_POINTS

    def log_density(self, y: Array, predictor: Array) -> Array:
        return log_softmax(predictor, axis=-2)[..., y, np.arange(len(y))]

    def expectations(self, y: Array, mean: Array, covariance: Array) -> Expectations:
        if is_diagonal(covariance):
            bound = Bound.of(y, mean, covariance[:, 0], independent=True)
            return Expectations(bound.value, bound.gradient, bound.diagonal()[:, None])
        bound = Bound.of(y, mean, pair_variances(covariance))
        curvature = -bound.sharpness * bound.proba * bound.proba[:, None]
        np.einsum("kkn->kn", curvature)[...] = bound.diagonal()
        return Expectations(bound.value, bound.gradient, curvature)

    def gradient(self, y: Array, predictor: Array) -> Array:
        return (np.arange(self.n_outputs)[:, None] == y) - softmax(predictor, axis=0)

    def scores(self, y: Array, predictor: Array) -> Scores:
        proba = softmax(predictor, axis=0)
        information = proba * (np.eye(self.n_outputs)[:, :, None] - proba[:, None])
        return Scores(
            self.log_density(y, predictor), self.gradient(y, predictor), information
        )

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Return half the gradient of ``tr(covariance information)``."""
        proba = softmax(predictor, axis=0)
        excess = diagonals(covariance) - 2.0 * np.einsum(
            "jkn,kn->jn", covariance, proba
        )
        return 0.5 * proba * (excess - (proba * excess).sum(axis=0))

    def log_probabilities(self, mean: Array, covariance: Array) -> Array:
        if self.n_outputs > _FEW_CLASSES:
            return many_classes.log_expected_softmax(
                mean.T, covariance.T, *_point_sets(self.n_outputs)
            )
        return _around_modes(mean, written_out(covariance))

    def probabilities(self, mean: Array, covariance: Array) -> Array:
        if self.n_outputs > _FEW_CLASSES or not self.quick_std:
            return super().probabilities(mean, covariance)
        covariance = written_out(covariance)
        with np.errstate(over="ignore", invalid="ignore"):
            out, std = _against_leader(mean, covariance)
        if (far := (std >= self.quick_std) | np.isnan(out).any(axis=1)).any():
            # Past some size only a row's direction counts, and digits would be lost.
            size = np.maximum(1e-6 * np.sqrt(np.trace(covariance[..., far])), 1.0)
            moments = mean[:, far] / size, covariance[..., far] / size**2
            out[far] = _of_far_rows(*moments)
        return out

    def probability_quantiles(
        self, levels: Array, mean: Array, covariance: Array
    ) -> Array:
        logits, factor, rank = _ranked(mean, written_out(covariance))
        points = normal_points(self.n_outputs - 1, _INTERVAL_POINTS)
        draws = softmax(logits[:, :, None] + factor @ points, axis=1)
        ends = np.moveaxis(np.quantile(draws, levels, axis=2), 0, -1)
        return np.take_along_axis(ends, rank[:, :, None], axis=1)


def _around_modes(mean: Array, covariance: Array) -> Array:
    """Return (n, K) log-probabilities, from points shifted to each class's mode."""
    logits, factor, rank = _ranked(mean, covariance)
    out, points = np.empty(logits.shape), normal_points(len(mean) - 1, _PREDICT_POINTS)
    log_expected_softmax(logits, factor, points, out)
    return np.take_along_axis(log_softmax(out, axis=1), rank, axis=1)


def _of_far_rows(mean: Array, covariance: Array) -> Array:
    """Return (n, K) probabilities: for likely classes, plain averages."""
    logits, factor, rank = _ranked(mean, covariance)
    is_sharp = (factor**2).sum(axis=2).max(axis=1) > _SHARP_STD**2
    plain, counts = np.empty(logits.shape), np.take(_FAR_POINTS, is_sharp)
    for count in np.unique(counts).tolist():
        rows, points = counts == count, _far_points(len(mean), count)
        means = np.zeros((rows.sum(), len(mean)))
        softmax_means(logits[rows], factor[rows], points, means)
        plain[rows] = means
    plain = np.take_along_axis(plain, rank, axis=1)
    proba = np.where(plain < _UNLIKELY, np.exp(_around_modes(mean, covariance)), plain)
    return proba / proba.sum(axis=1, keepdims=True)


def _against_leader(mean: Array, covariance: Array) -> tuple[Array, Array]:
    """Return (n, K) probabilities, and the gaps' largest sd where that matters."""
    leader, each, own = (
        mean.argmax(axis=0),
        np.arange(mean.shape[1]),
        diagonals(covariance),
    )
    gaps = mean - mean[leader, each]
    variance = np.maximum(own + own[leader, each] - 2 * covariance[:, leader, each], 0)
    alone = logistic_moments(gaps.ravel(), variance.ravel())[1].reshape(gaps.shape)
    alone[leader, each] = 0.0
    # The shares err where the gaps are uncertain, and a third class has a chance.
    spread = np.einsum("kn,kn->n", alone, variance) + 1e-300
    typical = np.einsum("kn,kn,kn->n", alone, variance, variance) / spread
    third = np.maximum(alone.sum(axis=0) - alone.max(axis=0), 0.0)
    risk = np.sqrt(spread * third) * (typical / (typical + 2.0)) ** 2
    counts = _SHARE_POINTS[np.searchsorted(_RISKS, risk)]
    proba, points = np.zeros(gaps.shape), _share_points(len(mean) - 1)
    softmax_shares(
        frozen(gaps), frozen(covariance), leader, alone, counts, points, proba
    )
    proba *= alone
    proba[leader, each] = np.maximum(1.0 - proba.sum(axis=0), 0.0)
    return proba.T, np.sqrt(variance.max(axis=0)) * (risk > _RISKS[0])


def _ranked(mean: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """Return logits less the largest, their Cholesky factors, and each class's rank.

    Classes are taken by falling logit. That gives the points' evenest coordinates to
    the classes that matter, and makes the labels' own order irrelevant.
    """
    order = np.argsort(-mean.T, axis=1, kind="stable")
    logits = np.take_along_axis(mean.T, order, axis=1)
    n_rows, size = logits.shape
    each_row = np.arange(n_rows)[:, None, None]
    ranked = covariance[order[:, :, None], order[:, None], each_row]
    rows = ranked[:, 1:] - ranked[:, :1]
    jitter = 1e-12 * (1.0 + np.trace(covariance))[:, None, None] * np.eye(size - 1)
    factor = np.zeros((n_rows, size, size - 1))
    factor[:, 1:] = np.linalg.cholesky(rows[:, :, 1:] - rows[:, :, :1] + jitter)
    return frozen(logits - logits[:, :1]), frozen(factor), np.argsort(order, axis=1)


@cache
def _far_points(n_classes: int, per_class: int) -> Array:
    """Return the points in batches that stay in the cache."""
    points = normal_points(n_classes - 1, n_classes * per_class)
    return frozen(points.reshape(len(points), -1, 512).swapaxes(0, 1), np.float32)


@cache
def _share_points(dimension: int) -> Array:
    """Return sets of m points, without mirror images, each in columns m to 2 m."""
    out = np.zeros((dimension, 2 * _SHARE_POINTS[-1]), np.float32)
    for count in _SHARE_POINTS:
        out[:, count : 2 * count] = _half_points(dimension, count)
    return out


@cache
def _point_sets(n_classes: int) -> tuple[Array, Array]:
    """Return the many and the few points for many classes, without mirror images."""
    many = np.hsplit(normal_points(n_classes, 1024), 2)[0]
    few = many[:, :16]
    return frozen(many, np.float32), frozen(few / few.std(axis=1, keepdims=True))


@cache
def normal_points(dimension: int, at_least: int) -> Array:
    """Return Sobol points as columns, with mean exactly 0 and covariance exactly I."""
    exponent = int(np.ceil(np.log2(max(at_least // 2, 4 * dimension))))
    half = _half_points(dimension, 2**exponent)
    return frozen(np.hstack([half, -half]))


def _half_points(dimension: int, count: int) -> Array:
    cells = qmc.Sobol(dimension, scramble=False).random(count) * count
    # A fixed digital shift moves the first point off the cube's corner.
    shift = np.random.RandomState(0).randint(count, size=dimension)
    half = ndtri(((cells.astype(int) ^ shift) + 0.5) / count).T
    left, _, right = np.linalg.svd(half, full_matrices=False)
    return left @ right * np.sqrt(count)
