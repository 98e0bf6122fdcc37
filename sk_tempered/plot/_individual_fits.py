"""The plot of each subject's data and curve."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._table import Table
from sk_tempered._typing import Array, MatrixLike
from sk_tempered.plot._axes import as_text, pyplot
from sk_tempered.plot._measurements import read_measurements

_USUAL_PANELS, _GRID_POINTS = 16, 60


class IndividualFitDisplay:
    """A panel for each subject: its data, its own curve and the typical subject's.

    Parameters
    ----------
    panels : dict
        For each subject's id, a dict of arrays: the data ``x`` and ``y``, a ``grid``,
        and on it the subject's ``mean``, its ``lower`` and ``upper`` bounds, and the
        ``typical`` curve.
    level : float
        Probability that a new measurement lies between the bounds.
    xlabel, ylabel : str
        Names of the axes.

    Attributes
    ----------
    ax_ : ndarray of matplotlib Axes
        One for each subject.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(
        self,
        panels: Mapping[Any, Mapping[str, Array]],
        level: float,
        xlabel: str,
        ylabel: str,
    ) -> None:
        self.panels = panels
        self.level = level
        self.xlabel = xlabel
        self.ylabel = ylabel

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: ArrayLike,
        *,
        x: str | int,
        subjects: Sequence[Any] | None = None,
        level: float = 0.9,
        ax: Any = None,
    ) -> Self:
        """Plot the fits of a nonlinear mixed model.

        Parameters
        ----------
        estimator : NonlinearMixedSAEM
            A fitted model, or a Pipeline or search of one.
        X : data frame or array-like of shape (n_samples, n_features)
            The rows to show.
        y : array-like of shape (n_samples,)
            Their measurements, which may be missing.
        x : str or int
            The column on the horizontal axis. Between a subject's rows, every other
            column keeps the value that it had in the last. A curve that looks at a
            subject's other rows is drawn through the given rows alone.
        subjects : list, default=None
            The ids to show. By default the first 16.
        level : float, default=0.9
            Predictive probability inside the band.
        ax : sequence of matplotlib Axes, default=None
            One for each subject. By default a new figure is made.

        Returns
        -------
        IndividualFitDisplay
            The display, drawn.
        """
        data = read_measurements(estimator, X, y, x)
        model, header = data.model, data.table.header
        position = header.find(x, "x")
        ids = data.table.column(header.find(model.group, "group")).ids("group")
        if subjects is None:
            subjects = list(dict.fromkeys(ids))[:_USUAL_PANELS]
        # Even points, and as many again where the measurements are dense.
        grid = np.union1d(
            np.linspace(data.x.min(), data.x.max(), _GRID_POINTS),
            np.quantile(np.unique(data.x), np.linspace(0, 1, _GRID_POINTS)),
        )
        panels = {}
        for subject in subjects:
            if not len(rows := np.flatnonzero(ids == subject)):
                raise ValueError(f"X has no row of the subject {subject!r}.")
            own, own_x = data.table.take(rows), data.x[rows]
            order = np.argsort(own_x, kind="stable")
            last = np.searchsorted(own_x[order], grid, side="right").clip(min=1) - 1
            table = own.take(order[last]).with_columns({position: grid}).native
            points, shown = grid, np.arange(len(grid))
            if _looks_at_other_rows(model, own, order[last]):
                table, points, shown = own.native, own_x, order
            lower, upper = model.predict_interval(table, level)[shown].T
            panels[subject] = {
                "x": own_x[order],
                "y": data.y[rows[order]],
                "grid": points[shown],
                "mean": model.predict(table)[shown],
                "lower": lower,
                "upper": upper,
                "typical": model.predict_typical(table)[shown],
            }
        return cls(panels, level, data.xlabel, data.ylabel).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels.

        Parameters
        ----------
        ax : sequence of matplotlib Axes, default=None
            One for each subject. By default a new figure is made.

        Returns
        -------
        IndividualFitDisplay
            This display.
        """
        self.ax_ = self._new_axes() if ax is None else np.ravel(ax)
        if len(self.ax_) != len(self.panels):
            raise ValueError(
                f"ax must hold {len(self.panels)} axes; got {len(self.ax_)}."
            )
        for axes, (subject, panel) in zip(self.ax_, self.panels.items(), strict=True):
            grid, band = panel["grid"], f"{100 * self.level:g}% interval"
            axes.plot(grid, panel["mean"], label="subject")
            axes.plot(grid, panel["typical"], "--", color="0.5", label="typical")
            axes.fill_between(
                grid, panel["lower"], panel["upper"], alpha=0.2, label=band
            )
            axes.plot(panel["x"], panel["y"], "k.")
            axes.set_title(as_text(subject), fontsize="medium")
        self.ax_[0].legend(fontsize="x-small")
        self.figure_ = self.ax_[0].figure
        return self

    def _new_axes(self) -> Array:
        count = len(self.panels)
        if not count:
            raise ValueError("There is no subject to show.")
        width = math.ceil(math.sqrt(count))
        height = math.ceil(count / width)
        figure, axes = pyplot().subplots(
            height,
            width,
            sharex=True,
            sharey=True,
            squeeze=False,
            figsize=(1 + 2.1 * width, 0.8 + 1.8 * height),
            layout="constrained",
        )
        for spare in range(count, axes.size):
            axes.flat[spare].remove()
            axes.flat[spare - width].tick_params(labelbottom=True)
        figure.supxlabel(as_text(self.xlabel))
        figure.supylabel(as_text(self.ylabel))
        return axes.ravel()[:count]


def _looks_at_other_rows(model: Any, table: Table, extra: Array) -> bool:
    """Tell whether copies of some rows change the curve, as copies of a dose would."""
    alone = model.predict_typical(table.native)
    joined = model.predict_typical(table.take(np.r_[extra, : len(alone)]).native)
    return not np.allclose(joined[len(extra) :], alone, rtol=1e-6, atol=0)
