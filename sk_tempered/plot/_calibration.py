"""The plot of predictive intervals' coverage."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._table.inputs import check_same_length, read_numbers
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.wrappers import final_model
from sk_tempered.plot._axes import axes_or_new
from sk_tempered.plot._models import fitted_model


class IntervalCalibrationDisplay:
    """How often predictive intervals hold the truth, against how often they claim to.

    Parameters
    ----------
    levels : ndarray of shape (n_levels,)
        The intervals' nominal probabilities.
    coverage : ndarray of shape (n_levels,)
        The fraction of values that fell inside them.
    n_samples : int
        Number of values, which sets the band of chance variation.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(self, levels: Array, coverage: Array, n_samples: int) -> None:
        self.levels = levels
        self.coverage = coverage
        self.n_samples = n_samples

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        y: ArrayLike,
        *,
        levels: ArrayLike = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99),
        ax: Any = None,
    ) -> Self:
        """Measure and plot the coverage on held-out data.

        Parameters
        ----------
        estimator : estimator
            A fitted model with ``predict_interval``, or a Pipeline or search of one.
        X : array-like of shape (n_samples, n_features)
            Held-out inputs.
        y : array-like of shape (n_samples,)
            Their values.
        levels : array-like of shape (n_levels,), default=(0.1, 0.2, ..., 0.95, 0.99)
            Nominal probabilities to check.
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        IntervalCalibrationDisplay
            The display.
        """
        model = fitted_model(estimator, "predict_interval", "predicts no intervals.")
        _, X = final_model(estimator, X)
        levels, values, coverage = np.sort(np.ravel(levels)), read_numbers(y), []
        for level in levels:
            lower, upper = model.predict_interval(X, level=level).T
            check_same_length(len(lower), len(values))
            coverage.append(np.mean((lower <= values) & (values <= upper)))
        return cls(levels, np.array(coverage), len(values)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curve. Below the diagonal, the intervals are too narrow.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw, by default on a new figure.

        Returns
        -------
        IntervalCalibrationDisplay
            The display.
        """
        ax = axes_or_new(ax)
        ideal = np.linspace(0, 1, 101)
        chance = 2 * np.sqrt(ideal * (1 - ideal) / self.n_samples)
        ax.fill_between(ideal, ideal - chance, ideal + chance, color="0.88")
        ax.plot(
            ideal, ideal, ":", color="0.3", label="Calibrated (± 2 standard errors)"
        )
        ax.plot(self.levels, self.coverage, "o-", label="Observed")
        ax.set(xlabel="Nominal level", ylabel="Fraction of values inside")
        ax.set(title="Interval calibration", xlim=(0, 1), ylim=(0, 1.01))
        ax.legend(loc="lower right")
        self.ax_, self.figure_ = ax, ax.figure
        return self
