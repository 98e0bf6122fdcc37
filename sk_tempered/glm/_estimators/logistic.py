"""Logistic and softmax regression with a Gaussian posterior."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from sk_tempered._base import atomic
from sk_tempered._classifier import PredictiveClassifierMixin
from sk_tempered._table.labels import read_labels
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import normal_interval, tail_levels
from sk_tempered.glm._engines.sparse.groupings import GroupingsLike
from sk_tempered.glm._estimators.classifier import GaussianVBClassifier
from sk_tempered.glm._estimators.label_runs import LabelRuns
from sk_tempered.glm._estimators.mixed import MixedVB
from sk_tempered.glm._estimators.model import GaussianModel
from sk_tempered.glm._likelihoods.logistic import Logistic
from sk_tempered.glm._likelihoods.softmax import INTERVAL_POINTS, Softmax
from sk_tempered.glm._priors.choice import PriorScale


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
        design, likelihood = self._read(X), self._state.likelihood
        assert isinstance(likelihood, Logistic | Softmax)
        return self._map(likelihood.log_probabilities, design)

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
        design, likelihood = self._read(X), self._state.likelihood
        if not isinstance(likelihood, Softmax):
            return self._map(partial(_binary_interval, level), design)
        function = partial(likelihood.quantiles, levels=tail_levels(level))
        per_row = likelihood.n_outputs * INTERVAL_POINTS
        return self._map(function, design, per_row=per_row)


def _binary_interval(level: float, mean: Array, covariance: Array) -> Array:
    return expit(normal_interval(mean[0], np.sqrt(covariance[0, 0]), level))


class TemperedVBLogisticRegression(LogisticPredictions, MixedVB, GaussianVBClassifier):
    """Bayesian logistic regression, by a Gaussian fit to the tempered posterior.

    More than two classes give a softmax model. Probabilities are averaged over the
    posterior. The default prior is for predicting, and needs no scaler. To estimate an
    effect, use ``prior_scale="weak"``.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
        Bayes, and smaller means more cautious. ``"auto"`` takes the largest power, up
        to 1, at which the posterior is as wide as the estimate's sampling error.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance. The last two suit very many features, but understate
        the uncertainty of correlated ones.
    prior_scale : str, float, array-like or mapping, default="auto"
        The coefficients' prior, which is centred at zero:

        - ``"auto"``: Student's t with a learned scale, in each column's own unit. It
          shrinks small effects hard and large ones little.
        - ``"weak"``: normal, with an sd of 2.5 for one such unit. Nothing is learned.
        - A mapping from columns, by name or position, to ``"weak"`` or an sd. The
          other columns are as under ``"auto"``.
        - A number or an array: normal, with these sds for the columns as they are.
        - ``"shared"``: likewise, with the one sd that maximises the ELBO.
    intercept_scale : float, default=10.0
        Prior standard deviation of the linear predictor at the columns' centres.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    random_effects : list, mapping or None, default=None
        Columns of X, by name or position, whose ids group the rows, for two classes.
        Each level gets an intercept of its own. A mapping from each grouping to some
        other columns adds slopes on them. A tuple of columns is one grouping, whose
        levels are their combinations. ``coef_`` leaves the groupings' columns out.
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
        Most iterations of ``"newton"`` (None: 2000, or 200 with ``random_effects``),
        or steps of ``"sgd"`` (5000).
    tol : float, default=1e-4
        ``"newton"`` stops when its next step is shorter than this many posterior
        standard deviations per coefficient, times the number of pairs of classes
        (up to 50).
    warm_start : bool, default=False
        Start from the last fit. This changes the time taken, not the optimum.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws of ``"sgd"``.
    n_jobs : int or None, default=None
        Threads for the passes over many rows. The result doesn't depend on it.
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
    random_effects_ : dict of RandomEffects
        For each grouping, its ``levels``, their effects' ``mean`` and ``std``, and the
        ``covariance`` between levels. Only with ``random_effects``.
    prior_scale_ : float
        The learned scale or, if none is, the median sd. Under ``"auto"``, ``"weak"``
        and a mapping it refers to one unit of a column.
    prior_std_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        Each coefficient's prior standard deviation.
    feature_importances_ : ndarray of shape (n_features,)
        Shares of the effect on the predictor, whatever the columns' units.
    alpha_ : float
        The power in use.
    n_clusters_ : int or None
        Number of the ``clusters`` that ``fit`` was given.
    loo_lpd_ : ndarray of shape (n_samples,)
        Each training row's log-predictive density with that row left out, from this
        one fit; a weight above 1 counts rows, of which one is left out. Two classes
        only; after ``partial_fit``, the last batch only.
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

    __metadata_request__fit: ClassVar = {"clusters": True}

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "full",
        prior_scale: PriorScale = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        random_effects: GroupingsLike = None,
        class_weight: dict[Any, float] | str | None = None,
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
            class_weight=class_weight,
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
            Their labels.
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
        design, settings, _ = self._begin(X, incremental=False)
        targets = self._read_targets(y, sample_weight)
        self._fit_rows(design, targets, self._likelihood(), settings, clusters=clusters)
        self._runs: LabelRuns | None = None
        return self

    @atomic
    @paired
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
        design, settings, resume = self._begin(X, incremental=True)
        targets = self._read_targets(y, sample_weight, known)
        self._fit_rows(design, targets, self._likelihood(), settings, resume)
        earlier = getattr(self, "_runs", None) or LabelRuns.empty(len(self.classes_))
        self._runs = earlier.after(targets.y)
        self._runs.warn_if_sorted(self.classes_)
        return self

    def _likelihood(self) -> Logistic | Softmax:
        return Logistic() if len(self.classes_) == 2 else Softmax(len(self.classes_))
