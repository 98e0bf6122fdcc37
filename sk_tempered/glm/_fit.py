"""From rows and settings to a posterior: set the problem up, solve it, map it back."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._validation import check_memory
from sk_tempered.glm._blocks import Coordinates
from sk_tempered.glm._covariance import DenseCovariance
from sk_tempered.glm._families import FAMILIES
from sk_tempered.glm._likelihoods import Likelihood, Normal
from sk_tempered.glm._minibatch import solve_sgd
from sk_tempered.glm._newton import HISTORY, Solution
from sk_tempered.glm._objective import Evaluation, Objective
from sk_tempered.glm._posterior import GaussianPosterior
from sk_tempered.glm._refine import pays_to_refine
from sk_tempered.glm._resume import carried_memory, warm_start
from sk_tempered.glm._rows import LocalRows, Moments, Rows, Targets
from sk_tempered.glm._scales import plan_scales
from sk_tempered.glm._search import climber, search, start_from_subset
from sk_tempered.glm._settings import Settings
from sk_tempered.glm._subspace import Subspace, SubspaceCovariance
from sk_tempered.glm._sums import Memory


@dataclass(frozen=True)
class State:
    """What a fit leaves for predictions and for the next fit."""

    likelihood: Likelihood
    family: str
    posterior: GaussianPosterior
    log_scales: Array
    memory: Memory  # in the coordinates of `subspace`, if there is one
    subspace: Subspace | None
    columns: Moments
    target: Moments | None


def fit_glm(
    rows: Rows,
    targets: Targets,
    likelihood: Likelihood,
    settings: Settings,
    previous: State | None = None,
    resume: bool = False,
) -> tuple[State, Solution]:
    """Fit, starting from ``previous``. With ``resume``, its rows count as well."""
    earlier = previous if resume else None
    columns, target = _moments(rows, targets, likelihood, earlier)
    centred = settings.fit_intercept  # an intercept is measured at the column means
    coordinates = Coordinates(columns.mean * centred, centred)
    rows, subspace = _working_rows(rows, coordinates, likelihood, settings, earlier)
    scales = plan_scales(settings, columns, target)
    objective = Objective(
        rows,
        likelihood,
        FAMILIES[settings.family],
        settings.alpha,
        scales.intercept,
        scales.bounds,
        None if earlier is None else carried_memory(earlier, coordinates),
        refines=settings.family == "full"
        and earlier is None
        and pays_to_refine(likelihood, len(targets.y), len(columns.mean)),
    )

    origin = np.zeros((likelihood.n_outputs, rows.coordinates.width))
    origin[:, -1] = settings.fit_intercept * likelihood.baseline(targets)
    if previous is None:
        warm = start_from_subset(objective, targets, origin, scales.start)
    else:
        warm = warm_start(objective, previous, coordinates, subspace, targets)
    climb = climber(settings, objective, coordinates.width)
    solution = search(climb, objective, scales, origin, warm)
    if settings.solver == "sgd":
        solution = solve_sgd(solution.evaluation, origin, settings)

    final = solution.evaluation
    state = State(
        likelihood,
        settings.family,
        _posterior(final, coordinates, subspace),
        final.point.log_scales.copy(),
        Memory.of(final.sums, final.point.mean.copy(), final.covariance),
        subspace,
        columns,
        target,
    )
    return state, solution


def _moments(
    rows: Rows, targets: Targets, likelihood: Likelihood, earlier: State | None
) -> tuple[Moments, Moments | None]:
    with np.errstate(over="ignore", invalid="ignore"):
        columns, target = rows.column_moments(), None
        if isinstance(likelihood, Normal):
            mean = np.average(targets.y, weights=targets.weight)
            variance = np.average((targets.y - mean) ** 2, weights=targets.weight)
            target = Moments(columns.weight, mean, variance)
    for name, moments in ("X", columns), ("y", target):
        if moments is not None and not np.isfinite(moments.variance).all():
            raise ValueError(f"The squares of {name} overflow float64. Rescale it.")
    if earlier is not None:
        columns += earlier.columns
        if target is not None and earlier.target is not None:
            target += earlier.target
    return columns, target


def _working_rows(
    rows: Rows,
    coordinates: Coordinates,
    likelihood: Likelihood,
    settings: Settings,
    earlier: State | None,
) -> tuple[Rows, Subspace | None]:
    """Centre the rows and, if they are wide, move them into their own span."""
    n_outputs = likelihood.n_outputs
    if settings.family != "full":
        return rows.located(coordinates, n_outputs), None
    if earlier or not isinstance(rows, LocalRows) or rows.X.shape[0] >= rows.X.shape[1]:
        _check_room(n_outputs * coordinates.width)
        return rows.located(coordinates, n_outputs), None
    _check_room(n_outputs * rows.X.shape[0])
    block = coordinates.block(rows.X)
    subspace = Subspace.spanning(block, coordinates.has_intercept)
    reduced = LocalRows.of(subspace.project(block), rows.targets)
    return reduced.located(reduced.coordinates, n_outputs), subspace


def _check_room(size: int) -> None:
    needed = 8 * size**2 * (3 * HISTORY + 20)  # the history, and two evaluations
    what = f'The {size:,} x {size:,} matrices of family="full"'
    check_memory(what, needed, 'Use family="diagonal".')


def _posterior(
    final: Evaluation, coordinates: Coordinates, subspace: Subspace | None
) -> GaussianPosterior:
    mean, spread = final.point.mean.copy(), final.spread
    if subspace is not None:
        assert isinstance(spread, DenseCovariance)
        prior_variance = float(np.exp(2.0 * final.point.log_scales[0]))
        outer = SubspaceCovariance(subspace, spread, prior_variance)
        return GaussianPosterior(subspace.lift(mean), outer, coordinates)
    return GaussianPosterior(mean, spread, coordinates)
