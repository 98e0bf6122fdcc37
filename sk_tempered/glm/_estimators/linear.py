"""Linear regression with a Gaussian posterior."""

from typing import cast

from sklearn.utils.validation import check_is_fitted

from sk_tempered._storage import Deferred
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._terms.group import GroupingsLike
from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._estimators.regressor import VBRegressor
from sk_tempered.glm._likelihoods.normal import Normal
from sk_tempered.glm._priors.choice import PriorScale


@documented
class TemperedVBLinearRegression(VBRegressor):
    """Bayesian linear regression with a tempered likelihood.

    With the full family the posterior is exact, given the prior scale and the noise.
    The priors ``"auto"`` and ``"weak"`` are in proportion to y's sd.
    Unless ``noise_variance`` is given, predictive intervals and densities follow the
    size and skew of the noise, as they change with the prediction.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sk_tempered import TemperedVBLinearRegression
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = TemperedVBLinearRegression().fit(X, y)
    >>> model.predict_interval(X[:1], level=0.9).round(-1)
    array([[100., 310.]])
    """

    noise_variance: float | str
    _intercept_options = ("auto",)

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "auto",
        prior_scale: PriorScale = "auto",
        intercept_scale: float | str = "auto",
        fit_intercept: bool = True,
        formula: str | None = None,
        smooth: SmoothLike = False,
        interactions: InteractionsLike = None,
        random_effects: GroupingsLike = None,
        noise_variance: float | str = "auto",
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

    @property
    def noise_variance_(self) -> float:
        """The noise variance in use."""
        check_is_fitted(self)
        return cast(Normal, self._state.likelihood).noise_variance

    @property
    def loo_lpd_(self) -> Array:
        """Each training row's leave-one-out log-predictive density."""
        check_is_fitted(self)
        found = vars(self)["loo_lpd_"]
        return found.value if isinstance(found, Deferred) else found

    @loo_lpd_.setter
    def loo_lpd_(self, value: Array | Deferred[Array]) -> None:
        self.__dict__["loo_lpd_"] = value

    def _likelihood(self) -> Normal:
        check_positive("noise_variance", self.noise_variance, also=["auto"])
        known = None if self.noise_variance == "auto" else float(self.noise_variance)
        return Normal(known_variance=known)
