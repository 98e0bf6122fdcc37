"""The thread pool behind ``n_jobs``."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

from joblib import effective_n_jobs


class Workers(NamedTuple):
    """Threads, or by default the calling thread alone."""

    size: int = 1
    pool: ThreadPoolExecutor | None = None

    def run(self, function: Callable[[Any], None], tasks: Iterable[Any]) -> None:
        """Call ``function`` on each task. An interrupt cancels those not yet begun."""
        list((self.pool.map if self.pool else map)(function, tasks))


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Workers]:
    """Yield as many workers as scikit-learn would for this ``n_jobs``."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    size = effective_n_jobs(n_jobs)
    if size == 1:
        yield Workers()
        return
    with ThreadPoolExecutor(size) as pool:
        yield Workers(size, pool)


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most ``step``, and at least one item."""
    step = max(step, 1)
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]
