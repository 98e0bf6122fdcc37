"""The best q at given variances, by natural-gradient steps on the rows' sites.

A full step gives each row the site that matches its expected log-likelihood's slope and
curvature. Anderson acceleration extrapolates those steps, and one that lowers the ELBO
is shortened.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.design import MixedDesign
from sk_tempered.glm._engines.sparse.gaussian import (
    Gaussian,
    RowTerms,
    Sites,
    multiply_sites,
    with_offset,
)
from sk_tempered.glm._engines.sparse.precision import Inversion
from sk_tempered.glm._engines.sparse.quadrature import (
    LevelDensities,
    LevelShapes,
    Quadrature,
)
from sk_tempered.glm._likelihoods.base import ParameterTerms
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood

_MAX_STEPS = 200
_MAX_HALVINGS = 30
_ANDERSON_DEPTH = 5
_STEP = 0.01  # of a central difference in the predictor

#: For each recent q, the sites of a full step from it, and its residual.
History = deque[tuple[Array, Array]]


class Iterate(NamedTuple):
    """A q, with its ELBO."""

    q: Gaussian
    terms: RowTerms
    elbo: float
    residual: Array  # of the sites, from those of a full step
    error: float  # about how many posterior sds that step would move q, at most


@dataclass(frozen=True, eq=False)
class Conditional:
    """The model at given variances. The targets' weights include alpha."""

    design: MixedDesign
    targets: Targets
    likelihood: ScalarLikelihood
    roots: Sequence[Array]  # Cholesky factors of the groupings' covariances
    fixed_precision: Array
    tilt: Array | float = 0.0  # a slope in b, added to its log-prior
    quadrature: Quadrature | None = None

    def levels(self, q: Gaussian) -> LevelDensities | None:
        """Return the integrated grouping's densities, if there is one."""
        if self.quadrature is None:
            return None
        return LevelDensities(
            self.quadrature, q, self.targets, self.likelihood, self.roots
        )

    def parameter_terms(self, q: Gaussian) -> ParameterTerms:
        """Return each row's terms for the likelihood's hyperparameters."""
        if levels := self.levels(q):
            return levels.parameter_terms()
        moments = with_offset(self.targets, q.predictor_mean, q.predictor_variance)
        return self.likelihood.parameter_terms(self.targets.y, *moments)

    def covariance(self, q: Gaussian) -> tuple[Array, LevelShapes | None]:
        """Return the loadings on b's noise, and the integrated levels' moments."""
        levels = self.levels(q)
        return levels.respond(self.design) if levels else (q.loadings(), None)

    def firths_tilt(self, q: Gaussian) -> Array:
        """Return the slope in b of the log-determinant of its precision.

        Half of it is Jeffreys's prior. The other half takes q's mean to the mode.
        """
        above, below = (
            self._terms(q.predictor_mean + step, q.predictor_variance).curvature
            for step in (_STEP, -_STEP)
        )
        rise, tilt = (above - below) / (2.0 * _STEP), np.zeros(self.design.n_fixed)
        for rows, residual in self.design.residual_columns(
            q.inversion.solution[:, :-1]
        ):
            variance = np.square(residual @ q.fixed_root).sum(axis=1)
            tilt += (rise[rows] * variance) @ residual
        return tilt

    def refit(self, q: Gaussian, tolerance: float) -> Iterate:
        """Go on from a q at other variances."""
        with np.errstate(over="ignore", invalid="ignore"):
            # Normal moments would lose what the sites know of the levels' shapes.
            fit = self.quadrature and self._evaluate(q.sites, q.inversion, tolerance)
        if fit:
            return self._converge(fit, tolerance)
        return self.fit(q.predictor_mean, q.predictor_variance, tolerance, q.inversion)

    def fit(
        self,
        mean: Array,
        variance: Array,
        tolerance: float,
        last: Inversion | None = None,
    ) -> Iterate:
        """Start from the predictors' moments, and end within ``tolerance`` sds.

        Raises LinAlgError if rounding leaves no valid q to start from.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            fit = self._first(self._terms(mean, variance), last, tolerance)
        return self._converge(fit, tolerance)

    def _converge(self, fit: Iterate, tolerance: float) -> Iterate:
        history: History = deque(maxlen=_ANDERSON_DEPTH + 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(_MAX_STEPS):
                if fit.error <= tolerance:
                    break
                history.append((np.array(fit.terms.sites()), fit.residual))
                if (better := self._improve(fit, history, tolerance)) is None:
                    break
                fit = better
        return fit

    def _first(
        self, terms: RowTerms, last: Inversion | None, tolerance: float
    ) -> Iterate:
        """Take a full step, or none if that overshoots as a log link can."""
        fits = [self._evaluate(terms.sites(), last, tolerance)]
        # Widening q costs a quadratic log-likelihood at most a half per parameter.
        slack = self.design.n_fixed + self.design.Z.shape[1]
        if fits[0] is None or fits[0].terms.value < terms.value - slack:
            fits.append(self._evaluate(terms.sites(0.0), last, tolerance))
        if not (valid := [fit for fit in fits if fit is not None]):
            raise np.linalg.LinAlgError(
                "Rounding errors leave no valid posterior. Drop columns that repeat "
                "others, or use a narrower prior_scale."
            )
        return max(valid, key=lambda fit: fit.elbo)

    def _improve(
        self, fit: Iterate, history: History, tolerance: float
    ) -> Iterate | None:
        """Take the first of ever more cautious steps that makes progress."""
        for sites in _proposals(fit, history):
            if (trial := self._evaluate(sites, fit.q.inversion, tolerance)) is not None:
                gain, noise = trial.elbo - fit.elbo, fit.terms.rounding
                if gain > noise or (gain >= -noise and trial.error < fit.error):
                    return trial
        return None

    def _evaluate(
        self, sites: Sites, last: Inversion | None, tolerance: float
    ) -> Iterate | None:
        try:
            q = multiply_sites(
                self.design,
                sites,
                self.roots,
                self.fixed_precision,
                self.tilt,
                last,
                tolerance,
            )
        except np.linalg.LinAlgError:
            return None
        variance = q.predictor_variance
        if levels := self.levels(q):
            q, terms = levels.integrate()
        else:
            terms = self._terms(q.predictor_mean, variance)
        elbo = terms.value - q.divergence
        # The step's Fisher norm is at most the sum of gradient² / precision, for the
        # mean, and of variance / precision * (change of precision)² / 2.
        leverage = variance * np.maximum(abs(sites.precision), abs(terms.curvature))
        scale = np.sqrt(variance / (leverage + 1e-10))
        gradient = terms.gradient - (sites.shift - sites.precision * terms.mean)
        change = (terms.curvature - sites.precision) * np.sqrt(0.5 * variance)
        residual = (scale * [gradient, change]).ravel()
        error = float(np.linalg.norm(residual))
        return (
            Iterate(q, terms, elbo, residual, error)
            if np.isfinite(elbo + error)
            else None
        )

    def _terms(self, mean: Array, variance: Array) -> RowTerms:
        y, weight = self.targets.y, self.targets.weight
        value, gradient, curvature = self.likelihood.expect(
            y, *with_offset(self.targets, mean, variance)
        )
        rounding = 1e-12 * (weight @ np.abs(value))
        return RowTerms(
            mean, weight * gradient, weight * curvature, float(weight @ value), rounding
        )


def _proposals(fit: Iterate, history: History) -> Iterator[Sites]:
    if len(history) > 1:
        yield _extrapolate(fit.terms, history)
    yield fit.terms.sites()
    now, target = np.array(fit.q.sites), history[-1][0]
    for halvings in range(1, _MAX_HALVINGS):
        if 0.5**halvings * fit.error**2 < fit.terms.rounding:
            return
        yield Sites(*now + 0.5**halvings * (target - now))


def _extrapolate(terms: RowTerms, history: History) -> Sites:
    """Mix past full steps with the weights that best cancel their residuals."""
    *past, (latest, residual) = history
    changes = np.array([residual - earlier for _, earlier in past])
    gram = changes @ changes.T
    size = np.sqrt(gram.diagonal()) + 1e-300
    scaled = gram / size / size[:, None] + 1e-10 * np.eye(len(past))
    weights = np.linalg.solve(scaled, changes @ residual / size) / size
    precision, shift = (1.0 - weights.sum()) * latest + sum(
        weight * sites for weight, (sites, _) in zip(weights, past, strict=True)
    )
    raised = np.maximum(terms.curvature - 0.9 * abs(terms.curvature) - precision, 0.0)
    return Sites(precision + raised, shift + raised * terms.mean)
