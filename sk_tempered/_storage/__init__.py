"""The stored format: a public class, and a versioned dict of plain data."""

from sk_tempered._storage.records import record
from sk_tempered._storage.stored import Stored, new_object, publish

__all__ = ["Stored", "new_object", "publish", "record"]
