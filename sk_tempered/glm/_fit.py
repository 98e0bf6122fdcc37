"""From rows and settings to a posterior: set the problem up, solve it, map it back."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._validation import check_memory, make_generator
from sk_tempered.glm._blocks import Coordinates, DenseBlock
from sk_tempered.glm._covariance import DenseCovariance
from sk_tempered.glm._families import FAMILIES
from sk_tempered.glm._likelihoods import Likelihood, Normal
from sk_tempered.glm._minibatch import solve_sgd
from sk_tempered.glm._newton import HISTORY, Solution, solve_newton
from sk_tempered.glm._objective import Evaluation, Objective, Point
from sk_tempered.glm._posterior import GaussianPosterior
from sk_tempered.glm._refine import pays_to_refine
from sk_tempered.glm._rows import LocalRows, Moments, Rows, Targets
from sk_tempered.glm._scales import plan_intercept_scale, plan_scales
from sk_tempered.glm._search import Climb, search, start_at, start_from_subset
from sk_tempered.glm._sgd import DEFAULT_STEPS, StepRule
from sk_tempered.glm._subspace import Subspace, SubspaceCovariance
from sk_tempered.glm._sums import Memory, recentre

_DEFAULT_NEWTON_STEPS = 2000


class Settings(NamedTuple):
    """An estimator's checked parameters."""

    alpha: float
    family: str
    prior_scale: Any
    intercept_scale: Any
    fit_intercept: bool
    solver: str
    step_rule: StepRule
    batch_size: int | None
    max_iter: int | None
    tol: float
    random_state: RandomStateLike
    verbose: int
    noise_variance: Any = 1.0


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
    family = FAMILIES[settings.family]
    earlier = previous if resume else None
    columns, target = _moments(rows, targets, likelihood, earlier)
    centred = settings.fit_intercept  # an intercept is measured at the column means
    coordinates = Coordinates(columns.mean * centred, centred)
    rows, subspace = _working_rows(rows, coordinates, likelihood, settings, earlier)
    scales = plan_scales(
        settings.prior_scale,
        settings.noise_variance,
        columns,
        target,
        settings.alpha,
        centred,
    )
    intercept_scale = plan_intercept_scale(settings.intercept_scale, target)
    objective = Objective(
        rows,
        likelihood,
        family,
        settings.alpha,
        intercept_scale if settings.fit_intercept else None,
        scales.bounds,
        None if earlier is None else _carried_memory(earlier, coordinates),
        refines=settings.family == "full"
        and earlier is None
        and pays_to_refine(likelihood, len(targets.y), len(columns.mean)),
    )
    origin = np.zeros((likelihood.n_outputs, rows.coordinates.width))
    origin[:, -1] = settings.fit_intercept * likelihood.baseline(targets)
    if previous is None:
        warm = start_from_subset(objective, targets, origin, scales.start)
    else:
        warm = _warm_start(objective, previous, coordinates, subspace, targets)
    climb = _climber(settings, objective, coordinates.width)
    solution = search(climb, objective, scales, origin, warm)
    if settings.solver == "sgd":
        solution = solve_sgd(
            solution.evaluation,
            origin,
            settings.step_rule,
            settings.batch_size,
            settings.max_iter or DEFAULT_STEPS,
            make_generator(settings.random_state),
            settings.verbose,
        )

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


def _carried_memory(earlier: State, coordinates: Coordinates) -> Memory:
    memory = earlier.memory
    if earlier.subspace is not None:
        memory = memory.lifted(earlier.subspace)
    if coordinates.has_intercept:
        shift = coordinates.centre - earlier.posterior._coordinates.centre
        memory = memory.recentred(FAMILIES[earlier.family], shift)
    return memory


def _warm_start(
    objective: Objective,
    previous: State,
    coordinates: Coordinates,
    subspace: Subspace | None,
    targets: Targets,
) -> Point:
    mean, sums = previous.posterior._location, previous.memory.sums
    if coordinates.has_intercept:
        mean = recentre(
            mean, coordinates.centre - previous.posterior._coordinates.centre
        )
    if subspace is not None:
        mean = subspace.project(DenseBlock(mean))
    log_scales = previous.log_scales.clip(*objective.bounds)
    if objective.memory or subspace or previous.subspace:
        return start_at(objective, mean, log_scales)
    site = sums.curvature * (objective.alpha * targets.weight.sum() / sums.weight)
    return Point(mean, site, log_scales)


def _climber(settings: Settings, objective: Objective, width: int) -> Climb:
    """Set up the deterministic solver, which for ``"sgd"`` only finds a start."""
    if settings.solver == "sgd":
        learns_scales = (objective.bounds[0] < objective.bounds[1]).any()
        tol = 1e-2 if learns_scales else 2.0
        return partial(solve_newton, max_iter=_DEFAULT_NEWTON_STEPS, tol=tol)
    # The tolerance is per coefficient. It widens with the pairs of classes, as the
    # softmax bound's own error does.
    n_outputs = objective.likelihood.n_outputs
    n_pairs = min(max(n_outputs * (n_outputs - 1) // 2, 1), 50)
    tol = settings.tol * (n_outputs * width) ** 0.5 * n_pairs
    max_iter = settings.max_iter or _DEFAULT_NEWTON_STEPS
    return partial(solve_newton, max_iter=max_iter, tol=tol, verbose=settings.verbose)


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
