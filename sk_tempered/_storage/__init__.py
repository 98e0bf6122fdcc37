"""The stored format: a public class, and a versioned dict of plain data."""

from sk_tempered._storage.records import Deferred, record
from sk_tempered._storage.stored import Stored, new_object, publish

__all__ = ["Deferred", "Stored", "new_object", "publish", "record"]
