"""The forest plot of a table of effects."""

import re
from typing import Any, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_count
from sk_tempered.plot._axes import as_text, axes_or_new
from sk_tempered.plot._models import fitted_model
from sk_tempered.posterior import Summary


class CoefficientDisplay:
    """A forest plot: effects in the table's order, with intervals and their numbers.

    The intercept, sds and shapes are left out.

    Parameters
    ----------
    summary : Summary
        From a model's ``summary()``, or from :func:`~sk_tempered.average_effect`.
        Ratios get a logarithmic axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, level: float = 0.9, max_rows: int = 30, ax: Any = None
    ) -> Self:
        """Plot a fitted model's effects.

        Parameters
        ----------
        estimator : estimator
            Any fitted model with ``summary``, or a Pipeline or search of one. Set
            the Pipeline's output to pandas to see the features' names.
        level : float, default=0.9
            Posterior probability inside each interval.
        max_rows : int, default=30
            Show only this many, from the columns whose signs are surest.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        CoefficientDisplay
            The display, drawn.
        """
        model = fitted_model(estimator, "summary", "has no posterior of coefficients.")
        return cls(model.summary(level)).plot(ax, max_rows=max_rows)

    def plot(self, ax: Any = None, *, max_rows: int = 30) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default a new figure is made.
        max_rows : int, default=30
            Show only this many, from the columns whose signs are surest.

        Returns
        -------
        self
            The display.
        """
        check_count("max_rows", max_rows)
        table = self.summary
        effects = _effects(table)
        shown = _clearest(table, effects, max_rows)
        mean, lower, upper = (table[name][shown] for name in ("mean", "lower", "upper"))
        ax = axes_or_new(ax, figsize=(7.2, 1.2 + 0.25 * len(shown)))
        heights = np.arange(len(shown))
        is_open = np.isinf(upper) | (lower == 0) & table.is_ratio
        ax.hlines(heights[~is_open], lower[~is_open], upper[~is_open])
        for height in heights[is_open]:
            ax.axhline(height, linestyle=":")
        ax.plot(mean, heights, "o", markersize=4)
        ax.axvline(float(table.is_ratio), color="grey", linewidth=0.8, zorder=0)
        ax.set_yticks(heights, [as_text(table.names[row]) for row in shown])
        ax.set_ylim(len(shown) - 0.5, -0.5)
        numbers = ax.secondary_yaxis("right")
        numbers.set_yticks(heights, list(map(_printed, mean, lower, upper)))
        numbers.tick_params(length=0, pad=6)
        if table.is_ratio:
            ax.set_xscale("log")
            ax.xaxis.set(major_formatter="{x:g}", minor_formatter="")
            ax.xaxis.get_major_locator().set_params(subs=(1.0, 2.0, 5.0))
        estimate = "ratio" if table.is_ratio else "effect"
        ax.set_xlabel(f"{estimate} and {100 * table.level:g}% interval")
        if len(shown) < len(effects):
            ax.set_title(f"The {len(shown)} clearest of {len(effects)}")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _effects(table: Summary) -> Array:
    """Return the rows that are effects, or all if none is."""
    kinds = table.kinds or [
        "intercept" if name == "intercept" else "effect" for name in table.names
    ]
    is_effect = np.array(kinds) == "effect"
    return np.flatnonzero(is_effect | ~is_effect.any())


def _clearest(table: Summary, rows: Array, at_most: int) -> Array:
    """Choose rows by their distance from no effect, a column's levels together."""
    mean, std = table["mean"][rows], table["std"][rows]
    with np.errstate(all="ignore"):
        z = np.nan_to_num(abs(mean * np.log(mean) if table.is_ratio else mean) / std)
    columns = [re.sub(r"\[.*?\]", "", table.names[row]) for row in rows]
    _, first, column = np.unique(columns, return_index=True, return_inverse=True)
    best = np.zeros(len(first))
    np.maximum.at(best, column, z)
    chosen = np.lexsort([-z, column, -best[column]])[:at_most]
    return rows[chosen[np.lexsort([chosen, first[column[chosen]]])]]


def _printed(mean: float, lower: float, upper: float) -> str:
    """Give all three numbers the digits that the interval's length deserves."""
    if np.isnan(mean):
        return "not determined"
    size = min(upper - lower, max(abs(mean), abs(lower)) * 2.0)
    if not 1e-5 < size < 1e6 or max(abs(lower), abs(upper)) > 1e6:
        return f"{mean:.3g} ({lower:.3g}, {upper:.3g})"
    places = max(1 - int(np.floor(np.log10(size / 5.0))), 0)
    return f"{mean:.{places}f} ({lower:.{places}f}, {upper:.{places}f})"
