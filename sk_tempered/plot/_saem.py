"""Plots of SAEM's progress, of Markov chains, and of feature relevance."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sk_tempered._typing import Array
from sk_tempered._validation import check_count
from sk_tempered.plot._axes import axes_or_new, pyplot
from sk_tempered.posterior import parameter_names
from sk_tempered.saem import SAEMResult, SampledPosterior, Trace

_MAX_LINES = 50


class TraceDisplay:
    """Quantities against the iteration, a panel for each.

    A decaying gain flattens SAEM's traces whether or not they have arrived. Judge them
    by the early iterations, and rely on the convergence test.

    Parameters
    ----------
    iteration : array-like of shape (n_records,)
        The horizontal axis.
    panels : dict of str to array-like of shape (n_records, ...)
        A line is drawn for each trailing entry, or for 50 evenly spread ones.
    xlabel : str, default="iteration"
        Name of the horizontal axis.

    Attributes
    ----------
    ax_ : ndarray of matplotlib Axes
        One for each panel.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(
        self,
        iteration: ArrayLike,
        panels: Mapping[str, ArrayLike],
        xlabel: str = "iteration",
    ) -> None:
        self.iteration = iteration
        self.panels = panels
        self.xlabel = xlabel

    @classmethod
    def from_result(cls, result: SAEMResult, *, ax: Any = None) -> Self:
        """Plot a run's parameters, log-joint and acceptance rate.

        Parameters
        ----------
        result : SAEMResult
            From ``run_saem`` or ``run_em``.
        ax : sequence of matplotlib Axes, default=None
            One for each panel. By default a new figure is made.

        Returns
        -------
        TraceDisplay
            The display, drawn.
        """
        return cls._from_trace(result.trace).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot ARD's SAEM run, or the chains of a LangevinLogisticRegression.

        For chains, the panels are the log-joint and the three parameters with the
        smallest effective sample size.

        Parameters
        ----------
        estimator : ARDLogisticSAEM or LangevinLogisticRegression
            A fitted model.
        ax : sequence of matplotlib Axes, default=None
            One for each panel. By default a new figure is made.

        Returns
        -------
        TraceDisplay
            The display, drawn.
        """
        check_is_fitted(estimator)
        if hasattr(estimator, "trace_"):
            return cls._from_trace(estimator.trace_).plot(ax)
        posterior = getattr(estimator, "posterior_", None)
        if not isinstance(posterior, SampledPosterior):
            raise TypeError(f"{type(estimator).__name__} has no trace and no chains.")
        names = parameter_names(estimator)
        slowest = np.argsort(posterior.effective_sample_size)[:3]
        panels = {names[j]: posterior.draws[..., j].T for j in slowest}
        panels["log-joint"] = posterior.log_joint.T
        return cls(1 + np.arange(posterior.draws.shape[1]), panels, "draw").plot(ax)

    @classmethod
    def _from_trace(cls, trace: Trace) -> Self:
        sampled = {
            "log-joint": trace.log_joint,
            "acceptance rate": trace.acceptance_rate,
        }
        present = {name: path for name, path in sampled.items() if path is not None}
        return cls(trace.iteration, trace.parameters | present)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels. Positive values that span decades get a log scale.

        Parameters
        ----------
        ax : sequence of matplotlib Axes, default=None
            One for each panel. By default a new figure is made.

        Returns
        -------
        TraceDisplay
            This display.
        """
        count = len(self.panels)
        if ax is None:
            size = (7, 0.6 + 1.5 * count)
            _, ax = pyplot().subplots(
                count, sharex=True, figsize=size, layout="constrained"
            )
        self.ax_ = np.ravel(ax)
        if len(self.ax_) != count:
            raise ValueError(f"ax must hold {count} axes; got {len(self.ax_)}.")
        for axes, (name, path) in zip(self.ax_, self.panels.items(), strict=True):
            lines = np.reshape(path, (np.size(self.iteration), -1))
            lines = lines[:, :: 1 + (lines.shape[1] - 1) // _MAX_LINES]
            axes.plot(self.iteration, lines, linewidth=0.8)
            axes.set_ylabel(name)
            if lines.max() > 100 * lines.min() > 0:
                axes.set_yscale("log")
        self.ax_[-1].set_xlabel(self.xlabel)
        self.figure_ = self.ax_[0].figure
        return self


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
        """Plot the ``feature_importances_`` of a fitted ARD model.

        Parameters
        ----------
        estimator : ARDLogisticSAEM
            A fitted model.
        max_features : int, default=20
            Most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw. By default a new figure is made.

        Returns
        -------
        RelevanceDisplay
            The display, drawn.
        """
        check_is_fitted(estimator)
        if not hasattr(estimator, "precision_"):
            raise TypeError(
                f"{type(estimator).__name__} learns no relevance; ARDLogisticSAEM does."
            )
        names = parameter_names(estimator)[-estimator.n_features_in_ :]
        return cls(estimator.feature_importances_, names).plot(
            ax, max_features=max_features
        )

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
            tick_label=[self.names[j] for j in shown],
        )
        ax.axvline(
            self.importances.mean(), color="0.3", linestyle=":", label="equal shares"
        )
        ax.set_xlabel("share of the prior variance")
        ax.legend(loc="lower right")
        self.figure_ = ax.figure
        return self
