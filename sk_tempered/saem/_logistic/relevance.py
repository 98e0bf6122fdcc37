"""Automatic relevance determination as a model on the SAEM engine."""

from typing import Any

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._engine.chain import Chain
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import Named
from sk_tempered.saem._logistic.chain import LogisticChain
from sk_tempered.saem._logistic.collinear import widen_for_collinear
from sk_tempered.saem._logistic.density import (
    draw_near,
    find_mode,
    log_density,
    log_prior_constant,
)
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.geometry import Geometry
from sk_tempered.saem._logistic.relevance_chain import RelevanceChain

# Prior variances of coefficients times their units stay between these. The lower bound
# stands for a pruned feature, and the upper one for separable classes.
_MIN_VARIANCE, _MAX_VARIANCE = 1e-10, 1e4

# The convergence test squares the precisions, and so takes a unit to the fourth power.
_MAX_DECADES = 70


class RelevanceModel(LatentModel):
    """Logistic regression with a prior precision for each coefficient.

    The latent variables are the coefficients, and the statistics their squares. Those
    of one number in ``groups``, as a category's levels are, share their precision.
    """

    def __init__(
        self,
        design: Design,
        intercept_scale: float,
        prior_df: float,
        preconditioner: str | None,
        groups: Array | None = None,
    ) -> None:
        self.design, self.intercept_scale = design, intercept_scale
        self.prior_df, self.kind = prior_df, preconditioner
        centre, unit, _, rms = design.units
        self.varying, self.mean_squares = unit > 0, rms**2
        if (np.abs(np.log10(unit[self.varying])) > _MAX_DECADES).any():
            raise ValueError(
                f"X has columns whose spread is below 1e-{_MAX_DECADES} or above "
                f"1e{_MAX_DECADES}, so that their precisions leave float64. Rescale X."
            )
        groups = np.arange(len(unit)) if groups is None else groups
        _, self.groups, self.sizes = np.unique(
            groups[self.varying], return_inverse=True, return_counts=True
        )
        self.max_variances = np.full(self.varying.sum(), _MAX_VARIANCE)
        # A constant's coefficient must stay negligible beside the intercept.
        self.squared_units = (
            np.where(self.varying, unit, np.maximum(abs(centre), 1)) ** 2
        )

    def initial_state(self, rng: np.random.Generator) -> tuple[Array, Named]:
        # A prior sd of about 4 for the linear predictor. EM narrows a prior that is too
        # wide far sooner than it widens one that is too narrow.
        squared_norm = np.sum(self.mean_squares / self.squared_units)
        parameters = self._from_variances(16 / max(squared_norm, 16))
        precision = self.precision(parameters)
        mode = find_mode(self.design, precision, self.kind)
        geometry = Geometry.at(self.design, mode, precision, self.kind)
        if geometry.dense and (wider := widen_for_collinear(geometry, mode)):
            geometry, mode = wider
            parameters = {"precision": geometry.precision[self.design.n_intercepts :]}
            variances = (self.squared_units / parameters["precision"])[self.varying]
            self.max_variances = np.maximum(100 * variances, _MAX_VARIANCE)
        return draw_near(mode, geometry, rng), parameters

    def log_density(self, latent: Array, parameters: Named) -> tuple[float, Array]:
        precision = self.precision(parameters)
        value, gradient = log_density(self.design, precision, latent)
        return value + log_prior_constant(precision), gradient

    def statistics(self, latent: Array) -> Named:
        return {"squares": latent[self.design.n_intercepts :] ** 2}

    def maximize(self, statistics: Named) -> Named:
        squares = np.maximum(
            (statistics["squares"] * self.squared_units)[self.varying], _MIN_VARIANCE
        )
        totals, df = np.bincount(self.groups, squares), self.prior_df
        common = _common_variance(totals, self.sizes, df) if df and len(totals) else 0.0
        variances = ((totals + df * common) / (self.sizes + df))[self.groups]
        return self._from_variances(np.minimum(variances, self.max_variances))

    def precision(self, parameters: Named) -> Array:
        """Return the prior precision of every coordinate, the intercept's included."""
        return self.design.prior_precision(
            self.intercept_scale, parameters["precision"]
        )

    def importances(self, parameters: Named) -> Array:
        """Return each feature's share in the linear predictor's prior variance."""
        variances = self.mean_squares / parameters["precision"]
        return variances / (variances.sum() or 1.0)

    def _from_variances(self, of_varying: Array | float) -> Named:
        variances = np.full(len(self.squared_units), _MIN_VARIANCE)
        variances[self.varying] = of_varying
        return {"precision": self.squared_units / variances}

    def _start_chain(self, latent: Any, kernel: str, rng: np.random.Generator) -> Chain:
        chain = LogisticChain(self.design, latent, kernel, rng)
        return RelevanceChain(chain, self.precision, self.kind)


def _common_variance(totals: Array, sizes: Array, df: float) -> float:
    """Solve for the ``v0`` that is the harmonic mean of ``(s + df v0) / (n + df)``.

    Here s totals a group's n squares. The equation is ``sum((n + df) s / (s + df v0))
    = sum(n)``. Its left side is convex, and too large at the start, so Newton's method
    rises to the root.
    """
    common = (
        len(totals) / (sizes / totals).sum()
        if sizes.max() == 1
        else (totals / sizes).min()
    )
    for _ in range(100):
        inverse = 1 / (totals + df * common)
        shares = (sizes + df) * totals * inverse
        rise = (shares.sum() - sizes.sum()) / (df * (shares @ inverse))
        common += rise
        if rise < 1e-6 * common:
            break
    return common
