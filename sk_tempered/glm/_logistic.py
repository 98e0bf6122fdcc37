"""Logistic and softmax regression with a Gaussian posterior."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from sk_tempered._base import atomic
from sk_tempered._classifier import PredictiveClassifierMixin
from sk_tempered._intervals import normal_interval, tail_levels
from sk_tempered._labels import read_labels
from sk_tempered._typing import Array, MatrixLike
from sk_tempered.glm._base import GaussianModel, GaussianVBClassifier
from sk_tempered.glm._likelihoods import Logistic
from sk_tempered.glm._predictors import map_predictors
from sk_tempered.glm._softmax import INTERVAL_POINTS, Softmax


class LogisticPredictions(PredictiveClassifierMixin, GaussianModel):
    """Predictions of a fitted logistic or softmax model."""

    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Return the log of the class probabilities, accurate far into the tails.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``.
        """
        X, likelihood = self._read_new(X), self._state.likelihood
        assert isinstance(likelihood, Logistic | Softmax)
        return map_predictors(likelihood.log_probabilities, self.posterior_, X)

    def predict_proba_interval(self, X: MatrixLike, level: float = 0.9) -> Array:
        """Return credible intervals for the class probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_classes, 2)
            Lower and upper ends: for ``classes_[1]`` if there are two classes, and
            for every class otherwise.
        """
        X, likelihood = self._read_new(X), self._state.likelihood
        if not isinstance(likelihood, Softmax):
            return map_predictors(partial(_binary_interval, level), self.posterior_, X)
        function = partial(likelihood.quantiles, levels=tail_levels(level))
        per_row = likelihood.n_outputs * INTERVAL_POINTS
        return map_predictors(function, self.posterior_, X, per_row=per_row)


def _binary_interval(level: float, mean: Array, covariance: Array) -> Array:
    return expit(normal_interval(mean[0], np.sqrt(covariance[0, 0]), level))


class TemperedVBLogisticRegression(LogisticPredictions, GaussianVBClassifier):
    """Bayesian logistic regression, by a Gaussian fit to the tempered posterior.

    More than two classes give a softmax model. Probabilities are averaged over the
    posterior. All coefficients share one prior, so put the columns on a common scale.

    Parameters
    ----------
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
        Bayes, and smaller means more cautious.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance. The last two suit very many features, but understate
        the uncertainty of correlated ones.
    prior_scale : "auto" or float, default="auto"
        Prior standard deviation of each coefficient. ``"auto"`` maximises the ELBO.
    intercept_scale : float, default=10.0
        Prior standard deviation of the linear predictor at the weighted column means.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    class_weight : dict, "balanced" or None, default=None
        Factors on each class's log-likelihood, as in scikit-learn.
    solver : {"newton", "sgd"}, default="newton"
        Deterministic natural-gradient ascent, or projected and averaged stochastic
        gradients. The second takes a learned ``prior_scale`` from the first.
    step_size : "auto" or float, default="auto"
        Constant step of ``"sgd"``. With a preconditioner it has no units.
    radius : float or None, default=None
        Radius of the ball onto which ``"sgd"`` projects the mean and Cholesky factor,
        in the preconditioner's coordinates. None leaves them free.
    preconditioner : "curvature" or None, default="curvature"
        Whether ``"sgd"`` starts near the mode and whitens with the curvature there,
        or runs plainly from zero coefficients.
    batch_size : int or None, default=256
        Most rows in a step of ``"sgd"``. None takes them all.
    max_iter : int or None, default=None
        Most iterations of ``"newton"`` (None: 2000), or steps of ``"sgd"`` (5000).
    tol : float, default=1e-4
        ``"newton"`` stops when its next step is shorter than this many posterior
        standard deviations per coefficient, times the number of pairs of classes
        (up to 50).
    warm_start : bool, default=False
        Start from the last fit. This changes the time taken, not the optimum.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws of ``"sgd"``.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    coef_, coef_std_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Posterior means and standard deviations.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Posterior means of the intercepts.
    posterior_ : GaussianPosterior
        The whole posterior, intercept first.
    prior_scale_ : float
        The prior standard deviation in use.
    loo_lpd_ : ndarray of shape (n_samples,)
        Each training row's log-predictive density with that row left out, from this
        one fit. Two classes only; after ``partial_fit``, the last batch only.
    elbo_ : float
        The evidence lower bound. It is not comparable between values of ``alpha``.
    elbo_path_ : ndarray
        The bound at the start and after each iteration (``"sgd"``: at checkpoints).
    n_iter_ : int
        Iterations made.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sk_tempered import TemperedVBLogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TemperedVBLogisticRegression(alpha=0.5).fit(X, y == 2)
    >>> model.predict(X[[0, 149]])
    array([False,  True])
    >>> model.predict_proba_interval(X, level=0.9).shape
    (150, 2)
    """

    @atomic
    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, None, incremental=False)

    @atomic
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of new rows, with the last posterior as the prior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows that the model has not seen. A row passed twice counts twice.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            All the labels. The first call needs them if its batch lacks some.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods.

        Returns
        -------
        self
            The updated estimator.
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all the labels at once, so give '
                "partial_fit a dict: see sklearn.utils.compute_class_weight."
            )
        known = None if classes is None else np.unique(read_labels(classes))
        if hasattr(self, "classes_"):
            if known is not None and not np.array_equal(known, self.classes_):
                raise ValueError(
                    f"classes={known.tolist()} is not the same as on the first call, "
                    f"{self.classes_.tolist()}."
                )
            known = self.classes_
        return self._fit(X, y, sample_weight, known, incremental=True)

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: Array | None,
        incremental: bool,
    ) -> Self:
        X, settings, resume = self._begin(X, incremental)
        targets = self._read_targets(y, sample_weight, classes)
        n_classes = len(self.classes_)
        likelihood = Logistic() if n_classes == 2 else Softmax(n_classes)
        self._fit_rows(X, targets, likelihood, settings, resume)
        return self
