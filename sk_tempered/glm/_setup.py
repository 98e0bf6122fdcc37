"""From rows and settings to the parts of a model, ready for a solver."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import RandomStateLike
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import Rows, count_distinct
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._priors.choice import PriorChoice
from sk_tempered.glm._priors.plan import plan_coordinates, plan_intercept, plan_prior

_MAX_REPEATS = 50  # with this many times more rows than columns, enough are distinct
_FEW_ROWS = 5  # for each column. From twice as many on, far cells count as capped


class SGDSettings(NamedTuple):
    """The stochastic solver's part of the settings."""

    step_size: Any
    radius: float | None
    preconditioner: str | None
    batch_size: int | None
    random_state: RandomStateLike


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
    is_incremental: bool = False  # whether more batches may follow


class Setup(NamedTuple):
    """A likelihood and a prior at their starts, and the statistics that chose them."""

    likelihood: Likelihood
    prior: Prior
    coordinates: Coordinates
    columns: Columns
    target: Moments


def set_up(
    rows: Rows,
    likelihood: Likelihood,
    settings: Settings,
    previous: Setup | None = None,
    resume: bool = False,
) -> Setup:
    """Measure the rows and plan the model. With ``resume``, earlier rows count too.

    Going on from a ``previous`` fit keeps its hyperprior, and a softmax's rules.
    """
    earlier = previous if resume else None
    choice, centred = settings.prior, settings.fit_intercept
    with np.errstate(over="ignore", invalid="ignore"):
        columns = _measure(rows, choice, centred)
        n_rows = columns.n_distinct + (earlier.columns.n_distinct if earlier else 0)
        columns = _with_far_cells(columns, rows, choice, n_rows)
        target = Moments.of(rows.targets.y, rows.targets.weight)
    for name, sizes in (
        ("X", columns.moments.variance + columns.unit),
        ("y", target.variance),
    ):
        if not np.isfinite(sizes).all():
            raise ValueError(f"The squares of {name} overflow float64. Rescale it.")
    if earlier is not None:
        columns, target = columns + earlier.columns, target + earlier.target
    if previous is not None and likelihood.n_outputs > 1:
        likelihood = previous.likelihood
    likelihood = likelihood.planned(target, centred, choice.is_robust)
    if earlier is not None and np.less(*likelihood.bounds).any():
        low = np.minimum(likelihood.bounds[0], earlier.likelihood.bounds[0])
        likelihood = replace(likelihood, bounds=np.array([low, likelihood.bounds[1]]))
    coordinates = plan_coordinates(choice, columns, centred)
    unit = likelihood.predictor_unit
    intercept = plan_intercept(settings.intercept_scale, choice, target, unit)
    prior = plan_prior(
        choice,
        columns,
        coordinates,
        likelihood,
        settings.alpha,
        intercept,
        previous.prior if previous else None,
    )
    return Setup(likelihood, prior, coordinates, columns, target)


def _measure(rows: Rows, choice: PriorChoice, centred: bool) -> Columns:
    n_rows, weight = int((rows.targets.weight > 0).sum()), rows.targets.weight.sum()
    if not len(choice.std):
        if not centred:
            raise ValueError("X has no predictors, so fit_intercept must be True.")
        return Columns(Moments(weight, *np.empty((2, 0))), np.empty(0), n_rows)
    if not choice.is_robust:
        moments = rows.column_moments()
        return Columns(moments, moments.rms(centred), n_rows)
    if (
        not centred
        and choice.is_learned.any()
        and _has_own_intercept(rows.column_moments())
    ):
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


def _with_far_cells(
    columns: Columns, rows: Rows, choice: PriorChoice, n_rows: int
) -> Columns:
    """Let the cells beyond the caps count in the units, as the rows get few.

    Few rows can't overrule a prior under which each far cell decides its row's outcome.
    """
    share = min(2.0 - n_rows / (_FEW_ROWS * max(len(columns.unit), 1)), 1.0)
    if share <= 0 or columns.cap is None:
        return columns
    if not (has_tail := np.isfinite(columns.cap) & choice.is_learned).any():
        return columns
    whole, capped = rows.column_moments(), columns.moments
    squares = whole.variance + (whole.mean - capped.mean) ** 2
    unit = columns.unit.copy()
    unit[has_tail] *= (squares[has_tail] / capped.variance[has_tail]) ** (share / 2)
    return replace(columns, unit=unit)


def _has_own_intercept(moments: Moments) -> bool:
    is_constant = (moments.rms(centred=True) == 0) & (moments.mean != 0)
    return bool(is_constant.any() and not is_constant.all())
