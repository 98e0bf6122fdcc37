"""Regression of positive amounts with a Gaussian posterior."""

from typing import cast

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._estimators.regressor import VBRegressor
from sk_tempered.glm._likelihoods.gamma import Gamma


@documented
class TemperedVBGammaRegressor(VBRegressor):
    """Bayesian regression of positive, skewed amounts, such as costs and times.

    An amount has mean ``m = exposure * exp(intercept + x @ coef)`` and variance
    ``m**2 / shape_``. The shape is learned. With zeros, see :class:`HurdleRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import TemperedVBGammaRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> cost = np.exp(5 + X[:, 0]) * rng.gamma(3.0, 1 / 3.0, 2000)
    >>> round(TemperedVBGammaRegressor().fit(X, cost).shape_)
    3
    """

    @property
    def shape_(self) -> float:
        """The shape: one over the square of an amount's relative sd."""
        check_is_fitted(self)
        return cast(Gamma, self._state.likelihood).shape

    def _likelihood(self) -> Gamma:
        return Gamma()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
