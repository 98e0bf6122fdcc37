"""A table's column labels, and the one way to name a column."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from sk_tempered._storage import record

_SHOWN = 20  # labels in a message


@record("header")
@dataclass(frozen=True)
class Header:
    """The number of columns and, for a frame, their labels, which are of any type."""

    width: int
    labels: tuple[Any, ...] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The labels as text, or ``x0``, ``x1`` and so on."""
        if self.labels is None:
            return [f"x{position}" for position in range(self.width)]
        return list(map(str, self.labels))

    @cached_property
    def _positions(self) -> dict[Any, list[int]]:
        positions: dict[Any, list[int]] = {}
        for position, label in enumerate(self.labels or ()):
            positions.setdefault(label, []).append(position)
        return positions

    def find(self, key: Any, role: str) -> int:
        """Return the position of the column with this label, or else at this integer.

        ``role`` is the setting that holds the key, for the error.
        """
        try:
            found = [] if isinstance(key, bool) else self._positions.get(key, [])
        except TypeError:  # not hashable, so no label
            found = []
        if len(found) > 1:
            raise ValueError(
                f"{role} is the column {key!r}, but X has {len(found)} of that name."
            )
        if found:
            return found[0]
        is_integer = isinstance(key, Integral) and not isinstance(key, bool)
        if is_integer and -self.width <= key < self.width:
            return int(key) % self.width
        raise ValueError(f"{role} is the column {key!r}, but X has {self._listing()}.")

    def _listing(self) -> str:
        if self.labels is None:
            return f"{self.width} columns without names"
        more = f" and {self.width - _SHOWN} more" if self.width > _SHOWN else ""
        return f"the columns {list(self.labels[:_SHOWN])}{more}"
