"""How public objects pickle."""

from typing import Any

from sk_tempered._storage import migration
from sk_tempered._storage.records import pack, unpack
from sk_tempered._version import __version__

FORMAT = 3
_FORMAT_KEY, _RELEASE_KEY = "_sk_tempered_format", "_sk_tempered_version"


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


def publish(namespace: dict[str, Any]) -> None:
    """Make pickles name a package's public classes by that package.

    A class that several packages export goes by the last to call this: the outermost.
    """
    for name in namespace["__all__"]:
        if isinstance(member := namespace[name], type):
            member.__module__ = namespace["__name__"]
