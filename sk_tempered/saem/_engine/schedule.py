"""Gains and step sizes that are fixed in advance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from sk_tempered._utils.validation import check_count, check_positive

#: A constant, or a function of the iteration, which counts from 1.
Schedule: TypeAlias = float | Callable[[int], float]


@dataclass(frozen=True)
class PowerDecay:
    """A gain or step size that holds for a while and then falls as a power.

    At iteration ``k`` its value is ``start * min(1, hold / k) ** power``.

    Parameters
    ----------
    start : float, default=1.0
        The first value.
    power : float, default=0.6
        Rate of the decay. Gains converge for powers in (0.5, 1].
    hold : int, default=20
        Number of iterations at ``start``.

    Examples
    --------
    >>> from sk_tempered.saem import PowerDecay
    >>> inverse_square_root = PowerDecay(power=0.5, hold=1)
    >>> [inverse_square_root(k) for k in (1, 4, 16)]
    [1.0, 0.5, 0.25]
    """

    start: float = 1.0
    power: float = 0.6
    hold: int = 20

    def __post_init__(self) -> None:
        check_positive("start", self.start)
        check_positive("power", self.power, zero=True)
        check_count("hold", self.hold)

    def __call__(self, iteration: int) -> float:
        """Return the value at an iteration, which counts from 1."""
        return self.start * min(1.0, self.hold / iteration) ** self.power


def gain_at(gain: Schedule | str, iteration: int) -> float:
    """Return the gain of one iteration, checked."""
    value: Any = gain(iteration) if callable(gain) else gain
    check_positive("gain", value, also=["auto"])
    if value == "auto":
        return PowerDecay()(iteration)
    if value > 1:
        raise ValueError(f"gain must be at most 1; got {value!r}.")
    return float(value)


def step_at(step_size: Schedule | str, iteration: int) -> float | None:
    """Return the step size of one iteration, checked, or None to leave it open."""
    value: Any = step_size(iteration) if callable(step_size) else step_size
    check_positive("step_size", value, also=["auto"])
    return None if value == "auto" else float(value)
