"""From rows, groupings and settings to a posterior with random effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._engines.sparse.components import Component, split
from sk_tempered.glm._engines.sparse.design import Design, Term
from sk_tempered.glm._engines.sparse.diagnostics import (
    Diagnostics,
    diagnose,
    overruled_columns,
)
from sk_tempered.glm._engines.sparse.evidence import Evidence, Point
from sk_tempered.glm._engines.sparse.factor import one_blas_thread
from sk_tempered.glm._engines.sparse.groupings import Grouping
from sk_tempered.glm._engines.sparse.mode import Mode, find_mode
from sk_tempered.glm._engines.sparse.posterior import MixedPosterior
from sk_tempered.glm._engines.sparse.slopes import missing_slopes
from sk_tempered.glm._engines.sparse.uncertainty import explore
from sk_tempered.glm._fit import Fit
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.repeats import count_copies
from sk_tempered.glm._likelihoods.base import ScalarLikelihood
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._priors.plan import plan_intercept
from sk_tempered.glm._setup import Settings, Setup, set_up
from sk_tempered.glm._tempering import AlphaSearch, warn_unsettled

_DEFAULT_STEPS = 200
_MAX_RELAXATIONS = 8
_DOUBTFUL_SHARE = 0.1


class MixedOutcome(NamedTuple):
    """The fixed effects' fit, the whole posterior, and how they were found."""

    fit: Fit
    posterior: MixedPosterior
    mode: Mode
    alpha: float
    loo_lpd: Array
    overruled: list[int]


def fit_mixed(
    X: Any,
    groupings: list[Grouping],
    terms: Sequence[Term],
    targets: Targets,
    likelihood: ScalarLikelihood,
    settings: Settings,
    hyperprior: bool = True,
) -> MixedOutcome:
    """Fit. Without the ``hyperprior`` the variances stay at their mode, as in REML."""
    setup = _set_up(X, targets, likelihood, settings)
    coordinates, prior = setup.coordinates, setup.prior
    assert isinstance(setup.likelihood, ScalarLikelihood)
    # Only the intercept's prior can have a mean other than zero.
    targets = targets._replace(offset=targets.offset + prior.mean.sum())
    evidence = Evidence(
        Design(X, coordinates, terms),
        targets._replace(weight=settings.alpha * targets.weight),
        [Component(t.values.shape[1], setup.likelihood.predictor_unit) for t in terms],
        setup.likelihood,
        prior,
        hyperprior,
    )
    baseline = 0.0 if prior.mean.any() else likelihood.baseline(targets)
    with one_blas_thread():
        start = evidence.start(settings.fit_intercept * baseline)
        evidence, mode, alpha, diagnostics = _solve(evidence, start, settings)
        posterior, likelihood = _average(evidence, mode, groupings)
    _warn_of_cycles(evidence.design, mode.point)

    q, fixed = mode.point.fit.q, posterior.loadings[: coordinates.width]
    covariance = DenseCovariance((fixed @ fixed.T)[None, :, None])
    location = posterior.mean[None, : coordinates.width].copy()
    fit = Fit(
        likelihood,
        evidence.parts(mode.point.parameters)[2],
        settings.family,
        GaussianPosterior(location, covariance, coordinates),
        None,
        None,
        setup.columns,
        setup.target,
        dispersion=diagnostics.dispersion,
        n_rows=int(np.count_nonzero(targets.weight)),
        squared_weight=float(targets.weight @ targets.weight),
        n_copies=count_copies(q.predictor_mean + targets.offset, targets),
    )
    missing = missing_slopes(evidence.design, q, groupings, terms)
    posterior, overruled = replace(posterior, missing_slopes=missing), []
    if setup.columns.cap is not None:
        caps = setup.columns.cap / coordinates.unit
        overruled = overruled_columns(evidence.design, q, caps)
    return MixedOutcome(fit, posterior, mode, alpha, diagnostics.loo_lpd, overruled)


def _set_up(
    X: Any, targets: Targets, likelihood: ScalarLikelihood, settings: Settings
) -> Setup:
    """Plan as for a model without groupings, but let the intercept stand alone."""
    if X.shape[1]:
        rows = LocalRows(X, targets, Coordinates.plain(X.shape[1]))
        return set_up(rows, likelihood, settings)
    if not settings.fit_intercept:
        raise ValueError("X has only grouping columns, so fit_intercept must be True.")
    target, none = Moments.of(targets.y, targets.weight), np.empty(0)
    likelihood = likelihood.planned(target, True, settings.prior.is_robust)
    mean, std = plan_intercept(
        settings.intercept_scale, settings.prior, target, likelihood.predictor_unit
    )
    return Setup(
        likelihood,
        Prior(np.array([mean]), np.array([std])),
        Coordinates(none, none, True),
        Columns(Moments(target.weight, none, none), none, 1),
        target,
    )


def _solve(
    evidence: Evidence, point: Point, settings: Settings
) -> tuple[Evidence, Mode, float, Diagnostics]:
    """Find the mode, and again if it calls for another alpha or for wider bounds."""
    alpha, max_iter = settings.alpha, settings.max_iter or _DEFAULT_STEPS
    alphas, relaxations = AlphaSearch(), 0
    while True:
        mode = find_mode(evidence, point, settings.tol, max_iter, settings.verbose)
        point = mode.point
        diagnostics = diagnose(evidence.conditional(point.parameters), point.fit.q)
        if relaxations < _MAX_RELAXATIONS and (relaxed := evidence.relaxed(point)):
            evidence, relaxations = relaxed, relaxations + 1
            continue
        suggested = min(alpha * diagnostics.alpha_ratio, 1.0)
        if not (other := settings.chooses_alpha and alphas.after(alpha, suggested)):
            break
        weight = other / alpha * evidence.targets.weight
        tempered = replace(evidence, targets=evidence.targets._replace(weight=weight))
        if (moved := tempered.move(point, point.parameters, 1.0)) is None:
            warn_unsettled(alpha, suggested)
            break
        evidence, point, alpha = tempered, moved, other
    return evidence, mode, alpha, diagnostics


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
    posterior = MixedPosterior(
        groupings,
        evidence.components,
        evidence.design.positions,
        covariances,
        uncertainty.variances,
        uncertainty.mean + np.pad(evidence.prior.mean, (0, len(q.effect_mean))),
        np.hstack([q.loadings(), uncertainty.loadings]),
        q.inversion.factor,
        q.inversion.level_covariances,
    )
    return posterior, model.likelihood


def _warn_of_cycles(design: Design, point: Point) -> None:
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
