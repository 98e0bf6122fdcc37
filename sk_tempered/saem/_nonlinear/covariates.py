"""Reading covariates, and a basis in which their slopes are easy to fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sk_tempered._table.frames import column, find_column, numeric_column
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array, MatrixLike

#: A cell is far if it lies this many of its column's robust units from the centre.
FAR = 10.0

_ROUNDING = 1e-13
_MAX_DECADES = 70  # the information about a variance holds a unit to the fourth power


def measure(X: MatrixLike, keys: Sequence[Any]) -> tuple[Array, Array]:
    """Return each covariate's robust centre and unit. A constant has the unit zero."""
    if not keys:
        return np.empty(0), np.empty(0)
    columns = np.column_stack([_read(X, key) for key in keys])
    types = {column(X, find_column(X, key, "A covariate")).dtype for key in keys}
    if types == {np.dtype(np.float32)}:
        columns = columns.astype(np.float32)  # whose rounding noise is larger
    centres, widths, *_ = column_units(columns, np.ones(len(columns)))
    return centres, widths


def orthonormal_axes(standardised: Array, owners: Array, offsets: Array) -> Array:
    """Return the ``A`` that makes each parameter's rows of ``A' Z`` orthonormal.

    This is Gram-Schmidt, so the intercepts stay as they are. A row of ``Z`` that the
    earlier ones determine, to the rounding of numbers as large as ``offsets``, stays
    too, and the information will show it.
    """
    # Scaling the observations keeps every exact relation between the covariates.
    weights = np.maximum(abs(standardised).max(axis=0) / FAR, 1.0) ** -2
    weights /= weights.sum()
    axes, rows = np.eye(len(owners)), standardised.copy()
    in_basis = np.arange(len(owners)) <= owners.max()
    for j in np.flatnonzero(~in_basis):
        earlier = in_basis & (owners == owners[j])
        axis, row = axes[:, j].copy(), rows[j].copy()
        for _ in range(2):  # the second pass removes the rounding errors of the first
            overlaps = rows[earlier] @ (weights * row)
            axis -= axes[:, earlier] @ overlaps
            row -= overlaps @ rows[earlier]
        size = np.sqrt(weights @ row**2)
        if size > _ROUNDING * abs(axis) @ (1 + abs(offsets)):
            axes[:, j], rows[j], in_basis[j] = axis / size, row / size, True
    return axes


def check_magnitude(name: str, values: Array) -> None:
    """Refuse values so large or so small that a fit would leave float64."""
    size = abs(values).max()
    if size and abs(np.log10(size)) > _MAX_DECADES:
        raise ValueError(
            f"{name} has values of about {size:.0e}. Rescale it to lie between "
            f"1e-{_MAX_DECADES} and 1e{_MAX_DECADES}."
        )


def _read(X: MatrixLike, key: Any) -> Array:
    """Return a column's numbers, unless they are only the labels of categories."""
    values, name = numeric_column(X, key, "A covariate"), f"The covariate {key!r}"
    check_magnitude(name, values)
    n_levels = len(np.unique(values))
    if n_levels > 2 and _is_categorical(X, find_column(X, key, "A covariate")):
        raise ValueError(
            f"A covariate, the column {key!r}, has {n_levels} categories. Code them as "
            "columns of 0 and 1, or convert it to float for one slope across them."
        )
    return values


def _is_categorical(X: MatrixLike, position: int) -> bool:
    """Tell whether a pandas, polars or pyarrow column has a categorical type."""
    if isinstance(X, np.ndarray):
        return False
    types = X.schema.types if hasattr(X, "column_names") else list(X.dtypes)
    return str(types[position]).lower().startswith(("categor", "enum", "dictionary"))
