"""From rows and settings to a posterior: set the problem up, solve it, map it back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import DenseBlock
from sk_tempered.glm._data.columns import Columns, Moments
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import Rows
from sk_tempered.glm._elbo.objective import Objective, kappa
from sk_tempered.glm._elbo.quadratic import Quadratic
from sk_tempered.glm._engines.dense.minibatch import solve_sgd
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._engines.dense.search import Start, make_solver, search
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.families import FAMILIES, Family, Full
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._gaussian.subspace import Subspace, SubspaceCovariance
from sk_tempered.glm._inference.far_cells import overruled_columns
from sk_tempered.glm._inference.loo import leave_one_out
from sk_tempered.glm._inference.repeats import copies_among
from sk_tempered.glm._inference.sandwich import Sandwich, sandwich
from sk_tempered.glm._inference.serial import Echo
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._setup import Settings, Setup, check_room, reduce_wide, set_up
from sk_tempered.glm._tempering import AlphaSearch

_DEFAULT_NEWTON_STEPS = 2000


@record("glm.fit")
@dataclass(frozen=True)
class Fit:
    """What a fit leaves for predictions, for summaries and for the next fit."""

    likelihood: Likelihood
    prior: Prior
    family: str
    posterior: GaussianPosterior
    sites: Quadratic | None  # in any `subspace`; None if no fit can go on from this
    subspace: Subspace | None
    columns: Columns
    target: Moments
    robust: GaussianPosterior | None = None  # the posterior's mean with sandwich errors
    n_clusters: int | None = None
    dispersion: float | None = None
    is_concentrated: bool = False  # whether single clusters determine some effects
    n_rows: int = 0  # of positive weight, or 0 if that is unknown
    n_copies: int = 0  # of those, the ones that seem to be copies of another
    squared_weight: float = 0.0  # summed over them
    echo: Echo | None = None

    @property
    def coordinates(self) -> Coordinates:
        """Those of the prior and the posterior."""
        return self.posterior._coordinates


class Outcome(NamedTuple):
    """A fit, with what only the estimator's attributes keep."""

    fit: Fit
    solution: Solution
    loo_lpd: Array | None
    overruled: list[int]  # columns that a few far cells determine, against the rest


def fit_glm(
    rows: Rows,
    likelihood: Likelihood,
    settings: Settings,
    previous: Fit | None = None,
    resume: bool = False,
) -> Outcome:
    """Fit, starting from ``previous``. With ``resume``, its rows count as well."""
    earlier, family = previous if resume else None, FAMILIES[settings.family]
    setup = set_up(rows, likelihood, settings, _setup_of(earlier) if earlier else None)
    likelihood, prior, coordinates = setup[:3]
    per_row = family.entries_per_row(likelihood.n_outputs)
    rows, subspace = rows.with_coordinates(coordinates, per_row), None
    if family.is_dense and earlier is None:
        rows, prior, subspace = reduce_wide(rows, prior, likelihood.n_outputs)
    if family.is_dense:
        check_room(likelihood.n_outputs * rows.coordinates.width)
    summed = _sites_in(coordinates, earlier) if earlier else None
    objective = Objective(likelihood, prior, family, settings.alpha, rows, summed)

    origin = np.zeros((likelihood.n_outputs, rows.coordinates.width))
    origin[:, -1] = settings.fit_intercept * likelihood.baseline(rows.targets)
    warm = _warm_start(objective, previous, coordinates, subspace) if previous else None
    ascent = _ascent(settings, objective, coordinates.width)
    solution, scores = _solve(objective, ascent, origin, warm, settings)

    final = solution.evaluation
    prior = setup.prior.at(final.prior.parameters)
    frame = _Frame(final.point.mean, final.prior, coordinates, subspace)
    has_loo = likelihood.has_density and likelihood.n_outputs == 1
    loo_lpd = leave_one_out(final, rows) if has_loo else None
    weight = rows.targets.weight
    fit = Fit(
        final.likelihood,
        prior,
        settings.family,
        frame.posterior(family, final.covariance),
        final.sites,
        subspace,
        setup.columns,
        setup.target,
        n_clusters=rows.targets.n_clusters or None,
        n_rows=int(np.count_nonzero(weight)),
        squared_weight=float(weight @ weight),
        n_copies=copies_among(rows, final.point.mean, loo_lpd),
    )
    if scores is not None:
        fit = replace(
            fit,
            dispersion=scores.dispersion,
            is_concentrated=scores.is_concentrated,
            echo=scores.echo,
        )
        if earlier is None and scores.covariance is not None:
            fit = replace(fit, robust=frame.posterior(Full(), scores.covariance))
    if earlier is not None:
        fit = _with_earlier_findings(fit, earlier)
    overruled = (
        [] if subspace else overruled_columns(final, rows, setup.columns, coordinates)
    )
    return Outcome(fit, solution, loo_lpd, overruled)


def _with_earlier_findings(fit: Fit, earlier: Fit) -> Fit:
    """Pool the batches' counts and dispersions, and remember any clusters."""
    fit = replace(
        fit,
        n_clusters=earlier.n_clusters,
        n_rows=earlier.n_rows and earlier.n_rows + fit.n_rows,
        n_copies=earlier.n_copies + fit.n_copies,
        squared_weight=earlier.squared_weight + fit.squared_weight,
        echo=earlier.echo or fit.echo,
    )
    if fit.dispersion is None or earlier.dispersion is None:
        return fit
    share = earlier.columns.moments.weight / fit.columns.moments.weight
    return replace(
        fit, dispersion=share * earlier.dispersion + (1 - share) * fit.dispersion
    )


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


def _solve(
    objective: Objective,
    ascent: NaturalAscent,
    origin: Array,
    warm: Start | None,
    settings: Settings,
) -> tuple[Solution, Sandwich | None]:
    """Solve and measure the scores, again at each alpha that they suggest if asked."""
    assert objective.rows is not None
    rows, solver = objective.rows, make_solver(objective, ascent)
    alphas = AlphaSearch()
    while True:
        solution = search(solver, objective, Start(origin, objective.parameters), warm)
        if settings.sgd is not None:
            solution = solve_sgd(objective, solution.evaluation, origin, settings.sgd)
        final = solution.evaluation
        scores = sandwich(final, rows) if final.likelihood.has_density else None
        if scores is None or not settings.chooses_alpha:
            return solution, scores
        if (alpha := alphas.after(objective.alpha, scores.alpha)) is None:
            return solution, scores
        site = alpha / objective.alpha * final.point.site
        objective = replace(objective, alpha=alpha)
        warm = Start(final.point.mean, final.point.parameters, site)


def _setup_of(fit: Fit) -> Setup:
    return Setup(fit.likelihood, fit.prior, fit.coordinates, fit.columns, fit.target)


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


class _Frame(NamedTuple):
    """Makes posteriors for the user, around one mean in the solver's coordinates."""

    mean: Array
    prior: Prior
    coordinates: Coordinates
    subspace: Subspace | None

    def posterior(self, family: Family, matrix: Array) -> GaussianPosterior:
        covariance = family.covariance(matrix, self.mean.shape)
        if self.subspace is None:
            return GaussianPosterior(self.mean, covariance, self.coordinates)
        assert isinstance(covariance, DenseCovariance)
        outer = SubspaceCovariance(self.subspace, covariance, self.prior.std()[0] ** 2)
        return GaussianPosterior(self.subspace.lift(self.mean), outer, self.coordinates)
