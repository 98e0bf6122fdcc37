"""Private classes as plain data, under tags that outlive their names and modules."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from scipy import sparse

Class = TypeVar("Class", bound=type)
Value = TypeVar("Value")

_TAG = "__record__"
_CSR = "csr"
_BUILDERS: dict[str, Callable[..., Any]] = {
    _CSR: lambda shape, parts: sparse.csr_array(parts, shape)
}
_TAGS: dict[type, str] = {}


def record(tag: str) -> Callable[[Class], Class]:
    """Store a dataclass or NamedTuple as a dict of its constructor's arguments.

    The tag and the arguments' names are the format. A new argument needs a default;
    any other change needs a migration.
    """

    def register(cls: Class) -> Class:
        if _BUILDERS.setdefault(tag, cls).__qualname__ != cls.__qualname__:
            raise ValueError(f"The tag {tag!r} is taken.")
        _TAGS[cls] = tag
        return cls

    return register


class Deferred(Generic[Value]):
    """A value that is worked out when it is first used, or stored.

    What that takes is then let go, and is never part of a pickle.
    """

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute

    @property
    def value(self) -> Value:
        """The result. Two threads may both compute it, which does no harm."""
        value = self._compute()
        self._compute = lambda: value
        return value


def tagged(tag: str, /, **fields: Any) -> dict[str, Any]:
    """Return the stored form of the record with this tag."""
    return {_TAG: tag, **fields}


def tag_of(plain: dict[str, Any]) -> str:
    """Return the tag of a record's stored form."""
    return plain[_TAG]


def class_of(tag: str) -> Any:
    """Return today's class of a record, for a migration that has to compute one."""
    return _BUILDERS[tag]


def rewrite(value: Any, rule: Callable[[Any, Callable[[Any], Any]], Any]) -> Any:
    """Copy nested containers, with ``rule(item, descend)`` in place of each item.

    ``descend`` rewrites the contents of a dict, list or tuple, and returns anything
    else as it is. What is shared stays shared, and arrays are never copied.
    """
    done: dict[int, tuple[Any, Any]] = {}  # holding the item keeps its id its own

    def visit(item: Any) -> Any:
        if isinstance(item, str | int | float):
            return item
        if id(item) not in done:
            done[id(item)] = item, rule(item, descend)
        return done[id(item)][1]

    def descend(item: Any) -> Any:
        if type(item) is dict:
            return {key: visit(entry) for key, entry in item.items()}
        return type(item)(map(visit, item)) if type(item) in (list, tuple) else item

    return visit(value)


def pack(value: Any) -> Any:
    """Turn every record inside ``value`` into a tagged dict."""
    return rewrite(value, _to_plain)


def unpack(value: Any) -> Any:
    """Undo :func:`pack`."""
    return rewrite(value, _from_plain)


def _to_plain(item: Any, descend: Callable[[Any], Any]) -> Any:
    if type(item) is Deferred:
        return descend([item.value])[0]
    if type(item) is sparse.csr_array:
        parts = item.data, item.indices, item.indptr
        return tagged(_CSR, shape=item.shape, parts=parts)
    if type(item) not in _TAGS:
        return descend(item)
    if dataclasses.is_dataclass(item):
        names = [field.name for field in dataclasses.fields(item) if field.init]
    else:
        names = item._fields
    return tagged(_TAGS[type(item)], **descend({n: getattr(item, n) for n in names}))


def _from_plain(item: Any, descend: Callable[[Any], Any]) -> Any:
    plain = descend(item)
    if type(plain) is dict and _TAG in plain:
        return _BUILDERS[plain.pop(_TAG)](**plain)
    return plain
