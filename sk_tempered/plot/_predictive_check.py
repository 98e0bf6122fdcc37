"""The visual predictive check."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sk_tempered._linear import replicate
from sk_tempered._table import read_table
from sk_tempered._table.inputs import check_same_length, read_numbers
from sk_tempered._table.labels import known_indices, read_labels
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_count, make_generator
from sk_tempered._utils.wrappers import final_model, unwrap
from sk_tempered.plot import _statistics
from sk_tempered.plot._axes import add_legend, as_text, axes_or_new
from sk_tempered.plot._measurements import name_of, read_axis, read_measurements

#: The label and the colour of each line, by the number of lines.
_STYLES: dict[int, list[tuple[str | None, str]]] = {
    1: [("mean", "C1")],
    3: [("10th and 90th percentiles", "C0"), ("median", "C1"), (None, "C0")],
}
_YLABELS = {"rootogram": "rows", "density": "density", "shares": "share"}
_BLOCK_ENTRIES = 2**18


class PredictiveCheckDisplay:
    """The data, against studies simulated from the model.

    Where the model is right, the data stay mostly inside the bands. A linear model gets
    a rootogram for counts, a histogram for amounts, and shares for classes.

    Along a column ``x``, the median tests the curve, and the outer percentiles the
    variation around it. Classes get their shares, and responses of 0 and 1 their mean.
    Censored ones stand at their limit.

    Parameters
    ----------
    x, y : ndarray of shape (n_samples,) or (0,)
        Any points to draw.
    centres : ndarray of shape (n_bins,)
        The bins' places on the horizontal axis.
    observed : ndarray of shape (n_lines, n_bins)
        The data's statistics, such as three percentiles of ``y`` in each bin.
    bands : ndarray of shape (n_lines, n_bins, 2)
        Central intervals of those statistics over the simulated studies.
    level : float
        Probability inside each band.
    xlabel, ylabel : str
        Names of the axes.
    kind : {"lines", "rootogram", "density", "shares"}, default="lines"
        What the statistics are.
    names : list of str, default=None
        Of the lines, or for the other kinds of the bins.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        The figure that holds them.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        centres: Array,
        observed: Array,
        bands: Array,
        level: float,
        xlabel: str,
        ylabel: str,
        *,
        kind: str = "lines",
        names: list[str] | None = None,
    ) -> None:
        self.x = x
        self.y = y
        self.centres = centres
        self.observed = observed
        self.bands = bands
        self.level = level
        self.xlabel = xlabel
        self.ylabel = ylabel
        self.kind = kind
        self.names = names

    @classmethod
    @paired
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: ArrayLike,
        *,
        x: str | int | None = None,
        exposure: ArrayLike | None = None,
        n_bins: int = 10,
        n_studies: int = 500,
        level: float = 0.9,
        random_state: RandomStateLike = 0,
        ax: Any = None,
    ) -> Self:
        """Simulate the study again, and plot the comparison.

        Parameters
        ----------
        estimator : estimator
            A fitted linear model, whose known levels keep their random effects, or a
            ``NonlinearMixedSAEM``, which gets new subjects. It may end a Pipeline or a
            search.
        X : data frame or array-like of shape (n_samples, n_features)
            The study's rows.
        y : array-like of shape (n_samples,)
            Their targets. A nonlinear model's missing ones are left out.
        x : str or int, default=None
            The column on the horizontal axis. A nonlinear model needs one.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.
        n_bins : int, default=10
            Most bins of ``x``, of about equal counts. Equal values share a bin.
        n_studies : int, default=500
            Number of simulated studies.
        level : float, default=0.9
            Probability inside each band.
        random_state : int, RandomState, Generator or None, default=0
            Source of the simulations.
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        PredictiveCheckDisplay
            The display, drawn.
        """
        check_count("n_bins", n_bins)
        check_count("n_studies", n_studies)
        tails = tail_levels(level)
        check_is_fitted(model := unwrap(estimator)[1])
        refuse_dask(cls.__name__, X, y)
        if hasattr(model, "subject_parameters_"):
            if x is None or exposure is not None:
                raise ValueError("A nonlinear model needs x, and takes no exposure.")
            check = _of_subjects(estimator, X, y, x, n_bins, n_studies, random_state)
        else:
            X, rng = final_model(estimator, X)[1], make_generator(random_state)
            check = _of_linear(model, X, y, x, exposure, n_bins, n_studies, rng)
        kind, of, centres, names = check.statistic
        simulated = np.concatenate([of(block) for block in check.studies])
        bands = np.moveaxis(np.quantile(simulated, tails, axis=0), 0, -1)
        observed, points = of(check.y[None])[0], check.y[: len(check.x)]
        parts = check.x, points, centres, observed, bands, level, *check.labels
        return cls(*parts, kind=kind, names=names).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the data and the bands.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        PredictiveCheckDisplay
            This display.
        """
        self.ax_ = ax = axes_or_new(ax)
        share = f"{100 * self.level:g}% of simulations"
        if self.kind == "lines":
            self._plot_lines(ax, share)
        else:
            self._plot_bars(ax, share)
        ax.set(xlabel=as_text(self.xlabel), ylabel=as_text(self.ylabel))
        self.figure_ = ax.figure
        return self

    def _plot_lines(self, ax: Any, share: str) -> None:
        ax.plot(self.x, self.y, ".", color="0.6", markersize=3)
        styles = [(name, f"C{k}") for k, name in enumerate(self.names or ())]
        named = {}
        for line, band, (label, colour) in zip(
            self.observed,
            self.bands,
            styles or _STYLES[len(self.observed)],
            strict=True,
        ):
            ax.fill_between(self.centres, *band.T, color=colour, alpha=0.2, linewidth=0)
            (named[label],) = ax.plot(self.centres, line, "o-", color=colour, ms=3)
        named.pop(None, None)
        add_legend(ax, named.values(), named, title=f"lines: data; bands: {share}")

    def _plot_bars(self, ax: Any, share: str) -> None:
        at, (lower, upper) = self.centres, self.bands[0].T
        width = 0.9 * (at[1] - at[0])
        ax.bar(at, self.observed[0], width, color="0.8", label="data")
        ax.bar(at, upper - lower, 0.4 * width, lower, color="C0", ec="C0", label=share)
        if self.kind == "rootogram":
            ax.set_yscale("function", functions=(_root, np.square))
        ax.set_ylim(0, 1.08 * max(upper.max(), self.observed.max()))
        if self.names is not None:
            step = 1 + len(at) // 14 if self.kind == "rootogram" else 1
            shown = slice((len(at) - 1) % step, None, step)
            ax.set_xticks(at[shown], self.names[shown], parse_math=False)
        ax.legend()


def _root(values: Array) -> Array:
    return np.sqrt(np.maximum(values, 0.0))


class _Check(NamedTuple):
    statistic: _statistics.Statistic
    x: Array  # empty, unless the rows are drawn as points
    y: Array
    studies: Iterable[Array]  # in blocks
    labels: tuple[str, str]


def _of_subjects(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    x: str | int,
    n_bins: int,
    n_studies: int,
    random_state: RandomStateLike,
) -> _Check:
    data = read_measurements(estimator, X, y, x)
    measured = ~np.isnan(data.y)
    studies = data.model.sample_y(data.table.native, n_studies, random_state)
    points, values = data.x[measured], data.y[measured]
    statistic, labels = _statistics.along(points, values, n_bins, None), data[-2:]
    return _Check(statistic, points, values, [studies[measured].T], labels)


def _of_linear(
    model: Any,
    X: MatrixLike,
    y: ArrayLike,
    x: str | int | None,
    exposure: ArrayLike | None,
    n_bins: int,
    n_studies: int,
    rng: np.random.Generator,
) -> _Check:
    table, nothing = read_table(X), np.empty(0)
    blocks = np.array_split(
        range(n_studies), 1 + n_studies * table.n_rows // _BLOCK_ENTRIES
    )
    rest = (replicate(model, X, exposure, len(b), rng) for b in blocks if len(b))
    studies = chain([first := next(rest)], rest)
    if hasattr(model, "classes_"):
        classes = [str(label) for label in model.classes_]
        values = known_indices(model.classes_, read_labels(y))
    else:
        classes, values = None, read_numbers(y)
    check_same_length(table.n_rows, len(values))
    if x is not None:
        points, xlabel = read_axis(table, x)
        statistic = _statistics.along(points, values, n_bins, classes)
        labels = xlabel, f"share of {name_of(y)}" if classes else name_of(y)
        return _Check(
            statistic, nothing if classes else points, values, studies, labels
        )
    if classes:
        statistic = _statistics.shares(classes)
    elif (first % 1).any() or (values % 1).any() or values.min() < 0:
        statistic = _statistics.densities(values, first)
    else:
        statistic = _statistics.frequencies(values)
    labels = name_of(y), _YLABELS[statistic.kind]
    return _Check(statistic, nothing, values, studies, labels)
