"""How a model's predictions depend on a column or two, and which matter most."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from sk_tempered._table import IdIndex
from sk_tempered._typing import Array
from sk_tempered.glm import Averages

_POINTS = {1: 50, 2: 18}  # along each column, by the number of columns
_MAX_LEVELS = {1: 30, 2: 10}
_TAIL = 0.005  # of a column's rows, at each end, that its axis leaves out
_EVALUATIONS = 8000  # of rows, for one panel
_RANKED_ROWS, _COMPARED_ROWS, _RUG_ROWS, _CANDIDATES = 10_000, 300, 500, 50


class Axis(NamedTuple):
    """The values at which one column is held."""

    name: str
    values: Array
    is_labels: bool
    shares: Array  # of the rows, that each value stands for
    rug: Array


class Dependence:
    """Partial dependence, over a sample of rows that spans the range of predictions."""

    def __init__(self, averages: Averages, of_predictor: bool) -> None:
        self.averages, self.of_predictor = averages, of_predictor
        self.is_single = len(averages.responses) == 1
        if of_predictor and not self.is_single:
            raise ValueError('This model has two predictors. Use scale="outcome".')
        rows = _evenly(np.arange(averages.table.n_rows), _RANKED_ROWS)
        self.ranked = rows[np.argsort(averages.means({}, rows, False)[-1])]

    def most_important(self, at_most: int) -> list[tuple[int, ...]]:
        """Rank columns and pairs by how far a shuffle moves the predictor."""
        rng, rows = np.random.default_rng(0), _evenly(self.ranked, _COMPARED_ROWS)
        candidates, table = self._candidates(), self.averages.table
        shuffled = {
            j: rng.choice(table.column(j).present, len(rows))
            for j in sorted({j for columns in candidates for j in columns})
        }

        def means(*columns: int) -> Array:
            cells = {j: shuffled[j] for j in columns}
            return self.averages.means(cells, rows, self.is_single)

        before = means()
        changes = {j: means(j) - before for j in shuffled}

        def size(columns: tuple[int, ...]) -> float:
            if len(columns) == 1:
                return float(np.mean(changes[columns[0]] ** 2)) / 2
            joint = means(*columns) - before - sum(changes[j] for j in columns)
            return float(np.mean(joint**2)) / 4

        sizes = {columns: size(columns) for columns in candidates}
        if not (moving := [columns for columns in candidates if sizes[columns]]):
            raise ValueError("The predictions move with no column of X.")
        return sorted(moving, key=sizes.__getitem__, reverse=True)[:at_most]

    def on(self, columns: tuple[int, ...]) -> Bunch:
        """Return the effect of one column or two, numbers before labels."""
        found = {j: self._axis(j, len(columns)) for j in columns}
        columns = tuple(sorted(columns, key=lambda j: found[j].is_labels))
        axes = [found[j] for j in columns]
        shape = tuple(len(axis.values) for axis in axes)
        points = np.indices(shape).reshape(len(shape), -1)
        size = points.shape[1]
        rows = _evenly(self.ranked, _EVALUATIONS // size)
        cells = {
            j: found[j].values[at].repeat(len(rows))
            for j, at in zip(columns, points, strict=True)
        }
        weights = sparse.kron(sparse.eye_array(size), np.full((1, len(rows)), 1.0))
        jet = self.averages.jets(
            cells, weights / len(rows), np.tile(rows, size), self.of_predictor
        )
        if self.of_predictor:
            shares = np.prod(
                [a.shares[at] for a, at in zip(axes, points, strict=True)], 0
            )
            jet -= np.tensordot(shares / shares.sum(), jet, 1)
            table = self.averages.tabulate([""] * size, jet, of_predictor=True)
        else:
            table = self.averages.tabulate_means([""] * size, jet)
        return Bunch(
            names=[axis.name for axis in axes],
            grids=[axis.values for axis in axes],
            rugs=[None if axis.is_labels else axis.rug for axis in axes],
            **{
                key: table[key].reshape(-1, *shape)
                for key in ("mean", "lower", "upper")
            },
        )

    def _candidates(self) -> list[tuple[int, ...]]:
        averages, width = self.averages, self.averages.table.header.width
        if averages.transformers:
            if width > 4 * _CANDIDATES:
                raise ValueError(f"A Pipeline of {width} columns needs them named.")
            return [(j,) for j in range(width) if len(averages.table.column(j).present)]
        found = {
            columns: None
            for response in averages.responses
            for columns in response.terms.columns_and_pairs()
        }
        if width <= _CANDIDATES or not self.is_single:
            return list(found)
        best = set(np.argsort(-averages.model.feature_importances_)[:_CANDIDATES])
        return [columns for columns in found if best.issuperset(columns)]

    def _axis(self, position: int, n_axes: int) -> Axis:
        column = self.averages.table.column(position)
        if (levels := self.averages.levels(position)) is not None:
            codes = column.codes(IdIndex(levels))
            counts = np.bincount(codes[codes >= 0], minlength=len(levels))
            common = np.sort(np.argsort(-counts, kind="stable")[: _MAX_LEVELS[n_axes]])
            return Axis(column.name, levels[common], True, counts[common], levels[:0])
        x = column.numbers()[~column.is_missing()]
        even = np.linspace(_TAIL, 1.0 - _TAIL, _POINTS[n_axes])
        quantiles = np.quantile(x, even, method="nearest")
        low, high = quantiles[[0, -1]] if np.ptp(quantiles) else (x.min(), x.max())
        if len(grid := np.unique(x.clip(low, high))) > len(even):
            spaced = np.linspace(low, high, len(even))
            grid = np.unique([*quantiles[1:-1:2], *spaced[:-1:2], spaced[-1]])
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, x)
        counts = np.bincount(nearest, minlength=len(grid))
        rug = _evenly(column.numbers(), _RUG_ROWS)
        rug = np.where((rug < grid[0]) | (rug > grid[-1]), np.nan, rug)
        return Axis(column.name, column.like(grid), False, counts, column.like(rug))


def _evenly(values: Any, at_most: int) -> Array:
    """Take the middle entry of each of so many equal stretches."""
    size = min(at_most, len(values))
    return values[((np.arange(size) + 0.5) * len(values) / size).astype(int)]
