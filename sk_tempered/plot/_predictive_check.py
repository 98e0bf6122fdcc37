"""The visual predictive check of a mixed model."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.validation import check_count
from sk_tempered.plot._axes import as_text, axes_or_new
from sk_tempered.plot._measurements import read_measurements

#: The label and the colour of each line, by the number of lines.
_STYLES: dict[int, list[tuple[str | None, str]]] = {
    1: [("mean", "C1")],
    3: [("10th and 90th percentiles", "C0"), ("median", "C1"), (None, "C0")],
}


class PredictiveCheckDisplay:
    """Percentiles of the data, against those of studies simulated from the model.

    Where the model is right, each line stays mostly inside its band. The middle one
    tests the curve, and the outer ones the variation between subjects and the noise.
    Responses of 0 and 1 get one line, their mean. Censored ones stand at their limit.

    Parameters
    ----------
    x, y : ndarray of shape (n_samples,)
        The data.
    centres : ndarray of shape (n_bins,)
        The median ``x`` in each bin.
    observed : ndarray of shape (3, n_bins) or (1, n_bins)
        The 10th, 50th and 90th percentiles of ``y`` in each bin, or else its mean.
    bands : ndarray of shape ``(*observed.shape, 2)``
        Central intervals of those statistics over the simulated studies.
    level : float
        Probability inside each band.
    xlabel, ylabel : str
        Names of the axes.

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
    ) -> None:
        self.x = x
        self.y = y
        self.centres = centres
        self.observed = observed
        self.bands = bands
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
        n_bins: int = 10,
        n_studies: int = 500,
        level: float = 0.9,
        random_state: RandomStateLike = 0,
        ax: Any = None,
    ) -> Self:
        """Simulate the study with new subjects, and plot the comparison.

        Parameters
        ----------
        estimator : NonlinearMixedSAEM
            A fitted model, or a Pipeline or search of one.
        X : data frame or array-like of shape (n_samples, n_features)
            The study's rows.
        y : array-like of shape (n_samples,)
            Their measurements. Rows where they are missing are left out.
        x : str or int
            The column on the horizontal axis.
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
        tails, data = tail_levels(level), read_measurements(estimator, X, y, x)
        measured = ~np.isnan(data.y)
        studies = data.model.sample_y(data.table.native, n_studies, random_state)
        points, values, studies = data.x[measured], data.y[measured], studies[measured]
        bins = _bins(points, n_bins)
        centres = np.array([np.median(points[rows]) for rows in bins])
        statistics = _mean if np.isin(values, [0, 1]).all() else _percentiles
        observed, simulated = (
            np.stack([statistics(each[rows]) for rows in bins], axis=1)
            for each in (values, studies)
        )
        bands = np.moveaxis(np.quantile(simulated, tails, axis=2), 0, -1)
        labels = data.xlabel, data.ylabel
        return cls(points, values, centres, observed, bands, level, *labels).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the data, their percentiles and the bands.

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
        ax.plot(self.x, self.y, ".", color="0.6", markersize=3)
        styles = _STYLES[len(self.observed)]
        for line, band, (label, colour) in zip(
            self.observed, self.bands, styles, strict=True
        ):
            ax.fill_between(self.centres, *band.T, color=colour, alpha=0.2, linewidth=0)
            ax.plot(self.centres, line, "o-", color=colour, markersize=3, label=label)
        ax.legend(title=f"lines: data; bands: {100 * self.level:g}% of simulations")
        ax.set(xlabel=as_text(self.xlabel), ylabel=as_text(self.ylabel))
        self.figure_ = ax.figure
        return self


def _percentiles(values: Array) -> Array:
    return np.percentile(values, [10, 50, 90], axis=0)


def _mean(values: Array) -> Array:
    return values.mean(axis=0, keepdims=True)


def _bins(x: Array, n_bins: int) -> list[Array]:
    """Return the rows of each bin, from left to right."""
    distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(distinct) > n_bins:
        middle_ranks = np.cumsum(counts) - counts / 2
        codes = (middle_ranks * n_bins / len(x)).astype(np.intp)[codes]
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]
