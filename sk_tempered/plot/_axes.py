"""The optional import of matplotlib."""

from typing import Any


def pyplot() -> Any:
    """Import ``matplotlib.pyplot``, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "sk_tempered.plot needs matplotlib: pip install matplotlib"
        ) from error
    return plt


def axes_or_new(ax: Any, **figure_options: Any) -> Any:
    """Return ``ax``, or the axes of a new figure if it is None."""
    if ax is None:
        _, ax = pyplot().subplots(layout="constrained", **figure_options)
    return ax
