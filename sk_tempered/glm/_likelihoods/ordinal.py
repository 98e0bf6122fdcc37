"""Ordered classes under proportional odds: ``P(y <= k) = expit(cut_k - predictor)``.

A class between the cuts a and b has the probability
``expit(predictor - a) expit(b - predictor) (1 - exp(a - b))``. So a row is two logistic
ones, and a term in the gap alone.

The hyperparameters are the logarithms of the gaps, and the intercept moves all the cuts
together. Their mean is held at zero, with weights that leave the gaps nearly
uncorrelated with the intercept and with each other, as the engines' steps assume.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, logit

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._hyperparameters import Hyperprior, half_cauchy
from sk_tempered.glm._likelihoods.base import Expectations, ParameterTerms, Scores
from sk_tempered.glm._likelihoods.logistic import Logistic, logistic_moments
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._likelihoods.softmax import normal_points

_WIDE_GAP = 10.0  # beyond which the hyperprior resists, as where classes separate
_LOG_BOUNDS = np.log([[1e-12], [1e4]])
_BEYOND = 1e30  # the outer ends of the first and last classes
_POINTS = 2048


@record("glm.ordinal")
@dataclass(frozen=True, eq=False, kw_only=True)
class Ordinal(ScalarLikelihood):
    """Targets are the classes' positions, from 0."""

    anchor: Array  # the cuts' weights in their mean
    #: After a fit, a square root of the hyperparameters' posterior covariance.
    root: Array = field(default_factory=lambda: np.empty((0, 0)))
    #: How the predictors shift and stretch as each gap grows in proportion.
    drift: Array | None = None

    saturates = True

    @classmethod
    def of_totals(cls, totals: Array) -> Self:
        """Start from the best fit to the classes' total weights alone."""
        shares = (totals + totals.sum() * 1e-3 / len(totals)) / (1.001 * totals.sum())
        below = shares.cumsum()[:-1]
        information = (shares[:-1] + shares[1:]) * below * (1.0 - below)
        return cls(
            parameters=np.log(np.diff(logit(below))),
            bounds=np.tile(_LOG_BOUNDS, len(below) - 1),
            anchor=information / information.sum(),
        )

    @property
    def points_per_row(self) -> int:  # type: ignore[override]
        return _POINTS * (len(self.anchor) + 1)

    def cuts(self, parameters: Array | None = None) -> Array:
        """Return the cuts at these hyperparameters, or at each row of others."""
        gaps = np.exp(self.parameters if parameters is None else parameters)
        return gaps @ self._by_gaps.T

    @property
    def jacobian(self) -> Array:
        """The cuts' derivatives by the hyperparameters."""
        return self._by_gaps * np.exp(self.parameters)

    def log_hyperprior(self) -> Hyperprior:
        """Share about one row among the classes, so that an empty one keeps a gap."""
        power = 1.0 / len(self.anchor)
        each = [half_cauchy(gap, _WIDE_GAP, power) for gap in self.parameters]
        value, gradient, curvature = np.array(each).reshape(-1, 3).T
        return Hyperprior(value.sum(), gradient, curvature + power - gradient)

    def baseline(self, targets: Targets) -> float:
        totals = np.bincount(targets.y, targets.weight, len(self.anchor) + 1) + 0.5
        return -float(self.anchor @ logit(totals.cumsum()[:-1] / totals.sum()))

    def log_density(self, y: Array, predictor: Array) -> Array:
        low, high = self._ends(y)
        return (
            log_expit(predictor - low) + log_expit(high - predictor) + self._own[0][y]
        )

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        (up, down), curvatures = self._at_ends(y, predictor)
        return up - down, curvatures.sum(axis=0)

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        losses, (up, down), curvatures = self._moments(y, mean, variance)
        value = self._own[0][y] - losses.sum(axis=0)
        return Expectations(value, up - down, curvatures.sum(axis=0))

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        _, (up, down), (at_low, at_high) = self._moments(y, mean, variance)
        (low, high), (slope, bend) = self._moves(y)[:, 1:], self._gap_terms(y)
        information = at_low * low**2 + at_high * high**2 + bend
        return ParameterTerms(down * high - up * low + slope, information)

    def scores(self, y: Array, predictor: Array) -> Scores:
        """Carry the information of the cuts, never negative, to the gaps."""
        (up, down), curvatures = self._at_ends(y, predictor[0])
        moves, (slope, bend) = self._moves(y), self._gap_terms(y)
        score = down * moves[1] - up * moves[0]
        information: Any = sum(
            move[:, None] * (move * curvature)
            for move, curvature in zip(moves, curvatures, strict=True)
        )
        gaps = np.arange(1, len(score))
        score[gaps] += slope
        information[gaps, gaps] += bend
        return Scores(self.log_density(y, predictor[0]), score, information)

    def joint_information(
        self, y: Array, mean: Array, variance: Array, weight: Array
    ) -> Array:
        """Sum the rows', for a shift and a stretch of the predictors, and the gaps."""
        curvatures, bend = self._moments(y, mean, variance)[2], self._gap_terms(y)[1]
        total = np.diag(np.append([0.0, 0.0], bend @ weight))
        for move, curvature in zip(self._moves(y), curvatures, strict=True):
            move = np.insert(move, 1, move[0] * mean, axis=0)
            total += move * (weight * curvature) @ move.T
        return total

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Return Kosmidis's, which takes the first-order bias out of the cuts too.

        Each cut passes a little weight between its two classes: what its variance adds
        to the mean of the cumulative probability.
        """
        design, below = self._design[1:-1], expit(self.cuts()[:, None] - predictor)
        variance = np.einsum("ke,ken->kn", design, np.tensordot(design, covariance, 1))
        passed = 0.5 * variance * below * (1.0 - below) * (1.0 - 2.0 * below)
        extra = np.diff(passed, axis=0, prepend=0.0, append=0.0)
        adjustment = design.T @ (extra[:-1] * (1.0 - below) - extra[1:] * below)
        adjustment[1:] += self._own[1][1:-1, None] * extra[1:-1]
        return adjustment

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        # A difference of two tails, on the side where they are small.
        low, high = self._ends(y)
        is_left = high - mean < mean - low
        near = np.where(is_left, high - mean, mean - low)
        far = np.where(is_left, low - mean, mean - high)
        is_inner = far > -0.1 * _BEYOND
        large, small = (
            Logistic().log_predictive(np.ones(1), end, variance)
            for end in (near, far * is_inner)
        )
        ratio = np.where(is_inner, np.minimum(small - large, -1e-300), -np.inf)
        return large + np.log(-np.expm1(ratio))

    def log_probabilities(self, mean: Array, covariance: Array) -> Array:
        each = np.arange(len(self.anchor) + 1)[:, None].repeat(mean.shape[1], axis=1)
        moments = mean[0], covariance[0, 0]
        return np.column_stack([self.log_predictive(y, *moments) for y in each])

    def probability_quantiles(
        self, levels: Array, mean: Array, covariance: Array
    ) -> Array:
        """Return every class's or, of two classes, the second one's."""
        if not len(self.parameters):
            return Logistic().probability_quantiles(levels, mean, covariance)
        points = normal_points(1 + self.root.shape[1], _POINTS)
        predictors = mean.T + np.sqrt(covariance[0].T) * points[0]
        growths = self.root @ points[1:]
        if self.drift is not None:
            shift, stretch = self.drift @ np.expm1(growths)
            predictors = predictors * np.maximum(1.0 + stretch, 0.0) + shift
        cuts = self.cuts(self.parameters + growths.T)
        below = expit(cuts.T - predictors[:, None])
        draws = np.diff(below, axis=1, prepend=0.0, append=1.0)
        return np.moveaxis(np.quantile(draws, levels, axis=2), 0, -1)

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        return self.cuts().searchsorted(rng.logistic(predictor))

    @cached_property
    def _by_gaps(self) -> Array:
        is_above = np.tri(len(self.anchor), len(self.parameters), -1)
        return is_above - self.anchor @ is_above

    @cached_property
    def _design(self) -> Array:
        """How each end less the predictor moves with that and the hyperparameters."""
        inner = np.column_stack([-np.ones(len(self.anchor)), self.jacobian])
        return np.pad(inner, [(1, 1), (0, 0)])

    @cached_property
    def _own(self) -> Array:
        """Each class's term in its gap, with its score and information."""
        gaps = np.exp(self.parameters)
        inside = -np.expm1(-gaps)
        slope = gaps * np.exp(-gaps) / inside
        return np.pad([np.log(inside), slope, slope * gaps / inside], [(0, 0), (1, 1)])

    def _ends(self, y: Array) -> tuple[Array, Array]:
        ends = np.concatenate([[-_BEYOND], self.cuts(), [_BEYOND]])
        return ends[y], ends[y + 1]

    def _moves(self, y: Array) -> Array:
        return self._design.T[:, [y, y + 1]].swapaxes(0, 1)

    def _gap_terms(self, y: Array) -> Array:
        return self._own[1:, 1:-1, None] * (
            y == np.arange(1, len(self.anchor))[:, None]
        )

    def _at_ends(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        """Return the chances below and above each row's class, and their slopes."""
        low, high = self._ends(y)
        outside = np.array([low - predictor, predictor - high])
        return (chances := expit(outside)), chances * expit(-outside)

    def _moments(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return the two logistic rows' moments, as (3, 2, n)."""
        low, high = self._ends(y)
        outside, out = np.array([low - mean, mean - high]), np.zeros((3, 2, len(y)))
        for end, rows in enumerate([y > 0, y < len(self.anchor)]):
            out[:, end, rows] = logistic_moments(outside[end, rows], variance[rows])
        return out
