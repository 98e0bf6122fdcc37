"""The evidence lower bound, as a pure function of a point.

    alpha sum_i w_i E_q[log p(y_i | z_i'b)] - KL(q, prior) + log hyperpriors

q has precision ``prior precision + kappa site``, where kappa is the factor that the
likelihood's hyperparameters put on its curvature, such as one over a noise variance.
With the site as the free parameter, directions that the data don't reach follow the
prior by themselves.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Rows
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._elbo.sums import BlockSums, Sums
from sk_tempered.glm._gaussian.covariance import PredictorCovariance, Remembered
from sk_tempered.glm._gaussian.families import Family
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior

_REMEMBERED = 2**22  # entries of the rows' covariances, which cost much to compute


class Point(NamedTuple):
    """The free parameters. Gradients and steps have the same form."""

    mean: Array
    site: Array
    parameters: Array  # the prior's hyperparameters, then the likelihood's

    def plus(self, factor: float, other: "Point") -> "Point":
        """Return ``self + factor * other``."""
        return Point(
            self.mean + factor * other.mean,
            self.site + factor * other.site,
            self.parameters + factor * other.parameters,
        )

    def minus(self, other: "Point") -> "Point":
        """Return ``self - other``."""
        return Point(*map(np.subtract, self, other))

    def dot(self, other: "Point") -> float:
        """Return the inner product."""
        return float(sum(map(np.vdot, self, other)))


class Candidate(NamedTuple):
    """A point with its q worked out, which takes a factorisation but no pass."""

    point: Point
    prior: Prior
    likelihood: Likelihood
    covariance: Array  # in the family's form
    log_determinant: float  # of the precision
    of_rows: PredictorCovariance  # the same covariance, for passes


def kappa(likelihood: Likelihood) -> float:
    """Return the factor that a likelihood's hyperparameters put on its curvature."""
    return math.exp(likelihood.curvature_exponents @ likelihood.parameters)


@dataclass(frozen=True)
class Objective:
    """A likelihood, a prior and a family, for ``rows`` and those already ``summed``."""

    likelihood: Likelihood
    prior: Prior
    family: Family
    alpha: float
    rows: Rows | None
    summed: Quadratic | None = None
    is_rough: bool = False  # whether four digits of curvatures and variances will do

    @property
    def parameters(self) -> Array:
        """The hyperparameters at which the prior and the likelihood stand."""
        return np.append(self.prior.parameters, self.likelihood.parameters)

    @cached_property
    def bounds(self) -> Array:
        """The hyperparameters' least and greatest values, in two rows."""
        return np.hstack([self.prior.bounds, self.likelihood.bounds])

    def at(self, parameters: Array) -> tuple[Prior, Likelihood]:
        """Return the prior and the likelihood at these hyperparameters."""
        split = len(self.prior.parameters)
        return self.prior.at(parameters[:split]), self.likelihood.at(parameters[split:])

    def candidate(self, point: Point) -> Candidate:
        """Factorise q, or raise LinAlgError if it is improper."""
        family, (prior, likelihood) = self.family, self.at(point.parameters)
        diagonal = np.full(point.mean.shape, prior.precision())
        precision = family.from_diagonal(diagonal) + kappa(likelihood) * point.site
        covariance, log_determinant = family.invert(family.tie(precision))
        of_rows: PredictorCovariance = family.covariance(covariance, point.mean.shape)
        n_rows = 0 if self.rows is None else len(self.rows.targets.y)
        per_row = family.entries_per_row(likelihood.n_outputs)
        if family.is_dense and (per_row == 1 or per_row * n_rows <= _REMEMBERED):
            of_rows = Remembered(of_rows)
        return Candidate(point, prior, likelihood, covariance, log_determinant, of_rows)

    def sums(
        self,
        likelihood: Likelihood,
        mean: Array,
        of_rows: PredictorCovariance,
        covariance: Array | None = None,
        curvature: bool = True,
    ) -> Sums:
        """Make one pass. Summed rows take q's ``covariance``, or keep their own."""
        parts = []
        if self.rows is not None:
            family = self.family if curvature else None
            q = mean, of_rows, family, self.is_rough
            parts.append(self.rows.sum(BlockSums(likelihood, self.alpha, *q)))
        if self.summed is not None:
            stored = self.summed.sums
            trace = (
                stored.trace
                if covariance is None
                else float(np.vdot(stored.curvature, covariance))
            )
            parts.append(self.summed.expected(self.family, likelihood, mean, trace))
        return sum(parts[1:], parts[0])

    def with_sites(self, quadratic: Quadratic) -> "Objective":
        """Return the bound with a quadratic in place of all the rows."""
        return replace(self, rows=None, summed=quadratic)
