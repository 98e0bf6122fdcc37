"""Linear regression with a Gaussian posterior."""

from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from sk_tempered._base import atomic
from sk_tempered._table.inputs import check_sample_weight, read_numbers
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import normal_interval
from sk_tempered._utils.lazy import gather
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.groupings import GroupingsLike
from sk_tempered.glm._estimators.mixed import MixedVB
from sk_tempered.glm._likelihoods.normal import Normal
from sk_tempered.glm._priors.choice import PriorScale


class TemperedVBLinearRegression(RegressorMixin, MixedVB):
    """Bayesian linear regression with a tempered likelihood.

    With the full family the posterior is exact, given the prior scale and the noise.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
        Bayes, and smaller means more cautious. ``"auto"`` takes the largest power, up
        to 1, at which the posterior is as wide as the estimate's sampling error.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : str, float, array-like or mapping, default="auto"
        As in :class:`TemperedVBLogisticRegression`: ``"auto"`` for predicting, and
        ``"weak"`` for estimating effects. Both are in proportion to y's sd.
    intercept_scale : "auto" or float, default="auto"
        Prior standard deviation, around zero, of the prediction at the columns'
        centres. ``"auto"`` is wide enough for y in any unit and at any level.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    random_effects : list, mapping or None, default=None
        Columns of X that hold groupings, as in :class:`TemperedVBLogisticRegression`.
    noise_variance : "auto" or float, default="auto"
        Variance of y around the line. ``"auto"`` maximises the ELBO.
    solver, step_size, radius, preconditioner, batch_size
        The solver, as in :class:`TemperedVBLogisticRegression`.
    max_iter, tol, warm_start, random_state, n_jobs, verbose
        Its controls, as in :class:`TemperedVBLogisticRegression`.

    Attributes
    ----------
    noise_variance_ : float
        The noise variance in use.
    coef_, coef_std_ : ndarray of shape (n_features,)
        Posterior means and standard deviations.
    intercept_ : float
        Posterior mean of the intercept.
    posterior_, prior_scale_, prior_std_, feature_importances_, alpha_
        As in :class:`TemperedVBLogisticRegression`.
    random_effects_, n_clusters_, loo_lpd_, elbo_, elbo_path_, n_iter_
        Likewise.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sk_tempered import TemperedVBLinearRegression
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = TemperedVBLinearRegression().fit(X, y)
    >>> model.predict_interval(X[:1], level=0.9).round(-1)
    array([[110., 290.]])
    """

    __metadata_request__fit: ClassVar = {"clusters": True}
    __metadata_request__predict: ClassVar = {"return_std": True}
    _intercept_options = ("auto",)
    _likelihood_parameter = "sd(noise)"

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "full",
        prior_scale: PriorScale = "auto",
        intercept_scale: float | str = "auto",
        fit_intercept: bool = True,
        random_effects: GroupingsLike = None,
        noise_variance: float | str = "auto",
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
        self.noise_variance = noise_variance

    @atomic
    @paired
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        clusters : array-like of shape (n_samples,), default=None
            Ids that are shared by rows that depend on each other, such as visits of
            one patient. ``summary(robust=True)`` and ``alpha="auto"`` use them.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, clusters, incremental=False)

    @atomic
    @paired
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch of new rows. The full family loses nothing of the earlier ones.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows that the model has not seen.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, None, incremental=True)

    def predict(
        self, X: MatrixLike, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """Predict the target.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        return_std : bool, default=False
            Also return the predictive standard deviation, noise included.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictive means.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        design = self._read(X)
        moments = self._map(partial(_mean_and_std, self.noise_variance_), design)
        return (moments[:, 0], moments[:, 1]) if return_std else moments[:, 0]

    def predict_interval(self, X: MatrixLike, level: float = 0.9) -> Array:
        """Return central intervals for new observations.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            Predictive probability inside each interval.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends.
        """
        mean, std = self.predict(X, return_std=True)
        return normal_interval(mean, std, level)

    @paired
    def log_predictive_density(self, X: MatrixLike, y: ArrayLike) -> Array:
        """Return the log-density of each row's target.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their targets.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities under the posterior predictive.
        """
        design, score = self._read(X), partial(_log_density, self._state.likelihood)
        return gather(self._map(score, design, read_numbers(y)))

    @paired
    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
            At most 1.
        """
        predicted = gather(self.predict(X))
        return r2_score(gather(y), predicted, sample_weight=gather(sample_weight))

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        clusters: ArrayLike | None,
        incremental: bool,
    ) -> Self:
        check_positive("noise_variance", self.noise_variance, also=["auto"])
        known = None if self.noise_variance == "auto" else float(self.noise_variance)
        design, settings, resume = self._begin(X, incremental)
        y = read_numbers(y)
        weights = check_sample_weight(sample_weight, len(y))
        targets, likelihood = (
            Targets.of(y, weights, weights),
            Normal(known_variance=known),
        )
        self._fit_rows(design, targets, likelihood, settings, resume, clusters)
        self.noise_variance_ = cast(Normal, self._state.likelihood).noise_variance
        return self


def _mean_and_std(noise_variance: float, mean: Array, covariance: Array) -> Array:
    return np.column_stack([mean[0], np.sqrt(covariance[0, 0] + noise_variance)])


def _log_density(likelihood: Any, mean: Array, covariance: Array, y: Array) -> Array:
    return likelihood.log_predictive(y, mean[0], covariance[0, 0])
