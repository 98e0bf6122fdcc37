"""What an engine finds, and what a fitted model keeps of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._storage import Deferred, record
from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import Rows
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._estimates import Error, Estimates
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._gaussian.subspace import Subspace
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._likelihoods.noise import NoiseCurves, Residuals
from sk_tempered.glm._priors.base import Prior


@record("glm.fit")
@dataclass(frozen=True)
class Fit:
    """What a fit leaves for predictions, for summaries and for the next fit."""

    likelihood: Likelihood
    prior: Prior
    family: str
    posterior: GaussianPosterior  # of the intercept and the coefficients
    columns: Columns
    target: Moments
    sites: Quadratic | None = None  # in any `subspace`, if a fit can go on from this
    subspace: Subspace | None = None
    mixed: Any = None  # with groupings, the sparse engine's MixedPosterior
    n_clusters: int | None = None
    dispersion: float | None = None
    estimates: Estimates | Deferred[Estimates | None] | None = None
    #: Beyond this variance of a predictor, the tail that q gives a mean is an artefact.
    max_variance: float = np.inf
    ceiling: float = np.inf  # at which the predictor, less any offset, levels off
    residuals: Residuals | None = None  # a sample, which the next batch's will join
    noise_curves: NoiseCurves | Deferred[NoiseCurves | None] | None = None

    @property
    def predictive(self) -> Likelihood | NoiseCurves:
        """What gives the distribution of new targets."""
        curves = self.noise_curves
        curves = curves.value if isinstance(curves, Deferred) else curves
        return curves or self.likelihood

    def table(self, shrunk: bool = False) -> Estimates:
        """Return the estimates or, if there are none, the posterior in their form."""
        found = None if shrunk else self.estimates
        found = found.value if isinstance(found, Deferred) else found
        return found or Estimates(
            "stated" if self.prior.scales is None else "learned",
            Error(self.posterior),
            mixed=self.mixed,
        )

    @property
    def coordinates(self) -> Coordinates:
        """Those of the prior and the posterior."""
        return self.posterior._coordinates


class RowSites(NamedTuple):
    """Each row's predictor under q, and the Gaussian site of one of its copies."""

    mean: Array
    variance: Array
    slope: Array
    precision: Array
    max_leverage: Array | float  # up to which ``precision * variance`` can be trusted


class Result(NamedTuple):
    """What either engine returns."""

    fit: Fit
    rows: Rows  # in the fit's coordinates, with any random effects in their offsets
    row_sites: RowSites | None  # for a density of one predictor
    elbo: float
    elbo_path: Array
    n_iter: int
    failure: str | None  # why it has not converged, and what to change
    loo_correction: Array | float = 0.0  # for levels that are not Gaussian
