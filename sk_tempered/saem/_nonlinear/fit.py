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
from sk_tempered.saem._engine.solver import Settings, solve
from sk_tempered.saem._mcmc.kernels import Trouble
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.importance import Conditional, sample_conditional
from sk_tempered.saem._nonlinear.information import Covariance, Information, Linearization
from sk_tempered.saem._nonlinear.mixtures import N_STARTS, refine
from sk_tempered.saem._nonlinear.observed import observed_information
from sk_tempered.saem._nonlinear.pilots import Mirror, Pilots
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.responses import Observed
from sk_tempered.saem._nonlinear.scores import linearised_scores
from sk_tempered.saem._nonlinear.structure import Population, Structure
from sk_tempered.saem._nonlinear.verdict import BATCH_SIZE, find_trouble

GAIN = PowerDecay(start=0.5, hold=30)


class Fit(NamedTuple):
    """The estimate, and what is known at it."""

    problem: Problem
    population: Population
    conditional: Conditional  # under the tempered likelihood
    untempered: Conditional
    information: Information  # linearised at each subject's conditional mean
    covariance: Covariance  # of the coefficients, the free variances and the noise
    scores: Array  # each subject's, in those
    result: SAEMResult
    trouble: Trouble | None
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
    n_copies = max(n_chains, n_starts, BATCH_SIZE, N_STARTS)
    by_row = n_copies * (p + 4) * (m + 1) + 6 * m * m + 2 * width
    by_subject = _n_draws(n_subjects) * (6 * q + 6) + 12 * m * m + 4 * n_variances**2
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
    model, mirror = Pilots(curve, y, alpha, settings, rng).choose(point, n_starts)
    solution = solve(model, settings, rng)
    problem, population = model.problem, model.unpack(solution.result.parameters)
    n_draws = _n_draws(len(problem.subjects))
    first = model.conditional(population, n_draws, rng)
    untempered = conditional = refine(problem, population, first, rng)
    if alpha != 1:
        moments = conditional.mean(), conditional.covariance()
        plain = replace(problem, alpha=1.0)
        first = sample_conditional(plain, population, *moments, n_draws, rng)
        untempered = refine(plain, population, first, rng)
    means = conditional.mean()[None]
    tangent = model.jacobian(population, means)
    problem.response.check_fitted(y, tangent[0], population.noise)
    linearization = Linearization.of(problem, population, *tangent)
    information = Information(problem, population, linearization)
    if problem.response.is_gaussian:
        matrix = block_diag(information.of_coefficients(), information.of_variances())
        scores = linearised_scores(information, means, *tangent)
    else:
        matrix, scores = observed_information(model.information, conditional)
    return Fit(
        problem,
        population,
        conditional,
        untempered,
        information,
        Covariance.of(matrix),
        scores,
        solution.result,
        find_trouble(solution, settings, model, conditional, information, rng),
        mirror,
    )


def _n_draws(n_subjects: int) -> int:
    return 2 ** int(np.clip(19 - math.log2(n_subjects), 8, 11) + 0.5)
