"""What the regressors of counts share: exposures, and a predictive law."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._table.inputs import check_per_row, check_sample_weight, read_numbers
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.lazy import gather
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.reading import (
    column_position,
    count_rows,
    split_column,
    warn_if_also_labels,
)
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.groupings import GroupingsLike
from sk_tempered.glm._estimators.mixed import MixedVB
from sk_tempered.glm._estimators.model import Design
from sk_tempered.glm._likelihoods.counts import CountLikelihood
from sk_tempered.glm._priors.choice import PriorScale

#: At this variance of a log-rate, the mean count is over twenty times the median.
_VAGUE_VARIANCE = 6.0


class CountRegressor(RegressorMixin, MixedVB, ABC):
    """A count has mean ``exposure * exp(intercept + x @ coef)``."""

    __metadata_request__fit: ClassVar = {"exposure": True, "clusters": True}
    __metadata_request__partial_fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True, "return_std": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "full",
        prior_scale: PriorScale = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        random_effects: GroupingsLike = None,
        exposure_column: int | str | None = None,
        solver: str = "newton",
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
        super().__init__(
            alpha,
            family=family,
            prior_scale=prior_scale,
            intercept_scale=intercept_scale,
            fit_intercept=fit_intercept,
            solver=solver,
            step_size=step_size,
            radius=radius,
            preconditioner=preconditioner,
            batch_size=batch_size,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.random_effects = random_effects
        self.exposure_column = exposure_column

    @property
    def dispersion_(self) -> float:
        """The counts' variance over the fitted law's, by Pearson's statistic."""
        check_is_fitted(self)
        if self._state.dispersion is None:
            raise AttributeError("Releases before 0.3 kept no dispersion_. Fit again.")
        return self._state.dispersion

    @atomic
    @paired
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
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
        clusters : array-like of shape (n_samples,), default=None
            Ids that are shared by rows that depend on each other, such as visits of
            one patient. ``summary(robust=True)`` and ``alpha="auto"`` use them.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, exposure, clusters, incremental=False)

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
        return self._fit(X, y, sample_weight, exposure, None, incremental=True)

    @paired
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
        moments = self._map_counts(_mean_and_std, X, exposure)
        return (moments[:, 0], moments[:, 1]) if return_std else moments[:, 0]

    @paired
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
        self._warn_if_overdispersed()
        return self._map_counts(partial(_quantiles, tail_levels(level)), X, exposure)

    @paired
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
        return gather(self._map_counts(_log_density, X, exposure, _read_counts(y)))

    @paired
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

    def _warn_if_overdispersed(self) -> None:
        """Warn if the law of a count can't follow the training counts' variance."""

    @abstractmethod
    def _likelihood(self) -> CountLikelihood:
        """Return the law of a count."""

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        exposure: ArrayLike | None,
        clusters: ArrayLike | None,
        incremental: bool,
    ) -> Self:
        design, settings, resume = self._begin(X, incremental)
        y = _read_counts(y)
        weights = check_sample_weight(sample_weight, len(y))
        self._had_exposure: bool = resume and self._had_exposure
        offset = self._log_exposure(design, exposure, len(y))
        self._had_exposure |= bool(offset.any())
        targets = Targets.of(y, weights, weights)._replace(offset=offset)
        self._fit_rows(design, targets, self._likelihood(), settings, resume, clusters)
        return self

    def _read(self, X: MatrixLike, reset: bool = False) -> Design:
        design = super()._read(X, reset)
        if reset:
            self._exposure_position = self._find_exposure()
            warn_if_also_labels("exposure_column", [self.exposure_column], X)
        if self._exposure_position is None:
            return design
        numeric = super()._coefficient_columns().tolist()
        if self._exposure_position not in numeric:
            raise ValueError(
                f"exposure_column={self.exposure_column!r} is also a grouping."
            )
        X, exposure = split_column(design.X, numeric.index(self._exposure_position))
        return design._replace(X=X, exposure=exposure)

    def _find_exposure(self) -> int | None:
        if self.exposure_column is None:
            return None
        if self.n_features_in_ == 1:
            raise ValueError(
                "X has no column but its exposure_column. For a model of the overall "
                "rate alone, add a column of zeros."
            )
        columns = self.n_features_in_, getattr(self, "feature_names_in_", None)
        return column_position("exposure_column", self.exposure_column, *columns)

    def _coefficient_columns(self) -> Array:
        columns = super()._coefficient_columns()
        return columns[columns != self._exposure_position]

    def _log_exposure(
        self, design: Design, exposure: ArrayLike | None, n_rows: int
    ) -> Array:
        name = "exposure"
        if design.exposure is not None:
            if exposure is not None:
                raise ValueError("Give either exposure or exposure_column, not both.")
            name = (
                f"exposure_column={self.exposure_column!r}, which no scaler may touch,"
            )
            exposure = design.exposure
        elif exposure is None and self._had_exposure:
            warn(
                "This model was fitted with an exposure and is now given none, so each "
                "row counts as one unit of it. Pass exposure (1 for rates), or set "
                "exposure_column, which travels inside X through scikit-learn's tools."
            )
        checked = check_per_row(name, exposure, n_rows)
        if not checked.all():
            raise ValueError(f"{name} has a zero. Drop such rows: they say nothing.")
        return np.log(checked)

    def _map_counts(
        self,
        function: Callable[..., Array],
        X: MatrixLike,
        exposure: ArrayLike | None,
        *columns: Array,
    ) -> Array:
        """Apply ``function(likelihood, mean, variance, *columns)`` to the log-means."""
        design = self._read(X)
        X, n_rows = count_rows(design.X)
        offset = self._log_exposure(design, exposure, n_rows)
        shifted = partial(_shifted, partial(function, self._state.likelihood))
        return self._map(shifted, design._replace(X=X), *columns, offset, per_row=16)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def _read_counts(y: ArrayLike) -> Array:
    counts = read_numbers(y)
    if (counts < 0).any():
        raise ValueError(f"y has a negative count: {counts.min():g}.")
    return counts


def _shifted(
    function: Callable[..., Array], mean: Array, covariance: Array, *columns: Array
) -> Array:
    *others, offset = columns
    return function(mean[0] + offset, covariance[0, 0], *others)


def _mean_and_std(likelihood: CountLikelihood, mean: Array, variance: Array) -> Array:
    with np.errstate(over="ignore"):
        moments = likelihood.predictive_moments(mean, variance)
    # A vague rate that is surely tiny, as after a level's run of zeros, does no harm.
    if ((variance > _VAGUE_VARIANCE) & (moments[:, 0] > 1.0)).any():
        warn(
            "Some rows are unlike the training rows, as a level that was never seen "
            "is. Their rates are so uncertain that the mean count, which predict "
            "returns, lies far out in the tail. See predict_interval for them."
        )
    elif np.isinf(moments[:, 0]).any():
        raise ValueError("X has values so large that predictions overflow float64.")
    return moments


def _quantiles(
    levels: Array, likelihood: CountLikelihood, mean: Array, variance: Array
) -> Array:
    return np.column_stack([likelihood.quantile(p, mean, variance) for p in levels])


def _log_density(
    likelihood: CountLikelihood, mean: Array, variance: Array, y: Array
) -> Array:
    return likelihood.log_predictive(y, mean, variance)
