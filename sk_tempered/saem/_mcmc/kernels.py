"""The two Langevin kernels, and how each reports a step that is too long."""

from typing import NamedTuple

from sk_tempered._utils.warnings import warn_unconverged

KERNELS = ("ula", "mala")


class Trouble(NamedTuple):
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


def low_acceptance(acceptance: float, step: float, *, tuned: bool) -> Trouble | None:
    """Report a MALA chain that accepts next to nothing."""
    if acceptance >= 0.05:
        return None
    return Trouble(
        f"MALA accepted {acceptance:.1%} of its proposals at step_size={step:.3g}, "
        "so the chain hardly moved.",
        "Raise burn_in, to give the step more time to adapt."
        if tuned
        else "Lower step_size, or set it to 'auto'.",
    )


def warn_if_stuck(acceptance: float, step: float, *, tuned: bool = False) -> bool:
    """Warn, and return True, if MALA accepts next to nothing."""
    if trouble := low_acceptance(acceptance, step, tuned=tuned):
        trouble.warn()
    return trouble is not None
