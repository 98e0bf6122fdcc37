"""Checks of settings, with errors that name the cause."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from sk_tempered._typing import RandomStateLike
from sk_tempered._utils.memory import least_allowance

_SURELY_AVAILABLE = 1e7  # bytes: asking the system would slow a small fit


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
    valid = is_number(value) and (0 < value < math.inf or (zero and value == 0))
    _require(valid, name, value, f"a finite number {'>=' if zero else '>'} 0", also)


def check_count(
    name: str, value: Any, *, minimum: int = 1, also: Collection[Any] = ()
) -> None:
    """Require an integer of at least ``minimum``, or a value in ``also``."""
    valid = is_number(value) and isinstance(value, Integral) and int(value) >= minimum
    _require(valid, name, value, f"an integer >= {minimum}", also)


def check_fraction(name: str, value: Any) -> None:
    """Require a number strictly between 0 and 1."""
    valid = is_number(value) and 0 < value < 1
    _require(valid, name, value, "a number strictly between 0 and 1", ())


def check_n_jobs(n_jobs: Any) -> None:
    """Require a number of threads that joblib can resolve."""
    valid = isinstance(n_jobs, Integral) and n_jobs != 0
    _require(valid, "n_jobs", n_jobs, "a non-zero integer", [None])


def is_number(value: Any) -> bool:
    """Tell whether ``value`` is a real scalar, and no boolean."""
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_among(value: Any, options: Collection[Any]) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def _require(
    valid: bool, name: str, value: Any, wanted: str, also: Collection[Any]
) -> None:
    if not valid and not _is_among(value, also):
        allowed = " or ".join([*map(repr, also), wanted])
        raise ValueError(f"{name} must be {allowed}; got {value!r}.")


def make_generator(random_state: RandomStateLike) -> np.random.Generator:
    """Return a generator. ``None`` takes fresh entropy, never NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1, size=4))
    if not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, minimum=0, also=[None])
    return np.random.default_rng(random_state)


def check_memory(what: str, needed: float, advice: str) -> None:
    """Refuse, before allocating, to need more bytes than this process may take."""
    if needed > _SURELY_AVAILABLE and needed > (left := least_allowance()).size:
        raise ValueError(
            f"{what} need about {_gigabytes(needed)} of memory, and {left.source} "
            f"{_gigabytes(max(left.size, 0))}. {advice}"
        )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e11 else 2}f} GB"
