"""From a start to the maximum of the marginal likelihood."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.validation import check_memory
from sk_tempered.saem._engine.result import SAEMResult
from sk_tempered.saem._engine.schedule import PowerDecay
from sk_tempered.saem._engine.solver import Settings, solve
from sk_tempered.saem._mcmc.kernels import Trouble
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.importance import Conditional, sample_conditional
from sk_tempered.saem._nonlinear.information import Information, Linearization
from sk_tempered.saem._nonlinear.pilots import Mirror, Pilots
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.scores import Scores, linearised_scores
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
    scores: Scores  # by subject, under that linearisation
    result: SAEMResult
    trouble: Trouble | None
    mirror: Mirror | None


def automatic_chains(n_subjects: int) -> int:
    """Return enough chains for about 100 subjects in all. The scores need two."""
    return int(np.clip(math.ceil(100 / n_subjects), 2, 16))


def check_room(
    structure: Structure, X: MatrixLike, n_subjects: int, n_chains: int, n_starts: int
) -> None:
    """Refuse a fit whose arrays would not fit in memory."""
    (n_rows, width), n_variances = X.shape, len(structure.free[0])
    p, m, q = len(structure.names), len(structure.owners), len(structure.random)
    n_copies = max(n_chains, n_starts, BATCH_SIZE)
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
    y: Array,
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
    untempered = conditional = model.conditional(population, n_draws, rng)
    if alpha != 1:
        moments = conditional.mean(), conditional.covariance()
        plain = replace(problem, alpha=1.0)
        untempered = sample_conditional(plain, population, *moments, n_draws, rng)
    means = conditional.mean()[None]
    tangent = model.jacobian(population, means)
    information = Information(problem, population, Linearization.of(*tangent))
    return Fit(
        problem,
        population,
        conditional,
        untempered,
        information,
        linearised_scores(information, means, *tangent),
        solution.result,
        find_trouble(solution, settings, model, conditional, information, rng),
        mirror,
    )


def _n_draws(n_subjects: int) -> int:
    return 2 ** int(np.clip(19 - math.log2(n_subjects), 8, 11) + 0.5)
