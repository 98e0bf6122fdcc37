"""Simulated problems that come with their truth."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.utils import check_array

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_count, check_positive, make_generator

__all__ = ["LogisticTruth", "LowRankTruth", "make_low_rank", "make_sparse_logistic"]


@dataclass(frozen=True, eq=False)
class LogisticTruth:
    """The law of a logistic problem with standard normal columns.

    Attributes
    ----------
    coef : ndarray of shape (n_features,)
        The true coefficients.
    intercept : float
        The true intercept.
    correlation : float
        Columns j and k have correlation ``correlation ** abs(j - k)``.
    """

    coef: Array
    intercept: float = 0.0
    correlation: float = 0.0

    def mean(self, X: ArrayLike) -> Array:
        """Return the true probability of class 1.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The mean of y in each row.
        """
        return expit(
            _read_columns(self, X, len(self.coef)) @ self.coef + self.intercept
        )

    def sample(
        self, n_samples: int, random_state: RandomStateLike = None
    ) -> tuple[Array, Array]:
        """Draw independent rows.

        Parameters
        ----------
        n_samples : int
            Number of rows.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The features.
        y : ndarray of shape (n_samples,)
            Labels 0 and 1.
        """
        check_count("n_samples", n_samples)
        rng = make_generator(random_state)
        innovations = rng.standard_normal((n_samples, len(self.coef)))
        innovations[:, 1:] *= math.sqrt(1.0 - self.correlation**2)
        X = lfilter([1.0], [1.0, -self.correlation], innovations)
        return X, (rng.random(n_samples) < self.mean(X)).astype(int)


@dataclass(frozen=True, eq=False)
class LowRankTruth:
    """The law of noisy cells, drawn uniformly with replacement from a low-rank matrix.

    Attributes
    ----------
    row_factors, column_factors : ndarray of shape (n_rows, rank) and (n_columns, rank)
        A cell's mean is the dot product of its row's and its column's factors.
    noise_variance : float
        Variance of an observation about its cell's mean.
    """

    row_factors: Array
    column_factors: Array
    noise_variance: float

    @property
    def matrix(self) -> Array:
        """The whole matrix, of shape (n_rows, n_columns), built on each call."""
        return self.row_factors @ self.column_factors.T

    def mean(self, X: ArrayLike) -> Array:
        """Return the true values of some cells.

        Parameters
        ----------
        X : array-like of shape (n_samples, 2)
            Row and column numbers, from 0.

        Returns
        -------
        ndarray of shape (n_samples,)
            The mean of y in each cell.
        """
        cells = _read_columns(self, X, 2)
        if ((cells < 0) | (cells >= self._shape) | (cells % 1 != 0)).any():
            raise ValueError(f"X must hold row and column numbers below {self._shape}.")
        rows, columns = cells.astype(int).T
        return (self.row_factors[rows] * self.column_factors[columns]).sum(axis=1)

    def sample(
        self, n_samples: int, random_state: RandomStateLike = None
    ) -> tuple[Array, Array]:
        """Draw independent observations. A cell may come up more than once.

        Parameters
        ----------
        n_samples : int
            Number of observations.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        X : ndarray of shape (n_samples, 2)
            Row and column numbers, from 0.
        y : ndarray of shape (n_samples,)
            The noisy values.
        """
        check_count("n_samples", n_samples)
        rng = make_generator(random_state)
        X = rng.integers(self._shape, size=(n_samples, 2))
        return X, rng.normal(self.mean(X), math.sqrt(self.noise_variance))

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.row_factors), len(self.column_factors)


def make_sparse_logistic(
    n_samples: int = 200,
    n_features: int = 20,
    *,
    n_informative: int = 5,
    signal: float = 2.0,
    intercept: float = 0.0,
    correlation: float = 0.0,
    random_state: RandomStateLike = None,
) -> tuple[Array, Array, LogisticTruth]:
    """Simulate logistic regression in which only a few features matter.

    Those few are chosen at random. Their coefficients have one size and random signs.

    Parameters
    ----------
    n_samples : int, default=200
        Number of rows.
    n_features : int, default=20
        Number of columns, each standard normal.
    n_informative : int, default=5
        Number of non-zero coefficients.
    signal : float, default=2.0
        Standard deviation of the true log-odds over the rows. For uncorrelated columns
        it is the norm of the coefficients.
    intercept : float, default=0.0
        Mean of the true log-odds.
    correlation : float, default=0.0
        Columns j and k have correlation ``correlation ** abs(j - k)``.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws. The truth does not depend on ``n_samples``.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,)
        Labels 0 and 1.
    truth : LogisticTruth
        The coefficients, the true probabilities, and a source of more rows.

    Examples
    --------
    >>> from sk_tempered.datasets import make_sparse_logistic
    >>> X, y, truth = make_sparse_logistic(100, 30, n_informative=4, random_state=0)
    >>> abs(truth.coef[truth.coef != 0])
    array([1., 1., 1., 1.])
    >>> X_test, y_test = truth.sample(1000, random_state=1)
    """
    check_count("n_features", n_features)
    _check_up_to("n_informative", n_informative, "n_features", n_features)
    check_positive("signal", signal, zero=True)
    if not math.isfinite(intercept):
        raise ValueError(f"intercept must be finite; got {intercept!r}.")
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must lie inside (-1, 1); got {correlation!r}.")
    rng = make_generator(random_state)
    support = rng.choice(n_features, n_informative, replace=False)
    signs = rng.choice([-1.0, 1.0], n_informative)
    covariance = correlation ** abs(support[:, None] - support)
    coef = np.zeros(n_features)
    coef[support] = signal * signs / np.sqrt(signs @ covariance @ signs)
    truth = LogisticTruth(coef, float(intercept), float(correlation))
    return *truth.sample(n_samples, rng), truth


def make_low_rank(
    n_samples: int = 2000,
    n_rows: int = 100,
    n_columns: int = 50,
    *,
    rank: int = 3,
    noise_variance: float = 0.25,
    random_state: RandomStateLike = None,
) -> tuple[Array, Array, LowRankTruth]:
    """Simulate noisy cells of a low-rank matrix, as matrix completion takes them.

    The factors are normal, and scaled so that the matrix's entries have variance 1.

    Parameters
    ----------
    n_samples : int, default=2000
        Number of observations, drawn uniformly with replacement.
    n_rows, n_columns : int, default=100 and 50
        The matrix's shape.
    rank : int, default=3
        Its rank.
    noise_variance : float, default=0.25
        Variance of the normal noise on each observation.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws. The truth does not depend on ``n_samples``.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        Row and column numbers, from 0.
    y : ndarray of shape (n_samples,)
        The noisy values.
    truth : LowRankTruth
        The factors, the true cells, and a source of more observations.

    Examples
    --------
    >>> from sk_tempered.datasets import make_low_rank
    >>> X, y, truth = make_low_rank(500, 40, 30, rank=2, random_state=0)
    >>> X.shape, truth.matrix.shape
    ((500, 2), (40, 30))
    """
    check_count("n_rows", n_rows)
    check_count("n_columns", n_columns)
    _check_up_to("rank", rank, "the shorter side", min(n_rows, n_columns))
    check_positive("noise_variance", noise_variance, zero=True)
    rng = make_generator(random_state)
    factors = rng.standard_normal((n_rows + n_columns, rank)) / max(rank, 1) ** 0.25
    truth = LowRankTruth(factors[:n_rows], factors[n_rows:], float(noise_variance))
    return *truth.sample(n_samples, rng), truth


def _check_up_to(name: str, value: int, limit_name: str, limit: int) -> None:
    check_count(name, value, minimum=0)
    if value > limit:
        raise ValueError(f"{name} must be at most {limit_name}, {limit}; got {value}.")


def _read_columns(owner: object, X: ArrayLike, n_columns: int) -> Array:
    refuse_dask(owner, X)
    checked = check_array(X, input_name="X")
    if checked.shape[1] != n_columns:
        raise ValueError(f"X must have {n_columns} columns; got {checked.shape[1]}.")
    return checked
