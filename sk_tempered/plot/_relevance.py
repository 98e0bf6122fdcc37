"""The plot of the features' relevance."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_count
from sk_tempered._utils.wrappers import feature_names
from sk_tempered.plot._axes import as_text, axes_or_new
from sk_tempered.plot._models import fitted_model


class RelevanceDisplay:
    """Bars for the most relevant features, largest first.

    Parameters
    ----------
    importances : array-like of shape (n_features,)
        Each feature's share of the relevance.
    names : sequence of str
        The features' names.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars.
    ax_ : matplotlib Axes
        Their axes.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(self, importances: ArrayLike, names: Sequence[str]) -> None:
        self.importances: Array = np.asarray(importances)
        self.names = names

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, max_features: int = 20, ax: Any = None
    ) -> Self:
        """Plot the ``feature_importances_`` of a fitted linear model.

        Parameters
        ----------
        estimator : estimator
            A fitted ``ARDLogisticSAEM`` or variational linear model, or a Pipeline or
            search of one.
        max_features : int, default=20
            Most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure is made.

        Returns
        -------
        RelevanceDisplay
            The display, drawn.
        """
        complaint = "learns no relevance; ARD and the variational linear models do."
        model = fitted_model(estimator, "feature_importances_", complaint)
        model = fitted_model(model, "posterior_", complaint)
        names = feature_names(estimator)
        display = cls(model.feature_importances_, names)
        return display.plot(ax, max_features=max_features)

    def plot(self, ax: Any = None, *, max_features: int = 20) -> Self:
        """Draw the bars, with a line at the share that equal features would have.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure is made.
        max_features : int, default=20
            Most bars to draw.

        Returns
        -------
        RelevanceDisplay
            This display.
        """
        check_count("max_features", max_features)
        shown = np.argsort(-self.importances, kind="stable")[:max_features]
        self.ax_ = ax = axes_or_new(ax, figsize=(6.4, 1.2 + 0.22 * len(shown)))
        self.bars_ = ax.barh(
            -np.arange(len(shown)),
            self.importances[shown],
            tick_label=[as_text(self.names[j]) for j in shown],
        )
        ax.axvline(
            self.importances.mean(), color="0.3", linestyle=":", label="equal shares"
        )
        ax.set_xlabel("share of the importance")
        ax.legend(loc="lower right")
        self.figure_ = ax.figure
        return self
