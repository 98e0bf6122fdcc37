"""Warnings that point at the user's line, however deep in the package they arise."""

import sys
import traceback
import warnings
from itertools import takewhile

from sklearn.exceptions import ConvergenceWarning


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside this package."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = takewhile(lambda name: name.startswith("sk_tempered."), modules)
    warnings.warn(message, category, stacklevel=1 + len(list(ours)))


def warn_unconverged(message: str) -> None:
    """Give a ConvergenceWarning. The message should say what to change."""
    warn(message, ConvergenceWarning)
