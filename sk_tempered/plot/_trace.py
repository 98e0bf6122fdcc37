"""The plot of SAEM's progress, or of Markov chains."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered.plot._axes import as_text, pyplot
from sk_tempered.plot._models import fitted_model
from sk_tempered.posterior import parameter_names
from sk_tempered.saem import SAEMResult, Trace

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
        """Plot an estimator's SAEM run, or the chains of a LangevinLogisticRegression.

        For chains, the panels are the log-joint and the three parameters with the
        smallest effective sample size.

        Parameters
        ----------
        estimator : ARDLogisticSAEM, NonlinearMixedSAEM or LangevinLogisticRegression
            A fitted model, or a Pipeline or search of one.
        ax : sequence of matplotlib Axes, default=None
            One for each panel. By default a new figure is made.

        Returns
        -------
        TraceDisplay
            The display, drawn.
        """
        complaint = "has no trace and no chains."
        model = fitted_model(estimator, "acceptance_rate_", complaint)
        if hasattr(model, "trace_"):
            return cls._from_trace(model.trace_).plot(ax)
        posterior, names = model.posterior_, parameter_names(model)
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
            axes.set_ylabel(as_text(name))
            if lines.max() > 100 * lines.min() > 0:
                axes.set_yscale("log")
        self.ax_[-1].set_xlabel(self.xlabel)
        self.figure_ = self.ax_[0].figure
        return self
