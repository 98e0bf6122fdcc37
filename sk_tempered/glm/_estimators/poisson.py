"""Poisson regression with a Gaussian posterior."""

from sklearn.utils.validation import check_is_fitted

from sk_tempered._utils.warnings import warn
from sk_tempered.glm._estimators.counts import CountRegressor
from sk_tempered.glm._likelihoods.poisson import Poisson

_OVERDISPERSED = 1.5


class TemperedVBPoissonRegressor(CountRegressor):
    """Bayesian Poisson regression, by a Gaussian fit to the tempered posterior.

    A count has mean ``exposure * exp(intercept + x @ coef)``. If counts vary more than
    a Poisson law allows, ``alpha="auto"`` repairs the coefficients' intervals. Those of
    new counts need :class:`TemperedVBNegativeBinomialRegressor`.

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
    >>> from sk_tempered import TemperedVBPoissonRegressor
    >>> X, claims, years = [[0], [0], [1], [1]], [21, 39, 62, 118], [10, 20, 10, 20]
    >>> model = TemperedVBPoissonRegressor().fit(X, claims, exposure=years)
    >>> model.predict([[0], [1]], exposure=1).round()
    array([2., 6.])
    """

    def _likelihood(self) -> Poisson:
        return Poisson()

    def _warn_if_overdispersed(self) -> None:
        check_is_fitted(self)
        if (dispersion := self._state.dispersion or 1.0) > 2 * _OVERDISPERSED:
            warn(
                f"The counts have a dispersion of {dispersion:.3g}, so a Poisson law's "
                "intervals for new ones are too narrow at any alpha. Use "
                "TemperedVBNegativeBinomialRegressor."
            )

    def _notes(self, robust: bool) -> list[str]:
        dispersion = self._state.dispersion or 1.0
        if robust or self.alpha_ * dispersion < _OVERDISPERSED:
            return super()._notes(robust)
        remedies = 'alpha="auto"' if self._mixed else 'alpha="auto", robust=True'
        return [
            *super()._notes(robust),
            f"The counts have a dispersion of {dispersion:.3g}, so these intervals "
            f"are too narrow. Use {remedies} or the negative binomial.",
        ]
