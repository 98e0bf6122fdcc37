"""From rows and settings to the parts of a model, ready for a solver."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Rows, count_distinct
from sk_tempered.glm._engines.dense.minibatch import SGDSettings
from sk_tempered.glm._engines.dense.newton import HISTORY
from sk_tempered.glm._gaussian.subspace import Subspace
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.glm._priors.plan import plan_coordinates, plan_intercept, plan_prior

_MAX_REPEATS = 50  # with this many times more rows than columns, enough are distinct


class Settings(NamedTuple):
    """An estimator's checked parameters."""

    alpha: float  # with `chooses_alpha`, the first one to try
    chooses_alpha: bool
    family: str
    prior: PriorChoice
    intercept_scale: Any
    fit_intercept: bool
    max_iter: int | None
    tol: float
    verbose: int
    sgd: SGDSettings | None


class Setup(NamedTuple):
    """A likelihood and a prior at their starts, and the statistics that chose them."""

    likelihood: Likelihood
    prior: Prior
    coordinates: Coordinates
    columns: Columns
    target: Moments


def set_up(
    rows: Rows, likelihood: Likelihood, settings: Settings, earlier: Setup | None = None
) -> Setup:
    """Measure the rows, together with any ``earlier`` ones, and plan the model."""
    choice, centred = settings.prior, settings.fit_intercept
    with np.errstate(over="ignore", invalid="ignore"):
        columns = _measure(rows, choice, centred)
        target = Moments.of(rows.targets.y, rows.targets.weight)
    for name, moments in ("X", columns.moments), ("y", target):
        if not np.isfinite(moments.variance).all():
            raise ValueError(f"The squares of {name} overflow float64. Rescale it.")
    if earlier is not None:
        columns, target = columns + earlier.columns, target + earlier.target
    likelihood = likelihood.planned(target, centred, choice.is_robust)
    coordinates = plan_coordinates(choice, columns, centred)
    unit = likelihood.predictor_unit
    intercept = plan_intercept(settings.intercept_scale, choice, target, unit)
    prior = plan_prior(
        choice, columns, coordinates, likelihood, settings.alpha, intercept
    )
    return Setup(likelihood, prior, coordinates, columns, target)


def _measure(rows: Rows, choice: PriorChoice, centred: bool) -> Columns:
    n_rows, weight = int((rows.targets.weight > 0).sum()), rows.targets.weight.sum()
    if not choice.is_robust:
        moments = rows.column_moments()
        return Columns(moments, moments.rms(centred), n_rows)
    if not centred and _has_own_intercept(rows.column_moments()):
        warn(
            "X has a constant column and fit_intercept=False, so the intercept gets a "
            "coefficient's prior, which can shrink real effects away. Drop that column "
            "and use fit_intercept=True."
        )
    units = rows.column_units(centred)
    moments = Moments(weight, units.centre, units.rms**2)
    columns = Columns(moments, units.unit, n_rows, units.cap)
    if n_rows >= _MAX_REPEATS * len(units.unit):
        return columns
    # Repeating a row must do what a weight does.
    standard = rows.with_coordinates(plan_coordinates(choice, columns, centred), 1)
    return replace(columns, n_distinct=count_distinct(standard))


def _has_own_intercept(moments: Moments) -> bool:
    is_constant = (moments.rms(centred=True) == 0) & (moments.mean != 0)
    return bool(is_constant.any() and not is_constant.all())


def reduce_wide(
    rows: Rows, prior: Prior, n_outputs: int
) -> tuple[Rows, Prior, Subspace | None]:
    """Move rows into their own span, if more columns than rows share one prior."""
    if not isinstance(rows, LocalRows):
        return rows, prior, None
    n_rows, n_columns = rows.X.shape
    alike = prior.is_learned.copy()
    if not alike.any():
        alike = prior.fixed_std == np.median(prior.fixed_std[:n_columns])
    alike[n_columns:] = False
    if alike.sum() <= n_rows:
        return rows, prior, None
    check_room(n_outputs * (n_rows + np.count_nonzero(~alike)))
    block = rows.coordinates.block(rows.X)
    subspace = Subspace.spanning(block, np.flatnonzero(~alike))
    X = subspace.project(block)
    plain = Coordinates.plain(X.shape[1])
    reduced = LocalRows(X, rows.targets, plain, rows.per_row, rows.workers)
    return reduced, prior.take(subspace.like), subspace


def check_room(size: int) -> None:
    """Refuse a full covariance that memory can't hold."""
    needed = 8 * size**2 * (3 * HISTORY + 20)  # the history, and two evaluations
    what = f'The {size:,} x {size:,} matrices of family="full"'
    check_memory(what, needed, 'Use family="diagonal".')
