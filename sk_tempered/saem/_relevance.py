"""Automatic relevance determination as a model on the SAEM engine."""

from typing import Any

import numpy as np

from sk_tempered._kernels.langevin import Path
from sk_tempered._typing import Array
from sk_tempered.saem._chain import Chain, Sweep
from sk_tempered.saem._design import Design
from sk_tempered.saem._geometry import (
    COVARIANCE_LIKE,
    Geometry,
    draw_near,
    find_mode,
    log_density,
    log_prior_constant,
)
from sk_tempered.saem._logistic import LogisticChain
from sk_tempered.saem._model import LatentModel
from sk_tempered.saem._named import Named

# Prior variances of standardised coefficients stay between these. The lower bound
# stands for a pruned feature, and the upper one for separable classes.
_MIN_VARIANCE, _MAX_VARIANCE = 1e-10, 1e4


class RelevanceModel(LatentModel):
    """Logistic regression with a prior precision for each coefficient.

    The latent variables are the coefficients, and the statistics their squares.
    """

    def __init__(
        self,
        design: Design,
        intercept_scale: float,
        prior_df: float,
        preconditioner: str | None,
    ) -> None:
        self.design, self.intercept_scale = design, intercept_scale
        self.prior_df, self.kind = prior_df, preconditioner
        variances = design.feature_variances()
        self.varying = variances > 0
        self.units = np.where(self.varying, variances, 1.0)

    def initial_state(self, rng: np.random.Generator) -> tuple[Array, Named]:
        # A prior sd of about 4 for the linear predictor. EM narrows a prior that is too
        # wide far sooner than it widens one that is too narrow.
        parameters = self._from_variances(min(1.0, 16 / max(self.varying.sum(), 1)))
        precision = self.precision(parameters)
        mode = find_mode(self.design, precision, self.kind)
        geometry = Geometry(
            self.design, self.design.curvature(mode[None]), precision, self.kind
        )
        return draw_near(mode, geometry, rng), parameters

    def log_density(self, latent: Array, parameters: Named) -> tuple[float, Array]:
        precision = self.precision(parameters)
        value, gradient = log_density(self.design, precision, latent)
        return value + log_prior_constant(precision), gradient

    def statistics(self, latent: Array) -> Named:
        return {"squares": latent[self.design.n_intercepts :] ** 2}

    def maximize(self, statistics: Named) -> Named:
        squares = np.maximum(
            (statistics["squares"] * self.units)[self.varying], _MIN_VARIANCE
        )
        if self.prior_df and len(squares):
            common = _common_variance(squares, self.prior_df)
            squares = (squares + self.prior_df * common) / (1 + self.prior_df)
        return self._from_variances(np.minimum(squares, _MAX_VARIANCE))

    def precision(self, parameters: Named) -> Array:
        """Return the prior precision of every coordinate, the intercept's included."""
        return self.design.prior_precision(
            self.intercept_scale, parameters["precision"]
        )

    def importances(self, parameters: Named) -> Array:
        """Return each feature's share in the prior variance of standardised terms."""
        variances = self.varying * self.units / parameters["precision"]
        return variances / (variances.sum() or 1.0)

    def _from_variances(self, of_varying: Array | float) -> Named:
        variances = np.full(len(self.units), _MIN_VARIANCE)
        variances[self.varying] = of_varying
        return {"precision": self.units / variances}

    def _start_chain(self, latent: Any, kernel: str, rng: np.random.Generator) -> Chain:
        return _RelevanceChain(self, LogisticChain(self.design, latent, kernel, rng))


def _common_variance(squares: Array, df: float) -> float:
    """Solve for the ``v0`` that is the harmonic mean of ``(s + df v0) / (1 + df)``.

    The equation is ``mean(s / (s + df v0)) = 1 / (1 + df)``. Its left side is convex,
    and too large at the harmonic mean of ``s``, so Newton's method rises to the root.
    """
    common = len(squares) / (1 / squares).sum()
    for _ in range(100):
        inverse = 1 / (squares + df * common)
        shares = squares * inverse
        rise = (shares.sum() - len(squares) / (1 + df)) / (df * (shares @ inverse))
        common += rise
        if rise < 1e-6 * common:
            break
    return common


class _RelevanceChain:
    """Compiled transitions, with a preconditioner that follows the changing prior."""

    def __init__(self, model: RelevanceModel, chain: LogisticChain) -> None:
        self.model, self.chain = model, chain
        self.natural_mean: Array | None = None  # mean over variance
        self.recent = chain.position[None]
        self.geometry: Geometry | None = None
        self.n_sweeps = self.next_refit = 0

    @property
    def latent(self) -> Array:
        return self.chain.position

    def sweep(self, parameters: Named, step: float | None, count: int) -> Sweep:
        precision = self.model.precision(parameters)
        geometry = self._geometry_for(precision)
        self.chain.check_stability(step, geometry)
        length = self.chain.step_size(step, geometry)
        path = self.chain.run(count, step, geometry, precision, tune=True)
        self.recent = path.positions[-5:]
        if self.model.kind in COVARIANCE_LIKE:
            squares = self._steadied_squares(path, geometry, precision, length)
        else:
            squares = np.square(path.positions).mean(axis=0)
        return Sweep(
            {"squares": squares[self.model.design.n_intercepts :]},
            path.log_density[-1] + log_prior_constant(precision),
            path.acceptance.sum() / count,
            length,
        )

    def _geometry_for(self, precision: Array) -> Geometry:
        """Refit at ever longer intervals, and whenever the prior has moved far."""
        old, design = self.geometry, self.model.design
        self.n_sweeps += 1
        if old is not None and self.n_sweeps < self.next_refit:
            if np.abs(np.log(precision / old.precision)).max() < 1:
                return old
            curvature = old.curvature
        else:
            self.next_refit = self.n_sweeps + max(5, self.n_sweeps // 4)
            curvature = design.curvature(self.recent)
            if old is not None:
                curvature = (curvature + 2 * old.curvature) / 3
        self.geometry = Geometry(design, curvature, precision, self.model.kind)
        return self.geometry

    def _steadied_squares(
        self, path: Path, geometry: Geometry, precision: Array, step: float
    ) -> Array:
        """Estimate ``E z**2`` with less noise than ``z**2``, and less bias under ULA.

        By Stein's identity ``(z + m) * drift + diag(D)`` has mean zero for any fixed
        ``m``. On a Gaussian with mean ``m`` and covariance ``D`` it cancels all the
        noise in ``z**2``. Under ULA the same is done half a step on, where the chain
        has a Gaussian's exact variance at any stable step size.
        """
        # Since D was made, each coordinate's own precision has scaled its row of the
        # covariance, and its mean, by this (Sherman and Morrison).
        scale = 1 / (1 + geometry.diagonal * (precision - geometry.precision))
        variance = scale * geometry.diagonal
        newton = (path.positions + scale * path.drifts).mean(axis=0) / variance
        if self.natural_mean is None:
            self.natural_mean = newton
        mean = variance * self.natural_mean
        self.natural_mean = 0.8 * self.natural_mean + 0.2 * newton

        half = step / 2 if self.chain.kernel == "ula" else 0.0
        ahead = path.positions + half * path.drifts
        terms = ahead**2 + (scale - half) * (ahead + mean) * path.drifts
        # The truth is at least `variance` (Cramer and Rao), so this cuts only noise.
        return np.maximum(terms.mean(axis=0) + variance, variance / 2)
