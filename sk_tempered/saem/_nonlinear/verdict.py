"""Whether a run has reached the maximum, by two independent tests."""

import numpy as np

from sk_tempered.saem._engine.solver import Settings, Solution
from sk_tempered.saem._mcmc.kernels import Trouble
from sk_tempered.saem._nonlinear.importance import Conditional
from sk_tempered.saem._nonlinear.information import Information
from sk_tempered.saem._nonlinear.model import MixedModel
from sk_tempered.saem._nonlinear.scores import Scores, estimate_scores
from sk_tempered.saem._nonlinear.scoring import scoring_step

#: Draws of a subject in each of the batches of the second test.
BATCH_SIZE = 8

_N_BATCHES = 12
_MAX_BY_CHAINS, _MAX_BY_IMPORTANCE = 0.3, 0.5  # distances, in standard errors


def find_trouble(
    solution: Solution,
    settings: Settings,
    model: MixedModel,
    conditional: Conditional,
    information: Information,
    rng: np.random.Generator,
) -> Trouble | None:
    """Return why the run has not converged, with advice in the estimator's terms."""
    result, step = solution.result, solution.step
    if step is None:  # the run is too short to judge
        return solution.trouble
    advice = "Raise max_iter or n_chains, or let fewer parameters vary by subject."
    if solution.chain_trouble:
        if settings.step_size != "auto":
            advice = "Change step_size, or set it to 'auto'."
        return Trouble(solution.chain_trouble.problem, advice)
    by_chains = np.max((abs(step.move) + step.error) / model.errors)
    by_importance = _distance(model, conditional, information, rng)
    if (
        result.converged
        and by_chains < max(_MAX_BY_CHAINS, settings.tol)
        and by_importance < max(_MAX_BY_IMPORTANCE, settings.tol)
    ):
        return None
    if settings.kernel == "ula":
        advice = f"ULA's bias may be the cause: try kernel='mala'. {advice}"
    return Trouble(
        f"SAEM has not converged after {result.n_iter} iterations: an estimate may be "
        f"{max(by_chains, by_importance):.2g} standard errors from the maximum.",
        advice,
    )


def _distance(
    model: MixedModel,
    conditional: Conditional,
    information: Information,
    rng: np.random.Generator,
) -> float:
    """Return the longest move of a scoring step that owes nothing to the chains.

    Chains that creep along a curved ridge agree with any parameters, and ULA's agree
    with biased ones.
    """
    population, batches = information.population, []
    for _ in range(_N_BATCHES):
        u = conditional.resample(BATCH_SIZE, rng)
        slopes = model.jacobian(population, u)
        batches.append(estimate_scores(model.information, u, *slopes).total())
    scores = Scores(*(np.mean(part, axis=0) for part in zip(*batches, strict=True)))
    target, errors = scoring_step(information, scores, scores)
    move = target - model.problem.structure.flatten(population)
    return float(np.max(abs(move) / errors))
