"""The form of a model, and where each of its parameters lies in one vector.

A curve's parameter is ``exp(phi)`` if it is positive, and otherwise ``phi``, with

    phi = intercept + slopes @ covariates + (factor @ u)[its row],    u ~ N(0, I).
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_flag, check_option, is_number
from sk_tempered.saem._nonlinear.covariates import (
    FAR,
    Covariate,
    measure,
    orthonormal_axes,
    read_covariate,
)
from sk_tempered.saem._nonlinear.responses import Response

# A far cell can take a logarithm to where the curve is flat. Beyond this it is cut off,
# so that the parameter and its square stay within float64.
_MAX_LOG = 300.0


@record("nonlinear.population")
class Population(NamedTuple):
    """A model's parameters."""

    coefficients: Array  # the intercepts, then the slopes along the structure's axes
    factor: Array  # lower triangular, with signs that mean nothing
    noise: Array  # the response's own parameters

    @property
    def covariance(self) -> Array:
        return self.factor @ self.factor.T


@record("nonlinear.structure")
@dataclass(frozen=True, eq=False)
class Structure:
    """Which parameters are positive, vary by subject, and depend on covariates."""

    names: list[str]
    positive: Array  # a flag for each name
    random: Array  # positions among the names
    correlated: bool
    response: Response
    group: Any
    covariates: list[Covariate]  # one for each slope
    owners: Array  # for each coefficient, the position of its parameter
    centres: Array  # of each slope's column
    widths: Array  # zero for a constant
    axes: Array | None = None  # from coefficients to those of the standardised columns
    scatter: Array | None = None  # the covariance of those columns

    @classmethod
    def read(
        cls,
        table: Table,
        start: Mapping[str, float],
        *,
        group: Any,
        random: Collection[str] | None,
        positive: Collection[str],
        correlated: bool,
        covariates: Mapping[str, Any] | None,
        response: Response,
    ) -> Self:
        """Check the estimator's settings, against each other and against X."""
        names = _read_names(start)
        check_flag("correlated", correlated)
        is_positive = _select("positive", positive, names)
        for name in np.array(names)[is_positive].tolist():
            if start[name] <= 0:
                raise ValueError(f"{name!r} is positive, but starts at {start[name]}.")
        is_random = _select("random", names if random is None else random, names)
        if not is_random.any():
            raise ValueError(
                "random must name at least one parameter. To fit one curve to all "
                "subjects, use scipy.optimize.curve_fit."
            )
        slopes = _read_slopes(table, {} if covariates is None else covariates, names)
        columns = [covariate for _, covariate in slopes]
        return cls(
            names,
            is_positive,
            np.flatnonzero(is_random),
            bool(correlated),
            response,
            group,
            columns,
            np.array([*range(len(names)), *(owner for owner, _ in slopes)]),
            *measure(table, columns),
        )

    def orthonormal(self, table: Table) -> Self:
        """Return the same model, with axes along which the covariates are unrelated."""
        offsets = np.r_[np.zeros(len(self.names)), self.centres / self.units]
        cells = self.standardised(table)
        axes = orthonormal_axes(cells, self.owners, offsets)
        scatter = np.atleast_2d(np.cov(cells.clip(-FAR, FAR), bias=True))
        return replace(self, axes=axes, scatter=scatter)

    @property
    def units(self) -> Array:
        """The widths, with ones for the constants."""
        return np.where(self.widths, self.widths, 1.0)

    @cached_property
    def free(self) -> tuple[Array, Array]:
        """The rows and columns of the factor's entries that are estimated."""
        q = len(self.random)
        rows, columns = np.tril_indices(q) if self.correlated else np.diag_indices(q)
        return rows, columns

    def standardised(self, table: Table) -> Array:
        """Return ones, then the covariates in their units, as (n_coefficients, n).

        A cell that is missing, or of a new level, is NaN.
        """
        cells = np.ones((len(self.owners), table.n_rows))
        for j, covariate in enumerate(self.covariates):
            centred = covariate.values(table) - self.centres[j]
            cells[len(self.names) + j] = self.widths[j] and centred / self.widths[j]
        return cells

    def design(self, table: Table, cap: float = np.inf) -> Array:
        """Return what each coefficient multiplies, with no cell beyond ``cap``.

        An unknown cell is taken at its column's centre.
        """
        cells = np.nan_to_num(self.standardised(table)).clip(-cap, cap)
        return cells if self.axes is None else self.axes.T @ cells

    def uncentring(self) -> Array:
        """Return the matrix from coefficients to those of the columns as they came."""
        matrix = np.eye(len(self.owners))
        slopes = np.arange(len(self.names), len(matrix))
        matrix[slopes, slopes] = 1 / self.units
        matrix[self.owners[slopes], slopes] = -self.centres / self.units
        return matrix if self.axes is None else matrix @ self.axes

    def natural(self, phi: Array) -> Array:
        """Turn ``phi``, with the parameters along its first axis, into their values."""
        values = np.array(phi)
        for k in np.flatnonzero(self.positive):
            values[k] = bounded_exp(values[k])
        return values

    def flatten(self, population: Population) -> Array:
        coefficients, factor, noise = population
        return np.concatenate([coefficients, factor[self.free], noise])

    def unflatten(self, theta: Array) -> Population:
        m, end = len(self.owners), len(self.owners) + len(self.free[0])
        factor = np.zeros((len(self.random),) * 2)
        factor[self.free] = theta[m:end]
        return Population(theta[:m], factor, theta[end:])


def bounded_exp(logarithms: Array) -> Array:
    """Return a positive parameter's values."""
    return np.exp(logarithms.clip(-_MAX_LOG, _MAX_LOG))


def _read_names(start: Mapping[str, float]) -> list[str]:
    if not isinstance(start, Mapping) or not start:
        raise ValueError(
            "start must be a dict from the curve's parameters to their first values; "
            f"got {start!r}."
        )
    for name, value in start.items():
        if not (isinstance(name, str) and is_number(value) and math.isfinite(value)):
            raise ValueError(
                f"start must map names to finite numbers; got {name!r}: {value!r}."
            )
    return list(start)


def _listed(items: Any) -> list[Any]:
    """Return a collection as a list, and one name or position as a list of one."""
    is_many = isinstance(items, Collection) and not isinstance(items, str)
    return list(dict.fromkeys(items)) if is_many else [items]


def _select(setting: str, chosen: Any, names: list[str]) -> Array:
    for name in (chosen := [] if chosen is None else _listed(chosen)):
        check_option(f"Each name in {setting}", name, names)
    return np.array([name in chosen for name in names])


def _read_slopes(
    table: Table, covariates: Any, names: list[str]
) -> list[tuple[int, Covariate]]:
    if not isinstance(covariates, Mapping):
        raise ValueError(
            f"covariates must be a dict from parameters to columns; got {covariates!r}."
        )
    _select("covariates", covariates, names)
    return [
        (owner, covariate)
        for owner, name in enumerate(names)
        for key in _listed(covariates.get(name, []))
        for covariate in read_covariate(table, key)
    ]
