"""The evidence lower bound, with its gradient and a metric in which to climb it.

q has precision ``prior precision + site / noise variance``. With the site as the free
parameter, directions that the data don't reach follow the prior scale by themselves.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._covariance import (
    DenseCovariance,
    DiagonalCovariance,
    PredictorCovariance,
)
from sk_tempered.glm._families import Family
from sk_tempered.glm._likelihoods import Likelihood, Normal
from sk_tempered.glm._refine import ScaledCovariance, refine
from sk_tempered.glm._rows import Rows
from sk_tempered.glm._sums import Memory, Sums
from sk_tempered.glm._terms import Terms


class Point(NamedTuple):
    """The free parameters. Gradients and steps have the same form."""

    mean: Array
    site: Array
    log_scales: Array  # of the prior and of the noise

    def plus(self, factor: float, other: "Point") -> "Point":
        """Return ``self + factor * other``."""
        return Point(
            self.mean + factor * other.mean,
            self.site + factor * other.site,
            self.log_scales + factor * other.log_scales,
        )

    def minus(self, other: "Point") -> "Point":
        """Return ``self - other``."""
        return Point(*map(np.subtract, self, other))

    def dot(self, other: "Point") -> float:
        """Return the inner product."""
        return float(sum(map(np.vdot, self, other)))


@dataclass(frozen=True)
class Objective:
    """A fitting problem.

    ``bounds`` holds the least and greatest log-scales in two rows; a scale is fixed
    where they meet. ``intercept_scale`` is None if the last column is no intercept.
    With ``refines``, an evaluation first improves its point by cheap steps.
    """

    rows: Rows
    likelihood: Likelihood
    family: Family
    alpha: float
    intercept_scale: float | None
    bounds: Array
    memory: Memory | None = None
    refines: bool = False

    @property
    def coefficients(self) -> slice:
        """The columns under the shared prior scale."""
        return slice(None if self.intercept_scale is None else -1)

    def prior_precision(self, point: Point) -> Array:
        """Return the prior's diagonal precision, in the shape of the mean."""
        precision = np.full(point.mean.shape, math.exp(-2.0 * point.log_scales[0]))
        if self.intercept_scale is not None:
            precision[:, -1] = self.intercept_scale**-2.0
        return precision

    def terms(self, mean: Array, spread: PredictorCovariance | None) -> Terms:
        """Return the functions that ``rows`` can sum, under this q."""
        return Terms(self.likelihood, self.family, self.alpha, mean, spread)

    def data_sums(self, mean: Array, spread: PredictorCovariance | None) -> Sums:
        """Make one pass over the rows. ``None`` gives every predictor unit variance."""
        return self.rows.sum(self.terms(mean, spread).sums)

    def evaluate(self, point: Point) -> "Evaluation | None":
        """Return None where q is improper or the bound overflows."""
        with np.errstate(all="ignore"):
            try:
                evaluation = Evaluation(self, point)
            except np.linalg.LinAlgError:
                return None
            finite = np.isfinite(evaluation.elbo + evaluation.sums.curvature.sum())
        return evaluation if finite else None


