"""What every estimator shares: versioned pickles and all-or-nothing fits."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator

from sk_tempered._version import __version__

Method = TypeVar("Method", bound=Callable[..., Any])

_VERSION_KEY = "_sk_tempered_version"


class TemperedEstimator(BaseEstimator):
    """Base class whose pickles record the release that wrote them.

    A release that changes an estimator's fitted state migrates older states in that
    estimator's ``__setstate__``, going by ``state["_sk_tempered_version"]``.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _VERSION_KEY: __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({k: v for k, v in state.items() if k != _VERSION_KEY})


def atomic(method: Method) -> Method:
    """Put the estimator back as it was if ``method`` fails or is interrupted.

    The method must rebind attributes, never write into the arrays that they hold.
    """

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Method, wrapper)
