"""The plot of a low-rank model's components."""

from typing import Any, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.plot._axes import axes_or_new
from sk_tempered.plot._models import fitted_model


class ComponentStrengthDisplay:
    """A bar for each component of a low-rank model, which shows its rank.

    Parameters
    ----------
    strengths : ndarray of shape (n_components,)
        Root mean square of what each component adds.
    rank : int
        Number of leading components that stand clear of the noise.
    max_rank : int
        Number of components that were allowed.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(self, strengths: Array, rank: int, max_rank: int) -> None:
        self.strengths = strengths
        self.rank = rank
        self.max_rank = max_rank

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted model's components.

        Parameters
        ----------
        estimator : VBMatrixCompletion
            A fitted model, or a Pipeline or search of one.
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        ComponentStrengthDisplay
            The display.
        """
        complaint = "reports no components; VBMatrixCompletion does."
        model = fitted_model(estimator, "component_strengths_", complaint)
        display = cls(model.component_strengths_, model.rank_, model.max_rank)
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the bars.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        ComponentStrengthDisplay
            The display.
        """
        ax = axes_or_new(ax)
        numbers = np.arange(1, len(self.strengths) + 1)
        groups = [
            (numbers <= self.rank, "C0", "Clear of the noise"),
            (numbers > self.rank, "0.75", "Faint"),
        ]
        for members, color, label in groups:
            if members.any():
                ax.bar(
                    numbers[members], self.strengths[members], color=color, label=label
                )
        ax.axvline(self.max_rank + 0.5, color="0.3", linestyle=":", label="max_rank")
        limited = ", limited by max_rank" if self.rank == self.max_rank else ""
        ax.set(xlabel="Component", ylabel="Strength (root mean square)")
        ax.set(title=f"Rank {self.rank}{limited}", xlim=(0.25, self.max_rank + 1))
        ax.locator_params(axis="x", integer=True)
        ax.legend(loc="upper right")
        self.ax_, self.figure_ = ax, ax.figure
        return self
