"""The plot of held-out log-predictive density against alpha."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import validation_curve

from sk_tempered._typing import MatrixLike
from sk_tempered._utils.wrappers import path_to_alpha
from sk_tempered.metrics import lpd_scorer
from sk_tempered.plot._axes import axes_or_new
from sk_tempered.plot._models import fitted_model


class AlphaCurveDisplay:
    """Held-out log-predictive density against the likelihood's power.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,)
        The powers tried.
    lpd : array-like of shape (n_alphas,)
        Their mean held-out log-predictive densities.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(self, alphas: ArrayLike, lpd: ArrayLike) -> None:
        self.alphas = alphas
        self.lpd = lpd

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the curve that a fit kept.

        Parameters
        ----------
        estimator : TemperedVBLogisticRegressionCV
            Fitted, or a Pipeline or search of one.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        AlphaCurveDisplay
            The display, drawn.
        """
        complaint = "keeps no curve. Use from_cross_validation."
        model = fitted_model(estimator, "lpd_path_", complaint)
        return cls(model.alphas_, model.lpd_path_).plot(ax)

    @classmethod
    def from_cross_validation(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: ArrayLike,
        *,
        alphas: ArrayLike = (0.125, 0.25, 0.5, 0.75, 1.0),
        cv: Any = None,
        n_jobs: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Cross-validate any tempered model at each power, and plot the result.

        Parameters
        ----------
        estimator : estimator
            A model with ``alpha``, or a Pipeline that ends in one. It is cloned.
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their targets.
        alphas : array-like, default=(0.125, 0.25, 0.5, 0.75, 1.0)
            The powers to try.
        cv, n_jobs
            As in scikit-learn's ``validation_curve``.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        AlphaCurveDisplay
            The display, drawn.
        """
        _, scores = validation_curve(
            estimator,
            X,
            y,
            param_name=path_to_alpha(estimator),
            param_range=alphas,
            scoring=lpd_scorer,
            cv=cv,
            n_jobs=n_jobs,
            error_score="raise",
        )
        return cls(alphas, scores.mean(axis=1)).plot(ax)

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
        ax, order = axes_or_new(ax), np.argsort(self.alphas)
        alphas, lpd = np.asarray(self.alphas)[order], np.asarray(self.lpd)[order]
        ax.semilogx(alphas, lpd, marker="o")
        best = alphas[lpd.argmax()]
        ax.axvline(best, color="grey", linestyle=":", label=f"best: {best:.3g}")
        ax.set_xticks(alphas, [f"{alpha:.3g}" for alpha in alphas])
        ax.set_xticks([], minor=True)
        ax.set(xlabel="alpha", ylabel="held-out log-predictive density")
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
