"""How public objects pickle."""

import copyreg
from functools import partial
from types import ModuleType
from typing import Any

from sk_tempered._storage import migration
from sk_tempered._storage.records import pack, unpack
from sk_tempered._version import __version__

FORMAT = 3
_FORMAT_KEY, _RELEASE_KEY = "_sk_tempered_format", "_sk_tempered_version"
_PUBLISHED: dict[str, Any] = {}


class Stored:
    """Pickles as its attributes in plain form, with the format and the release."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            **pack(dict(vars(self))),
            _FORMAT_KEY: FORMAT,
            _RELEASE_KEY: __version__,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        written, release = state.pop(_FORMAT_KEY, 1), state.pop(_RELEASE_KEY, None)
        if written > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored by sk_tempered {release}, in "
                f"a format that {__version__} can't read. Upgrade sk_tempered."
            )
        vars(self).update(unpack(migration.upgrade(type(self), state, written)))


def publish(package: ModuleType) -> None:
    """Make pickles name the objects of a package's public classes by that package.

    A class that several packages export goes by the last to call this: the outermost.
    Its ``__module__`` stays true, since tools find its source by that.
    """
    for name in package.__all__:
        if isinstance(member := getattr(package, name), type):
            path = f"{package.__name__}.{name}"
            _PUBLISHED[path] = member
            copyreg.pickle(member, partial(_reduce, path))


def new_object(path: str, *arguments: Any) -> Any:
    """Return a blank object of the public class at ``path``, for pickle to fill in."""
    if path not in _PUBLISHED:
        raise ValueError(f"sk_tempered {__version__} has no {path}. Upgrade it.")
    return _PUBLISHED[path].__new__(_PUBLISHED[path], *arguments)


new_object.__module__ = "sk_tempered"  # the one name of ours that a pickle imports


def _reduce(path: str, value: Any) -> tuple[Any, ...]:
    _, (_, *arguments), *contents = value.__reduce_ex__(2)
    return new_object, (path, *arguments), *contents
