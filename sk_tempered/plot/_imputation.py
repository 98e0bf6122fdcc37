"""The plot of observed against imputed values."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sk_tempered._table import Column, IdIndex, read_table
from sk_tempered._table.text import reads_as_float
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.wrappers import final_model
from sk_tempered.plot._axes import as_text, pyplot
from sk_tempered.plot._models import fitted_model

_MOST_PANELS = 16
_MOST_BARS = 12


class ImputationDisplay:
    """The distribution of each column's observed cells, and of its imputed ones.

    They may rightly differ, if cells are missing for a reason that other columns show.
    A difference that you can't explain is a reason to doubt the model.

    Parameters
    ----------
    names : list of str
        The columns' names.
    observed : list of ndarray of shape (n_observed,)
        Each column's observed values, or the positions of its labels.
    imputed : list of ndarray of shape (n_tables, n_missing)
        Each column's draws, likewise.
    labels : list of list or None
        Each column's labels, or None if it holds numbers.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        One for each column.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self,
        names: list[str],
        observed: list[Array],
        imputed: list[Array],
        labels: list[list[Any] | None],
    ) -> None:
        self.names = names
        self.observed = observed
        self.imputed = imputed
        self.labels = labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: MatrixLike,
        *,
        columns: Sequence[str | int] | None = None,
        n: int = 5,
        random_state: RandomStateLike = 0,
        axes: Any = None,
    ) -> Self:
        """Draw completed tables, and plot them beside what was observed.

        Parameters
        ----------
        estimator : estimator
            A fitted ``VBMatrixImputer``, or a Pipeline or search that ends in one.
        X : array-like or DataFrame of shape (n_samples, n_features)
            A table with missing cells.
        columns : sequence of str or int, default=None
            Names or positions. By default those with missing cells, up to the 16 that
            have the most.
        n : int, default=5
            Number of tables to draw.
        random_state : int, RandomState, Generator or None, default=0
            Source of the draws.
        axes : array-like of matplotlib Axes, default=None
            One for each column, by default on a new figure.

        Returns
        -------
        ImputationDisplay
            The display.
        """
        imputer = fitted_model(estimator, "column_types_", "imputes nothing.")
        X, labels = final_model(estimator, X)[1], imputer.categories_
        header, table = read_table(X).header, _coded(X, labels)
        tables = imputer.sample(X, n, random_state, as_frame=bool(header.labels))
        draws = np.array([_coded(drawn, labels) for drawn in tables])
        holes = (draws != table).any(axis=0)  # whatever marked them
        if columns is None:
            counts = holes.sum(axis=0)
            most = np.argsort(-counts, kind="stable")[:_MOST_PANELS]
            chosen = sorted(most[counts[most] > 0].tolist())
        else:
            chosen = [header.find(column, "One of columns") for column in columns]
        if not chosen:
            raise ValueError("There is no column with missing cells to show.")
        return cls(
            [header.names[j] for j in chosen],
            [table[~holes[:, j], j] for j in chosen],
            [draws[:, holes[:, j], j] for j in chosen],
            [labels[j] for j in chosen],
        ).plot(axes)

    def plot(self, axes: Any = None) -> Self:
        """Draw shares for columns of few values, and cumulative shares for the rest.

        Parameters
        ----------
        axes : array-like of matplotlib Axes, default=None
            One for each column, by default on a new figure.

        Returns
        -------
        ImputationDisplay
            The display.
        """
        size, own = len(self.names), axes is None
        if own:
            across = min(size, 4)
            down = -(-size // across)
            inches = max(2.6 * across, 4), 2.2 * down + 0.4
            figure = pyplot().figure(figsize=inches, layout="constrained")
            axes = [figure.add_subplot(down, across, k + 1) for k in range(size)]
        axes = np.ravel(axes)
        if len(axes) != size:
            raise ValueError(f"There are {size} columns to show, but {len(axes)} axes.")
        panels = self.names, self.observed, self.imputed, self.labels
        for ax, name, observed, imputed, labels in zip(axes, *panels, strict=True):
            values, counts = np.unique(np.append(observed, imputed), return_counts=True)
            if labels is not None or len(values) <= _MOST_BARS:
                common = np.sort(
                    values[np.argsort(-counts, kind="stable")[:_MOST_BARS]]
                )
                _shares(ax, observed, imputed, common, labels)
            else:
                _cumulative_shares(ax, observed, imputed)
            title = f"{as_text(name)} ({imputed.shape[1]} missing)"
            ax.set_title(title, fontsize="medium")
        keys = [axes[0].plot([], color=color)[0] for color in ("0.45", "C1")]
        owner, place = (
            (axes[0].figure, "outside lower center") if own else (axes[0], "best")
        )
        owner.legend(keys, ["Observed", "Imputed, by table"], loc=place, ncols=1 + own)
        self.axes_, self.figure_ = axes, axes[0].figure
        return self


def _coded(X: MatrixLike, labels: list[list[Any] | None]) -> Array:
    """Turn cells into floats: a label's position or else below 0, a number or NaN."""
    columns = map(read_table(X).column, range(len(labels)))
    return np.column_stack(
        [
            _numbers(column) if levels is None else column.codes(IdIndex.of(levels))
            for column, levels in zip(columns, labels, strict=True)
        ]
    )


def _numbers(column: Column) -> Array:
    if column.kind != "category":
        return column.numbers()
    codes, levels = column.factorize()  # among which a word marks the holes
    numbers = [float(level) if reads_as_float(level) else np.nan for level in levels]
    return np.append(numbers, np.nan)[codes]


def _shares(
    ax: Any, observed: Array, imputed: Array, values: Array, labels: list[Any] | None
) -> None:
    places = np.arange(len(values))
    if len(observed):
        ax.bar(places, np.mean(observed[:, None] == values, axis=0), color="0.75")
    for draw in imputed if imputed.size else ():
        shares = np.mean(draw[:, None] == values, axis=0)
        ax.hlines(shares, places - 0.3, places + 0.3, color="C1", linewidth=1.2)
    if labels is None:
        ticks = [f"{value:g}" for value in values]
    else:
        ticks = [as_text(labels[int(v)]) if v >= 0 else "(unseen)" for v in values]
    ax.set_xticks(places, ticks, rotation=90 if sum(map(len, ticks)) > 24 else 0)
    ax.set_ylabel("Share")


def _cumulative_shares(ax: Any, observed: Array, imputed: Array) -> None:
    if len(observed):
        ax.ecdf(observed, color="0.45", linewidth=2.5)
    for draw in imputed if imputed.size else ():
        ax.ecdf(draw, color="C1", linewidth=0.8)
    ax.set_ylabel("Cumulative share")
