"""One column, whatever held it: as numbers, as coded levels, or as ids."""

import math
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from numbers import Complex, Real
from typing import Any, Literal

import numpy as np

from sk_tempered._table.ids import (
    IdIndex,
    as_moment,
    batches,
    distinct,
    natural_array,
    plain_key,
)
from sk_tempered._table.text import check_text, is_blank, reads_as_float
from sk_tempered._typing import Array

Kind = Literal["number", "category", "date"]

MISSING, UNSEEN = -1, -2

_DAY, _EPOCH = np.timedelta64(1, "D"), np.datetime64(0, "D")
_DATES = date, np.datetime64
_DURATIONS = timedelta, np.timedelta64
_NESTED = list, tuple, dict, set, np.ndarray


class NestedValuesError(TypeError, ValueError):
    """A cell holds several values. scikit-learn expects a TypeError for that."""


class Column:
    """The cells that are present, and where the others are missing.

    Holding the two apart keeps integers exact. ``declared_levels`` are the categories
    of a categorical dtype, whether or not they occur.
    """

    def __init__(
        self,
        name: str,
        values: Array,
        missing: Array | None = None,
        declared_levels: Array | None = None,
        is_ordered: bool = False,
    ) -> None:
        """Take the cells outside ``missing``, among which more may prove missing."""
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: the column {name!r} has it.")
        self.name, self.is_ordered = name, is_ordered
        if values.dtype.kind in "UST":
            values = values.astype(object)
        holes = _holes(values)
        if missing is None:
            missing = holes
        elif holes.any():
            missing = missing.copy()
            missing[~missing] = holes
        self._missing = missing
        self.present = _typed(values[~holes] if holes.any() else values)
        self.declared_levels = declared_levels
        if declared_levels is not None:
            self.declared_levels = _as_ids(_typed(declared_levels))

    def __len__(self) -> int:
        return len(self._missing)

    @cached_property
    def kind(self) -> Kind:
        """What the column holds. Durations are numbers, as is plain text of them."""
        code = self.present.dtype.kind
        if self.declared_levels is not None or (code == "b" and self._missing.any()):
            return "category"
        if code != "O":
            return "date" if code == "M" else "number"
        self._check_scalars()
        return "number" if self._reads_as_floats else "category"

    @property
    def is_temporal(self) -> bool:
        """Whether the cells are dates or durations."""
        return self.present.dtype.kind in "Mm"

    def is_missing(self) -> Array:
        """Tell for each row whether its cell is None, NaN, NaT, NA, null or masked.

        Among numbers that came as text, blank cells and "nan" are missing too.
        """
        is_text = self.present.dtype == object and self.declared_levels is None
        if is_text and self._reads_as_floats:
            return np.isnan(self._numbers)
        return self._missing

    def numbers(self) -> Array:
        """Return floats, NaN where missing. Dates are days since 1970 in UTC."""
        return self._numbers

    def like(self, numbers: Array) -> Array:
        """Undo :meth:`numbers`: return them as dates or durations, if the cells are."""
        if not self.is_temporal:
            return numbers
        span = (numbers * 86400e6).round().astype("m8[us]")
        return span + _EPOCH if self.kind == "date" else span

    def factorize(self) -> tuple[Array, Array]:
        """Return each row's code, -1 where missing, and the levels that occur."""
        return self._factorized

    def codes(self, index: IdIndex) -> Array:
        """Return each row's position in ``index``: -1 if missing, -2 if not there."""
        found = index.find(self._ids)
        return self._spread(np.where(found < 0, UNSEEN, found), MISSING)

    def ids(self, role: str) -> Array:
        """Return the cells as ids, none missing and none altered."""
        ids = self._ids
        if ids.dtype == object:
            try:
                infinite = any({math.inf, -math.inf} & set(b) for b in batches(ids))
            except TypeError as error:
                message = f"{role} has an id that is not hashable: {error}."
                raise TypeError(message) from error
        else:
            infinite = ids.dtype.kind == "f" and bool(np.isinf(ids).any())
        if infinite or len(ids) < len(self):
            raise ValueError(f"{role} has a missing id (NaN, inf, None or NA).")
        return ids

    def check_labels(self) -> None:
        """Refuse text that is mostly numbers or dates, unless declared categorical."""
        is_text = self.declared_levels is None and self.present.dtype == object
        if is_text and self.kind == "category":
            codes, levels = self.factorize()
            check_text(self.name, levels, np.bincount(codes[codes >= 0]))

    @cached_property
    def _reads_as_floats(self) -> bool:
        return all(map(reads_as_float, self.present))

    @cached_property
    def _ids(self) -> Array:
        return _as_ids(self.present)

    @cached_property
    def _numbers(self) -> Array:
        values = self.present
        if self.is_temporal:
            values = (values - _EPOCH if values.dtype.kind == "M" else values) / _DAY
        elif values.dtype == object:
            self._check_scalars()
            for cell in values:
                if not reads_as_float(cell):
                    raise ValueError(
                        f"The column {self.name!r} must hold numbers, but has text or "
                        f"categories, such as {cell!r}."
                    )
            values = np.array([np.nan if is_blank(c) else float(c) for c in values])
        return self._spread(values.astype(np.float64, copy=False), np.nan)

    @cached_property
    def _factorized(self) -> tuple[Array, Array]:
        ids = self._ids
        if ids.dtype != object:
            levels, codes = np.unique(ids, return_inverse=True)
        else:
            try:
                levels = natural_array(distinct(ids))
            except TypeError:
                self._check_scalars()
                raise
            codes = IdIndex(levels).find(ids)
        if self.declared_levels is not None:
            order = np.argsort(IdIndex(self.declared_levels).find(levels))
            levels, codes = levels[order], np.argsort(order)[codes]
        return self._spread(codes.astype(np.intp, copy=False), MISSING), levels

    def _spread(self, values: Array, fill: float) -> Array:
        """Give the present cells' values their rows, and the other rows ``fill``."""
        if len(values) == len(self):
            return values
        spread = np.full(len(self), fill, values.dtype)
        spread[~self._missing] = values
        return spread

    def _check_scalars(self) -> None:
        for each in set(map(type, self.present)):
            if issubclass(each, _NESTED):
                raise NestedValuesError(
                    f"The column {self.name!r} has nested values, of type "
                    f"{each.__name__}. Each cell of the argument must be a string, a "
                    "date or a number."
                )
            if issubclass(each, Complex) and not issubclass(each, Real):
                raise ValueError(
                    f"Complex data not supported: the column {self.name!r} has it."
                )


