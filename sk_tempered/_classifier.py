"""Everything a probabilistic classifier derives from its log-probabilities."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from sk_tempered._table.labels import log_probability_of
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather, is_dask

_OPEN_UNIT_INTERVAL = np.finfo(np.float64).tiny, np.nextafter(1.0, 0.0)


class GatheringClassifierMixin(ClassifierMixin):
    """A classifier whose ``score`` also takes lazy predictions of unknown length."""

    @paired
    def score(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy of the predictions.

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
        return accuracy_score(gather(y), predicted, sample_weight=gather(sample_weight))


class PredictiveClassifierMixin(GatheringClassifierMixin, ABC):
    """Predictions from the posterior predictive, given ``predict_log_proba``.

    If that returns a lazy Dask array, so do the predictions.
    """

    classes_: Array

    @abstractmethod
    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Return the log of the class probabilities, accurate far into the tails."""

    def predict_proba(self, X: MatrixLike) -> Array:
        """Return class probabilities, averaged over the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Strictly between 0 and 1, with columns in the order of ``classes_``.
        """
        return self._probabilities(X).clip(*_OPEN_UNIT_INTERVAL)

    def _probabilities(self, X: MatrixLike) -> Array:
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: MatrixLike) -> Array:
        """Return scores that rank rows as :meth:`predict_proba` does.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the logit of the second one's predictive probability;
            with more, the log-probabilities.
        """
        log_proba = self.predict_log_proba(X)
        if len(self.classes_) == 2:
            return log_proba[:, 1] - log_proba[:, 0]
        return log_proba

    def predict(self, X: MatrixLike) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        best = self._probabilities(X).argmax(axis=1)
        if is_dask(best):
            return best.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[best]

    @paired
    def log_predictive_density(self, X: MatrixLike, y: ArrayLike) -> Array:
        """Return the log-probability of each row's label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their labels. One outside ``classes_`` scores -36.04, with a warning.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-probabilities under the posterior predictive.
        """
        log_proba = gather(self.predict_log_proba(X))
        return log_probability_of(y, log_proba, self.classes_)
