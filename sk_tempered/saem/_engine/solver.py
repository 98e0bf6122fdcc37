"""The SAEM iteration, and the verdict on a finished run."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.validation import check_count, check_option, check_positive
from sk_tempered.saem._engine.chain import Chain, OutsideDomainError, Sweep
from sk_tempered.saem._engine.convergence import (
    MIN_ITERATIONS,
    EMStep,
    MixingMonitor,
    SecondHalf,
)
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import MStep, Named
from sk_tempered.saem._engine.numpy_chain import NumpyChain
from sk_tempered.saem._engine.result import Recorder, SAEMResult
from sk_tempered.saem._engine.schedule import Schedule, gain_at, step_at
from sk_tempered.saem._mcmc.kernels import KERNELS, ConvergenceFailure, low_acceptance


@dataclass(frozen=True)
class Settings:
    """The arguments of ``run_saem``, checked."""

    kernel: str
    step_size: Schedule | str
    gain: Schedule | str
    max_iter: int
    burn_in: int
    n_transitions: int
    n_chains: int | str
    tol: float
    verbose: int

    def __post_init__(self) -> None:
        check_option("kernel", self.kernel, KERNELS)
        check_count("max_iter", self.max_iter)
        check_count("burn_in", self.burn_in, minimum=0)
        check_count("n_transitions", self.n_transitions)
        check_count("n_chains", self.n_chains, also=["auto"])
        check_positive("tol", self.tol, zero=True)


class Solution(NamedTuple):
    """A finished run, and why it has not converged, if it hasn't."""

    result: SAEMResult
    chain: Chain
    step: EMStep | None  # EM's next move, unless the run is too short to tell
    chain_failure: ConvergenceFailure | None
    failure: (
        ConvergenceFailure | None
    )  # the chain's, or else that the parameters still move


def solve(model: LatentModel, settings: Settings, rng: np.random.Generator) -> Solution:
    """Run SAEM. Whether to warn is left to the caller."""
    latent, parameters = model.initial_state(rng)
    chain = model._start_chain(latent, settings.kernel, rng)
    if isinstance(chain, NumpyChain):
        chain.replicate(settings.n_chains, parameters)
    for done in range(0, settings.burn_in, settings.n_transitions):
        count = min(settings.n_transitions, settings.burn_in - done)
        chain.sweep(parameters, step_at(settings.step_size, 1), count)

    run = _Run(model, chain, parameters, settings)
    for _ in iterations(settings.max_iter, "SAEM", settings.verbose):
        run.iterate()
        if run.can_stop():
            break
    return run.finish()


