"""The engine for models with random effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sk_tempered._terms.group import Grouping, Levels
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.rows import LocalRows, Rows
from sk_tempered.glm._engines.sparse.components import Component, split
from sk_tempered.glm._engines.sparse.design import MixedDesign
from sk_tempered.glm._engines.sparse.evidence import Evidence, Point
from sk_tempered.glm._engines.sparse.factor import one_blas_thread
from sk_tempered.glm._engines.sparse.mode import Mode, find_mode, refine
from sk_tempered.glm._engines.sparse.posterior import MixedPosterior
from sk_tempered.glm._engines.sparse.sandwich import Sandwich, sandwiches
from sk_tempered.glm._engines.sparse.uncertainty import explore
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._result import Fit, Result, RowSites
from sk_tempered.glm._setup import Settings, Setup

_DEFAULT_STEPS = 200
_MAX_ROUNDS, _MAX_TILTS = 10, 30
_WIDENINGS = 1.0, 4.0, 16.0, 1e6
_TILT_TOLERANCE = 0.01  # in posterior sds
_DOUBTFUL_SHARE = 0.1
_MAX_LEVERAGE = 1.0 - 1e-14


class SparseEngine:
    """Learns the variance components, with a Gaussian over all the effects at each."""

    #: Without the variances' hyperprior they stay at their mode, as in REML.
    hyperprior = True
    _mode: Mode

    def __init__(
        self,
        rows: Rows,
        setup: Setup,
        settings: Settings,
        groupings: Sequence[Grouping],
        levels: Sequence[Levels],
    ) -> None:
        likelihood, prior, coordinates = setup[:3]
        assert isinstance(rows, LocalRows)
        assert isinstance(likelihood, ScalarLikelihood)
        # Only the intercept's prior can have a mean other than zero.
        targets = rows.targets._replace(offset=rows.targets.offset + prior.mean.sum())
        self._evidence = Evidence(
            MixedDesign(rows.X, coordinates, levels),
            targets._replace(weight=settings.alpha * targets.weight),
            [Component(c.values.shape[1], likelihood.predictor_unit) for c in levels],
            likelihood,
            prior,
            self.hyperprior,
        )
        baseline = 0.0 if prior.mean.any() else likelihood.baseline(targets)
        with one_blas_thread():
            self._point = self._evidence.start(settings.fit_intercept * baseline)
        self._rows = rows.with_coordinates(coordinates, 1)
        self._setup, self._settings, self._alpha = setup, settings, settings.alpha
        self._groupings, self._path = list(groupings), [self._point.log_density]

    def solve(self, alpha: float) -> None:
        """Find the mode at this power."""
        evidence, point = self._evidence, self._point
        with one_blas_thread():
            if alpha != self._alpha:
                weight = alpha * self._rows.targets.weight
                targets = evidence.targets._replace(weight=weight)
                evidence = replace(evidence, targets=targets)
                moved = evidence.move(point, point.parameters, 1.0)
                point = moved or evidence.start(point.fit.q.predictor_mean.mean())
            self._evidence, self._point, self._alpha = evidence, point, alpha
            self._path = self._climb()

    def _climb(self) -> list[float]:
        """Find the mode, and again if it calls for wider bounds or more nodes.

        Returns the log-densities along the way.
        """
        settings, evidence, point = self._settings, self._evidence, self._point
        max_iter, path = settings.max_iter or _DEFAULT_STEPS, []
        for _ in range(_MAX_ROUNDS):
            mode = find_mode(evidence, point, settings.tol, max_iter, settings.verbose)
            path += mode.path
            self._evidence, self._mode = evidence, mode
            self._point = point = mode.point
            if relaxed := evidence.relaxed(point):
                evidence = relaxed
            elif refined := refine(evidence, mode):
                evidence, point = refined
            else:
                break
        return path

    def unshrink(self, is_free: Array) -> bool:
        """Give some of b's fixed priors up for Jeffreys's, and tell if that settled.

        They widen in stages. A flat prior is proper only under a tilt from nearby.
        """
        prior, is_linear = self._evidence.prior, self._evidence.likelihood.is_quadratic
        with one_blas_thread():
            for widening in _WIDENINGS[-1:] if is_linear else _WIDENINGS:
                std = np.where(is_free, widening, 1.0) * prior.fixed_std
                self._adopt(
                    prior=replace(prior, fixed_std=std), tilt=self._tilt(is_free)
                )
            for _ in range(_MAX_TILTS):
                self._climb()
                change = self._tilt(is_free) - self._evidence.tilt
                if (
                    np.abs(change @ self._point.fit.q.fixed_root).max()
                    < _TILT_TOLERANCE
                ):
                    return True
                # Whole steps can cycle where leverages are high.
                self._adopt(tilt=self._evidence.tilt + 0.6 * change)
        return False

    def _tilt(self, is_free: Array) -> Array:
        model = self._evidence.conditional(self._point.parameters)
        return is_free * model.firths_tilt(self._point.fit.q)

    def _adopt(self, **changes: Any) -> None:
        """Change the evidence, and refit q roughly. May raise LinAlgError."""
        evidence = replace(self._evidence, **changes)
        if (point := evidence.move(self._point, self._point.parameters, 0.3)) is None:
            raise np.linalg.LinAlgError("Rounding errors leave no valid posterior.")
        self._evidence, self._point = evidence, point

    def sandwiches(self) -> list[Sandwich]:
        """Return robust errors, with the dof of the user's intercept and columns."""
        coordinates, q = self._setup.coordinates, self._point.fit.q
        model = self._evidence.conditional(self._point.parameters)
        with one_blas_thread():
            root = model.covariance(q)[0][: coordinates.width]
            return sandwiches(model, q, root, coordinates.from_user(np.eye(len(root))))

    def suggested_alpha(self) -> float:
        """Return the power at which q's average variance is the sampling variance."""
        _, variance, slope, precision, _ = self._row_sites()
        rest = 1.0 - np.minimum(precision * variance, _MAX_LEVERAGE)
        weights = self._rows.targets.copies * variance
        seen = max(weights @ (slope**2 / rest), 1e-300)
        return min(self._alpha * (weights @ precision) / seen, 1.0)

    def result(self) -> Result:
        """Average the last fit over the variances."""
        evidence, mode, setup = self._evidence, self._mode, self._setup
        q, width = mode.point.fit.q, setup.coordinates.width
        with one_blas_thread():
            mixed, likelihood = _average(evidence, mode, self._groupings)
        _warn_of_cycles(evidence.design, mode.point)
        is_learned = np.less(*likelihood.bounds).any()
        names = likelihood.parameter_names if is_learned else ()
        fixed = mixed.loadings[:width]
        posterior = GaussianPosterior(
            mixed.mean[None, :width].copy(),
            DenseCovariance((fixed @ fixed.T)[None, :, None]),
            setup.coordinates,
        )
        fit = Fit(
            likelihood,
            evidence.parts(mode.point.parameters)[2],
            "full",
            posterior,
            setup.columns,
            setup.target,
            mixed=replace(mixed, parameter_names=names),
        )
        offset = self._rows.targets.offset + evidence.design.Z @ mixed.mean[width:]
        levels = evidence.conditional(mode.point.parameters).levels(q)
        return Result(
            fit,
            replace(self._rows, targets=self._rows.targets._replace(offset=offset)),
            self._row_sites(),
            self._path[-1],
            np.array(self._path),
            len(self._path),
            None if mode.is_within(self._settings.tol) else _advice(mode),
            levels.loo_correction() if levels else 0.0,
        )

    def _row_sites(self) -> RowSites:
        q, targets = self._point.fit.q, self._evidence.targets
        precision, shift = np.array(q.sites) / targets.copies
        return RowSites(
            q.predictor_mean + targets.offset,
            q.predictor_variance,
            shift - precision * q.predictor_mean,
            precision,
            _MAX_LEVERAGE,
        )


