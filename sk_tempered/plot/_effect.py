"""The plot of what each column, or pair of columns, does to the predictions."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from sk_tempered._table import Header
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.validation import check_count, check_option
from sk_tempered.glm import Averages
from sk_tempered.plot._axes import add_legend, as_text, pyplot
from sk_tempered.plot._dependence import Dependence

_PER_ROW = 3  # panels


class EffectDisplay:
    """Curves with bands and rugs, categories' levels, and pairs' surfaces.

    Each panel holds its columns at a range of values, and averages the predictions over
    the other columns. Estimates and errors are those of the model's ``summary``.

    Parameters
    ----------
    effects : list of sklearn.utils.Bunch
        For each panel, its one or two columns' ``names``, ``grids`` and ``rugs`` (None
        for labels), and ``mean``, ``lower`` and ``upper``, of shape
        (n_classes or 1, n_values[, n_values]).
    ylabel : str
        What is drawn.
    classes : list or None, default=None
        The labels, if there is a line for each. A pair shows only the last.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One for each panel.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(
        self, effects: list[Bunch], ylabel: str, classes: list[Any] | None = None
    ) -> None:
        self.effects = effects
        self.ylabel = ylabel
        self.classes = classes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        columns: Any = None,
        *,
        scale: str = "outcome",
        target: Any = None,
        level: float = 0.9,
        shrunk: bool = False,
        max_panels: int = 6,
        exposure: ArrayLike | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's effects.

        Parameters
        ----------
        estimator : estimator
            A fitted variational model with a likelihood, or a Pipeline or search.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that give the columns' ranges, and over which to average.
        columns : column, tuple of two columns, or list of those, default=None
            By name or position. By default, the most important columns and pairs.
        scale : {"outcome", "predictor"}, default="outcome"
            Draw y's mean or a probability, or else the linear predictor, centred.
        target : label, default=None
            The one class to draw, of more than two.
        level : float, default=0.9
            Probability inside each pointwise interval.
        shrunk : bool, default=False
            Draw the posterior that predicts, as in the model's ``summary``. A panel
            that the rows alone can't determine does so anyway, and is marked.
        max_panels : int, default=6
            The most panels, if no ``columns`` are given.
        exposure : float or array-like of shape (n_samples,), default=None
            As in the model's ``predict``.
        ax : matplotlib Axes, or one for each panel, default=None
            By default a new figure is made.

        Returns
        -------
        EffectDisplay
            The display, drawn.
        """
        check_option("scale", scale, ["outcome", "predictor"])
        check_count("max_panels", max_panels)
        averages = Averages(estimator, X, level, "auto", shrunk, exposure)
        dependence = Dependence(averages, of_predictor := scale == "predictor")
        classes = averages.responses[-1].labels(of_predictor)
        if target is not None and target not in (classes or []):
            raise ValueError(
                f"target must be one of {classes or [None]}; got {target!r}."
            )
        if columns is None:
            chosen = dependence.most_important(max_panels)
        else:
            chosen = _positions(columns, averages.table.header)
        effects = list(map(dependence.on, chosen))
        blank = [k for k, each in enumerate(effects) if np.isnan(each.mean).all()]
        if blank and not shrunk:
            predicting = Averages(estimator, X, level, "auto", True, exposure)
            for k in blank:
                effects[k] = Dependence(predicting, of_predictor).on(chosen[k])
                effects[k].is_shrunk = True
        ylabel = "linear predictor, centred" if of_predictor else averages.outcome
        if classes and target is not None:
            at, classes = [classes.index(target)], [target]
            for effect in effects:
                effect.update(
                    {key: effect[key][at] for key in ("mean", "lower", "upper")}
                )
        return cls(effects, f"{ylabel} ({100 * level:g}% interval)", classes).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each panel, default=None
            By default a new figure is made.

        Returns
        -------
        self
            The display.
        """
        axes, with_lines, by_class = self._axes(ax), [], []
        for panel, effect in zip(axes, self.effects, strict=True):
            panel.set_xlabel(as_text(effect.names[0]))
            if is_pair := len(effect.names) == 2:
                title = f"class {self.classes[-1]}" if self.classes else ""
                panel.set_title(as_text(title), fontsize="medium")
            if effect.get("is_shrunk"):
                panel.set_title("shrunk", loc="right", fontsize="small", style="italic")
            if is_pair and effect.rugs[1] is not None:
                _surface(panel, effect)
            else:
                _lines(panel, effect, self.classes)
                with_lines.append(panel)
                if self.classes and not is_pair:
                    by_class.append(panel)
        for panel in by_class[1:]:
            panel.get_legend().remove()
        if ax is None and with_lines:  # one scale lets the eye compare sizes
            limits = np.array([panel.get_ylim() for panel in with_lines])
            for panel in with_lines:
                panel.set_ylim(limits.min(), limits.max())
        if ax is None:
            axes[0].figure.supylabel(as_text(self.ylabel), fontsize="medium")
        elif with_lines:
            with_lines[0].set_ylabel(as_text(self.ylabel))
        self.axes_, self.figure_ = axes, axes[0].figure
        return self

    def _axes(self, ax: Any) -> Array:
        size = len(self.effects)
        if ax is None:
            height = math.ceil(size / _PER_ROW)
            width = math.ceil(size / height)
            inches = 0.5 + 3.3 * width, 0.4 + 2.7 * height
            figure = pyplot().figure(figsize=inches, layout="constrained")
            ax = [figure.add_subplot(height, width, k + 1) for k in range(size)]
        if len(axes := np.ravel(ax)) != size:
            raise ValueError(f"ax must hold {size} Axes, one a panel; got {len(axes)}.")
        return axes


