"""Which step each public class takes."""

from collections.abc import Callable
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]
Step: TypeAlias = Callable[[State], State]

_STEPS: dict[str, Step] = {}


def upgrades(*class_names: str) -> Callable[[Step], Step]:
    """Register the step of these public classes."""

    def register(step: Step) -> Step:
        _STEPS.update(dict.fromkeys(class_names, step))
        return step

    return register


def upgrade(cls: type, state: State) -> State:
    """Return format 3 of the attributes of a ``cls``, or of a user's subclass."""
    ours = (c for c in cls.__mro__ if c.__module__.partition(".")[0] == "sk_tempered")
    return next((_STEPS[c.__name__] for c in ours if c.__name__ in _STEPS), dict)(state)
