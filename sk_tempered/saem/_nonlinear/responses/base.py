"""What the fit and the predictions ask of a response's distribution."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sk_tempered._table import Table
from sk_tempered._typing import Array


class Observed(NamedTuple):
    """Responses. A censored one holds its limit."""

    values: Array
    sides: Array  # 1 if the truth is at most the value, -1 if at least, and otherwise 0

    def take(self, rows: Array) -> Self:
        return type(self)(self.values[rows], self.sides[rows])

    @property
    def unit(self) -> float:
        """The values' sd, or some positive stand-in if they are constant."""
        y = self.values
        return float(y.std() if np.ptp(y) else abs(y[0]) or 1.0)


class Mixture(NamedTuple):
    """Predictive distributions: components along the first axis, rows the second."""

    weights: Array
    means: Array
    variances: Array

    def mean(self) -> Array:
        return np.sum(self.weights * self.means, axis=0)

    def std(self) -> Array:
        squares = (self.means - self.mean()) ** 2 + self.variances
        return np.sqrt(np.sum(self.weights * squares, axis=0))


class NoiseRow(NamedTuple):
    """A parameter of the noise, as the summary reports it."""

    name: str
    scale: str  # as for an ``Estimate``
    value: float
    gradient: Array  # in the parameters, with the sds squared


class Response(ABC):
    """The distribution of y given the curve, which is its mean.

    ``curves`` has the rows along its last axis. ``noise`` holds the distribution's own
    parameters, and derivatives in one that ``is_std`` are taken in its square. The
    defaults here are those of a distribution that has none.
    """

    #: The range of the curve, and words for it.
    bounds: ClassVar[tuple[float, float]] = -np.inf, np.inf
    meaning: ClassVar[str] = "finite"

    #: Whether the variance is assumed: neither estimated, nor implied by the mean.
    may_be_overdispersed: ClassVar[bool] = False

    @property
    def is_std(self) -> Array:
        """For each parameter, whether it is an sd."""
        return np.empty(0, bool)

    @property
    def is_gaussian(self) -> bool:
        """Whether a linear curve gives a normal marginal, with known information."""
        return False

    @property
    def is_exact_at_zero(self) -> bool:
        """Whether a curve of zero allows no response but zero."""
        return True

    # Reading y

    def censored(self, below: Any, above: Any) -> Self:
        """Return the same distribution, recorded only between these limits."""
        raise ValueError(
            "censored_below and censored_above apply to normal noise, and not to "
            f"noise={type(self).__name__.lower()!r}."
        )

    def limits(self, table: Table) -> tuple[Array, Array]:
        """Return the least and the greatest value that each row can record."""
        return np.full(table.n_rows, -np.inf), np.full(table.n_rows, np.inf)

    @abstractmethod
    def read(self, y: Array, table: Table) -> Observed:
        """Check the responses of a table's rows, some of which may be NaN."""

    @abstractmethod
    def for_fit(self, y: Observed) -> Self:
        """Refuse responses that can't be fitted, and learn their units."""

    def check_fitted(self, y: Observed, curves: Array, noise: Array) -> None:  # noqa: B027
        """Refuse a fit whose likelihood has no maximum."""

    # The likelihood

    @abstractmethod
    def variance(self, curves: Array, noise: Array) -> Array:
        """Return the variance of y, in a shape that broadcasts to the curves'."""

    @abstractmethod
    def log_density(self, y: Observed, curves: Array, noise: Array) -> Array:
        """Return each row's log-likelihood."""

    def slope(self, y: Observed, curves: Array, noise: Array) -> Array:
        """Return its derivative in the curve."""
        return (y.values - curves) / self.variance(curves, noise)

    def noise_scores(
        self, y: Observed, curves: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Return its derivative in each parameter, and roughly that one's slope."""
        return self.shares(curves, noise), self.shares(curves, noise)

    def shares(self, curves: Array, noise: Array) -> Array:
        """Return the derivative of the log-variance in each parameter."""
        return np.empty((0, *curves.shape))

    # A row's information about its curve is the product of the next two. The first is
    # averaged over past draws, and the second follows the noise at once.

    def weights(self, y: Observed, curves: Array, noise: Array) -> Array | float:
        """Return the factor of the information that depends on the draw."""
        return 1 / self.variance(curves, noise)

    def precision(self, curves: Array, noise: Array) -> Array:
        """Return the factor of the information that depends on the noise."""
        return np.ones_like(curves)

    # The start

    def stabilise(self, y: Observed, values: Array) -> tuple[Array, Array | float]:
        """Return a transform under which least squares suits, and its slope."""
        return values, 1.0

    def first_noise(self, y: Observed, curves: Array) -> Array:
        """Return parameters that explain these residuals alone."""
        return np.empty(0)

    def least_noise(self, y: Observed) -> Array:
        """Return the parameters' lower bounds, which only an exact fit reaches."""
        return np.empty(0)

    # Results

    def report(self, noise: Array) -> list[NoiseRow]:
        """Return the parameters' rows of the summary."""
        return []

    def attributes(self, noise: Array) -> tuple[dict[str, float], float | None]:
        """Return the estimator's ``noise_std_`` and ``noise_power_``."""
        return {}, None

    @abstractmethod
    def sample(self, curves: Array, noise: Array, rng: np.random.Generator) -> Array:
        """Draw a response for each value of the curves, before any censoring."""

    def predictive_variance(
        self, curves: Array, uncertainty: Array, noise: Array
    ) -> Array:
        """Return the variance of y if the curve has a variance of its own."""
        return self.variance(curves, noise) + uncertainty

    @abstractmethod
    def component_log_density(self, y: Observed, mixture: Mixture) -> Array:
        """Return the log-likelihood under each component of a prediction."""

    @abstractmethod
    def quantile(self, mixture: Mixture, level: float) -> Array:
        """Return the least y at which each row's distribution reaches this level."""


def rms(values: Array) -> Array:
    """Return the root mean square along the last axis."""
    return np.sqrt(np.mean(values**2, axis=-1))
