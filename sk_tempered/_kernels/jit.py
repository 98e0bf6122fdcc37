"""The one way in which this package compiles a function."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sk_tempered._typing import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Serial kernels that release the GIL go on thread pools; numba's own parallel
    # back ends abort under threads and kill forked children.
    "nogil": True,
    # Enough to vectorise reductions, while isnan and isfinite keep working.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    # Python's check for division by zero is a branch that blocks vectorisation.
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


@cache
def _digest(module: str) -> str:
    """Hash a file of kernels, with all those that it imports."""
    source = (Path(__file__).parent / f"{module}.py").read_text("utf-8")
    imported = re.findall(r"^from sk_tempered\._kernels\.(\w+) import", source, re.M)
    whole = "".join([source, *map(_digest, imported)])
    return hashlib.sha256(whole.encode()).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile at the first call, and cache on disk if any folder is writable."""
    # numba checks only a kernel's own file for edits, and names the cache entry after
    # the function. With the digest in the name, an edited callee can't go unnoticed.
    function.__qualname__ += f"_{_digest(function.__module__.rpartition('.')[2])}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it, so their loops vectorise."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def frozen(array: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """Return a C-ordered, read-only view, copying only to change order or type.

    numba compiles once for writable and once for read-only arrays. Whatever may be
    either (user input, fitted state from a memmap) goes through here first.
    """
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
