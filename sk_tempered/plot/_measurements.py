"""Repeated measurements, as the displays of a mixed model read them."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from sk_tempered._table.frames import numeric_column, read_table
from sk_tempered._table.inputs import check_same_length, read_numbers
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.wrappers import final_model
from sk_tempered.plot._models import fitted_model


class Measurements(NamedTuple):
    """A model, its table, and the two quantities to plot."""

    model: Any
    X: MatrixLike
    x: Array
    y: Array
    xlabel: str
    ylabel: str


def read_measurements(
    estimator: Any, X: MatrixLike, y: ArrayLike, x: str | int
) -> Measurements:
    """Unwrap the model, and read the column ``x`` of the table that it sees."""
    model = fitted_model(estimator, "subject_parameters_", "has no subjects.")
    X, values = read_table(final_model(estimator, X)[1]), read_numbers(y)
    check_same_length(X.shape[0], len(values))
    xlabel = x if isinstance(x, str) else f"column {x}"
    ylabel = str(getattr(y, "name", None) or "y")
    return Measurements(model, X, numeric_column(X, x, "x"), values, xlabel, ylabel)
