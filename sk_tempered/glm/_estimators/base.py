"""How the variational estimators check their settings, fit, and store the result."""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor

from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import is_dask
from sk_tempered._utils.threads import threads
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_option,
    check_positive,
)
from sk_tempered._utils.warnings import warn, warn_unconverged
from sk_tempered.glm._data.reading import (
    read_clusters,
    training_rows,
    warn_if_also_labels,
)
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.dense.minibatch import SGDSettings
from sk_tempered.glm._engines.dense.newton import Solution
from sk_tempered.glm._engines.dense.sgd import StepRule
from sk_tempered.glm._estimators.model import Design, GaussianModel
from sk_tempered.glm._fit import Fit, fit_glm
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.choice import (
    PriorChoice,
    PriorScale,
    by_column,
    read_prior_scale,
)
from sk_tempered.glm._setup import Settings


class GaussianVB(GaussianModel):
    """A :class:`GaussianModel` that fits itself with one of the two solvers."""

    _intercept_options: tuple[str, ...] = ()

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        family: str = "full",
        prior_scale: PriorScale = "auto",
        intercept_scale: float | str = 10.0,
        fit_intercept: bool = True,
        solver: str = "newton",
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
        self.alpha = alpha
        self.family = family
        self.prior_scale = prior_scale
        self.intercept_scale = intercept_scale
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.step_size = step_size
        self.radius = radius
        self.preconditioner = preconditioner
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _settings(self) -> Settings:
        check_positive("alpha", self.alpha, also=["auto"])
        check_option("family", self.family, FAMILIES)
        check_positive(
            "intercept_scale", self.intercept_scale, also=self._intercept_options
        )
        check_flag("fit_intercept", self.fit_intercept)
        check_option("solver", self.solver, ["newton", "sgd"])
        rule = StepRule(self.step_size, self.radius, self.preconditioner)
        rule.check()
        check_count("batch_size", self.batch_size, also=[None])
        check_count("max_iter", self.max_iter, also=[None])
        check_positive("tol", self.tol, zero=True)
        check_flag("warm_start", self.warm_start)
        sgd = SGDSettings(
            rule, self.batch_size, self.max_iter, self.random_state, self.verbose
        )
        return Settings(
            1.0 if self.alpha == "auto" else float(self.alpha),
            self.alpha == "auto",
            self.family,
            self._prior_choice(),
            self.intercept_scale,
            bool(self.fit_intercept),
            self.max_iter,
            self.tol,
            self.verbose,
            sgd if self.solver == "sgd" else None,
        )

    def _prior_choice(self) -> PriorChoice:
        names, columns = (
            getattr(self, "feature_names_in_", None),
            self._coefficient_columns(),
        )
        return read_prior_scale(self.prior_scale, self.n_features_in_, names, columns)

    def _begin(self, X: MatrixLike, incremental: bool) -> tuple[Design, Settings, bool]:
        """Check X and the settings, and tell whether earlier batches count."""
        resume = incremental and hasattr(self, "_state")
        design, settings = self._read(X, reset=not resume), self._settings()
        warn_if_also_labels("prior_scale", by_column(self.prior_scale) or (), X)
        if is_dask(design.X) and settings.sgd is not None:
            raise ValueError('A Dask collection needs solver="newton".')
        if incremental and settings.chooses_alpha:
            raise ValueError(
                'alpha="auto" needs all the rows at once, so give partial_fit a '
                "number, such as the alpha_ of a fit to the first batch."
            )
        return design, settings, resume

    def _fit_rows(
        self,
        design: Design,
        targets: Targets,
        likelihood: Likelihood,
        settings: Settings,
        resume: bool = False,
        clusters: ArrayLike | None = None,
    ) -> None:
        previous = (
            self._compatible_fit(likelihood) if resume or self.warm_start else None
        )
        if resume and previous is None:
            raise ValueError(
                "family and fit_intercept can't change between calls to partial_fit."
            )
        if clusters is not None:
            targets = targets._replace(cluster=read_clusters(clusters, targets.weight))
        with threads(self.n_jobs) as workers:
            rows = training_rows(design.X, targets, workers)
            fit, solution, loo_lpd, overruled = fit_glm(
                rows, likelihood, settings, previous, resume
            )
        self._store(fit, settings.prior, loo_lpd)
        self.alpha_ = solution.evaluation.objective.alpha
        self.elbo_, self.elbo_path_ = solution.evaluation.elbo, solution.elbo_path
        self.n_iter_ = solution.n_iter
        self._warn_of_far_cells(overruled)
        if settings.chooses_alpha and fit.is_concentrated:
            warn(
                "Single clusters determine some effects, as their own indicators do, "
                'so alpha="auto" leaves intervals too narrow. Use summary(robust=True).'
            )
        if not solution.converged:
            message = _advice(settings, solution)
            warn_unconverged(f"{type(self).__name__} {message}")

    def _warn_of_far_cells(self, overruled: list[int]) -> None:
        if overruled:
            names = [self._coefficient_names()[j] for j in overruled]
            warn(
                f"A few far cells in the columns {names} determine their coefficients, "
                "and the other rows disagree. Check them for codes such as 99999, or "
                "transform the columns, for instance by their logarithms."
            )

    def _compatible_fit(self, likelihood: Likelihood) -> Fit | None:
        if not hasattr(self, "_state"):
            return None
        fit, posterior = self._state, self._state.posterior
        before = fit.family, posterior.has_intercept, posterior._location.shape
        shape = (
            likelihood.n_outputs,
            len(self._coefficient_columns()) + self.fit_intercept,
        )
        return fit if before == (self.family, self.fit_intercept, shape) else None

    def _store(self, fit: Fit, choice: PriorChoice, loo_lpd: Array | None) -> None:
        self._state, self.posterior_ = fit, fit.posterior
        mean, std = np.atleast_2d(self.posterior_.mean, self.posterior_.std)
        first = int(self.fit_intercept)
        self.coef_, self.coef_std_ = mean[:, first:], std[:, first:]
        self.intercept_ = mean[:, 0] if self.fit_intercept else np.zeros(len(mean))
        if is_regressor(self):
            self.coef_, self.coef_std_ = self.coef_[0], self.coef_std_[0]
            self.intercept_ = self.intercept_[0]
        if fit.prior.scales is not None:
            self.prior_scale_ = math.exp(fit.prior.parameters[0])
        else:
            stds = (
                fit.prior.fixed_std[: len(choice.std)]
                if choice.is_robust
                else choice.std
            )
            self.prior_scale_ = float(np.median(stds)) if len(stds) else 0.0
        self.__dict__.pop("loo_lpd_", None)
        if loo_lpd is not None:
            self.loo_lpd_ = loo_lpd


def _advice(settings: Settings, solution: Solution) -> str:
    gap = f"{solution.error:.2g} posterior sds from the optimum"
    if settings.sgd is not None:
        return (
            f"ended {gap} per parameter. Raise max_iter, batch_size or radius, change "
            'step_size, or use solver="newton".'
        )
    if solution.stalled:
        return (
            f"stalled {gap}: rounding errors hide the way up. Rescale X, for instance "
            "with StandardScaler, or drop duplicate columns."
        )
    return (
        f"reached max_iter={solution.n_iter} while {gap}. Raise max_iter or tol, or "
        "rescale X, for instance with StandardScaler."
    )
