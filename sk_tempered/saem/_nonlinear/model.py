"""A nonlinear mixed model on the SAEM engine.

The latent variables are each subject's standardised effects ``u``. No parameter then
has a sufficient statistic: the local statistic is where a step of Fisher scoring leads,
and the M-step reads off its running average.
"""

from typing import Any

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._engine.chain import Chain
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import Named
from sk_tempered.saem._engine.numpy_chain import NumpyChain
from sk_tempered.saem._nonlinear.importance import Conditional, sample_conditional
from sk_tempered.saem._nonlinear.information import Information, Linearization
from sk_tempered.saem._nonlinear.problem import Problem
from sk_tempered.saem._nonlinear.scores import Scores, estimate_scores
from sk_tempered.saem._nonlinear.scoring import scoring_step
from sk_tempered.saem._nonlinear.structure import Population

# At equilibrium a chain is this far below another's log-density about once in 1e8.
_LOST = 20.0


class MixedModel(LatentModel):
    """The model, with a linearisation that follows the chains.

    Its methods take all chains at once, as draws of shape (n_chains, n_subjects, q).
    """

    def __init__(self, problem: Problem, population: Population, draws: Array) -> None:
        self.problem, self.population, self.draws = problem, population, draws
        tangents = self.jacobian(population, draws)
        self.linearization = Linearization.of(problem, population, *tangents)
        self.n_updates = 0

    def initial_state(self, rng: np.random.Generator) -> tuple[Array, Named]:
        return self.draws, {"theta": self.problem.structure.flatten(self.population)}

    def log_density(self, latent: Array, parameters: Named) -> tuple[Array, Array]:
        problem, population = self.problem, self.unpack(parameters)
        tangents = problem.tangents(population, latent)
        return problem.log_joint(population, latent, *tangents)

    def preconditioner(self, parameters: Named) -> Array:
        return self.information.conditional

    def statistics(self, latent: Array) -> Named:
        return {}

    def local_statistics(self, latent: Array, parameters: Named) -> Named:
        population = self.unpack(parameters)
        curves, jacobian = self.jacobian(population, latent)
        scores = estimate_scores(self.information, latent, curves, jacobian).total()
        # What shapes the step forgets ever more slowly, or it would bias the scores.
        self.n_updates += 1
        weight = 4 / (4 + self.n_updates)
        pairs = zip(self.steady if self.n_updates > 1 else scores, scores, strict=True)
        self.steady: Scores = Scores(*(s + weight * (new - s) for s, new in pairs))
        target, self.errors = scoring_step(self.information, scores, self.steady)
        latest = Linearization.of(self.problem, population, curves, jacobian)
        self.linearization = self.linearization.toward(latest, weight)
        return {"theta": target}

    def maximize(self, statistics: Named) -> Named:
        return statistics

    def unpack(self, parameters: Named) -> Population:
        """Return the engine's parameters as a population."""
        return self.problem.structure.unflatten(parameters["theta"])

    def move_to(self, population: Population, draws: Array) -> Array:
        """Adopt new parameters, and return draws that suit them."""
        old, self.population = self.population, population
        self.information = Information(self.problem, population, self.linearization)
        matrices, shifts = self.information.transport(old, population)
        return np.einsum("cia,iaq->ciq", draws, matrices) + shifts

    def jacobian(self, population: Population, draws: Array) -> tuple[Array, Array]:
        """Return the curves and their slopes in the coefficients, all finite."""
        curve, phi = self.problem.curve, self.problem.phi(population, draws)
        curves, jacobian = curve.jacobian(phi, self.problem.steps)
        curve.require_finite(phi, curves + jacobian.sum(axis=0))
        return curves, jacobian

    def conditional(
        self, population: Population, n_draws: int, rng: np.random.Generator
    ) -> Conditional:
        """Move to these parameters, and draw an importance sample around the chains."""
        self.draws = draws = self.move_to(population, self.draws)
        mean = draws.mean(axis=0)
        scatter = np.einsum("cia,cib->iab", draws - mean, draws - mean) / len(draws)
        spread = self.information.conditional + scatter / 2
        return sample_conditional(self.problem, population, mean, spread, n_draws, rng)

    def linearised(self, population: Population, draws: Array) -> Information:
        """Return the information at these parameters, averaged over these draws."""
        tangents = self.jacobian(population, draws)
        linearization = Linearization.of(self.problem, population, *tangents)
        return Information(self.problem, population, linearization)

    def _start_chain(self, latent: Any, kernel: str, rng: np.random.Generator) -> Chain:
        return _Chains(self, latent, kernel, rng)

    def _units(self, parameters: Array) -> Array:
        return self.errors


class _Chains(NumpyChain):
    """All chains in one call of the curve."""

    model: MixedModel

    @property
    def latent(self) -> Array:
        """The sum of the first chain's own moves, by which its mixing is judged.

        The draws also move with the parameters, even if the chain is stuck.
        """
        return self.travel

    def replicate(self, n_chains: int | str, parameters: Named) -> None:
        self.draws = self.model.draws
        self.travel = np.zeros_like(self.draws[0])

    def _transition(self, step: float | None) -> Array:
        before = self.draws[0]
        acceptance = super()._transition(step)
        self.travel = self.travel + (self.draws[0] - before)
        return acceptance

    def _evaluate(self, draws: Array) -> tuple[Array, Array]:
        return self.model.log_density(draws, self.parameters)

    def _statistics(self, visited: list[Array]) -> Named:
        self.model.draws = self.draws
        return self.model.local_statistics(self.draws, self.parameters)

    def _evaluate_start(self) -> tuple[Array, Array]:
        """Restart any chain that is lost from the best of its subject's."""
        value, gradient = self._evaluate(self.draws)
        value[~np.isfinite(value + gradient.sum(axis=2))] = -np.inf
        best = value.argmax(axis=0), np.arange(value.shape[1])
        if np.isinf(value[best]).any():
            self.model.jacobian(self.model.population, self.draws)  # names the cause
        if (lost := value < value[best] - _LOST).any():
            self.draws = np.where(lost[..., None], self.draws[best], self.draws)
            gradient = np.where(lost[..., None], gradient[best], gradient)
            value = np.where(lost, value[best], value)
        return value, gradient

    def _retarget(self, parameters: Named) -> None:
        self.draws = self.model.move_to(self.model.unpack(parameters), self.draws)
        super()._retarget(parameters)
