"""Plots of coefficient intervals, of the ELBO's climb, and of LPD against alpha."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import validation_curve
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sk_tempered._typing import MatrixLike
from sk_tempered._validation import check_count
from sk_tempered.metrics import lpd_scorer
from sk_tempered.plot._axes import axes_or_new
from sk_tempered.posterior import Summary


class CoefficientDisplay:
    """Posterior means with their credible intervals, largest first.

    Parameters
    ----------
    summary : Summary
        From a model's ``summary()``.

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
            Any fitted model with ``summary``, or a Pipeline that ends in one. Set the
            Pipeline's output to pandas to see the features' names.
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
        return cls(_last_step(estimator).summary(level)).plot(ax, max_rows=max_rows)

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
        shown = np.argsort(np.abs(table["mean"]), kind="stable")[-max_rows:]
        ax = axes_or_new(ax, figsize=(6.4, 1.2 + 0.22 * len(shown)))
        heights = np.arange(len(shown))
        ax.hlines(heights, table["lower"][shown], table["upper"][shown])
        ax.plot(table["mean"][shown], heights, "o", markersize=4)
        ax.axvline(0.0, color="grey", linewidth=0.8, zorder=0)
        ax.set_yticks(heights, [table.names[row] for row in shown])
        ax.set_xlabel(f"posterior mean and {100 * table.level:g}% credible interval")
        if len(shown) < len(table):
            ax.set_title(f"The {len(shown)} largest of {len(table)}")
        self.ax_, self.figure_ = ax, ax.figure
        return self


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
            Any fitted variational model, or a Pipeline that ends in one.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        ELBODisplay
            The display, drawn.
        """
        return cls(_last_step(estimator).elbo_path_).plot(ax)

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
            Fitted, or a Pipeline that ends in one.
        ax : matplotlib Axes, default=None
            By default a new figure is made.

        Returns
        -------
        AlphaCurveDisplay
            The display, drawn.
        """
        model = _last_step(estimator)
        if not hasattr(model, "lpd_path_"):
            raise TypeError(
                f"{type(model).__name__} keeps no curve. Use from_cross_validation."
            )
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
        name, step = "", estimator
        while isinstance(step, Pipeline):
            name, step = f"{name}{step.steps[-1][0]}__", step[-1]
        _, scores = validation_curve(
            estimator,
            X,
            y,
            param_name=f"{name}alpha",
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


def _last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    check_is_fitted(estimator)
    return estimator
