"""The names that format 1 used, and what has become of each.

A path is an old module and class, less the package's name: ``"glm._sums.Memory"``. No
class of today's may sit at the path of an old private one.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self, TypeAlias

from sk_tempered._storage.records import rewrite, tagged

State: TypeAlias = dict[str, Any]
Convert: TypeAlias = Callable[..., Any]

_PRIVATE: dict[str, Convert] = {}
_PUBLIC: list[str] = []
_STATES: dict[str, Callable[[State], State]] = {}


def private(path: str) -> Callable[[Convert], Convert]:
    """Register what an old private class becomes, as a function of its fields.

    A NamedTuple's fields come by position, and any other class's by name. Those that
    were private classes themselves have been converted already.
    """
    return lambda convert: _PRIVATE.setdefault(path, convert)


def renamed(path: str, tag: str, *fields: str) -> None:
    """Register an old private class that is now the record ``tag``, with these fields.

    Any other attribute, such as a cached property, is dropped.
    """

    def convert(*values: Any, **named: Any) -> State:
        values = values or tuple(named[field] for field in fields)
        return tagged(tag, **dict(zip(fields, values, strict=True)))

    private(path)(convert)


def public(*paths: str, convert: Callable[[State], State] = dict) -> None:
    """Register public classes' old paths, and the upgrade of their attributes."""
    _PUBLIC.extend(paths)
    _STATES.update({path.rpartition(".")[2]: convert for path in paths})


def upgrade(cls: type, state: State) -> State:
    """Return format 2 of the attributes of a ``cls``, or of a subclass."""
    ours = (c for c in cls.__mro__ if c.__module__.partition(".")[0] == "sk_tempered")
    convert = next((_STATES[c.__name__] for c in ours if c.__name__ in _STATES), dict)
    return convert(rewrite(state, _converted))


def install() -> None:
    """Make the old paths importable. The families must have been imported."""
    for path in _PUBLIC:
        family, _, name = path.split(".")
        exported = vars(sys.modules[f"sk_tempered.{family}"])
        _bind(path, exported.get(name) or getattr(sys.modules["sk_tempered"], name))
    for path in _PRIVATE:
        _bind(path, type(path, (_StandIn,), {}))


class _StandIn:
    """What pickle fills in for an old class, whose path is the subclass's name."""

    __slots__ = "__dict__", "positional"
    positional: tuple[Any, ...]

    def __new__(cls, *values: Any) -> Self:
        self = super().__new__(cls)
        self.positional = values
        return self


def _converted(item: Any, descend: Callable[[Any], Any]) -> Any:
    if not isinstance(item, _StandIn):
        return descend(item)
    convert = _PRIVATE[type(item).__name__]
    return convert(*descend(item.positional), **descend(vars(item)))


def _bind(path: str, cls: type) -> None:
    module, _, name = f"sk_tempered.{path}".rpartition(".")
    namespace = vars(sys.modules.setdefault(module, ModuleType(module)))
    if namespace.setdefault(name, cls) is not cls:
        raise ImportError(f"{module}.{name} hides a class that old pickles name.")
