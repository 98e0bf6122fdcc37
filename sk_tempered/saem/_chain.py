"""What the engine asks of a sampler, and how a sampler reports trouble."""

from typing import NamedTuple, Protocol

from sk_tempered._typing import Array
from sk_tempered._warnings import warn_unconverged
from sk_tempered.saem._named import Named

KERNELS = ("ula", "mala")


class Sweep(NamedTuple):
    """The outcome of some transitions at fixed parameters."""

    statistics: Named
    log_joint: float
    acceptance: float
    step_size: float


class Chain(Protocol):
    """A Markov chain on the latent variables. A step of None is the chain's to pick."""

    def sweep(self, parameters: Named, step: float | None, count: int) -> Sweep:
        """Make ``count`` transitions, and estimate the expected statistics."""

    @property
    def latent(self) -> Array:
        """The current draw."""


def divergence_error(step: float, suggestion: float) -> ValueError:
    """Return the error for an unadjusted chain whose step is too long."""
    return ValueError(
        f"ULA diverges at step_size={step:.3g}. Try step_size={suggestion:.1g} or "
        "'auto', or kernel='mala'."
    )


def warn_if_stuck(acceptance: float, step: float) -> bool:
    """Warn, and return True, if MALA accepts next to nothing."""
    if stuck := acceptance < 0.05:
        warn_unconverged(
            f"MALA accepted {acceptance:.1%} of its proposals at step_size={step:.3g}, "
            "so the chain hardly moved. Lower step_size, or set it to 'auto'."
        )
    return stuck
