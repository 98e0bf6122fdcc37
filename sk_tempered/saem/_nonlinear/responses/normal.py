"""Normal noise, whose size may follow the curve, and whose values may be censored."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._typing import Array
from sk_tempered._utils.validation import is_number
from sk_tempered.saem._nonlinear.responses.base import (
    Mixture,
    NoiseRow,
    Observed,
    Response,
    rms,
)

_ROUNDING = 1e-6  # of a limit that was written to a file, or held in float32


@record("nonlinear.normal")
@dataclass(frozen=True)
class Normal(Response):
    """Noise with the variance ``a**2 + b**2 * curve**2``, or one of the two terms."""

    terms: list[str]
    below: float | str | None = None  # a limit, or the name of a column of them
    above: float | str | None = None
    unit: float = 1.0  # the geometric mean size of y
    least: float = 0.0  # a curve's least size, which keeps the variance above zero

    @property
    def is_std(self) -> Array:
        return np.ones(len(self.terms), bool)

    @property
    def is_gaussian(self) -> bool:
        return self.below is None and self.above is None

    @property
    def is_exact_at_zero(self) -> bool:
        return "constant" not in self.terms

    def censored(self, below: Any, above: Any) -> Self:
        return replace(self, below=below, above=above)

    def limits(self, table: Table) -> tuple[Array, Array]:
        lower = _read_limit(table, "censored_below", self.below, -np.inf)
        upper = _read_limit(table, "censored_above", self.above, np.inf)
        if (lower >= upper).any():
            raise ValueError("censored_below must be less than censored_above.")
        return lower, upper

    def read(self, y: Array, table: Table) -> Observed:
        (lower, upper), slack = self.limits(table), _ROUNDING * abs(y)
        # Far from zero, true differences are as small as that.
        slack = np.minimum(slack, 1e-4 * np.ptp(y[~np.isnan(y)]))
        is_low, is_high = y - slack <= lower, y + slack >= upper
        values = np.select([is_low, is_high], [lower, upper], y)
        return Observed(values, np.select([is_low, is_high], [1.0, -1.0]))

    def for_fit(self, y: Observed) -> Self:
        sizes = abs(y.values[y.values != 0])
        if y.sides.all():
            raise ValueError(
                "Every value of y is censored. A limit must be in the units of y: if y "
                "is a logarithm, so is the limit."
            )
        if not y.sides.any() and np.array_equal(np.unique(y.values), [0, 1]):
            raise ValueError(
                "y holds only 0 and 1, which normal noise doesn't describe. Use "
                "noise='bernoulli', with a curve that returns the probability of a 1."
            )
        if len(sizes):
            unit = float(np.exp(np.log(sizes).mean()))
            return replace(self, unit=unit, least=1e-8 * float(sizes.min()))
        if self.is_exact_at_zero:
            raise ValueError(
                f"y is zero in every row, so {self.terms[0]} noise would be zero too. "
                "Use noise='constant'."
            )
        return self

    def check_fitted(self, y: Observed, curves: Array, noise: Array) -> None:
        stds = np.sqrt(self.variance(curves, noise))
        is_exact = (y.values == 0) & (y.sides == 0) & (stds < 1e5 * self.least)
        if is_exact.any() and self.terms != ["constant"]:
            raise ValueError(
                f"y is exactly zero in {is_exact.sum()} rows where the curve and its "
                "noise can be zero too, so the likelihood has no maximum. If they are "
                "under an assay's limit, give it as censored_below. Otherwise set them "
                "to NaN, or use noise='constant'."
            )

    def variance(self, curves: Array, noise: Array) -> Array:
        if self.terms == ["constant"]:
            return noise**2
        constant = noise[0] ** 2 if "constant" in self.terms else 0.0
        return noise[-1] ** 2 * curves**2 + (constant + (noise[-1] * self.least) ** 2)

    def shares(self, curves: Array, noise: Array) -> Array:
        basis = np.ones((len(self.terms), *curves.shape))
        if "proportional" in self.terms:
            basis[-1] = self._squares(curves)
        return basis / self.variance(curves, noise)

    def log_density(self, y: Observed, curves: Array, noise: Array) -> Array:
        return _log_density(y, curves, self.variance(curves, noise))

    def slope(self, y: Observed, curves: Array, noise: Array) -> Array:
        variance = self.variance(curves, noise)
        stds = np.sqrt(variance)
        z, expected = _residuals(y, curves, stds)
        if self.terms == ["constant"]:
            return expected / stds
        excess = z * expected - (y.sides == 0)
        return expected / stds + self._growth(curves, noise, variance) * excess

    def noise_scores(
        self, y: Observed, curves: Array, noise: Array
    ) -> tuple[Array, Array]:
        stds, halves = np.sqrt(self.variance(curves, noise)), self.shares(curves, noise)
        z, expected = _residuals(y, curves, stds)
        halves /= 2
        slopes = -(expected + z * self.weights(y, curves, noise)) / stds
        return halves * (z * expected - (y.sides == 0)), halves * slopes

    def weights(self, y: Observed, curves: Array, noise: Array) -> Array | float:
        """Return the share of its information that censoring leaves each row."""
        if not y.sides.any():
            return 1.0
        z, expected = _residuals(y, curves, np.sqrt(self.variance(curves, noise)))
        return np.where(y.sides, (expected * (expected - z)).clip(0, 1), 1.0)

    def precision(self, curves: Array, noise: Array) -> Array:
        variance = self.variance(curves, noise)
        # The second term is what the size of the noise tells about the curve.
        return 1 / variance + 2 * self._growth(curves, noise, variance) ** 2

    def stabilise(self, y: Observed, values: Array) -> tuple[Array, Array | float]:
        if self.terms == ["constant"] or not y.values.any():
            return values, 1.0
        # Above the knee, asinh turns proportional noise into constant noise.
        knee = np.quantile(abs(y.values[y.values != 0]), 0.25)
        return np.arcsinh(values / knee), 1 / np.hypot(values, knee)

    def first_noise(self, y: Observed, curves: Array) -> Array:
        residuals, sizes = _misses(y, curves)
        relative = residuals / np.where(sizes, sizes, 1.0)
        stds = {"constant": rms(residuals), "proportional": rms(relative)}
        if len(self.terms) == 2:
            stds["constant"] = rms(residuals[sizes <= np.median(sizes)])
        return np.array([stds[term] for term in self.terms])

    def least_noise(self, y: Observed) -> Array:
        unit = y.unit
        if "proportional" in self.terms:
            unit = abs(y.values).min(where=y.values != 0, initial=unit)
        return 1e-5 * np.array([unit if t == "constant" else 1.0 for t in self.terms])

    def report(self, noise: Array) -> list[NoiseRow]:
        rows = zip(self.terms, noise**2, np.eye(len(noise)), strict=True)
        return [NoiseRow(f"sd({t} noise)", "variance", v, axis) for t, v, axis in rows]

    def attributes(self, noise: Array) -> tuple[dict[str, float], float | None]:
        return dict(zip(self.terms, noise.tolist(), strict=True)), None

    def sample(self, curves: Array, noise: Array, rng: np.random.Generator) -> Array:
        return rng.normal(curves, np.sqrt(self.variance(curves, noise)))

    def component_log_density(self, y: Observed, mixture: Mixture) -> Array:
        return _log_density(y, mixture.means, mixture.variances)

    def quantile(self, mixture: Mixture, level: float) -> Array:
        """Solve ``cdf = level`` by Newton's method, within a shrinking bracket."""
        stds = np.sqrt(mixture.variances)
        of_components = mixture.means + stds * ndtri(level)
        low, high = of_components.min(axis=0), of_components.max(axis=0)
        point = np.clip(mixture.mean() + mixture.std() * ndtri(level), low, high)
        rows, tolerance = np.arange(len(point)), 1e-6 * min(level, 1 - level)
        for _ in range(500):
            weights, std, x = mixture.weights[:, rows], stds[:, rows], point[rows]
            z = (x - mixture.means[:, rows]) / std
            excess = np.sum(weights * ndtr(z), axis=0) - level
            density = np.sum(weights * np.exp(-(z**2) / 2) / std, axis=0)
            newton = x - excess * np.sqrt(2 * np.pi) / density
            low[rows] = np.where(excess < 0, x, low[rows])
            high[rows] = np.where(excess < 0, high[rows], x)
            inside = (low[rows] < newton) & (newton < high[rows])
            following = np.where(inside, newton, (low[rows] + high[rows]) / 2)
            unsettled = (abs(excess) > tolerance) & (following != x)
            if not len(rows := rows[unsettled]):
                break
            point[rows] = following[unsettled]
        return point

    def _squares(self, curves: Array) -> Array:
        return curves**2 + self.least**2

    def _growth(self, curves: Array, noise: Array, variance: Array) -> Array:
        """Return the derivative of the noise's log-sd in the curve."""
        return ("proportional" in self.terms) * noise[-1] ** 2 * curves / variance