class Evaluation:
    """The bound at one point. Its derivatives are computed when first asked for."""

    def __init__(self, objective: Objective, point: Point) -> None:
        family, shape = objective.family, point.mean.shape
        self.objective, self.point = objective, point
        self.noise_variance = math.exp(2.0 * point.log_scales[1])
        self.prior = objective.prior_precision(point)
        precision = family.tie(self._plus_prior(point.site))
        self.covariance, log_determinant = family.invert(precision)
        spread: PredictorCovariance = self.spread
        if objective.refines:
            spread = ScaledCovariance(self.spread)
            self._refine(precision, spread)
            log_determinant -= point.mean.size * math.log(spread.factor)
        mean, self.variances = self.point.mean, family.diagonal(self.covariance, shape)

        self.sums = objective.data_sums(mean, spread)
        if objective.memory is not None:
            self.sums += objective.memory.expected(family, mean, self.covariance)
        fit = self.sums.value / self.noise_variance
        if isinstance(objective.likelihood, Normal):
            log_normaliser = 0.5 * math.log(2.0 * math.pi * self.noise_variance)
            fit -= self.sums.weight * log_normaliser
        twice_kl = self.prior * (mean**2 + self.variances) - 1.0 - np.log(self.prior)
        self.elbo = float(fit - 0.5 * (twice_kl.sum() + log_determinant))

    @property
    def spread(self) -> DenseCovariance | DiagonalCovariance:
        """The covariance, in the form that posteriors keep."""
        return self.objective.family.covariance(self.covariance, self.prior.shape)

    def _refine(self, precision: Array, spread: ScaledCovariance) -> None:
        objective, (mean, _, log_scales) = self.objective, self.point
        mean, dilation = refine(objective, mean, log_scales[0], self.prior, spread)
        spread.factor = math.exp(2.0 * dilation)
        self.covariance = spread.factor * self.covariance
        point = Point(mean, precision, log_scales + np.array([dilation, 0.0]))
        self.prior = objective.prior_precision(point)
        site = precision / spread.factor - objective.family.from_diagonal(self.prior)
        self.point = point._replace(site=site)

    def _plus_prior(self, site: Array) -> Array:
        prior = self.objective.family.from_diagonal(self.prior)
        return prior + site / self.noise_variance

    @cached_property
    def _scale_balance(self) -> tuple[Array, Array]:
        """Per scale, a sum of squares and the degrees of freedom it should equal."""
        shared = np.s_[:, self.objective.coefficients]
        explained = np.vdot(self.sums.curvature, self.covariance) / self.noise_variance
        squares = [
            (self.prior * self.point.mean**2)[shared].sum(),
            -2.0 * self.sums.value / self.noise_variance - explained,
        ]
        freedom = [
            (1.0 - self.prior * self.variances)[shared].sum(),
            self.sums.weight - explained,
        ]
        return np.array(squares), np.array(freedom)

    def residual_share(self) -> float:
        """Return the residuals' variance over the noise's, or 0 if none are left."""
        squares, freedom = (float(part[1]) for part in self._scale_balance)
        return squares / freedom if freedom > 1.0 else 0.0

    @cached_property
    def _site_step(self) -> Array:
        return self.objective.family.tie(self.sums.curvature - self.point.site)

    def lower(self, site_step: Array) -> Array:
        """Turn a step of the site into a gradient, by q's Fisher information."""
        sandwich = self.objective.family.sandwich(self.covariance, site_step)
        return sandwich * (0.5 / self.noise_variance**2)

    @cached_property
    def residual(self) -> Point:
        """The gradient, with the site's part left as the step that it stands for."""
        return self.gradient._replace(site=self._site_step)

    @cached_property
    def gradient(self) -> Point:
        """The derivatives of the bound."""
        family, (mean, site, _) = self.objective.family, self.point
        by_site = self.lower(self._site_step)
        by_prior = (
            self.noise_variance * self.prior * family.diagonal(by_site, mean.shape)
        )
        through_q = (
            by_prior[:, self.objective.coefficients].sum(),
            np.vdot(by_site, site),
        )
        squares, freedom = self._scale_balance
        return Point(
            self.sums.gradient / self.noise_variance - self.prior * mean,
            by_site,
            squares - freedom - 2.0 * np.array(through_q),
        )

    @cached_property
    def free_scales(self) -> Array:
        """Which scales are neither fixed nor pressed against a bound."""
        low, high = self.objective.bounds
        rising = self.gradient.log_scales > 0
        return np.where(
            rising, self.point.log_scales < high, self.point.log_scales > low
        )

    def inverse_curvature(self) -> Array:
        """Return the covariance that the likelihood's present curvature implies."""
        precision = self._plus_prior(self.sums.curvature)
        try:
            return self.objective.family.invert(precision)[0]
        except np.linalg.LinAlgError:  # collinear columns, and rounding
            return self.covariance

    @cached_property
    def _inverse_hessian(self) -> Array:
        # A refined mean is already near its best, and not worth a factorisation.
        return self.covariance if self.objective.refines else self.inverse_curvature()

    @cached_property
    def _scale_rates(self) -> Array:
        return self.free_scales / (np.abs(self._scale_balance).sum(axis=0) + 1e-12)

    def natural(self, residual: Point) -> Point:
        """Turn a residual into a step.

        From the bound's own residual this makes Newton's step for the mean, moves the
        site to the likelihood's curvature, and updates the scales as MacKay does.
        """
        return Point(
            self.objective.family.apply(self._inverse_hessian, residual.mean),
            residual.site,
            self._scale_rates * residual.log_scales,
        )