def _average(
    evidence: Evidence, mode: Mode, groupings: list[Grouping]
) -> tuple[MixedPosterior, ScalarLikelihood]:
    """Average q over the variances' posterior, by the law of total variance."""
    if not evidence.hyperprior:
        mode = mode._replace(free=np.zeros_like(mode.free))
    uncertainty, q = explore(evidence, mode), mode.point.fit.q
    *own, of_likelihood = split(evidence.components, uncertainty.variances.even_draws())
    draws = map(Component.covariance, evidence.components, own)
    covariances = [covariance.mean(axis=0) for covariance in draws]
    model = evidence.conditional(mode.point.parameters)
    if uncertainty.is_wide:
        model = replace(
            model,
            likelihood=model.likelihood.at(of_likelihood.mean(axis=0)),
            roots=list(map(np.linalg.cholesky, covariances)),
        )
        q = model.refit(q, 0.01).q
    loadings, shapes = model.covariance(q)
    posterior = MixedPosterior(
        groupings,
        evidence.components,
        evidence.design.positions,
        covariances,
        uncertainty.variances,
        uncertainty.mean + np.pad(evidence.prior.mean, (0, len(q.effect_mean))),
        np.hstack([loadings, uncertainty.loadings]),
        q.inversion.factor,
        q.inversion.level_covariances,
        shapes=shapes,
        weightless=[
            np.flatnonzero(np.bincount(codes, evidence.targets.weight) == 0)
            for codes, *_ in evidence.design.levels
        ],
    )
    return posterior, model.likelihood


def _warn_of_cycles(design: MixedDesign, point: Point) -> None:
    q = point.fit.q
    if (
        design.precision.neglected_share(q.sites.precision, q.inversion)
        > _DOUBTFUL_SHARE
    ):
        warn(
            "These crossed groupings are too large to fit exactly, and many rows join "
            "the same two levels while differing in a slope or a third grouping. The "
            "sds between levels may then come out too small. To check, fit without "
            "those, or to fewer levels."
        )


def _advice(mode: Mode) -> str:
    gap = f"{mode.error:.2g} posterior sds from the optimum"
    if mode.stalled:
        return (
            f"stalled {gap}: rounding errors hide the way up. Raise tol, or drop "
            "groupings or slopes that explain y exactly."
        )
    return f"reached max_iter while {gap}. Raise max_iter or tol."
