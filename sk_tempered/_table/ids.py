"""Ids of any type, read without altering any and coded as positions.

Ids are compared as dictionary keys are, so ``1`` is ``1.0`` but not ``"1"``, and
integers of any size stay distinct.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import repeat
from numbers import Number
from typing import Any, Self

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered._utils.warnings import warn

_BATCH = 2**18  # ids turned into Python objects at once


@record("ids")
@dataclass(frozen=True, eq=False)
class IdIndex:
    """Distinct ids, each coded by its position."""

    ids: Array

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, keys: Iterable[Any]) -> Self:
        """Code distinct ids in the order given."""
        return cls(natural_array(list(keys)))

    @cached_property
    def keys(self) -> list[Any]:
        """The ids as Python objects, with each moment as the reader gives it."""
        keys = self.ids.tolist()
        types = set(map(type, keys)) if self.ids.dtype == object else ()
        has_dates = any(issubclass(each, date) for each in types)
        return list(map(plain_key, keys)) if has_dates else keys

    @cached_property
    def position(self) -> dict[Any, int]:
        """The code of each id."""
        return {key: position for position, key in enumerate(self.keys)}

    def find(self, ids: Array) -> Array:
        """Return the position of each id, or -1 if it is unknown."""
        if span := _narrow_range(ids):
            offsets, table = ids - span.start, np.zeros(len(span), np.int32)
            table[offsets] = 1
            present = np.flatnonzero(table)
            table[present] = self._look_up(span.start + present)
            return table[offsets]
        return self._look_up(ids)

    def _look_up(self, ids: Array) -> Array:
        if len(ids) > _BATCH:
            parts = (ids[span] for span in spans(len(ids), _BATCH))
            return np.concatenate(list(map(self._look_up, parts)))
        found = map(self.position.get, ids.tolist(), repeat(-1))
        return np.fromiter(found, np.int32, len(ids))


def distinct(*arrays: Array) -> list[Any]:
    """Return the distinct ids of each array in turn, sorted if they have an order."""
    found: dict[Any, None] = {}
    for ids in arrays:
        if span := _narrow_range(ids):
            ids = span.start + np.flatnonzero(np.bincount(ids - span.start))
        keys: dict[Any, None] = {}
        for batch in batches(ids):
            keys.update(dict.fromkeys(batch))
        with suppress(TypeError):
            keys = dict.fromkeys(sorted(keys))
        found.update(keys)
    return list(found)


def _narrow_range(ids: Array) -> range | None:
    """Return the range of many integers, if a table over it is quicker than they."""
    if len(ids) < 1024 or ids.dtype not in (np.int32, np.int64):
        return None
    low, high = int(ids.min()), int(ids.max())
    fits = high - low < 8 * len(ids) and high < np.iinfo(ids.dtype).max
    return range(low, high + 1) if fits else None


def batches(ids: Array) -> Iterator[list[Any]]:
    """Yield the ids as Python objects, not too many at once."""
    return (ids[at : at + _BATCH].tolist() for at in range(0, len(ids), _BATCH))


def natural_array(keys: list[Any]) -> Array:
    """Return a numeric array if that loses nothing, and otherwise one of objects."""
    kinds = set(map(type, keys))
    if kinds in ({int}, {float}):
        with suppress(OverflowError):
            return np.array(keys, dtype=np.int64 if kinds == {int} else np.float64)
    return np.fromiter(keys, object, len(keys))


def as_moment(value: Any) -> Any:
    """Return a date, in UTC, or a duration as a NumPy scalar that loses nothing."""
    if hasattr(value, "to_numpy"):  # pandas' own, which may hold nanoseconds
        return value.to_numpy()
    if isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date):
        return np.datetime64(value, "us")
    return np.timedelta64(value) if isinstance(value, timedelta) else value


def plain_key(key: Any) -> Any:
    """Return one id for one moment, whatever its type and zone. Others stay."""
    if not isinstance(key, date | timedelta | np.datetime64 | np.timedelta64):
        return key
    moment = as_moment(key)
    coarse = moment.astype(f"{moment.dtype.kind}8[us]")
    return coarse.item() if coarse == moment else moment


def warn_of_other_type(index: IdIndex, ids: Array, side: str, *later: IdIndex) -> None:
    """Warn if every id is unknown and of another type, as "1" is after fitting on 1."""
    if len(ids) == 0:
        return
    fitted, given = index.ids[:1].tolist()[0], ids[:1].tolist()[0]
    both_numbers = isinstance(fitted, Number) and isinstance(given, Number)
    alike = both_numbers or isinstance(fitted, type(given))
    if not alike and all((each.find(ids) < 0).all() for each in (index, *later)):
        warn(
            f"Every id given for the {side} is unknown. The model was fitted "
            f"on ids of type {type(fitted).__name__}, such as {fitted!r}, and these "
            f"are of type {type(given).__name__}, such as {given!r}."
        )
