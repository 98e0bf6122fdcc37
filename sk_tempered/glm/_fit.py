"""From a design and settings to a fit: the one way through either engine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._storage import Deferred
from sk_tempered._terms.group import Levels
from sk_tempered._terms.model import Terms
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.glm._data.reading import training_rows
from sk_tempered.glm._data.rows import LocalRows, Rows, Targets
from sk_tempered.glm._engines.dense.engine import DenseEngine
from sk_tempered.glm._engines.sparse.checks import check_levels
from sk_tempered.glm._engines.sparse.engine import SparseEngine
from sk_tempered.glm._engines.sparse.estimate import MixedEstimator
from sk_tempered.glm._inference.estimate import Estimator
from sk_tempered.glm._inference.leverage import dominated_columns
from sk_tempered.glm._inference.loo import dispersion, leave_one_out
from sk_tempered.glm._inference.noise import with_noise_curves
from sk_tempered.glm._inference.sharpening import needs_sharpening, sharpened
from sk_tempered.glm._inference.tempering import AlphaSearch
from sk_tempered.glm._inference.weak import unshrunk
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._result import Fit, Result, RowSites
from sk_tempered.glm._setup import Settings, Setup, set_up

#: A log-mean with a greater variance rests on less than one event. Its true posterior
#: is then skewed downward, and the upper tail of a Gaussian would rule its mean.
_MAX_LOG_VARIANCE = 1.0
_OVERSHOOT = 3.0  # of a training row's mean over the largest target


class Outcome(NamedTuple):
    """A fit, with what only the estimator's attributes and warnings need."""

    fit: Fit
    result: Result
    alpha: float
    loo_lpd: Array | Deferred[Array] | None
    dominated: list[int]  # coefficients that a few outliers determine, against the rest


class Solved(NamedTuple):
    """An engine at its optimum, with what it was given."""

    engine: SparseEngine | DenseEngine
    rows: Rows  # whose targets have all their known offsets
    levels: Sequence[Levels]
    setup: Setup
    settings: Settings  # at the alpha that was chosen


def solve(
    table: Any,
    terms: Terms,
    targets: Targets,
    likelihood: Likelihood,
    settings: Settings,
    workers: Workers,
    previous: Fit | None = None,
    resume: bool = False,
) -> Solved:
    """Find q, starting from ``previous``. With ``resume``, its rows count as well."""
    earlier = previous if resume else None
    if terms.groupings and not likelihood.has_known_noise:
        targets = targets.without_scale()
    centre = earlier.columns.moments.mean if earlier else None
    rows, levels = training_rows(table, terms, targets, workers, centre)
    known = _setup_of(previous) if previous else None
    setup = set_up(rows, likelihood, settings, known, resume)
    engine: SparseEngine | DenseEngine
    if terms.groupings:
        check_levels(terms.groupings, levels, rows.targets, setup.likelihood)
        engine = SparseEngine(rows, setup, settings, terms.groupings, levels)
    else:
        engine = DenseEngine(rows, setup, settings, previous, resume)

    alpha, search = settings.alpha, AlphaSearch()
    engine.solve(alpha)
    while settings.chooses_alpha and (
        other := search.after(alpha, engine.suggested_alpha())
    ):
        engine.solve(alpha := other)
    return Solved(engine, rows, levels, setup, settings._replace(alpha=alpha))


def conclude(solved: Solved, terms: Terms, earlier: Fit | None) -> Outcome:
    """Add the table and what each row tells. ``earlier`` has any batches before."""
    engine, rows, levels, setup, settings = solved
    likelihood, targets, alpha = setup.likelihood, rows.targets, settings.alpha
    if isinstance(engine, SparseEngine):
        assert isinstance(rows, LocalRows)
        result = MixedEstimator(rows, levels, terms, setup, settings).result(engine)
    else:
        result = engine.result()
        if likelihood.has_density:
            result = _with_estimates(result, terms, settings, earlier is None)
    loo_lpd: Array | Deferred[Array] | None = None
    fit = replace(
        result.fit,
        n_clusters=targets.n_clusters or None,
        max_variance=_MAX_LOG_VARIANCE if likelihood.has_log_link else np.inf,
    )
    if result.row_sites is not None:
        fitted = fit.likelihood
        assert isinstance(fitted, ScalarLikelihood)
        if likelihood.is_quadratic and not likelihood.has_known_noise:
            fit, loo_lpd = with_noise_curves(fit, result.row_sites, targets, earlier)
        else:
            loo_lpd = leave_one_out(fitted, targets.y, result.row_sites)
            loo_lpd += result.loo_correction
        fit = replace(fit, dispersion=dispersion(result.row_sites, targets, alpha))
        if likelihood.has_log_link and earlier is None:
            fit = replace(fit, ceiling=_ceiling(result.row_sites, targets))
    if earlier is not None:
        fit = _pooled(fit, earlier)
    dominated = dominated_columns(fit, result.rows)
    if not settings.is_incremental and needs_sharpening(fit, settings.prior):
        fit, densities = sharpened(result._replace(fit=fit), alpha)
        loo_lpd = None if loo_lpd is None else densities
    return Outcome(fit, result, alpha, loo_lpd, dominated)


def _with_estimates(
    result: Result, terms: Terms, settings: Settings, has_all_rows: bool
) -> Result:
    """Add the table's estimates, which under "weak" are the posterior's too."""
    rows, choice = result.rows if has_all_rows else None, settings.prior
    is_stated = ~np.isnan(choice.std)
    estimator = Estimator(result.fit, rows, terms.layout, is_stated, settings.alpha)
    if len(choice.is_weak) and choice.is_weak.all() and settings.sgd is None:
        result = unshrunk(result, estimator)
    if result.fit.estimates is not None:
        return result
    return result._replace(fit=replace(result.fit, estimates=estimator.now_or_later()))


def _ceiling(sites: RowSites, targets: Targets) -> float:
    """Return the largest log-rate, if the fit's line runs far above all the targets.

    An exponential of a long-tailed column can, on the training rows themselves. They
    have then shown that the mean levels off. Otherwise the line may extrapolate.
    """
    counted = targets.weight > 0
    y, offset = targets.y[counted], targets.offset[counted]
    if not (y.any() and sites.mean[counted].max() > np.log(_OVERSHOOT * y.max())):
        return np.inf
    return float(np.log(np.max(y * np.exp(-offset))))


def _setup_of(fit: Fit) -> Setup:
    return Setup(fit.likelihood, fit.prior, fit.coordinates, fit.columns, fit.target)


def _pooled(fit: Fit, earlier: Fit) -> Fit:
    """Pool the batches' dispersions, and remember any clusters."""
    fit = replace(fit, n_clusters=earlier.n_clusters)
    if fit.dispersion is None or earlier.dispersion is None:
        return fit
    share = earlier.columns.moments.weight / fit.columns.moments.weight
    pooled = share * earlier.dispersion + (1 - share) * fit.dispersion
    return replace(fit, dispersion=pooled)