def _positions(columns: Any, header: Header) -> list[tuple[int, ...]]:
    listed = (
        list(columns) if hasattr(columns, "tolist") and np.ndim(columns) else columns
    )
    chosen = []
    for entry in listed if isinstance(listed, list) and listed else [listed]:
        keys = entry if isinstance(entry, tuple) else (entry,)
        chosen.append(tuple(header.find(key, "An entry of columns") for key in keys))
        if len(keys) not in (1, 2) or len(set(chosen[-1])) < len(keys):
            raise ValueError(f"A panel shows a column or two others; got {entry!r}.")
    return chosen


def _lines(ax: Any, effect: Bunch, classes: Sequence[Any] | None) -> None:
    """Draw a line or points for each class, or each level of a second column."""
    labels, title = classes, None
    series = np.stack([effect.mean, effect.lower, effect.upper], axis=1)
    if len(effect.names) == 2:
        labels, title = effect.grids[1].tolist(), as_text(effect.names[1])
        series = np.moveaxis(series[-1], -1, 0)
    x, rug, handles = effect.grids[0], effect.rugs[0], []
    for k, (mean, lower, upper) in enumerate(series):
        if rug is None:
            at = np.arange(len(x)) + 0.6 * ((k + 0.5) / len(series) - 0.5)
            ax.vlines(at, lower, upper, color=f"C{k}")
            handles += ax.plot(at, mean, "o", color=f"C{k}", markersize=4)
        else:
            ax.fill_between(x, lower, upper, color=f"C{k}", alpha=0.2, linewidth=0)
            handles += ax.plot(x, mean, color=f"C{k}")
    if rug is None:
        ticks = list(map(as_text, x.tolist()))
        is_long = len(ticks) * max(map(len, ticks)) > 32
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(np.arange(len(x)), ticks, **(slant if is_long else {}))
        ax.set_xlim(-0.5, len(x) - 0.5)
    else:
        style = {"color": "0.2", "alpha": 0.25, "transform": ax.get_xaxis_transform()}
        ax.plot(rug, np.full(len(rug), 0.015), "|", **style)
        _space_ticks(ax.xaxis, x)
    if labels:
        sizes = {"fontsize": "small", "title_fontsize": "small"}
        add_legend(ax, handles, labels, title=title, **sizes)


def _surface(ax: Any, effect: Bunch) -> None:
    colours = ax.pcolormesh(*effect.grids, effect.mean[-1].T, shading="gouraud")
    ax.plot(*effect.rugs, ".", color="white", alpha=0.5, markersize=1.5)
    ax.figure.colorbar(colours, ax=ax)
    ax.set_ylabel(as_text(effect.names[1]))
    for axis, values in zip((ax.xaxis, ax.yaxis), effect.grids, strict=True):
        _space_ticks(axis, values)


def _space_ticks(axis: Any, values: Array) -> None:
    if values.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))
    elif values.dtype.kind == "f":
        axis.get_major_locator().set_params(nbins=5)
