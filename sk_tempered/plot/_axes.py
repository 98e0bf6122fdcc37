"""The optional import of matplotlib, and what every display needs of it."""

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


def as_text(label: Any) -> str:
    """Return a name or label such that matplotlib won't read mathematics into it."""
    return str(label).replace("$", r"\$")


def add_legend(ax: Any, handles: Any, labels: Any, **options: Any) -> None:
    """Show labels as they are: older versions drop one that begins with "_"."""
    legend = ax.legend(handles, ["label"] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)
