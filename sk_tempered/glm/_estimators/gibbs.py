"""A linear classifier from the Gibbs posterior of the hinge loss."""

from functools import partial
from typing import ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from sk_tempered._base import atomic
from sk_tempered._classifier import GatheringClassifierMixin
from sk_tempered._table.labels import check_binary
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._estimators.classifier import GaussianVBClassifier
from sk_tempered.glm._gaussian.posterior import means_and_stds
from sk_tempered.glm._likelihoods.hinge import Hinge
from sk_tempered.glm._priors.choice import PriorChoice, read_prior_scale
from sk_tempered.glm._setup import Settings


class GibbsVBClassifier(GatheringClassifierMixin, GaussianVBClassifier):
    """A linear support vector classifier with a posterior, and a certifiable error.

    It fits a Gaussian to the Gibbs posterior, ``exp(-alpha * total hinge loss)`` times
    the prior, and predicts by that Gaussian's majority vote. It assumes no model of the
    labels, so it gives no class probabilities; ``CalibratedClassifierCV`` adds them.
    It takes two classes, and ``OneVsRestClassifier`` extends it to more. All
    coefficients share one prior, so put the columns on a common scale.

    Parameters
    ----------
    alpha : float, default=1.0
        Weight of each row's loss, as the power of a likelihood would be. This is not
        scikit-learn's penalty: smaller means more cautious.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : "auto" or float, default="auto"
        Prior standard deviation of each coefficient. ``"auto"`` maximises the ELBO, as
        ``"shared"`` does in the other linear models, and may be spelled so.
        The posterior's mode is a support vector machine with
        ``C = alpha * prior_scale**2``.
    intercept_scale : float, default=10.0
        Prior standard deviation of the score at the weighted column means.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    class_weight : dict, "balanced" or None, default=None
        Factors on each class's loss, as in scikit-learn.
    solver, step_size, radius, preconditioner, batch_size
        The solver, as in :class:`TemperedVBLogisticRegression`.
    max_iter, tol, warm_start, random_state, n_jobs, verbose
        Its controls, as in :class:`TemperedVBLogisticRegression`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.
    coef_, coef_std_ : ndarray of shape (1, n_features)
        Posterior means and standard deviations.
    intercept_ : ndarray of shape (1,)
        Posterior mean of the intercept.
    prior_scale_, prior_std_, feature_importances_
        As in :class:`TemperedVBLogisticRegression`.
    posterior_, elbo_, elbo_path_, n_iter_
        As in :class:`TemperedVBLogisticRegression`, with the negated loss in place of
        the log-likelihood.

    See Also
    --------
    sk_tempered.theory.risk_certificate : Bounds the error from the training rows alone.

    Examples
    --------
    >>> from sk_tempered import GibbsVBClassifier
    >>> from sk_tempered.datasets import make_sparse_logistic
    >>> from sk_tempered.theory import risk_certificate
    >>> X, y, _ = make_sparse_logistic(2000, 5, signal=6.0, random_state=0)
    >>> model = GibbsVBClassifier().fit(X, y)
    >>> round(1 - model.score(X, y), 2), round(risk_certificate(model, X, y), 2)
    (0.08, 0.14)
    """

    __metadata_request__decision_function: ClassVar = {"return_std": True}
    _unshrunk = "a number as prior_scale"

    @atomic
    @paired
    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their labels, of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' losses; 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.
        """
        design, settings, _ = self._begin(X, incremental=False)
        targets = self._read_targets(y, sample_weight)
        check_binary(self.classes_)
        self._fit_rows(design, targets, Hinge(), settings)
        return self

    def decision_function(
        self, X: MatrixLike, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """Return the scores, which are positive for ``classes_[1]``.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to score.
        return_std : bool, default=False
            Also return the scores' posterior standard deviations.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Posterior means of the scores. The margins lie at -1 and 1.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``. A share ``norm.cdf(mean / std)`` of the posterior
            votes for ``classes_[1]``.
        """
        moments = self._map(means_and_stds, self._read(X))[..., 0]
        return (moments[:, 0], moments[:, 1]) if return_std else moments[:, 0]

    def predict(self, X: MatrixLike) -> Array:
        """Return the class that most of the posterior votes for.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        design = self._read(X)
        return self._map(partial(_vote, self.classes_), design)

    def _settings(self) -> Settings:
        check_positive("alpha", self.alpha)
        return super()._settings()

    def _prior_choice(self) -> PriorChoice:
        check_positive("prior_scale", self.prior_scale, also=["auto", "shared"])
        value = "shared" if self.prior_scale == "auto" else self.prior_scale
        columns = self._coefficient_columns()
        return read_prior_scale(value, len(columns), None, columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _vote(classes: Array, mean: Array, covariance: Array) -> Array:
    return classes[(mean[0] > 0).astype(int)]
