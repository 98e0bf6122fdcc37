"""The plot of the ELBO's climb."""

from typing import Any, Self

from numpy.typing import ArrayLike

from sk_tempered.plot._axes import axes_or_new
from sk_tempered.plot._models import fitted_model


class ELBODisplay:
    """The evidence lower bound during a fit.

    Parameters
    ----------
    elbo_path : array-like of shape (n_records,)
        The bound at each iteration.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(self, elbo_path: ArrayLike) -> None:
        self.elbo_path = elbo_path

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted model's ``elbo_path_``.

        Parameters
        ----------
        estimator : estimator
            Any fitted variational model, or a Pipeline or search of one.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        ELBODisplay
            The display, drawn.
        """
        model = fitted_model(estimator, "elbo_path_", "is not a variational model.")
        return cls(model.elbo_path_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        self
            The display.
        """
        ax = axes_or_new(ax)
        ax.plot(self.elbo_path, marker=".")
        ax.set(xlabel="iteration", ylabel="ELBO")
        ax.locator_params(axis="x", integer=True)
        self.ax_, self.figure_ = ax, ax.figure
        return self
