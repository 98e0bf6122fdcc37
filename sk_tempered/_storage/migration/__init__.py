"""Opens older stored formats, one step at a time. Each folder reads one format."""

from typing import Any

from sk_tempered._storage.migration import format1, format2
from sk_tempered._storage.migration.format1 import install

__all__ = ["install", "upgrade"]


def upgrade(cls: type, state: dict[str, Any], written: int) -> dict[str, Any]:
    """Return today's stored form of a ``cls``, from that of the format ``written``."""
    for step in [format1, format2][written - 1 :]:
        state = step.upgrade(cls, state)
    return state
