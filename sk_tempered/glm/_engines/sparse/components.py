"""A grouping's between-level covariance: its parameters and their hyperprior.

The parameters are the logs of the sds, in the predictor's unit, and then one number per
pair of effects. Row i of the correlations' Cholesky factor is ``(sinh z_i1, ..., 1)``
over its length, so that two effects have the correlation ``tanh z``.

Each sd has a gamma prior of shape 1/2 and mean 2.5 units, and the correlation matrix is
uniform. In the parameters, that density vanishes at every singular covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array

_SHAPE, _MEAN = 0.5, 2.5
_LOG_SD_BOUNDS, _CORRELATION_BOUNDS = (-20.0, 20.0), (-7.0, 7.0)

_below_diagonal = cache(lambda size: np.tril_indices(size, -1))


def differentiate(function: Callable[[Array], Array], at: Array) -> Array:
    """Return exact derivatives along a new first axis, by the complex step."""
    return function(at + 1e-30j * np.eye(len(at))).imag * 1e30


@record("glm.mixed.component")
@dataclass(frozen=True)
class Component:
    """The law of one grouping's effects. Parameters may have leading axes."""

    n_effects: int
    unit: float

    @property
    def n_parameters(self) -> int:
        return self.n_effects * (self.n_effects + 1) // 2

    def start(self) -> Array:
        """Return sds of a half for the intercept and a quarter for the slopes."""
        parameters = np.zeros(self.n_parameters)
        parameters[: self.n_effects] = np.log(0.25)
        parameters[0] = np.log(0.5)
        return parameters

    def bounds(self) -> Array:
        is_sd = np.arange(self.n_parameters)[:, None] < self.n_effects
        return np.where(is_sd, _LOG_SD_BOUNDS, _CORRELATION_BOUNDS).T

    def root(self, parameters: Array) -> Array:
        """Return the covariance's Cholesky factor."""
        rows = self._rows(parameters)
        sds = self.unit * np.exp(parameters[..., : self.n_effects, None])
        return rows * (sds / np.sqrt((rows**2).sum(axis=-1, keepdims=True)))

    def covariance(self, parameters: Array) -> Array:
        root = self.root(parameters)
        return root @ root.swapaxes(-1, -2)

    def log_prior(self, parameters: Array) -> Array:
        size = self.n_effects
        squared_lengths = (self._rows(parameters) ** 2).sum(axis=-1)
        log_sds = parameters[..., :size]
        of_rows = _SHAPE * (log_sds - np.exp(log_sds) / _MEAN)
        of_rows -= 0.5 * (size + 1) * np.log(squared_lengths)
        return of_rows.sum(-1) + np.log(np.cosh(parameters[..., size:])).sum(-1)

    def sample_prior(self, n: int, rng: np.random.Generator) -> Array:
        """Draw parameters. Under the prior, each row's ``sinh z`` is Student's t."""
        size, (rows, _) = self.n_effects, _below_diagonal(self.n_effects)
        sds = rng.gamma(_SHAPE, _MEAN / _SHAPE, (n, size))
        lengths = np.sqrt(rng.chisquare(size + 1 - np.arange(size), (n, size)))
        ratios = rng.standard_normal((n, len(rows))) / lengths[:, rows]
        return np.hstack([np.log(sds), np.arcsinh(ratios)])

    def score_and_information(
        self, parameters: Array, scatter: Array, level_covariances: Array
    ) -> tuple[Array, Array]:
        """Return the ELBO's gradient, and the Fisher information of separate levels.

        With D a derivative of the covariance, M the scatter and S a level's covariance,
        all whitened, they are ``tr(D (M - n I)) / 2`` and the sum over levels of
        ``tr((I - S) D (I - S) D') / 2``.
        """
        whitener, identity = np.linalg.inv(self.root(parameters)), np.eye(len(scatter))
        changes = whitener @ differentiate(self.covariance, parameters) @ whitener.T
        excess = whitener @ scatter @ whitener.T - len(level_covariances) * identity
        flat = level_covariances.reshape(len(level_covariances), -1)
        learned = identity.ravel() - flat @ np.kron(whitener, whitener).T
        products = (learned.T @ learned).reshape(identity.shape * 2)
        half = np.einsum("ijkl,ajk->ali", products, changes)
        return (
            0.5 * np.einsum("aij,ij->a", changes, excess),
            0.5 * np.einsum("ali,bli->ab", half, changes),
        )

    def _rows(self, parameters: Array) -> Array:
        size = self.n_effects
        rows = np.zeros((*parameters.shape[:-1], size, size), parameters.dtype)
        rows[..., *_below_diagonal(size)] = np.sinh(parameters[..., size:])
        return rows + np.eye(size)


def split(components: list[Component], parameters: Array) -> list[Array]:
    """Return each grouping's parameters, and then all that follow."""
    ends = np.cumsum([component.n_parameters for component in components])
    return np.split(parameters, ends, axis=-1)
