"""What a likelihood owns: all that depends on y, from reading it to predicting it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sk_tempered._table.inputs import read_numbers
from sk_tempered._typing import Array
from sk_tempered.glm._data.columns import Moments
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._hyperparameters import Parametrised


class Expectations(NamedTuple):
    """E[log p], and its first and negated second derivatives by the predictors."""

    value: Array
    gradient: Array
    curvature: Array


class ParameterTerms(NamedTuple):
    """E[log p]'s derivatives by the hyperparameters, and their information.

    The information sets the length of steps, and so needs only the right size.
    """

    score: Array
    information: Array


class Scores(NamedTuple):
    """Log p, with its (E, n) gradient and (E, E, n) negated Hessian.

    They are by the K predictors, and then by the hyperparameters that are estimated.
    """

    value: Array
    score: Array
    information: Array


class Likelihood(Parametrised, ABC):
    """The distribution of a target, given K linear predictors."""

    n_outputs = 1
    #: Whether log p is quadratic in the predictors, so that one pass sums it for all q.
    is_quadratic: ClassVar[bool] = False
    #: Whether p is a probability distribution, and not a loss.
    has_density: ClassVar[bool] = True
    #: Whether log p flattens out where classes separate.
    saturates: ClassVar[bool] = False
    #: How far one sd of one column may move the predictor, in its units.
    largest_effect: ClassVar[float] = 30.0
    #: Whether the predictor is the logarithm of the mean, so that exposures apply.
    has_log_link: ClassVar[bool] = False
    #: Whether y often has a longer tail than p, for which a table then allows.
    may_understate_tail: ClassVar[bool] = False
    #: How a summary names the hyperparameters' exponentials.
    parameter_names: ClassVar[tuple[str, ...]] = ()
    #: About how many temporaries :meth:`probability_quantiles` needs for each row.
    points_per_row: ClassVar[int] = 1

    def read(self, y: Any) -> Array:
        """Return a regressor's target as floats, or refuse it with the cause."""
        return read_numbers(y)

    @abstractmethod
    def log_density(self, y: Array, predictor: Array) -> Array:
        """Return log p. Rows lie along the last axis, and any classes before them."""

    def scores(self, y: Array, predictor: Array) -> Scores:
        """Return them at (K, n) predictors, for a table of effects."""
        raise TypeError(f"{type(self).__name__} has no table of its own.")

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Return Firth's addition to those scores, given their (E, E, n) covariance."""
        raise TypeError(f"{type(self).__name__} has no table of its own.")

    @property
    def n_estimated(self) -> int:
        """How many hyperparameters a table estimates: all, or none."""
        return 0 if self.is_quadratic else len(self.parameters)

    @property
    def has_known_noise(self) -> bool:
        """Whether the user gave y's variance, so that weights are precisions."""
        return False

    def is_discrete(self, y: Array) -> bool:
        """Tell whether these targets are events, whose mean gives their variance."""
        return self.saturates

    def has_free_scale(self, y: Array) -> bool:
        """Tell whether a table must take the scale of y's variance from residuals."""
        return False

    def with_dispersion(self, dispersion: float) -> Self:
        """Return a copy whose variance is that many times this one's, if it can be."""
        return self

    def log_probabilities(self, mean: Array, covariance: Array) -> Array:
        """Return the classes' predictive log-probabilities, as (n, classes)."""
        raise TypeError(f"{type(self).__name__} has no class probabilities.")

    def probabilities(self, mean: Array, covariance: Array) -> Array:
        """Return their exponentials, which need not be as accurate in the tails."""
        return np.exp(self.log_probabilities(mean, covariance))

    def probability_quantiles(
        self, levels: Array, mean: Array, covariance: Array
    ) -> Array:
        """Return posterior quantiles of those probabilities, along the last axis."""
        raise TypeError(f"{type(self).__name__} has no class probabilities.")

    @abstractmethod
    def expectations(self, y: Array, mean: Array, covariance: Array) -> Expectations:
        """Map (K, n) means and their covariances to (n,) values and their derivatives.

        The curvature has the covariance's form: (K, K, n), or (K, 1, n) if diagonal.
        """

    def gradient(self, y: Array, predictor: Array) -> Array:
        """Return the derivative of log p at (K, n) predictors."""
        certain = np.zeros_like(predictor[:, None])
        return self.expectations(y, predictor, certain).gradient

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        """Map the first predictor's moments to (p, n) arrays, for p hyperparameters."""
        return ParameterTerms(*np.empty((2, 0, len(y))))

    @property
    def predictor_unit(self) -> float:
        """The size of a change in the predictor that matters."""
        return 1.0

    @property
    def curvature_exponents(self) -> Array:
        """The e for which all curvatures are proportional to ``exp(e @ parameters)``.

        The solver lets q follow such a factor by itself. Zeros are always safe.
        """
        return np.zeros(len(self.parameters))

    def baseline(self, targets: Targets) -> float:
        """Return a rough intercept for the solvers to start from."""
        return 0.0

    def planned(self, target: Moments, centred: bool, regularised: bool) -> Self:
        """Return a copy whose start and bounds suit targets with these moments.

        Unless ``regularised``, the user has asked for the plain maximum of the ELBO.
        """
        return self

    def relaxed(self, score: Array, weight: float, explained: float) -> Self | None:
        """Return a copy with wider bounds, if a fit that ended here calls for them.

        ``score`` and ``weight`` are sums over the rows, and ``explained`` is the fit's
        degrees of freedom, ``tr(curvature covariance)``.
        """
        return None

    def extrapolate(
        self, origin: Array, value: float, terms: ParameterTerms, weight: float
    ) -> tuple[float, ParameterTerms]:
        """Carry sums over rows from the hyperparameters ``origin`` to the present."""
        step = self.parameters - origin
        score = terms.score - terms.information * step
        return value + 0.5 * step @ (terms.score + score), terms._replace(score=score)