def is_missing(value: Any) -> bool:
    """Tell whether a cell is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is neither equal nor unequal to itself
        return True
    except ValueError:  # an array
        return False


def _holes(values: Array) -> Array:
    if values.dtype.kind in "fMm":
        return np.isnan(values)
    if values.dtype != object or set(map(type, values)) <= {str, int, bool}:
        return np.zeros(len(values), bool)
    with np.errstate(invalid="ignore"):  # comparing NaN can set that flag
        return np.fromiter(map(is_missing, values), bool, len(values))


def _typed(values: Array) -> Array:
    """Give objects of one type the dtype that holds them, if that alters none."""
    if values.dtype != object or len(values) == 0:
        return values
    types = set(map(type, values))

    def are(*kinds: type) -> bool:
        return all(issubclass(each, kinds) for each in types)

    if are(bool, np.bool_):
        return values.astype(bool)
    if are(*_DATES, *_DURATIONS):
        if are(*_DATES) or are(*_DURATIONS):
            moments = {cell: as_moment(cell) for cell in set(values)}
            return np.array([moments[cell] for cell in values])
    elif are(int, np.integer):
        with suppress(OverflowError):
            return np.array(list(map(int, values)), np.int64)
    elif are(float, np.floating):
        return values.astype(np.float64)
    if any(issubclass(each, _DATES) for each in types):
        return natural_array(list(map(plain_key, values)))
    return values


def _as_ids(values: Array) -> Array:
    """Give moments the finest unit that Python holds, so that each has one value."""
    if values.dtype.kind not in "Mm":
        return values.astype(object) if values.dtype.kind in "US" else values
    coarse = values.astype(f"{values.dtype.kind}8[us]")
    if (coarse == values).all():
        return coarse
    return natural_array(list(map(plain_key, values)))
