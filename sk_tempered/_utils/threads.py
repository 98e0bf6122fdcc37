"""Cutting work into spans, and the thread pool behind ``n_jobs`` that runs them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from joblib import effective_n_jobs
from scipy.stats import qmc

from sk_tempered._utils.validation import check_n_jobs

# SciPy 1.12 publishes its table of Sobol directions before it has filled it, so two
# first uses at once get wrong points. An import runs in one thread alone.
qmc.Sobol(1, scramble=False)


class Workers(NamedTuple):
    """Threads, or by default the calling thread alone."""

    size: int = 1
    pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
        """Call ``function`` on each task. An interrupt cancels those not yet begun."""
        return list((self.pool.map if self.pool else map)(function, tasks))


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Workers]:
    """Yield as many workers as scikit-learn would for this ``n_jobs``."""
    check_n_jobs(n_jobs)
    size = effective_n_jobs(n_jobs)
    if size == 1:
        yield Workers()
        return
    with ThreadPoolExecutor(size) as pool:
        yield Workers(size, pool)


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most ``step``, and at least one item.

    Unlike scikit-learn's ``gen_batches``, this takes a length or a step of zero.
    """
    step = max(step, 1)
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]
