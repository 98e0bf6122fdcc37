"""The progress bar behind ``verbose``."""

from collections.abc import Iterable

from tqdm import tqdm


def iterations(count: int, label: str, verbose: int) -> Iterable[int]:
    """Return ``range(count)``, with a progress bar on stderr if ``verbose``."""
    # Even a disabled tqdm starts a monitor thread and makes a multiprocessing lock.
    return tqdm(range(count), desc=label) if verbose else range(count)
