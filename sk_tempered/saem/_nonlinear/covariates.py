"""Reading covariates, and a basis in which their slopes are easy to fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table import Column, IdIndex, Table
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array

#: A cell is far if it lies this many of its column's robust units from the centre.
FAR = 10.0

_MAX_LEVELS = 50
_ROUNDING = 1e-13
_MAX_DECADES = 70  # the information about a variance holds a unit to the fourth power


@record("nonlinear.covariate")
class Covariate(NamedTuple):
    """What a slope multiplies: a column's numbers, or one level's indicator."""

    key: Any
    levels: IdIndex | None = None
    level: int = 0

    @property
    def name(self) -> str:
        if self.levels is None:
            return str(self.key)
        return f"{self.key}[{self.levels.ids[self.level]}]"

    def values(self, table: Table) -> Array:
        """Return a number for each row: NaN if it is missing, or of a new level."""
        column = _column(table, self.key)
        if self.levels is not None:
            codes = column.codes(self.levels)
            return np.where(codes < 0, np.nan, codes == self.level)
        if np.isinf(numbers := column.numbers()).any():
            raise ValueError(
                f"A covariate, the column {self.key!r}, contains infinity."
            )
        return numbers


def read_covariate(table: Table, key: Any) -> list[Covariate]:
    """Return a column's one slope, or one for each level after its first."""
    column = _column(table, key)
    if count := column.is_missing().sum():
        raise ValueError(
            f"A covariate, the column {key!r}, contains NaN or is missing in {count} "
            "rows. Fill them in, in the rows of doses too, or leave those subjects out."
        )
    if column.kind != "category":
        check_magnitude(f"The covariate {key!r}", Covariate(key).values(table))
        return [Covariate(key)]
    column.check_labels()
    levels = IdIndex(column.factorize()[1])
    if len(levels) > _MAX_LEVELS:
        raise ValueError(
            f"A covariate, the column {key!r}, has {len(levels):,} categories, and at "
            f"most {_MAX_LEVELS} can each have an effect. Merge some."
        )
    # A single level is a constant, which the information will show.
    return [Covariate(key, levels, at) for at in range(1, len(levels)) or [0]]


def measure(table: Table, covariates: Sequence[Covariate]) -> tuple[Array, Array]:
    """Return each covariate's robust centre and unit. A constant has the unit zero."""
    if not covariates:
        return np.empty(0), np.empty(0)
    columns = np.column_stack([covariate.values(table) for covariate in covariates])
    if np.array_equal(single := columns.astype(np.float32), columns):
        columns = single  # whose rounding noise is larger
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


def _column(table: Table, key: Any) -> Column:
    return table.column(table.header.find(key, "A covariate"))
