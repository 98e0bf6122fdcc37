"""The fitted distributions of a value given its cell: normal, t, and ordered levels.

Cells are on the solver's scale, and values in the user's units.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import stats
from scipy.special import log_ndtr, ndtr, stdtrit

from sk_tempered._kernels.fold_in import Noise
from sk_tempered._kernels.jit import frozen
from sk_tempered._storage import record
from sk_tempered._table.labels import LOG_PROBABILITY_FLOOR
from sk_tempered._typing import Array
from sk_tempered._utils.intervals import normal_interval, tail_levels
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._solver.student import MILD_DOF, NORMAL_DOF

_NO_EDGES = frozen([])
_LARGEST = 1e100  # a standardised value whose square, times a precision, is finite
_RAREST = 1e-6  # a tail probability beyond which a folded-in value is set aside
_NEAREST_LIMIT = 15.0


class Forecast(NamedTuple):
    """What the posterior says of some cells, whose noise precision has the factor c."""

    mean: Array
    variance: Array
    precision: Array  # E[c]
    inflation: Array  # E[1 / c]
    inverse_dof: Array  # half the relative variance of c


@record("completion.normal")
@dataclass(frozen=True, eq=False)
class NormalDistribution:
    """A value is ``offset + scale * (cell + N(0, variance))``."""

    offset: float
    scale: float
    variance: float
    value_range: tuple[float, float]

    @property
    def intercept(self) -> float:
        """The mean value of a cell that is zero."""
        return self.offset

    def encode(self, values: Array) -> Array:
        """Return values as the solver takes them."""
        return standardise(values, self.offset, self.scale)

    def typical_cells(self, encoded: Array) -> Array:
        """Return a cell that would give each encoded value, outliers winsorized."""
        low, high = ((end - self.offset) / self.scale for end in self.value_range)
        return np.minimum(np.maximum(encoded, low), high)

    def noise(self, scale_dof: float) -> Noise:
        """Describe the distribution to the kernel that folds in."""
        return Noise(self.variance, np.inf, scale_dof, np.inf, np.inf, _NO_EDGES)

    def in_units(self, cells: Array) -> Array:
        """Return the mean value of cells."""
        return self.intercept + self.scale * cells

    def std(self, cells: Forecast) -> Array:
        """Return the standard deviation of a new value."""
        return self.scale * np.sqrt(cells.variance + self.variance)

    def interval(self, cells: Forecast, level: float) -> Array:
        """Return central intervals for a new value."""
        return normal_interval(self.in_units(cells.mean), self.std(cells), level)

    def log_density(self, cells: Forecast, values: Array) -> Array:
        """Return the log-predictive density."""
        return stats.norm.logpdf(values, self.in_units(cells.mean), self.std(cells))


@record("completion.student")
@dataclass(frozen=True, eq=False)
class StudentDistribution(NormalDistribution):
    """Student's t noise, with ``dof`` for the weights and ``tail_dof`` to predict.

    The weights heed only the lighter tail, so the two differ on skewed values.
    """

    dof: float
    shift: float  # from the location that the weights find to the mean
    mean_square: float  # of the noise, over ``variance``
    tail_dof: float
    tail_square: float  # the predictive t's squared scale, over ``variance``

    @property
    def intercept(self) -> float:
        return self.offset + self.scale * self.shift

    def noise(self, scale_dof: float) -> Noise:
        dof = self.dof if self.dof < NORMAL_DOF else np.inf
        return Noise(
            self.variance, dof, scale_dof, min(dof, MILD_DOF), self._limit, _NO_EDGES
        )

    def std(self, cells: Forecast) -> Array:
        noise = self.mean_square * self.variance * cells.inflation
        return self.scale * np.sqrt(cells.variance + noise)

    def interval(self, cells: Forecast, level: float) -> Array:
        dof, mean, scale = self._predictive(cells)
        margin = scale * stdtrit(dof, tail_levels(level)[1])
        return np.stack([mean - margin, mean + margin], axis=-1)

    def log_density(self, cells: Forecast, values: Array) -> Array:
        dof, mean, scale = self._predictive(cells)
        return stats.t.logpdf(standardise(values, mean, scale), dof) - np.log(scale)

    @cached_property
    def _limit(self) -> float:
        """The standard deviations beyond which a value is a gross outlier."""
        margin = -stdtrit(self.tail_dof, _RAREST) * max(self.tail_square, 1.0) ** 0.5
        return max(float(margin), _NEAREST_LIMIT)

    def _predictive(self, cells: Forecast) -> tuple[Array, Array, Array]:
        """Return the t that stands for cell plus noise, by Satterthwaite's rule."""
        noise = self.tail_square * self.variance / cells.precision
        total = noise + cells.variance
        dof = (total / noise) ** 2 / (1 / self.tail_dof + cells.inverse_dof)
        return dof, self.in_units(cells.mean), self.scale * np.sqrt(total)


