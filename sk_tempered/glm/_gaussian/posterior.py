"""The Gaussian posterior that variational fits return."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtr
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from sk_tempered._storage import Stored
from sk_tempered._table import Table
from sk_tempered._terms.numeric import is_finite
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import normal_interval
from sk_tempered._utils.validation import check_count, make_generator
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.per_row import diagonals, written_out
from sk_tempered.glm._data.reading import read_rows
from sk_tempered.glm._gaussian.covariance import Covariance, DenseCovariance
from sk_tempered.glm._gaussian.predictors import predictor_batches
from sk_tempered.posterior import Posterior

_SHORT = 256


@dataclass(frozen=True, eq=False, repr=False)
class GaussianPosterior(Stored, Posterior):
    """A normal distribution over a model's parameters, intercept first.

    Fits make these; there is no need to construct one. ``mean`` and ``std`` have shape
    (n_parameters,), or (n_classes, n_parameters) for a softmax model.
    """

    # Held in the fit's coordinates, where a column's mean costs predictions no digits.
    _location: Array
    _spread: Covariance  # the name is part of the released signature
    _coordinates: Coordinates

    @property
    def mean(self) -> Array:
        """Posterior means."""
        return self._squeeze(self._coordinates.to_user(self._location))

    @property
    def std(self) -> Array:
        """Posterior standard deviations."""
        coordinates, unit = self._coordinates, self._coordinates.unit
        variances = self._spread.variances()[:, : len(unit)] / unit**2
        if coordinates.has_intercept:
            origin = coordinates.block(np.zeros((1, len(unit))))
            at_origin = diagonals(self._spread.of_predictors(origin))
            variances = np.hstack([at_origin, variances])
        return self._squeeze(np.sqrt(np.maximum(variances, 0.0)))

    @property
    def has_intercept(self) -> bool:
        """Whether the first parameter is an intercept."""
        return self._coordinates.has_intercept

    def covariance(self) -> Array:
        """Return the covariance matrix, built in full whatever the family.

        Returns
        -------
        ndarray of shape (mean.size, mean.size)
            In the order of ``mean.ravel()``.
        """
        half = self._coordinates.to_user(self._spread.matrix()).transpose(2, 3, 0, 1)
        matrix = self._coordinates.to_user(half).reshape(self._location.size, -1)
        return 0.5 * (matrix + matrix.T)

    def sample(self, n: int = 1, random_state: RandomStateLike = None) -> Array:
        """Draw parameters, for instance for Thompson sampling.

        Parameters
        ----------
        n : int, default=1
            Number of draws.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        ndarray of shape ``(n, *mean.shape)``
            The draws.
        """
        check_count("n", n)
        noise = make_generator(random_state).standard_normal((n, *self._location.shape))
        return self._squeeze(
            self._coordinates.to_user(self._location + self._spread.colour(noise))
        )

    def interval(self, level: float = 0.9) -> Array:
        """Return equal-tailed credible intervals.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        ndarray of shape ``(*mean.shape, 2)``
            Lower and upper ends.
        """
        return normal_interval(self.mean, self.std, level)

    def sign_probability(self) -> Array:
        """Return the probability that each parameter has the sign of its mean.

        Returns
        -------
        ndarray
            In the shape of ``mean``.
        """
        return ndtr(np.abs(self.mean) / self.std)

    def entropy(self) -> float:
        """Return the differential entropy, without building the covariance matrix.

        Returns
        -------
        float
            In nats. It is ``-inf`` if rounding has left the covariance singular.
        """
        # Undoing the centring is a shear, which leaves the determinant as it is.
        constant = self._location.size * np.log(2.0 * np.pi * np.e)
        by_units = len(self._location) * np.log(self._coordinates.unit).sum()
        return float(0.5 * (constant + self._spread.log_determinant()) - by_units)

    def contrast(self, weights: ArrayLike) -> "GaussianPosterior":
        """Return the posterior of some linear combinations of the parameters.

        Parameters
        ----------
        weights : array-like of shape (n_contrasts, mean.size) or (mean.size,)
            Each row weighs the parameters, in the order of ``mean.ravel()``.

        Returns
        -------
        GaussianPosterior
            With one parameter for each row.
        """
        rows = check_array(np.atleast_2d(weights), dtype=float, input_name="weights")
        if rows.shape[1] != self._location.size:
            raise ValueError(
                f"A contrast needs {self._location.size} weights, one for each entry "
                f"of mean, any intercept first; got {rows.shape[1]}."
            )
        if not rows.any(axis=1).all():
            raise ValueError("A contrast needs a weight that is not zero.")
        vectors = self._coordinates.from_user(rows.reshape(-1, *self._location.shape))
        matrix = np.tensordot(self._spread.times(vectors), vectors.transpose(1, 2, 0))
        return GaussianPosterior(
            np.tensordot(vectors, self._location)[None],
            DenseCovariance(matrix[None, :, None]),
            Coordinates.plain(len(rows)),
        )

    def linear_predictor(self, X: MatrixLike) -> tuple[Array, Array]:
        """Return the posterior of ``intercept + X @ coef``.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows, with a column for each coefficient.

        Returns
        -------
        mean, std : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Lazy if X is.
        """
        table, width = (
            read_rows(BaseEstimator(), X, reset=True),
            len(self._coordinates.unit),
        )
        if table.header.width != width:
            raise ValueError(
                f"X has {table.header.width} columns, but {width} are needed."
            )
        if isinstance(table, Table):
            moments = self._means_and_stds(table)
        else:
            moments = table.map(
                self._means_and_stds, np.empty((1, 2, len(self._location)))
            )
        moments = moments[..., 0] if len(self._location) == 1 else moments
        return moments[:, 0], moments[:, 1]

    def __repr__(self) -> str:
        return f"GaussianPosterior(shape={self._squeeze(self._location).shape})"

    def _predictors(
        self, X: Any, per_row: int = 1
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Apply :func:`predictor_batches` to this distribution."""
        return predictor_batches(
            self._location, self._spread, self._coordinates, X, per_row
        )

    def _means_and_stds(self, table: Table) -> Array:
        if not is_finite(X := table.numbers()):
            check_array(X, accept_sparse=True, input_name="X")
        batches = self._predictors(X)
        return np.concatenate([means_and_stds(*moments) for _, *moments in batches])

    def _combined(self, rows: Any, across: Array) -> tuple[Array, Array]:
        """Return the means and variances of ``across @ mean @ rows.T``, flattened.

        ``rows`` is sparse, so that a model of very many columns can have a table.
        """
        picks, plain = (
            self._in_coordinates(rows),
            Coordinates.plain(self._coordinates.width),
        )
        per_row = len(self._location) ** 2
        batches = predictor_batches(self._location, self._spread, plain, picks, per_row)
        variances = [
            np.einsum(
                "mjn,mj->mn", np.tensordot(across, written_out(blocks), 1), across
            )
            for _, _, blocks in batches
        ]
        means = across @ (rows @ np.atleast_2d(self.mean).T).T
        return means.ravel(), np.maximum(np.hstack(variances), 0.0).ravel()

    def _in_coordinates(self, rows: Any) -> Any:
        """Do ``from_user`` on sparse rows, which stay so unless they are short."""
        coordinates, first = self._coordinates, int(self.has_intercept)
        if coordinates.width <= _SHORT:
            return coordinates.from_user(rows.toarray())
        shape = len(coordinates.unit), coordinates.width
        picks = rows[:, first:] @ sparse.diags_array(
            1.0 / coordinates.unit, shape=shape
        )
        if first:
            origin = sparse.csr_array(coordinates.from_user(np.eye(1, shape[1])))
            picks = picks + rows[:, :1] @ origin
        return sparse.csr_array(picks).sorted_indices()

    def _squeeze(self, values: Array) -> Array:
        return values[..., 0, :] if len(self._location) == 1 else values


def means_and_stds(mean: Array, covariance: Array) -> Array:
    """Map the predictors' moments to an (n, 2, K) array."""
    return np.stack([mean.T, np.sqrt(diagonals(covariance).T)], axis=1)
