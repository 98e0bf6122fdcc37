"""The form of a model, and where each of its parameters lies in one vector.

A curve's parameter is ``exp(phi)`` if it is positive, and otherwise ``phi``, with

    phi = intercept + slopes @ covariates + (factor @ u)[its row],    u ~ N(0, I).

The noise has the variance ``a**2 + b**2 * curve**2``, or one of the two terms.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table.frames import find_column, numeric_column
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.validation import check_flag, check_option, is_number
from sk_tempered.saem._nonlinear.covariates import measure, orthonormal_axes

NOISE_TERMS = {
    "constant": ["constant"],
    "proportional": ["proportional"],
    "combined": ["constant", "proportional"],
}

# A far cell can take a logarithm to where the curve is flat. Beyond this it is cut off,
# so that the parameter and its square stay within float64.
_MAX_LOG = 300.0


@record("nonlinear.population")
class Population(NamedTuple):
    """A model's parameters."""

    coefficients: Array  # the intercepts, then the slopes along the structure's axes
    factor: Array  # lower triangular, with signs that mean nothing
    noise: Array  # an sd for each term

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
    noise_terms: list[str]
    group: Any
    covariates: list[Any]  # a column for each slope
    owners: Array  # for each coefficient, the position of its parameter
    centres: Array  # of each slope's column
    widths: Array  # zero for a constant
    axes: Array | None = None  # from coefficients to those of the standardised columns

    @classmethod
    def read(
        cls,
        X: MatrixLike,
        start: Mapping[str, float],
        *,
        group: Any,
        random: Collection[str] | None,
        positive: Collection[str],
        correlated: bool,
        covariates: Mapping[str, Any] | None,
        noise: str,
    ) -> Self:
        """Check the estimator's settings, against each other and against X."""
        names = _read_names(start)
        check_flag("correlated", correlated)
        check_option("noise", noise, NOISE_TERMS)
        find_column(X, group, "group")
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
        slopes = _read_slopes({} if covariates is None else covariates, names)
        keys = [key for _, key in slopes]
        return cls(
            names,
            is_positive,
            np.flatnonzero(is_random),
            bool(correlated),
            list(NOISE_TERMS[noise]),
            group,
            keys,
            np.array([*range(len(names)), *(owner for owner, _ in slopes)]),
            *measure(X, keys),
        )

    def orthonormal(self, X: MatrixLike) -> Self:
        """Return the same model, with axes along which X's covariates are unrelated."""
        offsets = np.r_[np.zeros(len(self.names)), self.centres / self.units]
        axes = orthonormal_axes(self.standardised(X), self.owners, offsets)
        return replace(self, axes=axes)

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

    def standardised(self, X: MatrixLike) -> Array:
        """Return ones, then the covariates in their units, as (n_coefficients, n)."""
        cells = np.ones((len(self.owners), X.shape[0]))
        for j, key in enumerate(self.covariates):
            centred = numeric_column(X, key, "A covariate") - self.centres[j]
            cells[len(self.names) + j] = self.widths[j] and centred / self.widths[j]
        return cells

    def design(self, X: MatrixLike, cap: float = np.inf) -> Array:
        """Return what each coefficient multiplies, with no cell beyond ``cap``."""
        cells = self.standardised(X).clip(-cap, cap)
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

    def noise_basis(self, squares: Array) -> Array:
        """Return what each term's variance multiplies, for these squared curves."""
        basis = {"constant": np.ones_like(squares), "proportional": squares}
        return np.array([basis[term] for term in self.noise_terms])

    def noise_variances(self, noise: Array) -> tuple[float, float]:
        """Return ``a**2`` and ``b**2``."""
        terms = dict(zip(self.noise_terms, noise**2, strict=True))
        return terms.get("constant", 0.0), terms.get("proportional", 0.0)

    def flatten(self, population: Population) -> Array:
        coefficients, factor, noise = population
        return np.concatenate([coefficients, factor[self.free], noise])

    def unflatten(self, theta: Array) -> Population:
        m, k = len(self.owners), len(self.noise_terms)
        factor = np.zeros((len(self.random),) * 2)
        factor[self.free] = theta[m:-k]
        return Population(theta[:m], factor, theta[-k:])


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


def _read_slopes(covariates: Any, names: list[str]) -> list[tuple[int, Any]]:
    if not isinstance(covariates, Mapping):
        raise ValueError(
            f"covariates must be a dict from parameters to columns; got {covariates!r}."
        )
    _select("covariates", covariates, names)
    return [
        (owner, key)
        for owner, name in enumerate(names)
        for key in _listed(covariates.get(name, []))
    ]
