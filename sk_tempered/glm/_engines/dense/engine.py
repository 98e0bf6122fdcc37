"""The engine for models whose coefficients all fit in one family's matrices."""

from dataclasses import replace

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.glm._data.blocks import DenseBlock
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Rows
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._elbo.objective import Objective, kappa
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._engines.dense.affordable import affordable_family
from sk_tempered.glm._engines.dense.minibatch import solve_sgd
from sk_tempered.glm._engines.dense.newton import HISTORY, NaturalAscent, Solution
from sk_tempered.glm._engines.dense.search import Start, make_solver, search
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._gaussian.subspace import Subspace, SubspaceCovariance
from sk_tempered.glm._inference.loo import BlockSites
from sk_tempered.glm._inference.tempering import suggested_alpha
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._result import Fit, Result, RowSites
from sk_tempered.glm._setup import Settings, Setup

_DEFAULT_NEWTON_STEPS = 2000


class DenseEngine:
    """Starts from any ``previous`` fit. With ``resume``, its rows count as well."""

    _solution: Solution

    def __init__(
        self,
        rows: Rows,
        setup: Setup,
        settings: Settings,
        previous: Fit | None,
        resume: bool,
    ) -> None:
        likelihood, prior, coordinates = setup[:3]
        earlier, n_outputs = previous if resume else None, likelihood.n_outputs
        apart = None if earlier else _columns_apart(rows, prior)
        width = coordinates.width if apart is None else len(rows.targets.y) + len(apart)
        name = earlier.family if earlier else settings.family
        if name == "auto":
            final = coordinates.width if settings.is_incremental else width
            name = affordable_family(rows, n_outputs, final)
        family, subspace = FAMILIES[name], None
        rows = rows.with_coordinates(coordinates, family.entries_per_row(n_outputs))
        self._all_columns = rows
        if family.is_dense:
            _check_memory(n_outputs * width)
            if apart is not None:
                rows, prior, subspace = _in_own_span(rows, prior, apart)
        summed = _sites_in(coordinates, earlier) if earlier else None
        self._objective = Objective(
            likelihood, prior, family, settings.alpha, rows, summed
        )
        self._origin = np.zeros((n_outputs, rows.coordinates.width))
        self._origin[:, -1] = settings.fit_intercept * likelihood.baseline(rows.targets)
        self._warm = None
        if previous is not None and previous.family == name:
            self._warm = _warm_start(self._objective, previous, coordinates, subspace)
        ascent = _ascent(settings, self._objective, coordinates.width)
        self._solver = make_solver(self._objective, ascent, subspace is not None)
        self._rows, self._setup, self._settings = rows, setup, settings
        self._family, self._subspace = name, subspace

    def solve(self, alpha: float) -> None:
        """Fit at this power, going on from any earlier call."""
        if alpha != self._objective.alpha:
            mean, site, parameters = self._solution.evaluation.point
            self._warm = Start(mean, parameters, alpha / self._objective.alpha * site)
            self._objective = replace(self._objective, alpha=alpha)
        objective, origin = self._objective, self._origin
        cold = Start(origin, objective.parameters)
        self._solution = search(self._solver, objective, cold, self._warm)
        if self._settings.sgd is not None:
            pilot = self._solution.evaluation
            self._solution = solve_sgd(objective, pilot, origin, self._settings)

    def suggested_alpha(self) -> float:
        """Return the power at which q's average variance is the sampling variance."""
        return suggested_alpha(self._solution.evaluation, self._rows)

    def result(self) -> Result:
        """Return the last fit, in the set-up's coordinates."""
        solution, setup = self._solution, self._setup
        final = solution.evaluation
        fit = Fit(
            final.likelihood,
            setup.prior.at(final.prior.parameters),
            self._family,
            self._posterior(),
            setup.columns,
            setup.target,
            final.sites,
            self._subspace,
        )
        return Result(
            fit,
            self._all_columns,
            _row_sites(final, self._rows),
            final.elbo,
            solution.elbo_path,
            solution.n_iter,
            None if solution.converged else _advice(self._settings, solution),
        )

    def _posterior(self) -> GaussianPosterior:
        final, coordinates = self._solution.evaluation, self._setup.coordinates
        mean, subspace = final.point.mean, self._subspace
        covariance = final.family.covariance(final.covariance, mean.shape)
        if subspace is None:
            return GaussianPosterior(mean, covariance, coordinates)
        assert isinstance(covariance, DenseCovariance)
        outer = SubspaceCovariance(subspace, covariance, final.prior.std()[0] ** 2)
        return GaussianPosterior(subspace.lift(mean), outer, coordinates)


def _columns_apart(rows: Rows, prior: Prior) -> Array | None:
    """Return the other columns, if more than there are rows share one prior."""
    if not isinstance(rows, LocalRows) or rows.X.shape[1] <= rows.X.shape[0]:
        return None
    is_tied = prior.largest_tie(rows.X.shape[1])
    return np.flatnonzero(~is_tied) if is_tied.sum() > rows.X.shape[0] else None


