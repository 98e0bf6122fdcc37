"""What the variational classifiers share. Their likelihoods do the rest."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import atomic
from sk_tempered._classifier import PredictiveClassifierMixin
from sk_tempered._table.inputs import check_sample_weight
from sk_tempered._table.labels import encode_classes, known_indices, read_labels
from sk_tempered._table.pairing import paired
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._terms.group import GroupingsLike
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._estimators.base import GaussianVB
from sk_tempered.glm._estimators.label_runs import LabelRuns
from sk_tempered.glm._estimators.model import GaussianModel
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.choice import PriorScale


class LabelledModel(GaussianModel):
    """A fitted model whose targets are positions in ``classes_``."""

    classes_: Array

    def _read_new_targets(self, y: Any) -> Array:
        return known_indices(self.classes_, read_labels(y))


class LabelledVB(LabelledModel, GaussianVB):
    """A :class:`GaussianVB` whose targets are labels."""

    class_weight: dict[Any, float] | str | None

    def _read_targets(self, y: Any, sample_weight: Any, **options: Any) -> Targets:
        """Code and weigh the labels, and set ``classes_``."""
        labels = read_labels(y)
        counts = check_sample_weight(sample_weight, len(labels))
        self.classes_, codes, weights = encode_classes(
            labels, counts, self.class_weight, **options
        )
        return Targets.of(codes, weights, counts)


class ClassProbabilities(PredictiveClassifierMixin, LabelledModel):
    """Predictions of a fitted model whose likelihood gives class probabilities."""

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
        return self._map(_log_probabilities, X)

    def _probabilities(self, X: MatrixLike) -> Array:
        return self._map(_probabilities, X)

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
        check_is_fitted(self)
        likelihood, ends = self._state.likelihood, partial(_ends, tail_levels(level))
        return self._map(
            ends, X, per_row=likelihood.n_outputs * likelihood.points_per_row
        )


class VBClassifier(ClassProbabilities, LabelledVB):
    """A classifier that fits itself, at once or in batches."""

    __metadata_request__fit: ClassVar = {"clusters": True}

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
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        clusters: Any = None,
    ) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows. A frame may hold text, categories, dates and missing cells.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihoods; 2 counts a row twice.
        clusters : array-like, column or two columns, default=None
            Ids that are shared by rows that depend on each other, such as visits of
            one patient, for the errors in ``summary``. A column of X that is named
            here is no predictor. Two columns give two-way errors.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._runs: LabelRuns | None = None
        return self._fit(X, y, sample_weight, clusters=clusters)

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
        known = None if classes is None else self._read_classes(classes)
        if hasattr(self, "classes_"):
            if known is not None and not np.array_equal(known, self.classes_):
                raise ValueError(
                    f"classes={known.tolist()} is not the same as on the first call, "
                    f"{self.classes_.tolist()}."
                )
            known = self.classes_
        self._fit(X, y, sample_weight, incremental=True, classes=known)
        earlier = getattr(self, "_runs", None) or LabelRuns.empty(len(self.classes_))
        self._runs = earlier.after(self._read_new_targets(y))
        self._runs.warn_if_sorted(self.classes_)
        return self

    def _read_classes(self, classes: ArrayLike) -> Array:
        return np.unique(read_labels(classes))


def _log_probabilities(likelihood: Likelihood, mean: Array, covariance: Array) -> Array:
    return likelihood.log_probabilities(mean, covariance)


def _probabilities(likelihood: Likelihood, mean: Array, covariance: Array) -> Array:
    return likelihood.probabilities(mean, covariance)


def _ends(
    levels: Array, likelihood: Likelihood, mean: Array, covariance: Array
) -> Array:
    return likelihood.probability_quantiles(levels, mean, covariance)
