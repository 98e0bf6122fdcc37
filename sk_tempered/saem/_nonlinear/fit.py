"""From a start to the maximum of the marginal likelihood."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sk_tempered._table import Table
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.saem._engine.result import SAEMResult
from sk_tempered.saem._engine.schedule import PowerDecay
from sk_tempered.saem._engine.solver import Settings, Solution, solve
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.importance import Conditional, sample_conditional
from sk_tempered.saem._nonlinear.information import Covariance, Information
from sk_tempered.saem._nonlinear.mixtures import N_STARTS, explore, sample_again
from sk_tempered.saem._nonlinear.model import MixedModel
from sk_tempered.saem._nonlinear.pilots import Mirror, Pilots
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.responses import Observed
from sk_tempered.saem._nonlinear.scores import (
    Scores,
    estimate_scores,
    linearised_scores,
)
from sk_tempered.saem._nonlinear.scoring import scoring_step
from sk_tempered.saem._nonlinear.structure import Population, Structure
from sk_tempered.saem._nonlinear.surface import Surface

GAIN = PowerDecay(start=0.5, hold=30)

_ROUGH_DRAWS, _BATCH_SIZE, _N_BATCHES = 256, 8, 12
_MAX_CLIMBS = 8
_MANY = 0.2  # a share of the subjects
_SLACK = 4  # times tol
_NEAR = 0.3  # to the maximum, in standard errors. Monte Carlo error explains as much


class Fit(NamedTuple):
    """The estimate, and what is known at it."""

    problem: Problem
    population: Population
    conditional: Conditional  # under the tempered likelihood
    untempered: Conditional
    information: Information  # of the linearised model
    covariance: Covariance  # of the coefficients, the free variances and the noise
    scores: Array  # each subject's, in those
    result: SAEMResult
    failure: str | None  # why the run has not converged
    mirror: Mirror | None


def automatic_chains(n_subjects: int) -> int:
    """Return enough chains for about 100 subjects in all. The scores need two."""
    return int(np.clip(math.ceil(100 / n_subjects), 2, 16))


def check_room(
    structure: Structure, table: Table, n_subjects: int, n_chains: int, n_starts: int
) -> None:
    """Refuse a fit whose arrays would not fit in memory."""
    n_rows, width = table.n_rows, table.header.width
    n_variances = len(structure.free[0])
    p, m, q = len(structure.names), len(structure.owners), len(structure.random)
    n_copies = max(n_chains, n_starts, _BATCH_SIZE, N_STARTS)
    by_row = n_copies * (p + 4) * (m + 1) + 6 * m * m + 2 * width
    by_subject = _n_draws(n_subjects, q) * (6 * q + 6) + 12 * m * m + 4 * n_variances**2
    check_memory(
        f"{n_rows:,} rows of {n_subjects:,} subjects with {m} coefficients",
        8.0 * (by_row * n_rows + by_subject * n_subjects),
        "Fit a sample of the subjects, drop the columns that the model doesn't use, or "
        "use fewer chains, starts or covariates.",
    )


def fit(
    curve: Curve,
    y: Observed,
    point: Array,
    alpha: float,
    n_starts: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Fit:
    """Choose among the starts, run SAEM to convergence, and integrate."""
    pilots = Pilots(curve, y, alpha, settings, rng)
    (model, early), mirror = pilots.choose(point, n_starts)
    problem = model.problem
    # Where a climb will finish the run anyway, SAEM need only come near.
    is_tame = problem.response.is_gaussian and early.is_uneven().mean() < _MANY
    tol = settings.tol if is_tame else _SLACK * settings.tol
    solution = solve(model, replace(settings, tol=tol), rng)
    averaged, rough, failure = _finish(model, solution, settings, rng)

    population = averaged.population
    n_draws = _n_draws(len(problem.subjects), len(population.factor))
    untempered = conditional = sample_again(problem, population, rough, n_draws, rng)
    if alpha != 1:
        plain, moments = replace(problem, alpha=1.0), (rough.mean(), rough.covariance())
        first = sample_conditional(plain, population, *moments, _ROUGH_DRAWS, rng)
        rough = explore(plain, population, first, rng)
        untempered = sample_again(plain, population, rough, n_draws, rng)
    means = conditional.mean()[None]
    tangent = model.jacobian(population, means)
    problem.response.check_fitted(y, tangent[0], population.noise)
    if problem.response.is_gaussian:
        information = model.linearised(population, means)
        matrix = block_diag(information.of_coefficients(), information.of_variances())
        scores = linearised_scores(information, means, *tangent)
    else:
        information = averaged
        matrix, scores = Surface(information, conditional).observed_information()
    return Fit(
        problem,
        population,
        conditional,
        untempered,
        information,
        Covariance.of(matrix),
        scores,
        solution.result,
        failure,
        mirror,
    )


def _finish(
    model: MixedModel, solution: Solution, settings: Settings, rng: np.random.Generator
) -> tuple[Information, Conditional, str | None]:
    """Check a run by importance sampling, and climb the rest of the way.

    Chains that stay in one of a subject's modes, or creep along a curved ridge, agree
    with wrong parameters, and so do ULA's. Returns the information at the end, a small
    sample there, and any failure to converge.
    """
    problem, population = model.problem, model.unpack(solution.result.parameters)
    first = model.conditional(population, _ROUGH_DRAWS, rng)
    sample = explore(problem, population, first, rng)
    information = model.linearised(population, sample.resample(_BATCH_SIZE, rng))
    if solution.step is None:  # the run is too short to judge
        return information, sample, " ".join(solution.failure or ())
    advice = "Raise max_iter or n_chains, or let fewer parameters vary by subject."
    if solution.chain_failure:
        if settings.step_size != "auto":
            advice = "Change step_size, or set it to 'auto'."
        return information, sample, f"{solution.chain_failure.problem} {advice}"

    # Where the linearised model is poor, a scoring step understates the distance.
    distance, near, is_falling = np.inf, max(_NEAR, settings.tol), False
    is_tame = problem.response.is_gaussian and sample.is_hard.mean() < _MANY
    if is_tame and solution.result.converged:
        distance = _distance(model, information, sample, rng)
    for attempt in range(_MAX_CLIMBS):
        # While each climb still gains much, what is left is not Monte Carlo error.
        if distance < (near / 2 if is_falling else near):
            break
        if attempt:
            sample = sample_again(problem, population, sample, _ROUGH_DRAWS, rng)
        population, left = Surface(information, sample).maximum(settings.tol)
        distance, is_falling = left, left < 0.7 * distance < np.inf
        matrices, shifts = information.transport(information.population, population)
        sample = sample._replace(draws=sample.draws @ matrices + shifts[:, None])
        information = model.linearised(population, sample.resample(_BATCH_SIZE, rng))
    if distance < near:
        return information, sample, None
    failure = (
        f"SAEM has not converged after {solution.result.n_iter} iterations: an "
        f"estimate may be {distance:.2g} standard errors from the maximum. {advice}"
    )
    return information, sample, failure


def _distance(
    model: MixedModel,
    information: Information,
    sample: Conditional,
    rng: np.random.Generator,
) -> float:
    """Return the longest move of a scoring step that owes nothing to the chains."""
    population, batches = information.population, []
    for u in np.split(sample.resample(_N_BATCHES * _BATCH_SIZE, rng), _N_BATCHES):
        slopes = model.jacobian(population, u)
        batches.append(estimate_scores(information, u, *slopes).total())
    scores = Scores(*(np.mean(part, axis=0) for part in zip(*batches, strict=True)))
    target, errors = scoring_step(information, scores, scores)
    move = target - model.problem.structure.flatten(population)
    return float(np.max(abs(move) / errors))


def _n_draws(n_subjects: int, n_effects: int) -> int:
    most = 10 if n_effects <= 3 else 11
    return 2 ** int(np.clip(18 - math.log2(n_subjects), 8, most) + 0.5)
