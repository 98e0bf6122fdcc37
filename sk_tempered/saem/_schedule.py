"""Gains and step sizes: fixed in advance, or tuned by the acceptance rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sk_tempered._validation import check_count, check_positive

#: A constant, or a function of the iteration, which counts from 1.
Schedule: TypeAlias = float | Callable[[int], float]

#: MALA mixes fastest at this acceptance rate (Roberts and Rosenthal, 1998).
OPTIMAL_ACCEPTANCE = 0.574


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
