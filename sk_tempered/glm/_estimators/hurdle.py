"""Targets with many zeros, as two independent models."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import TemperedEstimator, atomic
from sk_tempered._table import Table, read_features
from sk_tempered._table.inputs import (
    check_per_row,
    check_same_length,
    check_sample_weight,
    read_numbers,
)
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered.glm._data.reading import cluster_columns, read_clusters
from sk_tempered.glm._estimators.counts import CountRegressor
from sk_tempered.glm._estimators.gamma import TemperedVBGammaRegressor
from sk_tempered.glm._estimators.logistic import TemperedVBLogisticRegression
from sk_tempered.glm._estimators.regressor import NODES_PER_ROW, VBRegressor
from sk_tempered.glm._inference.response import Response
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.posterior import Summary


class HurdleRegressor(MetaEstimatorMixin, RegressorMixin, TemperedEstimator):
    """A model of whether y is above zero, and another of its size if it is.

    An exposure multiplies the odds of the first part and the mean of the second.

    Parameters
    ----------
    regressor : estimator
        The Gamma, Poisson or negative binomial regressor, for the rows above zero.
        Counts are truncated there, and their effects are on the mean before that.
    classifier : TemperedVBLogisticRegression, default=None
        The model of ``y > 0``. By default it has the regressor's settings, with any
        formula and random effects.

    Attributes
    ----------
    regressor_ : estimator
        The fitted regressor. It predicts y given that it is above zero.
    classifier_ : TemperedVBLogisticRegression
        The fitted classifier, with the classes False and True.
    loo_lpd_ : ndarray of shape (n_samples,)
        Each training row's log-predictive density with that row left out.
    n_features_in_ : int
        Number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import HurdleRegressor, TemperedVBGammaRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 1))
    >>> cost = (rng.logistic(X[:, 0]) > 0) * rng.gamma(2.0, 50.0, 1000)
    >>> model = HurdleRegressor(TemperedVBGammaRegressor()).fit(X, cost)
    >>> model.summary().names[:4]
    ['nonzero: intercept', 'nonzero: x0', 'size: intercept', 'size: x0']
    """

    __metadata_request__fit: ClassVar = {"exposure": True, "clusters": True}
    __metadata_request__predict: ClassVar = {"exposure": True, "return_std": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    def __init__(
        self,
        regressor: VBRegressor,
        classifier: TemperedVBLogisticRegression | None = None,
    ) -> None:
        self.regressor = regressor
        self.classifier = classifier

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
        """Fit both parts.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their targets, none negative.
        sample_weight, exposure, clusters : default=None
            As in the regressor's ``fit``.

        Returns
        -------
        self
            The fitted estimator.
        """
        classifier, regressor = self._parts()
        table = self._read(X, reset=True)
        y = _read_targets(y, table)
        weights = check_sample_weight(sample_weight, len(y))
        if not weights[rows := y > 0].any():
            raise ValueError("y is zero in every row, so there is no size to model.")
        of_rows = clusters
        if clusters is not None and not cluster_columns(clusters, table):
            of_rows = read_clusters(clusters, table, weights)[rows, :2]
        self.regressor_ = regressor.fit(
            table.take(rows),
            y[rows],
            weights[rows],
            exposure=_take(exposure, rows),
            clusters=of_rows,
        )
        options = {"exposure": exposure, "clusters": clusters, "classes": [False, True]}
        self.classifier_ = classifier._fit(table, rows, weights, **options)
        self.loo_lpd_ = classifier.loo_lpd_.copy()
        self.loo_lpd_[rows] += regressor.loo_lpd_
        return self

    @paired
    def predict(
        self,
        X: MatrixLike,
        return_std: bool = False,
        *,
        exposure: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        """Predict the mean of y, zeros included.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.
        return_std : bool, default=False
            Also return the predictive standard deviation.
        exposure : float or array-like of shape (n_samples,), default=None
            The time or size over which each target accrues.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictive means.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        zero, rest = np.exp(self._log_chances(table := self._read(X), exposure))
        size, std = self.regressor_.predict(table, True, exposure=exposure)
        if not return_std:
            return rest * size
        return rest * size, np.sqrt(rest) * np.hypot(std, np.sqrt(zero) * size)

    @paired
    def predict_interval(
        self, X: MatrixLike, level: float = 0.9, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return central intervals for new observations.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.
        level : float, default=0.9
            The least predictive probability inside each interval, ends included.
        exposure : float or array-like of shape (n_samples,), default=None
            The time or size over which each target accrues.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends. Either is zero if the zeros reach that far.
        """
        rest = np.exp(self._log_chances(table := self._read(X), exposure)[1])
        above = 1.0 - tail_levels(level)
        levels = 1.0 - above / np.maximum(rest[:, None], above)
        return self.regressor_._map(
            _quantiles, table, levels, exposure=exposure, per_row=NODES_PER_ROW
        )

    @paired
    def log_predictive_density(
        self, X: MatrixLike, y: ArrayLike, *, exposure: ArrayLike | None = None
    ) -> Array:
        """Return each zero's log-probability, and each other target's log-density.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,)
            Their targets.
        exposure : float or array-like of shape (n_samples,), default=None
            The time or size over which each target accrues.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-densities under the posterior predictive.
        """
        y = _read_targets(y, table := self._read(X))
        densities = np.choose(rows := y > 0, self._log_chances(table, exposure))
        if rows.any():
            densities[rows] += self.regressor_.log_predictive_density(
                table.take(rows), y[rows], exposure=_take(exposure, rows)
            )
        return densities

    score = VBRegressor.score

    def summary(self, level: float = 0.9, **options: Any) -> Summary:
        """Tabulate the effects of both parts, under ``nonzero:`` and ``size:``.

        Parameters
        ----------
        level : float, default=0.9
            Probability inside each interval.
        **options
            Those of each part's ``summary``, such as ``exponentiate`` and ``robust``.

        Returns
        -------
        Summary
            The classifier's rows, and then the regressor's.
        """
        check_is_fitted(self)
        parts = {"nonzero": self.classifier_, "size": self.regressor_}
        tables = {name: part.summary(level, **options) for name, part in parts.items()}
        common = [n for n in tables["nonzero"].notes if n in tables["size"].notes]
        first, second = (
            replace(
                table,
                names=[f"{name}: {row}" for row in table.names],
                notes=tuple(f"{name}: {n}" for n in table.notes if n not in common),
            )
            for name, table in tables.items()
        )
        kinds, dof = second.kinds or ["effect"] * len(second), second.dof
        notes = [*second.notes, *common]
        return first.extended(
            second.names, second.columns, kinds, notes, np.inf if dof is None else dof
        )

    def _replicate(
        self, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
    ) -> Array:
        is_positive = self.classifier_._replicate(X, exposure, n, rng)
        return is_positive * self.regressor_._replicate(X, exposure, n, rng)

    def _responses(self, *options: Any) -> list[Response]:
        """Return the factors of y's mean."""
        parts = self.classifier_, self.regressor_
        return [each for part in parts for each in part._responses(*options)]

    def _parts(self) -> tuple[TemperedVBLogisticRegression, VBRegressor]:
        """Return the two models, ready to fit."""
        if not isinstance(self.regressor, CountRegressor | TemperedVBGammaRegressor):
            raise TypeError(
                "regressor must be this library's Gamma, Poisson or negative binomial "
                f"regressor; got {self.regressor!r}."
            )
        if not isinstance(self.classifier, TemperedVBLogisticRegression | None):
            raise TypeError(
                "classifier must be a TemperedVBLogisticRegression or None; "
                f"got {self.classifier!r}."
            )
        regressor, classifier = clone(self.regressor), TemperedVBLogisticRegression()
        if self.classifier is None:
            settings = clone(regressor).get_params()
            shared = settings.keys() & classifier.get_params().keys()
            classifier.set_params(**{name: settings[name] for name in shared})
        else:
            classifier = clone(self.classifier)
        classifier.exposure_column = regressor.exposure_column
        classifier._is_in_hurdle = regressor._is_in_hurdle = True
        return classifier, regressor

    def _read(self, X: MatrixLike, reset: bool = False) -> Table:
        if not reset:
            check_is_fitted(self)
        refuse_dask(self, X)
        return read_features(self, X, reset=reset)

    def _log_chances(self, table: Table, exposure: ArrayLike | None) -> Array:
        """Return those of a zero and of anything else, as two rows."""
        return self.classifier_._map(_log_probabilities, table, exposure=exposure).T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.positive_only = True
        return tags


def _read_targets(y: Any, table: Table) -> Array:
    y = read_numbers(y)
    check_same_length(table.n_rows, len(y))
    if (y < 0).any():
        raise ValueError(f"y has a negative value: {y.min():g}.")
    return y


def _take(exposure: ArrayLike | None, rows: Array) -> Array | None:
    if exposure is None:
        return None
    return check_per_row("exposure", exposure, len(rows))[rows]


def _log_probabilities(likelihood: Likelihood, mean: Array, covariance: Array) -> Array:
    return likelihood.log_probabilities(mean, covariance)


def _quantiles(
    likelihood: ScalarLikelihood, mean: Array, covariance: Array, levels: Array
) -> Array:
    """Return each row's at its own levels. Those at level 0 are zero."""
    ends, rows = np.zeros(levels.shape), np.nonzero(levels)[0]
    moments = mean[0, rows], covariance[0, 0, rows]
    ends[levels > 0] = likelihood.quantile(levels[levels > 0], *moments)
    return ends