@record("nonlinear.power")
@dataclass(frozen=True)
class PowerNormal(Normal):
    """Noise with the sd ``b * |curve|**c``.

    Its parameters are c and, before it, the sd at a curve of ``unit``, which unlike b
    is nearly independent of c.
    """

    @property
    def is_std(self) -> Array:
        return np.array([True, False])

    def variance(self, curves: Array, noise: Array) -> Array:
        return noise[0] ** 2 * (self._squares(curves) / self.unit**2) ** noise[1]

    def shares(self, curves: Array, noise: Array) -> Array:
        logs = np.log(self._squares(curves) / self.unit**2)
        return np.array([np.full_like(logs, noise[0] ** -2), logs])

    def first_noise(self, y: Observed, curves: Array) -> Array:
        residuals, sizes = _misses(y, curves)
        factors = (self._squares(sizes) / self.unit**2) ** 0.25
        return np.array([rms(residuals / factors), 0.5])

    def least_noise(self, y: Observed) -> Array:
        return np.array([1e-5 * self.unit, -np.inf])

    def report(self, noise: Array) -> list[NoiseRow]:
        (std, power), log_unit = noise, math.log(self.unit)
        log_b, gradient = math.log(std) - power * log_unit, [0.5 / std**2, -log_unit]
        return [
            NoiseRow("sd(power noise)", "log", log_b, np.array(gradient)),
            NoiseRow("power of noise", "linear", power, np.array([0.0, 1.0])),
        ]

    def attributes(self, noise: Array) -> tuple[dict[str, float], float | None]:
        return {"power": float(noise[0] / self.unit ** noise[1])}, float(noise[1])

    def _growth(self, curves: Array, noise: Array, variance: Array) -> Array:
        return noise[1] * curves / self._squares(curves)


