"""The two Langevin kernels: tuning their steps, and reporting one that is too long."""

from typing import Any, NamedTuple

import numpy as np

from sk_tempered._utils.warnings import warn_unconverged

KERNELS = ("ula", "mala")


class ConvergenceFailure(NamedTuple):
    """Why a run is not to be trusted, and what to change."""

    problem: str
    advice: str

    def warn(self) -> None:
        warn_unconverged(f"{self.problem} {self.advice}")


def divergence_error(step: float, suggestion: float) -> ValueError:
    """Return the error for an unadjusted chain whose step is too long."""
    return ValueError(
        f"ULA diverges at step_size={step:.3g}. Try step_size={suggestion:.1g} or "
        "kernel='mala'."
    )


def low_acceptance(
    acceptance: float, step: float, *, tuned: bool
) -> ConvergenceFailure | None:
    """Report a MALA chain that accepts next to nothing."""
    if acceptance >= 0.05:
        return None
    return ConvergenceFailure(
        f"MALA accepted {acceptance:.1%} of its proposals at step_size={step:.3g}, "
        "so the chain hardly moved.",
        "Raise burn_in, to give the step more time to adapt."
        if tuned
        else "Lower step_size, or set it to 'auto'.",
    )


def warn_if_stuck(acceptance: float, step: float, *, tuned: bool = False) -> bool:
    """Warn, and return True, if MALA accepts next to nothing."""
    if failure := low_acceptance(acceptance, step, tuned=tuned):
        failure.warn()
    return failure is not None


#: MALA mixes fastest at this acceptance rate (Roberts and Rosenthal, 1998).
OPTIMAL_ACCEPTANCE = 0.574


class StepTuner:
    """A search for the steps, one or many, that give an acceptance rate.

    A step that follows the chain's latest moves biases the chain, by several percent in
    one dimension. So steps change only after batches of moves, which grow ever longer.
    """

    def __init__(self, step: Any, target: float = OPTIMAL_ACCEPTANCE) -> None:
        self.step = step
        self.target = target
        self.count = 0
        self.batch_size, self.batch_total = 0, 0.0

    def update(self, acceptance: Any) -> None:
        """Lengthen the steps whose moves are accepted too often; shorten the rest."""
        self.count += 1
        self.batch_size += 1
        self.batch_total = self.batch_total + acceptance
        if self.batch_size > self.count // 30:
            rate = self.batch_total / self.batch_size
            surplus = np.maximum((rate - self.target) / (1 - self.target), -2.5)
            self.step = self.step * np.exp(0.4 * surplus)
            self.batch_size, self.batch_total = 0, 0.0
