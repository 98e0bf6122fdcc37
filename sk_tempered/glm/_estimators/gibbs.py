"""A linear classifier from the Gibbs posterior of the hinge loss."""

from functools import partial
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._classifier import GatheringClassifierMixin
from sk_tempered._table.labels import check_binary
from sk_tempered._table.pairing import paired
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._estimators.classifier import LabelledVB
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._gaussian.posterior import means_and_stds
from sk_tempered.glm._likelihoods.hinge import Hinge
from sk_tempered.glm._priors.choice import PriorChoice, PriorScale, read_prior_scale


@documented
class GibbsVBClassifier(GatheringClassifierMixin, LabelledVB):
    """A linear support vector classifier with a posterior, and a certifiable error.

    It fits a Gaussian to the Gibbs posterior, ``exp(-alpha * total hinge loss)`` times
    the prior, and predicts by that Gaussian's majority vote. It assumes no model of the
    labels, so it gives no class probabilities; ``CalibratedClassifierCV`` adds them.
    It takes two classes, and ``OneVsRestClassifier`` extends it to more. All
    coefficients share one prior, so put the columns on a common scale.
    ``theory.risk_certificate`` bounds its error from the training rows alone.

    Parameters
    ----------
    alpha : float, default=1.0
        Weight of each row's loss, as the power of a likelihood would be. This is not
        scikit-learn's penalty: smaller means more cautious.
    prior_scale : "auto" or float, default="auto"
        Prior standard deviation of each coefficient. ``"auto"`` maximises the ELBO, as
        ``"shared"`` does in the other linear models, and may be spelled so.
        The posterior's mode is a support vector machine with
        ``C = alpha * prior_scale**2``.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.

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
        class_weight: dict[Any, float] | str | None = None,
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
        return self._fit(X, y, sample_weight)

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
        moments = self._map(_scores, X)[..., 0]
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
        check_is_fitted(self)
        return self._map(partial(_vote, self.classes_), X)

    def _likelihood(self) -> Hinge:
        check_binary(self.classes_)
        return Hinge()

    def _check_settings(self, incremental: bool) -> None:
        check_positive("alpha", self.alpha)
        check_positive("prior_scale", self.prior_scale, also=["auto", "shared"])
        super()._check_settings(incremental)

    def _prior_choice(self) -> PriorChoice:
        value = "shared" if self.prior_scale == "auto" else self.prior_scale
        return read_prior_scale(value, self._terms)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _scores(loss: Hinge, mean: Array, covariance: Array) -> Array:
    return means_and_stds(mean, covariance)


def _vote(classes: Array, loss: Hinge, mean: Array, covariance: Array) -> Array:
    return classes[(mean[0] > 0).astype(int)]
