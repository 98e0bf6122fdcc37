"""Likelihoods of one predictor, with all their integrals by quadrature.

A subclass writes ``log_density``, ``derivatives`` and, for a regressor,
``distribution``. It overrides any of the rest for which it has a closed form.
"""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._likelihoods.base import (
    Expectations,
    Likelihood,
    ParameterTerms,
    Scores,
)
from sk_tempered.glm._likelihoods.quadrature import (
    NODES,
    WEIGHTS,
    Integrand,
    log_integral,
)

_STEP = 1e-4  # of central differences in a hyperparameter
_WIDE_STEP = 1e-2  # of those of a derivative, which may itself be a difference
_BISECTIONS = 64


class ScalarLikelihood(Likelihood):
    """A likelihood with one linear predictor."""

    @abstractmethod
    def derivatives(self, y: Array, predictor: Array) -> tuple[Array, Array]:
        """Return the first and negated second derivatives of log p."""

    def distribution(self, predictor: Array) -> Any:
        """Return y's distribution at these predictors, as a frozen one of SciPy's."""
        raise TypeError(f"{type(self).__name__} has no distribution of numbers.")

    def expectations(self, y: Array, mean: Array, covariance: Array) -> Expectations:
        value, gradient, curvature = self.expect(y, mean[0], covariance[0, 0])
        return Expectations(value, gradient[None], curvature[None, None])

    def gradient(self, y: Array, predictor: Array) -> Array:
        return self.derivatives(y, predictor)[0]

    def expect(self, y: Array, mean: Array, variance: Array) -> Expectations:
        """Return the expectations, with every array of shape (n,)."""
        std = np.sqrt(variance)
        first, second = self.derivatives(y, at := mean + std * NODES)
        # By Stein's lemma, this form is the rule's own derivative by the variance.
        by_stein = -(WEIGHTS * NODES[:, 0]) @ first / np.maximum(std, 1e-300)
        curvature = np.where(std > 1e-3, by_stein, WEIGHTS @ second)
        value = WEIGHTS @ self.log_density(y, at)
        return Expectations(value, WEIGHTS @ first, curvature)

    def parameter_terms(self, y: Array, mean: Array, variance: Array) -> ParameterTerms:
        if not len(self.parameters):
            return super().parameter_terms(y, mean, variance)

        def value(step: Array) -> Array:
            return self.at(self.parameters + step).expect(y, mean, variance).value

        steps = _STEP * np.eye(len(self.parameters))
        rises = [value(step) - value(-step) for step in steps]
        score = np.reshape(rises, (len(steps), len(y))) / (2.0 * _STEP)
        return ParameterTerms(score, score**2)

    def scores(self, y: Array, predictor: Array) -> Scores:
        (at,), size = predictor, 1 + self.n_estimated
        score, information = np.empty((size, len(y))), np.empty((size, size, len(y)))
        score[0], information[0, 0] = self.derivatives(y, at)
        if size > 1:
            score[1:] = self._parameter_score(y, at)
            for j, (ahead, behind) in enumerate(self._neighbours(), 1):
                falls = [
                    np.vstack(
                        [each.derivatives(y, at)[0], each._parameter_score(y, at)]
                    )
                    for each in (behind, ahead)
                ]
                information[j] = information[:, j] = np.subtract(*falls) / (
                    2.0 * _WIDE_STEP
                )
        return Scores(self.log_density(y, at), score, information)

    def bias_adjustment(self, y: Array, predictor: Array, covariance: Array) -> Array:
        """Return a generalised linear model's, and Cox and Reid's for the rest."""
        (at,), half = predictor, 0.5 * covariance[0, 0]
        rows = [half * self.derivatives(y, at)[1] * self.link_curvature(at)]
        for ahead, behind in self._neighbours() if self.n_estimated else ():
            fall = behind.derivatives(y, at)[1] - ahead.derivatives(y, at)[1]
            rows.append(half * fall / (2.0 * _WIDE_STEP))
        return np.array(rows)

    def link_curvature(self, predictor: Array) -> Array | float:
        """Return the second derivative of y's mean by the predictor, over the first."""
        return float(self.has_log_link)

    def _neighbours(self) -> list[tuple[Self, Self]]:
        """Return copies a step above and below, for each hyperparameter."""
        steps, here = _WIDE_STEP * np.eye(len(self.parameters)), self.parameters
        return [(self.at(here + step), self.at(here - step)) for step in steps]

    def _parameter_score(self, y: Array, predictor: Array) -> Array:
        return self.parameter_terms(y, predictor, np.zeros(len(y))).score

    def log_predictive(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return ``log E[p(y | predictor)]``."""
        variance = np.maximum(variance, 1e-30)
        integrand = Integrand(self.log_kernel, y, mean, variance)
        bracket = self.mode_bracket(y, mean, variance)
        return log_integral(integrand, self.derivatives, bracket) + self.log_constant(y)

    def log_kernel(self, y: Array, predictor: Array) -> Array:
        """Return log p, less :meth:`log_constant`."""
        return self.log_density(y, predictor)

    def log_constant(self, y: Array) -> Array:
        """Return any part of log p that is worth keeping out of an integral."""
        return np.zeros(len(y))

    def mode_bracket(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return a step from the mean that passes the mode of y's posterior."""
        with np.errstate(over="ignore"):
            reach = 1e3 * self.predictor_unit
            return (variance * self.derivatives(y, mean)[0]).clip(-reach, reach)

    def predictive_moments(self, mean: Array, variance: Array) -> Array:
        """Return the mean and sd of a new y, as two columns."""
        means, variances = self.distribution(mean + np.sqrt(variance) * NODES).stats()
        total = WEIGHTS @ (variances + (means - WEIGHTS @ means) ** 2)
        return np.column_stack([WEIGHTS @ means, np.sqrt(total)])

    def quantile(self, probability: Any, mean: Array, variance: Array) -> Array:
        """Return the least y whose predictive cdf reaches a probability, or its own."""
        given = self.distribution(mean + np.sqrt(variance) * NODES)
        each = given.ppf(probability)  # a mixture's quantile lies among its parts'
        low, high = each.min(axis=0), each.max(axis=0)
        for _ in range(_BISECTIONS):
            middle = 0.5 * (low + high)
            enough = WEIGHTS @ given.cdf(middle) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high

    def sample(self, predictor: Array, rng: np.random.Generator) -> Array:
        """Draw a y at each predictor."""
        return self.distribution(predictor).rvs(predictor.shape, random_state=rng)
