"""What every linear model has, whether its posterior is a Gaussian or a sample."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import TemperedEstimator
from sk_tempered._table import read_features
from sk_tempered._terms.base import Fitted
from sk_tempered._terms.model import Design, Terms
from sk_tempered._typing import Array, MatrixLike, RandomStateLike


class LinearModel(TemperedEstimator, ABC):
    """A model whose predictors are linear in the columns that its terms make of X."""

    _terms: Terms
    coef_: Array
    coef_std_: Array

    @property
    def coef_names_(self) -> Array:
        """The coefficients' names, such as ``age`` and ``race[Black]``."""
        check_is_fitted(self)
        return np.array(self._terms.names, dtype=object)

    @abstractmethod
    def _column_moments(self) -> tuple[Array, Array]:
        """Return the training means and variances of the design's columns."""

    @abstractmethod
    def _draw(
        self, n: int, X: MatrixLike, y: Any, exposure: Any, random_state: Any
    ) -> Bunch:
        """Do :func:`joint_draws`."""

    @abstractmethod
    def _replicate(
        self, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
    ) -> Array:
        """Do :func:`replicate`."""

    def _fitted(self) -> Fitted:
        coef, std = np.atleast_2d(self.coef_, self.coef_std_)
        return Fitted(*self._column_moments(), coef, std)

    def _design(self, X: MatrixLike) -> Design:
        """Code new rows that are in memory."""
        check_is_fitted(self)
        return self._terms.design(read_features(self, X, reset=False), self._fitted())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def terms_of(model: LinearModel) -> Terms:
    """Return a fitted model's terms."""
    check_is_fitted(model)
    return model._terms


def design_of(model: LinearModel, X: MatrixLike) -> Design:
    """Return rows as a fitted model sees them."""
    return model._design(X)


def joint_draws(
    model: LinearModel,
    n: int,
    X: MatrixLike = None,
    y: Any = None,
    exposure: Any = None,
    random_state: RandomStateLike = None,
) -> Bunch:
    """Return what ``sample_joint`` does. A sampled posterior gives all its own draws.

    Given y, ``log_likelihood`` maps some rows' positions to a (draws, rows) array.
    """
    return model._draw(n, X, y, exposure, random_state)


def replicate(
    model: Any, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
) -> Array:
    """Return (n, rows) targets, or positions in ``classes_``, each n from one draw."""
    if not hasattr(model, "log_predictive_density"):
        raise TypeError(f"{type(model).__name__} has no likelihood to simulate from.")
    if not hasattr(model, "_replicate"):
        raise TypeError(f"{type(model).__name__} has no subjects, and isn't linear.")
    return model._replicate(X, exposure, n, rng)