class _Run:
    """The running statistics ``s``, and the records that judge them."""

    # The first iteration makes these, once it has shown what the statistics are.
    m_step: MStep
    statistics: Array
    window: SecondHalf
    recorder: Recorder

    def __init__(
        self, model: LatentModel, chain: Chain, parameters: Named, settings: Settings
    ) -> None:
        self.model, self.chain, self.settings = model, chain, settings
        self.parameters, self.k = parameters, 0
        self.mixing = MixingMonitor(chain.latent)
        self.acceptance: list[float] = []

    def iterate(self) -> None:
        """Take ``s += gain (S - s)``, and then the M-step."""
        self.k += 1
        self.last = sweep = self._sweep()
        if self.k == 1:
            self._begin(sweep.statistics)
        innovation = self.m_step.statistics.flatten(sweep.statistics) - self.statistics
        self.previous = self.statistics, self.parameters
        gain = gain_at(self.settings.gain, self.k)
        self.statistics = self.statistics + gain * innovation
        estimate = self.m_step(self.statistics)
        self.parameters = self.m_step.parameters.unflatten(estimate)

        self.window.add(self.statistics, innovation)
        self.recorder.add(
            self.k, estimate, sweep.log_joint, sweep.acceptance, sweep.step_size
        )
        self.mixing.add(self.chain.latent)
        self.acceptance.append(sweep.acceptance)

    def can_stop(self) -> bool:
        """Tell whether EM's next move is known to be within the tolerance."""
        if not (self.settings.tol and self.window.is_due()):
            return False
        if self.mixing.has_low_ess() or self.mixing.n_frozen():
            return False
        step = self.window.em_step(self.m_step)
        return step.is_within(self.settings.tol * self.model._units(step.parameters))

    def finish(self) -> Solution:
        """Judge the run, and average its second half."""
        step = self.window.em_step(self.m_step) if self.k >= MIN_ITERATIONS else None
        failure = chain_failure = self._chain_failure()
        if failure is None and step is not None:
            failure = self._remaining_move(step)
        result = self._result(converged=failure is None)
        return Solution(result, self.chain, step, chain_failure, failure)

    def _result(self, converged: bool) -> SAEMResult:
        statistics = self.window.statistics()
        return SAEMResult(
            parameters=self.m_step.parameters.unflatten(self.m_step(statistics)),
            statistics=self.m_step.statistics.unflatten(statistics),
            converged=converged,
            n_iter=self.k,
            n_steps=self.settings.burn_in + self.k * self.settings.n_transitions,
            acceptance_rate=self._acceptance_rate(),
            step_size=self.last.step_size,
            latent=self.chain.latent,
            trace=self.recorder.trace(),
        )

    def _begin(self, statistics: Named) -> None:
        self.m_step = MStep(self.model.maximize, self.parameters, statistics)
        self.statistics = self.m_step.statistics.flatten(statistics)
        self.window = SecondHalf(self.settings.max_iter, len(self.statistics))
        self.recorder = Recorder(self.m_step.parameters, self.settings.max_iter)

    def _sweep(self) -> Sweep:
        step = step_at(self.settings.step_size, self.k)
        try:
            return self.chain.sweep(self.parameters, step, self.settings.n_transitions)
        except OutsideDomainError:
            # A variance on its way to a true zero can be rounded to zero or below it.
            # The first M-step is not excused: there the model itself is at fault.
            if self.k <= 2:
                raise
        self.statistics, self.parameters = self.previous
        return self.chain.sweep(self.parameters, step, self.settings.n_transitions)

    def _acceptance_rate(self) -> float:
        return fmean(self.acceptance[self.k // 2 :])

    def _chain_failure(self) -> ConvergenceFailure | None:
        tuned = step_at(self.settings.step_size, self.k) is None
        rate, step = self._acceptance_rate(), self.last.step_size
        stuck = low_acceptance(rate, step, tuned=tuned)
        if stuck and self.settings.kernel == "mala":
            return stuck
        if self.k < MIN_ITERATIONS:
            return ConvergenceFailure(
                f"SAEM can't confirm convergence in fewer than {MIN_ITERATIONS} "
                f"iterations, and max_iter={self.k}.",
                "Raise max_iter.",
            )
        if self.mixing.has_low_ess():
            return ConvergenceFailure(
                f"SAEM's chain has hardly mixed in max_iter={self.k} iterations.",
                f"Raise {'' if tuned else 'step_size, '}n_transitions or max_iter, or "
                "change the preconditioner.",
            )
        if frozen := self.mixing.n_frozen():
            return ConvergenceFailure(
                f"SAEM's chain is stuck in {frozen} of its {self.chain.latent.size} "
                "latent variables, which stood still for the second half of the run.",
                "Change the preconditioner or the start."
                if tuned
                else "Lower step_size, or set it to 'auto'.",
            )
        return None

    def _remaining_move(self, step: EMStep) -> ConvergenceFailure | None:
        tol = self.settings.tol
        moving = step.excess(tol * self.model._units(step.parameters)) > 0
        if not moving.any():
            return None
        name = self.m_step.parameters.name_at(int(moving.argmax()))
        return ConvergenceFailure(
            f"SAEM has not converged after max_iter={self.k} iterations: EM would "
            f"still move {name!r} by more than tol={tol:g}.",
            "Raise max_iter."
            if gain_at(self.settings.gain, self.k) == 1
            else "Raise max_iter, or make the gain larger or decay more slowly.",
        )
