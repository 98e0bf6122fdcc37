"""Checks of settings and inputs, with errors that name the cause."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sk_tempered._typing import Array, RandomStateLike


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    """Require one of ``options``."""
    if not _is_among(value, options):
        allowed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Require a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_positive(
    name: str, value: Any, *, zero: bool = False, also: Collection[Any] = ()
) -> None:
    """Require a finite number above zero (or at it), or a value in ``also``."""
    valid = _is_number(value) and (0 < value < math.inf or (zero and value == 0))
    _require(valid, name, value, f"a finite number {'>=' if zero else '>'} 0", also)


def check_count(
    name: str, value: Any, *, minimum: int = 1, also: Collection[Any] = ()
) -> None:
    """Require an integer of at least ``minimum``, or a value in ``also``."""
    valid = _is_number(value) and isinstance(value, Integral) and int(value) >= minimum
    _require(valid, name, value, f"an integer >= {minimum}", also)


def check_fraction(name: str, value: Any) -> None:
    """Require a number strictly between 0 and 1."""
    valid = _is_number(value) and 0 < value < 1
    _require(valid, name, value, "a number strictly between 0 and 1", ())


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_among(value: Any, options: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def _require(
    valid: bool, name: str, value: Any, wanted: str, also: Collection[Any]
) -> None:
    if not valid and not _is_among(value, also):
        allowed = " or ".join([*map(repr, also), wanted])
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")


def check_per_row(name: str, values: ArrayLike | None, n_rows: int) -> Array:
    """Return one finite, non-negative float per row. ``None`` stands for ones."""
    if values is None:
        return np.ones(n_rows)
    if _is_number(values):
        values = np.full(n_rows, values)
    checked = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if checked.shape != (n_rows,):
        raise ValueError(
            f"{name} must have shape ({n_rows},), one value per row; "
            f"got {checked.shape}."
        )
    if (checked < 0).any():
        raise ValueError(f"{name} has a negative value: {checked.min():g}.")
    return checked


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return the rows' weights, which may be the caller's own array."""
    weights = check_per_row("sample_weight", sample_weight, n_rows)
    if not weights.any():
        raise ValueError("sample_weight is all zero: some weight must be non-zero.")
    return weights


def make_generator(random_state: RandomStateLike) -> np.random.Generator:
    """Return a generator. ``None`` takes fresh entropy, never NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1, size=4))
    if not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, minimum=0, also=[None])
    return np.random.default_rng(random_state)


def physical_memory() -> float:
    """Return the machine's memory in bytes, or a generous guess on Windows."""
    if not hasattr(os, "sysconf"):
        return 64e9
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_dask(data: Any) -> bool:
    """Tell whether ``data`` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def gather(column: Any) -> Any:
    """Bring a few values per row into memory, if they are a Dask collection."""
    return column.compute() if is_dask(column) else column


def refuse_dask(owner: object, *inputs: Any) -> None:
    """Stop a Dask collection from being pulled into memory unasked."""
    if any(map(is_dask, inputs)):
        name = owner if isinstance(owner, str) else type(owner).__name__
        raise TypeError(
            f"{name} works in memory and was given a Dask collection. "
            "Call .compute() on it first, if it fits in memory."
        )
