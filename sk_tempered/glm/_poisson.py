"""Poisson regression with a Gaussian posterior."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from sk_tempered._base import atomic
from sk_tempered._inputs import check_per_row, check_sample_weight, read_numbers
from sk_tempered._intervals import tail_levels
from sk_tempered._lazy import gather
from sk_tempered._typing import Array, MatrixLike
from sk_tempered.glm import _poisson_lognormal
from sk_tempered.glm._base import GaussianVB
from sk_tempered.glm._input import count_rows
from sk_tempered.glm._likelihoods import Poisson
from sk_tempered.glm._predictors import map_predictors
from sk_tempered.glm._rows import Targets


class TemperedVBPoissonRegressor(RegressorMixin, GaussianVB):
    """Bayesian Poisson regression, by a Gaussian fit to the tempered posterior.

    A count has mean ``exposure * exp(intercept + x @ coef)``. If counts vary more than
    a Poisson law allows, an ``alpha`` of one over that dispersion repairs the
    coefficients' intervals, though not those of new counts.

    Parameters
    ----------
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
        Bayes, and smaller means more cautious.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : "auto" or float, default="auto"
        Prior standard deviation of each coefficient. ``"auto"`` maximises the ELBO.
    intercept_scale : float, default=10.0
        Prior standard deviation of the log-rate at the weighted column means.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    solver, step_size, radius, preconditioner, batch_size
        The solver, as in :class:`TemperedVBLogisticRegression`.
    max_iter, tol, warm_start, random_state, verbose
        Its controls, as in :class:`TemperedVBLogisticRegression`.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (n_features,)
        Posterior means and standard deviations.
    intercept_ : float
        Posterior mean of the intercept.
    posterior_, prior_scale_, loo_lpd_, elbo_, elbo_path_, n_iter_
        As in :class:`TemperedVBLogisticRegression`.

    Examples
    --------
    >>> from sk_tempered import TemperedVBPoissonRegressor
    >>> X, claims, years = [[0], [0], [1], [1]], [21, 39, 62, 118], [10, 20, 10, 20]
    >>> model = TemperedVBPoissonRegressor().fit(X, claims, exposure=years)
    >>> model.predict([[0], [1]]).round()
    array([2., 6.])
    """

    __metadata_request__fit: ClassVar = {"exposure": True}
    __metadata_request__partial_fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True, "return_std": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their counts, not rates.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, exposure, incremental=False)

    @atomic
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of new rows, with the last posterior as the prior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows that the model has not seen.
        y : array-like of shape (n_samples,)
            Their counts.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, exposure, incremental=True)

    def predict(
        self,
        X: MatrixLike,
        return_std: bool = False,
        *,
        exposure: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        """Predict the count, averaged over the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        return_std : bool, default=False
            Also return the predictive standard deviation, noise included.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictive means.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        if not return_std:
            return self._map(_mean, X, exposure)
        moments = self._map(_mean_and_std, X, exposure)
        return moments[:, 0], moments[:, 1]

    def predict_interval(
        self, X: MatrixLike, level: float = 0.9, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return central intervals for new counts.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            Predictive probability inside each interval.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Whole numbers. With both ends included, they hold at least ``level``.
        """
        return self._map(partial(_quantiles, tail_levels(level)), X, exposure)

    def log_predictive_density(
        self, X: MatrixLike, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return the log-probability of each row's count.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their counts.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities under the posterior predictive.
        """
        return gather(self._map(_log_density, X, exposure, _read_counts(y)))

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the coefficient of determination of the predicted counts.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their counts.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        exposure : float or array-like of shape (n_samples,), default=None
            Positive time or size over which each count accrues. None means 1.

        Returns
        -------
        float
            R squared.
        """
        predicted = gather(self.predict(X, exposure=exposure))
        return r2_score(gather(y), predicted, sample_weight=gather(sample_weight))

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        exposure: ArrayLike | None,
        incremental: bool,
    ) -> Self:
        X, settings, resume = self._begin(X, incremental)
        y = _read_counts(y)
        weights = check_sample_weight(sample_weight, len(y))
        targets = Targets(y, weights, _log_exposure(exposure, len(y)))
        self._fit_rows(X, targets, Poisson(), settings, resume)
        return self

    def _map(
        self, function: Any, X: MatrixLike, exposure: ArrayLike | None, *columns: Array
    ) -> Array:
        """Apply ``function(mean, variance, *columns)`` to the rows' log-means."""
        X, n_rows = count_rows(self._read_new(X))
        offset, shifted = _log_exposure(exposure, n_rows), partial(_shifted, function)
        return map_predictors(shifted, self.posterior_, X, *columns, offset, per_row=16)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def _read_counts(y: ArrayLike) -> Array:
    counts = read_numbers(y)
    if (counts < 0).any():
        raise ValueError(f"y has a negative count: {counts.min():g}.")
    return counts


def _log_exposure(exposure: ArrayLike | None, n_rows: int) -> Array:
    checked = check_per_row("exposure", exposure, n_rows)
    if not checked.all():
        raise ValueError("exposure has a zero. Drop such rows: they say nothing.")
    return np.log(checked)


def _shifted(function: Any, mean: Array, covariance: Array, *columns: Array) -> Array:
    *others, offset = columns
    return function(mean[0] + offset, covariance[0, 0], *others)


def _mean(mean: Array, variance: Array) -> Array:
    return np.exp(mean + 0.5 * variance)


def _mean_and_std(mean: Array, variance: Array) -> Array:
    count = _mean(mean, variance)
    # The lognormal's variance, in a form that can overflow but never gives 0 * inf.
    excess = np.exp(2.0 * (mean + variance)) * -np.expm1(-variance)
    return np.column_stack([count, np.sqrt(count + excess)])


def _quantiles(levels: Array, mean: Array, variance: Array) -> Array:
    return np.column_stack(
        [_poisson_lognormal.quantile(p, mean, variance) for p in levels]
    )


def _log_density(mean: Array, variance: Array, y: Array) -> Array:
    return _poisson_lognormal.log_pmf(y, mean, variance)