@record("completion.ordinal")
@dataclass(frozen=True, eq=False)
class OrdinalDistribution:
    """A value is ``levels[k]`` if cell plus normal noise is in ``edges[k : k + 2]``."""

    levels: Array
    edges: Array
    variance: float

    intercept, scale = 0.0, 1.0

    def encode(self, values: Array) -> Array:
        """Return the positions of levels."""
        codes, known = self._find(values)
        if not known.all():
            raise ValueError(
                f"y has values that are not among the fitted levels "
                f"{self.levels.tolist()}, such as {values[~known][0]}."
            )
        return codes.astype(np.float64)

    def typical_cells(self, encoded: Array) -> Array:
        """Return the middle of each level's interval."""
        margin = 2 * self.variance**0.5
        edges = self.edges.clip(self.edges[1] - margin, self.edges[-2] + margin)
        return ((edges[:-1] + edges[1:]) / 2)[np.rint(encoded).astype(np.intp)]

    def noise(self, scale_dof: float) -> Noise:
        """Describe the distribution to the kernel that folds in."""
        return Noise(
            self.variance, np.inf, scale_dof, np.inf, np.inf, frozen(self.edges)
        )

    def expected(self, mean: Array, variance: Array, inflation: Array) -> Array:
        """Return the mean value of cells with these moments."""
        std = np.sqrt(variance + self.variance * inflation)
        total = np.full(mean.shape, self.levels[0])
        for step, cutpoint in zip(np.diff(self.levels), self.edges[1:-1], strict=True):
            total += step * ndtr((mean - cutpoint) / std)
        return np.minimum(total, self.levels[-1], out=total)

    def log_proba(self, cells: Forecast) -> Array:
        """Return the log-probability of each level, accurate far into either tail."""
        z = self._standardised_edges(cells)
        flipped = z[:, :-1] + z[:, 1:] > 0
        inner = log_ndtr(np.where(flipped, -z[:, :-1], z[:, 1:]))
        outer = log_ndtr(np.where(flipped, -z[:, 1:], z[:, :-1]))
        return inner + np.log(-np.expm1(outer - inner))

    def std(self, cells: Forecast) -> Array:
        """Return the standard deviation of a new value."""
        proba = np.exp(self.log_proba(cells))
        span = np.ptp(self.levels)  # in which squares stay within the floats
        levels = (self.levels - self.levels[0]) / span
        deviations = levels - (proba @ levels)[:, None]
        return span * np.sqrt(np.sum(proba * deviations**2, axis=1))

    def interval(self, cells: Forecast, level: float) -> Array:
        """Return the levels at the two quantiles, which enclose at least ``level``."""
        below = ndtr(self._standardised_edges(cells)[:, 1:-1])
        return self.levels[np.sum(below[..., None] < tail_levels(level), axis=1)]

    def log_density(self, cells: Forecast, values: Array) -> Array:
        """Return the log-probability of each value."""
        codes, known = self._find(values)
        if not known.all():
            warn(
                f"{np.sum(~known)} values of y, such as {values[~known][0]}, are not "
                f"among the fitted levels. They score {LOG_PROBABILITY_FLOOR:.2f}."
            )
        picked = self.log_proba(cells)[np.arange(len(codes)), codes]
        return np.where(known, picked, LOG_PROBABILITY_FLOOR)

    def _standardised_edges(self, cells: Forecast) -> Array:
        std = np.sqrt(cells.variance + self.variance * cells.inflation)
        return (self.edges - cells.mean[:, None]) / std[:, None]

    def _find(self, values: Array) -> tuple[Array, Array]:
        """Return the nearest level, and whether the value is that but for rounding."""
        gaps = np.diff(self.levels)
        codes = (self.levels[:-1] + gaps / 2).searchsorted(values)
        slack = np.minimum(1e-6 * np.abs(self.levels), gaps.min() / 10)
        return codes, np.abs(values - self.levels[codes]) <= slack[codes]


Distribution: TypeAlias = NormalDistribution | OrdinalDistribution


def standardise(values: Array, offset: Array | float, scale: Array | float) -> Array:
    """Shift and scale values, and keep the largest within the range of floats."""
    with np.errstate(over="ignore"):
        values = values - offset
        values /= scale
    return np.minimum(np.maximum(values, -_LARGEST, out=values), _LARGEST, out=values)