def _in_own_span(
    rows: Rows, prior: Prior, apart: Array
) -> tuple[Rows, Prior, Subspace]:
    """Put the span of the rows in the place of all columns but those ``apart``."""
    assert isinstance(rows, LocalRows)
    block = rows.coordinates.block(rows.X)
    subspace = Subspace.spanning(block, apart)
    X = subspace.project(block)
    reduced = replace(rows, X=X, coordinates=Coordinates.plain(X.shape[1]))
    return reduced, prior.take(subspace.like), subspace


def _check_memory(size: int) -> None:
    needed = 8 * size**2 * (3 * HISTORY + 20)  # the history, and two evaluations
    what = f'The {size:,} x {size:,} matrices of family="full"'
    check_memory(what, needed, 'Use family="diagonal".')


def _ascent(settings: Settings, objective: Objective, width: int) -> NaturalAscent:
    """Set up the deterministic solver, which for ``"sgd"`` only finds a start."""
    if settings.sgd is not None:
        learns = (objective.bounds[0] < objective.bounds[1]).any()
        return NaturalAscent(_DEFAULT_NEWTON_STEPS, 1e-2 if learns else 2.0)
    # The tolerance is per coefficient. It widens with the pairs of classes, because
    # the last steps of a softmax fit are slow and hardly move its predictions.
    n_outputs = objective.likelihood.n_outputs
    n_pairs = min(max(n_outputs * (n_outputs - 1) // 2, 1), 50)
    tol = settings.tol * (n_outputs * width) ** 0.5 * n_pairs
    max_iter = settings.max_iter or _DEFAULT_NEWTON_STEPS
    return NaturalAscent(max_iter, tol, settings.verbose)


def _sites_in(coordinates: Coordinates, fit: Fit) -> Quadratic:
    """Return an earlier fit's rows in new coordinates."""
    assert fit.sites is not None
    sites = fit.sites if fit.subspace is None else fit.sites.lifted(fit.subspace)
    return sites.changed(FAMILIES[fit.family], fit.coordinates.change_to(coordinates))


def _warm_start(
    objective: Objective,
    previous: Fit,
    coordinates: Coordinates,
    subspace: Subspace | None,
) -> Start:
    """Return the previous optimum in new coordinates, as far as it carries over."""
    assert objective.rows is not None
    if added := coordinates.width - previous.coordinates.width:  # terms, at the end
        location, known = previous.posterior._location, previous.prior.parameters
        mean = np.insert(
            location, [len(previous.coordinates.unit)] * added, 0.0, axis=1
        )
        parameters = objective.parameters.copy()
        parameters[: len(known)] = known
        parameters[len(objective.prior.parameters) :] = previous.likelihood.parameters
        mean = mean if subspace is None else subspace.project(DenseBlock(mean))
        return Start(mean, parameters.clip(*objective.bounds))
    change = previous.coordinates.change_to(coordinates)
    mean = change.of_coefficients(previous.posterior._location)
    if subspace is not None:
        mean = subspace.project(DenseBlock(mean))
    old, new = previous.prior.parameters, objective.prior.parameters
    parameters = np.append(
        old if len(old) == len(new) else new, previous.likelihood.parameters
    )
    start = Start(mean, parameters.clip(*objective.bounds))
    if objective.summed or subspace or previous.subspace:
        return start
    assert previous.sites is not None
    sums = previous.sites.changed(objective.family, change).sums
    weight = objective.alpha * objective.rows.targets.weight.sum() / sums.weight
    return start._replace(site=sums.curvature * weight / kappa(previous.likelihood))


def _advice(settings: Settings, solution: Solution) -> str:
    gap = f"{solution.error:.2g} posterior sds from the optimum"
    if settings.sgd is not None:
        return (
            f"ended {gap} per parameter. Raise max_iter, batch_size or radius, change "
            'step_size, or use solver="newton".'
        )
    if solution.stalled:
        return (
            f"stalled {gap}: rounding errors hide the way up. Rescale X, for instance "
            "with StandardScaler, or drop duplicate columns."
        )
    return (
        f"reached max_iter={solution.n_iter} while {gap}. Raise max_iter or tol, or "
        "rescale X, for instance with StandardScaler."
    )


def _row_sites(fit: Evaluation, rows: Rows) -> RowSites | None:
    likelihood, family, mean = fit.likelihood, fit.family, fit.point.mean
    if not (isinstance(likelihood, ScalarLikelihood) and likelihood.has_density):
        return None
    product = None
    if family.is_dense:  # the exact product of the sites is one natural step away
        inverse = fit.inverse_curvature
        step = family.apply(inverse, fit.gradient.mean)
        product = step, family.covariance(inverse, mean.shape)
    of_block = BlockSites(likelihood, fit.objective.alpha, mean, fit.of_rows, product)
    return RowSites(*rows.map(of_block).T)
