"""What a fitted linear model offers, whatever its likelihood."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import TemperedEstimator
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.validation import check_flag
from sk_tempered.glm._data.reading import read_matrix
from sk_tempered.glm._estimators.summary import Table, class_effects
from sk_tempered.glm._fit import Fit
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.posterior import Summary


class Design(NamedTuple):
    """A checked X, split into the columns of ``coef_`` and those with other jobs."""

    X: Any
    exposure: Array | None = None
    ids: Mapping[int, Array] | None = None  # of groupings, by their position in X


class GaussianModel(TemperedEstimator):
    """A linear model with a fitted :class:`GaussianPosterior`."""

    _state: Fit
    posterior_: GaussianPosterior
    coef_: Array
    _unshrunk = 'prior_scale="weak"'

    @property
    def prior_std_(self) -> Array:
        """Each coefficient's prior sd in its column's unit, shaped as ``coef_``."""
        check_is_fitted(self)
        unit = self._state.coordinates.unit
        return np.ones(self.coef_.shape) * self._state.prior.std()[: len(unit)] / unit

    @property
    def n_clusters_(self) -> int | None:
        """The number of the ``clusters`` that ``fit`` was given, or None."""
        check_is_fitted(self)
        return self._state.n_clusters

    @property
    def feature_importances_(self) -> Array:
        """How far each column of X moves the predictor, as shares that sum to 1.

        That is its coefficient times its spread, so units don't matter. A column with
        no coefficient, such as an exposure or a grouping, gets the largest share, so
        that selectors keep it.
        """
        check_is_fitted(self)
        sizes = self._state.columns.moments.rms(self.posterior_.has_intercept)
        effects = np.linalg.norm(np.atleast_2d(self.coef_) * sizes, axis=0)
        shares = np.full(self.n_features_in_, effects.max(initial=0.0))
        shares[self._coefficient_columns()] = effects
        return shares / (shares.sum() or 1.0)

    def summary(
        self,
        level: float = 0.9,
        *,
        robust: bool = False,
        exponentiate: bool = False,
        reference: Any = None,
        contrasts: Mapping[str, Mapping[str, float]] | None = None,
    ) -> Summary:
        """Tabulate the effects by feature name.

        Parameters
        ----------
        level : float, default=0.9
            Probability inside each interval.
        robust : bool, default=False
            Use sandwich errors, which hold when the variance is not the model's, or
            when rows depend on each other within the ``clusters`` given to ``fit``.
        exponentiate : bool, default=False
            Report odds ratios or rate ratios.
        reference : label, default=None
            The class against which the others are reported. By default that is the
            first of two classes, and the mean over three or more.
        contrasts : mapping, default=None
            Report these linear combinations of the table's rows in their place, such
            as ``{"b - a": {"b": 1, "a": -1}}``.

        Returns
        -------
        Summary
            Means, sds, intervals, the probability of each sign, and ``prior_share``:
            the posterior variance over the prior's, which is about the share by which
            the prior has shrunk the estimate. Print it, or call its ``to_frame()``.
            With ``random_effects``, their sds and correlations follow.
        """
        check_is_fitted(self)
        self._check_robust(robust)
        check_flag("exponentiate", exponentiate)
        names = [
            "intercept"
        ] * self.posterior_.has_intercept + self._coefficient_names()
        effects, notes = class_effects(
            names, getattr(self, "classes_", None), reference
        )
        if contrasts is not None:
            effects = effects.contrasted(contrasts)
        table = Table(level, robust, exponentiate)
        summary = table.of(self._state, effects, notes + self._notes(robust))
        return self._with_variances(summary) if contrasts is None else summary

    def _check_robust(self, robust: bool) -> None:
        check_flag("robust", robust)

    def _with_variances(self, summary: Summary) -> Summary:
        """Add the rows of any random effects."""
        return summary

    def _notes(self, robust: bool) -> list[str]:
        """Return what this model adds under its summary."""
        names = np.array(self._coefficient_names())
        is_learned = self._state.prior.is_learned[: len(names)]
        if not is_learned.any():
            return []
        free = names[~is_learned].tolist()
        listed = ", ".join(free[:5] + ["..."] * (len(free) > 5))
        which = f"effects other than {listed}" if free else "effects"
        return [
            f"The learned prior has shrunk {which} toward zero. "
            f"To estimate one, use {self._unshrunk}."
        ]

    def _coefficient_columns(self) -> Array:
        """Return the positions in X of the columns of ``coef_``."""
        return np.arange(self.n_features_in_)

    def _column_names(self) -> list[str]:
        numbered = (f"x{j}" for j in range(self.n_features_in_))
        return [str(name) for name in getattr(self, "feature_names_in_", numbered)]

    def _coefficient_names(self) -> list[str]:
        names = self._column_names()
        return [names[j] for j in self._coefficient_columns()]

    def _read(self, X: MatrixLike, reset: bool = False) -> Design:
        """Check and split X: training rows if ``reset``, and otherwise new ones."""
        if not reset:
            check_is_fitted(self)
        return Design(read_matrix(self, X, reset))

    def _map(
        self,
        function: Callable[..., Array],
        design: Design,
        *columns: Array,
        per_row: int = 1,
    ) -> Array:
        """Apply ``function(mean, covariance, *columns)`` to the linear predictors."""
        return self.posterior_._map(function, design.X, *columns, per_row=per_row)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
