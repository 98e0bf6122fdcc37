"""Effects on the scale of y: change one column in every row, and average the change."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit, logit
from sklearn.utils.validation import check_is_fitted

from sk_tempered._table import Table, read_column, read_features, read_table
from sk_tempered._table.inputs import check_sample_weight
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_option
from sk_tempered._utils.wrappers import unwrap
from sk_tempered.glm._inference.response import (
    Response,
    RowMeans,
    jets,
    tabulate,
    uncorrected,
)
from sk_tempered.posterior import Summary

_STEP = 1e-4  # of a slope's central difference, in the column's sds
_MAX_ROWS = 2000  # of a table
_SHUFFLED = 3 * _MAX_ROWS  # rows, repeated or thinned, which can take every level


def average_effect(
    model: Any,
    X: MatrixLike,
    column: Any,
    by: Any = None,
    scale: str = "difference",
    *,
    values: ArrayLike | None = None,
    level: float = 0.9,
    robust: bool | str = "auto",
    shrunk: bool = False,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
) -> Summary:
    """Average a column's effect on y, or on the class probabilities, over some rows.

    Every row is given each of the column's levels in turn, and the mean predictions are
    compared with those at the first level. A number gets its average slope, unless it
    has only two values. Random effects are integrated out. Estimates and errors are
    those of ``model.summary()``, by the delta method, with the rows of X held fixed.

    Parameters
    ----------
    model : estimator
        A fitted variational model with a likelihood, or a Pipeline or search of one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to average over, as ``model.predict`` takes them. Those that the
        estimates leave out, for missing cells or new labels, are left out here.
    column : str or int
        The column of X to change, by name or position.
    by : column, list of columns or None, default=None
        Average within each level of these columns, or each combination.
    scale : {"difference", "ratio", "mean"}, default="difference"
        Subtract the means, divide them, or report them as they are. A slope's ratio is
        the factor on the mean for one unit of the column. A date's unit is a day.
    values : array-like, default=None
        The values to give the column, in place of its levels or its slope.
    level : float, default=0.9
        Probability inside each interval.
    robust, shrunk
        As in the model's ``summary``.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in the averages.
    exposure : float or array-like of shape (n_samples,), default=None
        As in the model's ``predict``.

    Returns
    -------
    Summary
        A row for each comparison in each subgroup, and for each class if there are
        more than two. Of two classes, the second is reported.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import TemperedVBLogisticRegression, average_effect
    >>> X = np.repeat([[0], [1]], 500, axis=0)
    >>> y = np.repeat([0, 1, 0, 1], [400, 100, 250, 250])
    >>> model = TemperedVBLogisticRegression().fit(X, y)
    >>> average_effect(model, X, 0)["mean"].round(2)
    array([0.3])
    >>> average_effect(model, X, 0, scale="ratio")["mean"].round(1)
    array([2.5])
    """
    check_option("scale", scale, ["difference", "ratio", "mean"])
    rows = Averages(model, X, level, robust, shrunk, exposure)
    j = rows.given.header.find(column, "column")
    rows.keep(~rows.table.column(j).is_missing())
    groups, weights = _subgroups(rows, by, sample_weight)
    name, levels = rows.given.header.names[j], rows.levels(j)
    if values is not None:
        levels = _checked(values, rows, j, 1 if scale == "mean" else 2)
    if levels is not None:
        _check_size(len(levels) * len(groups), name)
        names = [f"{name}[{label}]" for label in levels.tolist()]
        n_rows = rows.table.n_rows
        jet = np.array(
            [rows.jets({j: at.repeat(n_rows)}, weights) for at in levels[:, None]]
        )
        jet = _logarithm(jet) if scale == "ratio" else jet
        if scale != "mean":
            names, jet = names[1:], jet[1:] - jet[0]
        what = f"against {name}[{levels.tolist()[0]}]"
    elif scale == "mean":
        raise ValueError(f'{name!r} has no levels, so scale="mean" needs its values.')
    else:
        names, jet, what = [name], _slope(rows, j, weights)[None], f"per unit of {name}"
        if scale == "ratio":
            jet = _quotient(jet, rows.jets({j: rows.table.column(j).present}, weights))
    if not jet.any():
        raise ValueError(
            f"The predictions don't move with {name!r}: it has one level, or no "
            "coefficient. If a step of the Pipeline takes it for labels, give values."
        )
    names = [name + group for name in names for group in groups]
    jet = jet.reshape(-1, *jet.shape[2:])
    if scale == "mean":
        summary, note = rows.tabulate_means(names, jet), f"The {rows.outcome}"
    else:
        summary = rows.tabulate(names, jet, exponentiate=scale == "ratio")
        note = f"{scale.capitalize()}s {what} in the {rows.outcome}"
    of_all = f" of {rows.given.n_rows:,}" * (len(rows.kept) < rows.given.n_rows)
    note += f", averaged over {len(rows.kept):,}{of_all} rows."
    return replace(summary, notes=(note, *summary.notes))


class Averages:
    """A fitted model's mean predictions, over rows in which some cells are changed."""

    def __init__(
        self,
        estimator: Any,
        X: MatrixLike,
        level: float,
        robust: bool | str,
        shrunk: bool,
        exposure: ArrayLike | None = None,
    ) -> None:
        self.transformers, self.model = unwrap(estimator)
        check_is_fitted(self.model)
        if not hasattr(self.model, "_responses"):
            raise TypeError(
                f"{type(self.model).__name__} has no average effects. They need a "
                "variational linear model."
            )
        refuse_dask("An average of effects", X)
        self.responses: list[Response] = self.model._responses(level, robust, shrunk)
        self.given = self.table = read_table(X)
        self.kept = np.arange(self.given.n_rows)
        self._offset = self.responses[-1].log_exposure(exposure, self.kept.__len__)
        seen = read_features(self.model, self._transformed(self.table), reset=False)
        # A hurdle's second part may lack a label because its y is always zero.
        first, *others = self.responses
        holes = [each.has_holes(seen) for each in others]
        self.keep(first.is_complete(seen) & ~np.any(holes, axis=0))
        self.subgroups: list[int] = []  # the columns within whose levels it averages
        self._corrections: dict[tuple[int, ...], tuple[Array, Array] | None] = {}

    def keep(self, rows: Array) -> None:
        """Narrow the table to the rows of a mask."""
        if not rows.any():
            raise ValueError(
                "Every row of X has a missing cell or a new label, so there is none to "
                "average over. With shrunk=True, holes like those in fit may stay."
            )
        if not rows.all():
            self.table, self.kept = self.table.take(rows), self.kept[rows]

    def levels(self, position: int) -> Array | None:
        """Return the values that a column takes, unless it has a slope."""
        if not self.transformers:
            for response in self.responses:
                if (levels := response.terms.levels(position)) is not None:
                    return levels
        column = self.given.column(position)
        if column.kind == "category":
            return column.factorize()[1]
        levels = np.unique(column.present)
        if not column.is_temporal and np.isin(levels, [0, 1]).all():
            return np.array([0, 1], levels.dtype)
        return levels if len(levels) == 2 else None

    def jets(
        self,
        cells: Mapping[int, Array],
        weights: Any,
        rows: Array | None = None,
        of_predictor: bool = False,
    ) -> Array:
        """Return (m, C, 1 + derivatives) sums, over the table or some of its rows."""
        weights, last = sparse.csr_array(weights), self.responses[-1]
        jet = jets(self._factors(cells, rows, of_predictor), weights)
        if of_predictor or not last.is_positive:
            return jet
        if (correction := self._correction(*cells, *self.subgroups)) is None:
            return jet
        total = None if last.classes is None else weights.sum(axis=1)[:, None]
        return uncorrected(jet, *correction, total)

    def means(
        self, cells: Mapping[int, Array], rows: Array, of_predictor: bool
    ) -> Array:
        """Return the (C, n) means of some rows, each by itself."""
        factors = self._factors(cells, rows, of_predictor)
        return np.prod([factor.value for factor in factors], axis=0)

    def tabulate(
        self,
        names: list[str],
        jet: Array,
        exponentiate: bool = False,
        of_predictor: bool = False,
    ) -> Summary:
        """Tabulate some jets, class by class."""
        if labels := self.responses[-1].labels(of_predictor):
            names = [f"{label}: {name}" for label in labels for name in names]
        by_class = np.vstack(list(jet.swapaxes(0, 1)))
        return tabulate(self.responses, names, by_class, exponentiate)

    def tabulate_means(self, names: list[str], jet: Array) -> Summary:
        """Tabulate means, with intervals that stay within their range."""
        table, last = self.tabulate(names, jet), self.responses[-1]
        mean = table["mean"].clip(
            1e-300, 1 - 1e-16 if last.classes is not None else None
        )
        reach = np.outer([-1, 1], table["upper"] - table["mean"]) / mean
        if last.classes is not None:
            ends = expit(logit(mean) + reach / (1.0 - mean))
        elif last.tabulation.fit.likelihood.has_log_link:
            ends = mean * np.exp(reach.clip(max=700.0))
        else:
            return table
        return replace(
            table, columns=table.columns | {"lower": ends[0], "upper": ends[1]}
        )

    def _factors(
        self, cells: Mapping[int, Array], rows: Array | None, of_predictor: bool
    ) -> list[RowMeans]:
        table, kept = self.table, self.kept
        if rows is not None:
            table, kept = table.take(rows), kept[rows]
        X = self._transformed(table.with_columns(cells) if cells else table)
        offset = 0.0 if self._offset is None else self._offset[kept]
        with np.errstate(over="ignore", invalid="ignore"):
            factors = [each.means(X, offset, of_predictor) for each in self.responses]
        if not all(np.isfinite(factor.by_predictor).all() for factor in factors):
            raise ValueError("The predictions overflow at these values of the columns.")
        return factors

    def _correction(self, *positions: int) -> tuple[Array, Array] | None:
        """Return the responses', given some columns' effects, which a shuffle shows."""
        if positions not in self._corrections:
            rng, cells, n_rows = np.random.default_rng(0), {}, self.table.n_rows
            table = self.table.take(np.arange(_SHUFFLED) * n_rows // _SHUFFLED)
            for j in positions:
                levels = self.levels(j)
                values = self.table.column(j).present if levels is None else levels
                cells[j] = np.resize(rng.permutation(values), table.n_rows)
                rng.shuffle(cells[j])
            X, changed = map(self._transformed, [table, table.with_columns(cells)])
            each = [response.correction(X, changed) for response in self.responses]
            self._corrections[positions] = None
            if all(each):
                moved, covariances = zip(*filter(None, each), strict=True)
                joined = np.concatenate(moved), block_diag(*covariances)
                self._corrections[positions] = joined
        return self._corrections[positions]

    @property
    def outcome(self) -> str:
        """What the means are of."""
        if (classes := self.responses[-1].classes) is None:
            return "mean of y"
        return f"probability of {classes[1] if len(classes) == 2 else 'each class'}"

    def _transformed(self, table: Table) -> Any:
        if not self.transformers:
            return table
        return reduce(
            lambda X, step: step.transform(X), self.transformers, table.native
        )


def _subgroups(rows: Averages, by: Any, sample_weight: Any) -> tuple[list[str], Any]:
    """Return the ends of the subgroups' names, and weights that average over each."""
    weight = check_sample_weight(sample_weight, rows.given.n_rows)
    keys = by if isinstance(by, list) else [] if by is None else [by]
    rows.subgroups = positions = [rows.given.header.find(key, "by") for key in keys]
    rows.keep(weight[rows.kept] > 0)
    for j in positions:
        rows.keep(~rows.table.column(j).is_missing())
    weight, columns = weight[rows.kept], list(map(rows.table.column, positions))
    codes = [np.zeros(len(weight), int), *(each.factorize()[0] for each in columns)]
    cells, group = np.unique(np.column_stack(codes), axis=0, return_inverse=True)
    _check_size(len(cells), keys)
    labels = [
        [f"{each.name}={label}" for label in each.factorize()[1][code].tolist()]
        for each, code in zip(columns, cells.T[1:], strict=True)
    ]
    names = [f" | {', '.join(each)}" for each in zip(*labels, strict=True)] or [""]
    group = group.ravel()
    shares = weight / np.bincount(group, weight)[group]
    return names, sparse.csr_array((shares, (group, np.arange(len(group)))))


def _check_size(n_rows: int, cause: Any) -> None:
    if n_rows > _MAX_ROWS:
        raise ValueError(
            f"The levels of {cause!r} would give {n_rows:,} averages, and the limit is "
            f"{_MAX_ROWS:,}. Group them more coarsely, or give some as values."
        )


def _checked(values: Any, rows: Averages, position: int, at_least: int) -> Array:
    column = read_column(values, "values")
    if len(column) < at_least or column.is_missing().any():
        raise ValueError(
            f"values needs {at_least} or more, none missing; got {values}."
        )
    first = rows.table.take(np.zeros(len(column), int))
    seen = read_table(rows._transformed(first.with_columns({position: column.present})))
    for response in rows.responses:
        for value in column.present[~response.is_complete(seen)].tolist():
            raise ValueError(f"values has {value!r}, of which the fit knows nothing.")
    return column.present


def _slope(rows: Averages, position: int, weights: Any) -> Array:
    """Take central differences that don't leave the range."""
    column = rows.table.column(position)
    x = column.numbers()
    unit = x.std() or abs(x[0]) or 1.0
    # A step follows a small x, for a logarithm, but not down into rounding errors.
    step = _STEP * np.where(x == 0, unit, abs(x).clip(_STEP * unit, unit))
    ends = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)

    def difference(step: Array) -> Array:
        low, high = np.clip([x - step, x + step], *ends)
        each = weights / (high - low)
        at_low, at_high = (
            rows.jets({position: column.like(end)}, each) for end in (low, high)
        )
        return at_high - at_low

    slope, wider = difference(step), difference(2.0 * step)
    if abs(slope - wider).max() > 0.1 * abs(slope).max():
        raise ValueError(
            f"The predictions jump as {column.name!r} changes, so it has no slope. "
            "Give the values to compare."
        )
    return slope


def _logarithm(jet: Array) -> Array:
    value = _positive(jet)
    return np.concatenate([np.log(value), jet[..., 1:] / value], axis=-1)


def _quotient(above: Array, below: Array) -> Array:
    jet = above / _positive(below)
    jet[..., 1:] -= jet[..., :1] * _logarithm(below)[..., 1:]
    return jet


def _positive(jet: Array) -> Array:
    if (jet[..., 0] <= 0).any():
        raise ValueError('scale="ratio" needs positive means, and some are not.')
    return jet[..., :1]
