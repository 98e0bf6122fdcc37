"""The plot of coefficients and their credible intervals."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from sk_tempered._utils.validation import check_count
from sk_tempered.plot._axes import axes_or_new
from sk_tempered.plot._models import fitted_model
from sk_tempered.posterior import Summary


class CoefficientDisplay:
    """Posterior means with their credible intervals, largest first.

    Parameters
    ----------
    summary : Summary
        From a model's ``summary()``. Exponentiated effects give a forest plot, on a
        logarithmic axis.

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
        """Plot a fitted model's parameters.

        Parameters
        ----------
        estimator : estimator
            Any fitted model with ``summary``, or a Pipeline or search of one. Set
            the Pipeline's output to pandas to see the features' names.
        level : float, default=0.9
            Posterior probability inside each interval.
        max_rows : int, default=30
            Show only this many, with the largest means.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        CoefficientDisplay
            The display, drawn.
        """
        model = fitted_model(estimator, "summary", "has no posterior of coefficients.")
        table = model.summary(level)
        if hasattr(model, "random_effects_"):  # their sds follow the coefficients
            n = model.posterior_.mean.size
            columns = {name: column[:n] for name, column in table.columns.items()}
            table = replace(table, names=table.names[:n], columns=columns)
        return cls(table).plot(ax, max_rows=max_rows)

    def plot(self, ax: Any = None, *, max_rows: int = 30) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default a new figure is made.
        max_rows : int, default=30
            Show only this many, with the largest means.

        Returns
        -------
        self
            The display.
        """
        check_count("max_rows", max_rows)
        table = self.summary
        effects = np.log(table["mean"]) if table.is_ratio else table["mean"]
        shown = np.argsort(np.abs(effects), kind="stable")[-max_rows:]
        ax = axes_or_new(ax, figsize=(6.4, 1.2 + 0.22 * len(shown)))
        heights = np.arange(len(shown))
        ax.hlines(heights, table["lower"][shown], table["upper"][shown])
        ax.plot(table["mean"][shown], heights, "o", markersize=4)
        ax.axvline(float(table.is_ratio), color="grey", linewidth=0.8, zorder=0)
        ax.set_yticks(heights, [table.names[row] for row in shown])
        if table.is_ratio:
            ax.set_xscale("log")
            ax.xaxis.set(major_formatter="{x:g}", minor_formatter="")
            ax.xaxis.get_major_locator().set_params(subs=(1.0, 2.0, 5.0))
        estimate = "ratio" if table.is_ratio else "posterior mean"
        ax.set_xlabel(f"{estimate} and {100 * table.level:g}% interval")
        if len(shown) < len(table):
            ax.set_title(f"The {len(shown)} largest of {len(table)}")
        self.ax_, self.figure_ = ax, ax.figure
        return self
