"""Learning the linear model's noise curves, where the rows call for any."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from sk_tempered._storage import Deferred
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._inference.loo import left_out
from sk_tempered.glm._likelihoods.noise import NoiseCurves, Residuals
from sk_tempered.glm._likelihoods.normal import Normal
from sk_tempered.glm._result import Fit, RowSites

_MAX_ROWS = 5000
_MIN_ROWS = 20
_MIN_LOG_EVIDENCE = 4.0  # for the curves, against the normal distribution
_START = 0.2  # the prior sd of a step
_MAX_STEPS = 40
_TOLERANCE = 0.2  # in nats, over all the rows
#: About how many groups of rows the curves can tell apart.
_RESOLUTION = 8.0


class Learned(NamedTuple):
    """Noise curves, and the covariance of their coefficients given all the rows."""

    curves: NoiseCurves
    covariance: Array


def with_noise_curves(
    fit: Fit, sites: RowSites, targets: Targets, earlier: Fit | None
) -> tuple[Fit, Deferred[Array]]:
    """Return the fit with its curves, and its rows' leave-one-out densities.

    Both wait for their first use, so a fit that only predicts means never pays.
    """
    normal, (mean, variance) = cast(Normal, fit.likelihood), left_out(sites)
    error = targets.y - mean
    # Within a large group, the higher a target is, the lower is its leave-one-out
    # prediction. The curves must not see that, so they are read at the fit's own.
    most = _RESOLUTION * targets.weight_of_one / fit.target.weight * abs(error)
    position = mean + (sites.mean - mean).clip(-most, most)
    rows = sample = Residuals(position, variance, error, targets.weight.copy())
    if earlier is not None and earlier.residuals is not None:
        sample = Residuals(*np.hstack([earlier.residuals, rows]))
    sample = _thinned(sample)
    learned = Deferred(partial(_learn, sample, normal.noise_variance))
    curves = Deferred(partial(_curves, learned))
    loo_lpd = Deferred(partial(_leave_one_out, learned, normal, rows))
    return replace(fit, residuals=sample, noise_curves=curves), loo_lpd


def _thinned(rows: Residuals) -> Residuals:
    """Return the rows that have weight or, if they are many, a stratified sample."""
    kept = np.flatnonzero(rows.weight)
    if len(kept) <= _MAX_ROWS:
        return Residuals(*(column[kept] for column in rows))
    edges = rows.weight.cumsum()
    points = np.arange(_MAX_ROWS) + np.random.default_rng(0).random(_MAX_ROWS)
    each = edges[-1] / _MAX_ROWS
    kept, counts = np.unique(np.searchsorted(edges, each * points), return_counts=True)
    return Residuals(*(column[kept] for column in rows))._replace(weight=each * counts)


def _learn(rows: Residuals, noise_variance: float) -> Learned | None:
    """Maximise the curves' posterior by scoring, and their prior's scales by MacKay's.

    Each curve has one scale for its constant, and one for its steps.
    """
    relative = rows.weight / rows.weight.max()
    # Heavy weights are no evidence of a shape: rows count as Kish's number at most.
    weight = relative * min(rows.weight.max(), relative.sum() / (relative @ relative))
    # An exact fit stops at the noise's floor, and its residuals are rounding errors.
    is_exact = weight @ (rows.error**2 < 1e-5 * noise_variance) > weight.sum() / 2
    if is_exact or weight.sum() < _MIN_ROWS:
        return None
    curves = NoiseCurves.flat(rows, noise_variance)
    basis, shape = curves.basis(*rows[:2]), curves.coefficients.shape
    group = (2 * np.arange(4)[:, None] + (np.arange(shape[1]) > 0)).ravel()
    # A line is off by no more than its predictions vary, nor than a few residuals. A
    # steeper centre could read a row's own error from its slight pull on its level.
    reach = min(np.ptp(curves.knots) / np.sqrt(noise_variance), 15.0)
    largest = np.array([1.0, 0.2 * reach + 1e-4, 2.0, 1.0, 1.0, 0.5, 1.0, 0.3]) ** 2
    prior = np.minimum(_START**2 * np.tile([4.0, 1.0], 4), largest)

    def scored(theta: Array) -> tuple[float, Array]:
        moved = replace(curves, coefficients=theta.reshape(shape))
        values, scores = moved.scored(basis, rows.variance, rows.error)
        return weight @ values, scores

    theta = np.zeros(len(group))
    value, scores = scored(theta)
    normal_value = value
    for count in range(_MAX_STEPS):
        each, precision = _by_coefficient(scores, basis), 1.0 / prior[group]
        gradient = each @ weight - precision * theta
        each *= np.sqrt(weight)
        covariance = np.linalg.inv(each @ each.T + np.diag(precision))
        step, before = covariance @ gradient, value - 0.5 * precision @ theta**2
        rise = 0.0
        for length in 0.5 ** np.arange(12):
            tried = scored(moved := theta + length * step)
            if (gain := tried[0] - 0.5 * precision @ moved**2 - before) > 0:
                theta, (value, scores), rise = moved, tried, gain
                break
        if rise < _TOLERANCE and count > 1:
            break
        freedom = np.bincount(group, 1.0 - precision * covariance.diagonal())
        prior = np.bincount(group, theta**2) / np.maximum(freedom, 1e-12)
        prior = prior.clip(largest / 400.0, largest)
    occam = np.linalg.slogdet(covariance * precision)[1] - precision @ theta**2
    if not value + 0.5 * occam - normal_value > _MIN_LOG_EVIDENCE:
        return None
    curves = replace(curves, coefficients=theta.reshape(shape))
    return Learned(curves, covariance * weight.sum() / rows.weight.sum())


def _by_coefficient(scores: Array, basis: Array) -> Array:
    return (scores[:, None] * basis).reshape(-1, basis.shape[1])


def _curves(learned: Deferred[Learned | None]) -> NoiseCurves | None:
    return learned.value and learned.value.curves


def _leave_one_out(
    learned: Deferred[Learned | None], normal: Normal, rows: Residuals
) -> Array:
    """Return the rows' log-densities, less what each gains by moving the curves."""
    if learned.value is None:
        return normal.log_predictive(rows.error, np.zeros(1), rows.variance)
    (curves, covariance), parts = learned.value, []
    for block in spans(len(rows.error), _MAX_ROWS):
        position, variance, error, weight = (column[block] for column in rows)
        basis = curves.basis(position, variance)
        values, scores = curves.scored(basis, variance, error)
        each = _by_coefficient(scores, basis) * np.sqrt(np.minimum(weight, 1.0))
        pull = np.minimum((covariance @ each * each).sum(axis=0), 0.9)
        parts.append(values - pull / (1.0 - pull))
    return np.concatenate(parts)
