"""Repeated measurements, as the displays of a mixed model read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._table import Table, read_table
from sk_tempered._table.inputs import check_same_length, read_numbers
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.wrappers import final_model
from sk_tempered.plot._models import fitted_model


class Measurements(NamedTuple):
    """A model, its table, and the two quantities to plot."""

    model: Any
    table: Table
    x: Array
    y: Array  # NaN where it is missing, and its limit where it is censored
    xlabel: str
    ylabel: str


def read_measurements(
    estimator: Any, X: MatrixLike, y: ArrayLike, x: str | int
) -> Measurements:
    """Unwrap the model, and read the column ``x`` of the table that it sees."""
    model = fitted_model(estimator, "subject_parameters_", "has no subjects.")
    table = read_table(final_model(estimator, X)[1])
    values = read_numbers(y, allow_nan=True)
    check_same_length(table.n_rows, len(values))
    for limit, cut in (model.censored_below, np.fmax), (model.censored_above, np.fmin):
        if limit is not None:
            limits = (
                _numbers(table, limit, "A limit") if isinstance(limit, str) else limit
            )
            values = np.where(np.isnan(values), np.nan, cut(values, limits))
    points, xlabel = read_axis(table, x)
    return Measurements(model, table, points, values, xlabel, name_of(y))


def read_axis(table: Table, x: str | int) -> tuple[Array, str]:
    """Return the column for the horizontal axis, and its name."""
    if not np.isfinite(points := _numbers(table, x, "x")).all():
        raise ValueError(f"x, the column {x!r}, contains NaN or infinity.")
    return points, x if isinstance(x, str) else f"column {x}"


def name_of(y: ArrayLike) -> str:
    """Return the target's name."""
    return str(getattr(y, "name", None) or "y")


def _numbers(table: Table, key: str | int, role: str) -> Array:
    column = table.column(table.header.find(key, role))
    if column.is_temporal:
        raise ValueError(
            f"{role}, the column {key!r}, must hold numbers. Give dates and durations "
            "a unit of your choice."
        )
    return column.numbers()
