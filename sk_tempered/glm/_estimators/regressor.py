"""What the variational regressors share. Their likelihoods do the rest."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._table.inputs import check_no_overflow, check_sample_weight
from sk_tempered._table.pairing import paired
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._terms.group import GroupingsLike
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.lazy import gather
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._estimators.base import GaussianVB
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._priors.choice import PriorScale

NODES_PER_ROW = 16  # about as many as a quadrature holds for each row


class VBRegressor(RegressorMixin, GaussianVB):
    """A :class:`GaussianVB` whose targets are numbers."""

    __metadata_request__fit: ClassVar = {"exposure": True, "clusters": True}
    __metadata_request__partial_fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True, "return_std": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "auto",
        prior_scale: PriorScale = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        formula: str | None = None,
        smooth: SmoothLike = False,
        interactions: InteractionsLike = None,
        random_effects: GroupingsLike = None,
        exposure_column: int | str | None = None,
        solver: str = "auto",
        step_size: float | str = "auto",
        radius: float | None = None,
        preconditioner: str | None = "curvature",
        batch_size: int | None = 256,
        max_iter: int | None = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    @atomic
    @paired
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        clusters: Any = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows. A frame may hold text, categories, dates and missing cells.
        y : array-like of shape (n_samples,)
            Their targets. With an exposure, these are totals and not rates.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.
        clusters : array-like, column or two columns, default=None
            Ids that are shared by rows that depend on each other, such as visits of
            one patient, for the errors in ``summary``. A column of X that is named
            here is no predictor. Two columns give two-way errors.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, exposure=exposure, clusters=clusters)

    @atomic
    @paired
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
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, exposure=exposure, incremental=True)

    @paired
    def predict(
        self,
        X: MatrixLike,
        return_std: bool = False,
        *,
        exposure: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        """Predict the target, averaged over the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        return_std : bool, default=False
            Also return the predictive standard deviation, noise included.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictive means.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        moments = self._map(
            _mean_and_std, X, exposure=exposure, for_means=True, with_noise=return_std
        )
        return (moments[:, 0], moments[:, 1]) if return_std else moments[:, 0]

    @paired
    def predict_interval(
        self, X: MatrixLike, level: float = 0.9, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return central intervals for new observations.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            Predictive probability inside each interval.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends. Those of counts are whole numbers that, with both
            ends included, hold at least ``level``.
        """
        self._check_intervals()
        ends = partial(_quantiles, tail_levels(level))
        return self._map(ends, X, exposure=exposure, per_row=NODES_PER_ROW)

    @paired
    def log_predictive_density(
        self, X: MatrixLike, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return the log-density of each row's target.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their targets.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities under the posterior predictive.
        """
        check_is_fitted(self)
        y = self._read_new_targets(y)
        return gather(
            self._map(_log_density, X, y, exposure=exposure, per_row=NODES_PER_ROW)
        )

    @paired
    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        exposure : float or array-like of shape (n_samples,), default=None
            Under a log link, the time or size over which each target accrues.

        Returns
        -------
        float
            R squared.
        """
        predicted = gather(self.predict(X, exposure=exposure))
        return r2_score(gather(y), predicted, sample_weight=gather(sample_weight))

    def _check_intervals(self) -> None:
        """Warn if the likelihood can't follow the training targets' variance."""

    def _read_targets(self, y: Any, sample_weight: Any, **options: Any) -> Targets:
        y = self._likelihood().read(y)
        weights = check_sample_weight(sample_weight, len(y))
        return Targets.of(y, weights, weights)


def _mean_and_std(
    likelihood: ScalarLikelihood, mean: Array, covariance: Array
) -> Array:
    with np.errstate(over="ignore"):
        moments = likelihood.predictive_moments(mean[0], covariance[0, 0])
    check_no_overflow(moments[:, 0])
    return moments


def _quantiles(
    levels: Array, likelihood: ScalarLikelihood, mean: Array, covariance: Array
) -> Array:
    ends = [likelihood.quantile(level, mean[0], covariance[0, 0]) for level in levels]
    return np.column_stack(ends)


def _log_density(
    likelihood: ScalarLikelihood, mean: Array, covariance: Array, y: Array
) -> Array:
    return likelihood.log_predictive(y, mean[0], covariance[0, 0])
