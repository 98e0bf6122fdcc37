"""Negative binomial regression with a Gaussian posterior."""

from typing import cast

from sklearn.utils.validation import check_is_fitted

from sk_tempered.glm._estimators.counts import CountRegressor
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial


class TemperedVBNegativeBinomialRegressor(CountRegressor):
    """Bayesian regression of counts that vary more than a Poisson law allows.

    A count has mean ``m = exposure * exp(intercept + x @ coef)`` and variance
    ``m + m**2 / shape_``. The shape is learned.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: 1 is ordinary
        Bayes, and smaller means more cautious. ``"auto"`` takes the largest power, up
        to 1, at which the posterior is as wide as the estimate's sampling error.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : str, float, array-like or mapping, default="auto"
        As in :class:`TemperedVBLogisticRegression`: ``"auto"`` for predicting, and
        ``"weak"`` for estimating effects.
    intercept_scale : float, default=10.0
        Prior standard deviation of the log-rate at the columns' centres.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    random_effects : list, mapping or None, default=None
        Columns of X that hold groupings, as in :class:`TemperedVBLogisticRegression`.
    exposure_column : int, str or None, default=None
        The column of X, by name or position, that holds the exposure. It gets no
        coefficient, and no method then needs the ``exposure`` argument.
    solver, step_size, radius, preconditioner, batch_size
        The solver, as in :class:`TemperedVBLogisticRegression`.
    max_iter, tol, warm_start, random_state, n_jobs, verbose
        Its controls, as in :class:`TemperedVBLogisticRegression`.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (n_features,)
        Posterior means and standard deviations.
    intercept_ : float
        Posterior mean of the intercept.
    posterior_, prior_scale_, prior_std_, feature_importances_, alpha_
        As in :class:`TemperedVBLogisticRegression`.
    random_effects_, n_clusters_, loo_lpd_, elbo_, elbo_path_, n_iter_
        Likewise.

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

    _likelihood_parameter = "shape"

    @property
    def shape_(self) -> float:
        """The shape: R's ``theta``, and one over statsmodels' ``alpha``."""
        check_is_fitted(self)
        return cast(NegativeBinomial, self._state.likelihood).shape

    def _likelihood(self) -> NegativeBinomial:
        return NegativeBinomial()
