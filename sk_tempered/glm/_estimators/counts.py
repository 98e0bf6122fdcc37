"""Regression of counts with a Gaussian posterior."""

from typing import cast

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._utils.warnings import warn
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._estimators.regressor import VBRegressor
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial
from sk_tempered.glm._likelihoods.poisson import Poisson
from sk_tempered.glm._likelihoods.truncated import (
    TruncatedNegativeBinomial,
    TruncatedPoisson,
)

_OVERDISPERSED = 3.0


class CountRegressor(VBRegressor):
    """A count has mean ``exposure * exp(intercept + x @ coef)``."""

    @property
    def dispersion_(self) -> float:
        """The counts' variance over the model's, by Pearson's statistic."""
        check_is_fitted(self)
        if self._state.dispersion is None:
            raise AttributeError("This fit has no dispersion_. Fit again.")
        return self._state.dispersion

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@documented
class TemperedVBPoissonRegressor(CountRegressor):
    """Bayesian Poisson regression, by a Gaussian fit to the tempered posterior.

    A count has mean ``exposure * exp(intercept + x @ coef)``. If counts vary more than
    that mean, intervals for new ones need :class:`TemperedVBNegativeBinomialRegressor`.

    Examples
    --------
    >>> from sk_tempered import TemperedVBPoissonRegressor
    >>> X, claims, years = [[0], [0], [1], [1]], [21, 39, 62, 118], [10, 20, 10, 20]
    >>> model = TemperedVBPoissonRegressor().fit(X, claims, exposure=years)
    >>> model.predict([[0], [1]], exposure=1).round()
    array([2., 6.])
    """

    def _likelihood(self) -> Poisson:
        return TruncatedPoisson() if self._is_in_hurdle else Poisson()

    def _check_intervals(self) -> None:
        check_is_fitted(self)
        dispersion, target = self._state.dispersion or 1.0, self._state.target
        # Pearson's statistic runs high on events of 0 and 1, which can't vary too much.
        if dispersion > _OVERDISPERSED and target.variance > target.mean:
            warn(
                f"The counts have a dispersion of {dispersion:.3g}, so a Poisson "
                "model's intervals for new ones are too narrow at any alpha. Use "
                "TemperedVBNegativeBinomialRegressor."
            )


@documented
class TemperedVBNegativeBinomialRegressor(CountRegressor):
    """Bayesian regression of counts that vary more than a Poisson model allows.

    A count has mean ``m = exposure * exp(intercept + x @ coef)`` and variance
    ``m + m**2 / shape_``. The shape is learned.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import TemperedVBNegativeBinomialRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 2))
    >>> y = rng.poisson(np.exp(1 + X[:, 0]) * rng.gamma(2.0, 1 / 2.0, 5000))
    >>> round(TemperedVBNegativeBinomialRegressor().fit(X, y).shape_)
    2
    """

    @property
    def shape_(self) -> float:
        """The shape: R's ``theta``, and one over statsmodels' ``alpha``."""
        check_is_fitted(self)
        return cast(NegativeBinomial, self._state.likelihood).shape

    def _likelihood(self) -> NegativeBinomial:
        return TruncatedNegativeBinomial() if self._is_in_hurdle else NegativeBinomial()
