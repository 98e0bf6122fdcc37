"""The bound at one point, with its gradient and the metric in which to climb it."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._elbo.objective import Candidate, Objective, Point, kappa
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._elbo.sums import Sums

#: A solver's way to move a candidate, at less than the cost of an evaluation.
Improve: TypeAlias = Callable[[Objective, Candidate], Candidate]


class Evaluation:
    """The bound at a candidate. Its derivatives are computed when first asked for."""

    def __init__(
        self, objective: Objective, candidate: Candidate, sums: Sums | None = None
    ) -> None:
        self.objective, self.family = objective, objective.family
        self.point, self.prior, self.likelihood, self.covariance = candidate[:4]
        self.of_rows, mean = candidate.of_rows, self.point.mean
        self.sums = sums or objective.sums(
            self.likelihood, mean, self.of_rows, self.covariance
        )
        self.kappa = kappa(self.likelihood)
        self.prior_precision = np.full(mean.shape, self.prior.precision())
        self.variances = self.family.diagonal(self.covariance, mean.shape)
        # The two parts of E[(b - prior mean)^2], over the prior's variance.
        self._squares = self.prior_precision * (mean - self.prior.mean) ** 2
        self._shares = self.prior_precision * self.variances
        self.hyperpriors = (
            self.prior.log_hyperprior(),
            self.likelihood.log_hyperprior(),
        )
        twice_kl = self._squares + self._shares - 1.0 - np.log(self.prior_precision)
        kl = 0.5 * (twice_kl.sum() + candidate.log_determinant)
        self.elbo = float(self.sums.value - kl + sum(h.value for h in self.hyperpriors))

    @property
    def sites(self) -> Quadratic:
        """All the rows, as the quadratic that touches their bound here."""
        return Quadratic(self.point.mean, self.likelihood.parameters, self.sums)

    @cached_property
    def rounding(self) -> float:
        """A change in the bound that may be nothing but rounding errors.

        Where columns are collinear, its traces and quadratic forms are small sums of
        large terms, so the errors follow the terms' size and not the bound's.
        """
        summed, mean = self.objective.summed, self.point.mean
        squares = self.variances + (
            0.0 if summed is None else (mean - summed.mean) ** 2
        )
        terms = np.vdot(self.family.diagonal(self.sums.curvature, mean.shape), squares)
        return 1e-11 * abs(self.elbo) + 1e-14 * abs(terms)

    @cached_property
    def site_step(self) -> Array:
        """The natural gradient of the site: its way to the rows' curvature."""
        site = self.point.site
        step = self.family.tie(self.sums.curvature / self.kappa - site)
        # A gap in the last digit is none, and a flat prior would magnify it.
        return step * (np.abs(step) > 4e-15 * np.abs(site)).any()

    def mean_step(self, inverse_hessian: Array, slope: Array) -> Array:
        """Turn a slope by the mean into Newton's step.

        Only the prior resists a shift of all of a softmax's outputs together. A
        diagonal Hessian can't tell, so that part of the step is taken apart.
        """
        if len(slope) == 1 or self.objective.summed is not None:
            return self.family.apply(inverse_hessian, slope)
        common = slope.mean(axis=0)
        step = self.family.apply(inverse_hessian, slope - common)
        return step - step.mean(axis=0) + common / self.prior_precision

    def fisher_product(self, site_step: Array) -> Array:
        """Turn a step of the site into a gradient, by q's Fisher information."""
        if not site_step.any():
            return site_step
        return 0.5 * self.kappa**2 * self.family.sandwich(self.covariance, site_step)

    @cached_property
    def gradient(self) -> Point:
        """The derivatives of the bound."""
        (mean, site, _), precision = self.point, self.prior_precision
        by_site = self.fisher_product(self.site_step)
        # The hyperparameters act directly, and through q's precision.
        through_q = (
            -2.0 / self.kappa * precision * self.family.diagonal(by_site, mean.shape)
        )
        by_prior = self.prior.pull_back(self._squares + self._shares - 1.0 + through_q)
        exponents = self.likelihood.curvature_exponents
        by_likelihood = self.sums.score + exponents * np.vdot(by_site, site)
        first, second = (hyperprior.gradient for hyperprior in self.hyperpriors)
        return Point(
            self.sums.gradient - precision * (mean - self.prior.mean),
            by_site,
            np.append(by_prior + first, by_likelihood + second),
        )

    @cached_property
    def information(self) -> Array:
        """The hyperparameters' curvature, when q follows them.

        For a scale this is its sum of squares plus the degrees of freedom that the sum
        should equal, so that gradient over information is MacKay's update.
        """
        of_prior = self.prior.pull_back(self._squares + 1.0 - self._shares)
        explained = self.likelihood.curvature_exponents * self.sums.trace
        first, second = (hyperprior.curvature for hyperprior in self.hyperpriors)
        total = np.append(
            abs(of_prior) + first, abs(self.sums.information + explained) + second
        )
        return np.maximum(total, np.abs(self.gradient.parameters)) + 1e-12

    @cached_property
    def is_free(self) -> Array:
        """Which hyperparameters are neither fixed nor pressed against a bound."""
        (low, high), values = self.objective.bounds, self.point.parameters
        return np.where(self.gradient.parameters > 0, values < high, values > low)

    @cached_property
    def inverse_curvature(self) -> Array:
        """The covariance that the rows' present curvature implies."""
        precision = (
            self.family.from_diagonal(self.prior_precision) + self.sums.curvature
        )
        try:
            return self.family.invert(precision)[0]
        except np.linalg.LinAlgError:  # collinear columns, and rounding
            return self.covariance


def evaluate(
    objective: Objective, point: Point, improve: Improve | None = None
) -> Evaluation | None:
    """Evaluate a point, or where ``improve`` takes it.

    Return None where q is improper or the bound overflows.
    """
    with np.errstate(all="ignore"):
        try:
            candidate = objective.candidate(point)
            candidate = improve(objective, candidate) if improve else candidate
        except np.linalg.LinAlgError:
            return None
        evaluation = Evaluation(objective, candidate)
        finite = np.isfinite(evaluation.elbo + evaluation.sums.curvature.sum())
    return evaluation if finite else None