def _log_density(y: Observed, means: Array, variances: Array) -> Array:
    terms = (y.values - means) ** 2 / (-2 * variances)
    terms -= np.log(2 * np.pi * variances) / 2
    if (at := y.sides.nonzero()[0]).size:
        z = (y.values - means) / np.sqrt(variances)
        terms[..., at] = log_ndtr(y.sides[at] * z[..., at])
    return terms


def _residuals(y: Observed, curves: Array, stds: Array) -> tuple[Array, Array]:
    """Return the standardised residuals, and their means given what is censored."""
    z = (y.values - curves) / stds
    if not (at := y.sides.nonzero()[0]).size:
        return z, z
    expected, sides = z.copy(), y.sides[at]
    expected[..., at] = (
        -sides * (2 / np.pi) ** 0.5 / erfcx(-sides * z[..., at] / 2**0.5)
    )
    return z, expected


def _misses(y: Observed, curves: Array) -> tuple[Array, Array]:
    """Return the residuals of the rows that are not censored, and those rows' sizes."""
    values, curves = y.values[y.sides == 0], curves[y.sides == 0]
    return values - curves, np.maximum(abs(curves), abs(values))


def _read_limit(table: Table, setting: str, limit: Any, none: float) -> Array:
    """Return each row's limit. ``none`` stands for a missing one."""
    if not isinstance(limit, str):
        if not (limit is None or (is_number(limit) and math.isfinite(limit))):
            raise ValueError(
                f"{setting} must be a finite number or a column's name; got {limit!r}."
            )
        return np.full(table.n_rows, none if limit is None else float(limit))
    column = table.column(table.header.find(limit, setting))
    levels = column.factorize()[1]
    if levels.dtype == bool or levels.tolist() == [0, 1]:
        raise ValueError(
            f"{setting}, the column {limit!r}, must hold limits in the units of y, and "
            "not flags. Where only the censored rows' limits are known, leave the "
            "others missing."
        )
    return np.where(column.is_missing(), none, column.numbers())
