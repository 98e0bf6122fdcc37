"""Real targets with normal noise, whose sd is known or learned."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import ndtri

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._hyperparameters import Hyperprior, half_cauchy
from sk_tempered.glm._likelihoods.base import (
    Expectations,
    ParameterTerms,
)
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood

_LOG_ROOT_TWO_PI = 0.5 * math.log(2.0 * math.pi)
#: The noise sd stays within this factor of y's. Any lower, and an exact fit would
#: leave float64 no digits for the prior in the directions that the rows don't reach.
_RANGE = 1e4
_HYPERPRIOR_MEDIAN = 3.0  # in sds of y


@record("glm.normal")
@dataclass(frozen=True, eq=False, kw_only=True)
class Normal(ScalarLikelihood):
    """``y ~ N(predictor, sigma^2)``, with ``log sigma`` as its hyperparameter."""

    parameters: Array = field(default_factory=lambda: np.zeros(1))
    bounds: Array = field(default_factory=lambda: np.zeros((2, 1)))
    known_variance: float | None = None
    unit: float = 1.0
    regularised: bool = False

    is_quadratic = True
    largest_effect = 1e3
    parameter_names = ("sd(noise)",)

    @property
    def noise_variance(self) -> float:
        """The square of sigma."""
        return self.known_variance or math.exp(2.0 * self.parameters[0])

    @property
    def predictor_unit(self) -> float:
        return self.unit

    @property
    def curvature_exponents(self) -> Array:
        return np.array([-2.0])

    @property
    def has_known_noise(self) -> bool:
        return self.known_variance is not None

    def has_free_scale(self, y: Array) -> bool:
        return self.known_variance is None

    def with_dispersion(self, dispersion: float) -> Self:
        return self.at(
            (self.parameters + 0.5 * math.log(dispersion)).clip(*self.bounds)
        )

    def log_density(self, y: Array, predictor: Array) -> Array:
        return -0.5 * (y - predictor) ** 2 / self.noise_variance - self._log_normaliser

    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        first = (y - predictor) / self.noise_variance
        return first, np.full(first.shape, 1.0 / self.noise_variance)

    def distribution(self, predictor: Array) -> Any:
        return stats.norm(predictor, math.sqrt(self.noise_variance))

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        return np.column_stack([mean, np.sqrt(variance + self.noise_variance)])

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        return mean + np.sqrt(variance + self.noise_variance) * ndtri(probability)

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        error, precision = y - mean, 1.0 / self.noise_variance
        value = -0.5 * precision * (error**2 + variance) - self._log_normaliser
        return Expectations(value, precision * error, np.full(len(y), precision))

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        squares = ((y - mean) ** 2 + variance)[None] / self.noise_variance
        return ParameterTerms(squares - 1.0, squares + 1.0)

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        total = variance + self.noise_variance
        return -0.5 * ((y - mean) ** 2 / total + np.log(total)) - _LOG_ROOT_TWO_PI

    def log_hyperprior(self) -> Hyperprior:
        if not self.regularised:
            return Hyperprior()
        return half_cauchy(self.parameters[0], _HYPERPRIOR_MEDIAN * self.unit)

    def baseline(self, targets: Targets) -> float:
        return float(np.average(targets.y, weights=targets.weight))

    def planned(self, target: Moments, centred: bool, regularised: bool) -> Self:
        unit = float(target.rms(centred)) or 1e-3 * (abs(float(target.mean)) or 1.0)
        start, reach = unit, _RANGE
        if self.known_variance is not None:
            start, reach, regularised = math.sqrt(self.known_variance), 1.0, False
        return replace(
            self,
            parameters=np.log([start]),
            bounds=np.log([[start / reach], [start * reach]]),
            unit=max(unit, start),
            regularised=regularised,
        )

    def relaxed(self, score: Array, weight: float, explained: float) -> Self | None:
        """Lower the floor, which is there for exact fits, for faint but real noise."""
        (floor,), (ceiling,) = self.bounds
        squares, freedom = score[0] + weight - explained, weight - explained
        on_floor = self.parameters[0] <= floor < ceiling
        # The residuals' variance over the noise's is squares / freedom.
        if not (on_floor and freedom > 1.0 and squares > 1e-8 * freedom):
            return None
        floor += 0.5 * math.log(squares / freedom) - 1.0
        return replace(self, bounds=np.array([[floor], [ceiling]]))

    def extrapolate(
        self, origin: Array, value: float, terms: ParameterTerms, weight: float
    ) -> tuple[float, ParameterTerms]:
        """Rescale the sum of squares, which is exact."""
        squares = (terms.score + weight) * np.exp(2.0 * (origin - self.parameters))
        value = -0.5 * squares[0] - weight * self._log_normaliser
        return value, ParameterTerms(squares - weight, squares + weight)

    @property
    def _log_normaliser(self) -> float:
        return self.parameters[0] + _LOG_ROOT_TWO_PI
