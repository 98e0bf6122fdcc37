"""The data of a fit, and each subject's likelihood given its effects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.responses import Observed, Response
from sk_tempered.saem._nonlinear.structure import Population, Structure
from sk_tempered.saem._nonlinear.subjects import Subjects

#: Copies of rows that are evaluated together.
ROWS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Problem:
    """A curve on its table, with the responses of the rows that are scored."""

    curve: Curve
    y: Observed
    alpha: float
    scales: Array  # for each phi, a change over which the curve is nearly linear
    steps: Array  # of the finite differences

    @property
    def structure(self) -> Structure:
        return self.curve.structure

    @property
    def response(self) -> Response:
        return self.curve.structure.response

    @property
    def subjects(self) -> Subjects:
        return self.curve.subjects

    def of_subjects(self, chosen: Array) -> Self:
        """Return the problem of the subjects with these codes, which must ascend."""
        rows = np.flatnonzero(np.isin(self.subjects.codes, chosen))
        return replace(self, curve=self.curve.on(rows), y=self.y.take(rows))

    def phi(self, population: Population, u: Array) -> Array:
        """Return ``phi`` for draws of ``u``, of shape (n_copies, n_subjects, q)."""
        return self.curve.phi(population.coefficients, u @ population.factor.T)

    def log_likelihood(self, population: Population, curves: Array) -> Array:
        """Return ``alpha log p(y | curves)`` by copy and subject."""
        terms = self.response.log_density(self.y, curves, population.noise)
        return self.alpha * self.subjects.sum(terms)

    def log_likelihood_slope(self, population: Population, curves: Array) -> Array:
        """Return the derivative of the log-likelihood in each row's curve."""
        return self.alpha * self.response.slope(self.y, curves, population.noise)

    def tangents(self, population: Population, u: Array) -> tuple[Array, Array]:
        """Return the curves, and their slopes in the parameters that vary."""
        phi = self.phi(population, u)
        return self.curve.linearize(phi, self.steps, self.structure.random)

    def log_joint(
        self, population: Population, u: Array, curves: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """Return ``log p(y, u) + q log(2 pi) / 2``, and its gradient in ``u``."""
        by_row = slopes * self.log_likelihood_slope(population, curves)
        by_effect = np.moveaxis(self.subjects.sum(by_row), 0, -1)
        value = self.log_likelihood(population, curves)
        value -= np.einsum("ciq,ciq->ci", u, u) / 2
        return value, by_effect @ population.factor - u

    def expand(self, population: Population, u: Array) -> tuple[Array, Array, Array]:
        """Return those two, and Gauss and Newton's approximation to the curvature."""
        (_, factor, noise), q = population, u.shape[2]
        value, gradient = np.empty(u.shape[:2]), np.empty(u.shape)
        own = np.empty((*u.shape, q))
        for some in spans(len(u), ROWS_AT_ONCE // (q * self.curve.n_rows)):
            curves, slopes = self.tangents(population, u[some])
            joint = self.log_joint(population, u[some], curves, slopes)
            value[some], gradient[some] = joint
            weights = self.response.weights(self.y, curves, noise)
            weighted = slopes * (weights * self.response.precision(curves, noise))
            own[some] = self.subjects.sum(weighted[:, None] * slopes).transpose(
                2, 3, 0, 1
            )
        return value, gradient, np.eye(q) + self.alpha * factor.T @ own @ factor
