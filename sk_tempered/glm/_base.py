"""What the Gaussian variational estimators share."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._base import TemperedEstimator
from sk_tempered._labels import encode_classes, read_labels
from sk_tempered._lazy import is_dask
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._validation import (
    check_count,
    check_flag,
    check_option,
    check_positive,
)
from sk_tempered._warnings import warn_unconverged
from sk_tempered.glm._families import FAMILIES
from sk_tempered.glm._fit import State, fit_glm
from sk_tempered.glm._input import read_matrix, training_rows
from sk_tempered.glm._likelihoods import Likelihood, Logistic, Normal, Poisson
from sk_tempered.glm._loo import leave_one_out
from sk_tempered.glm._newton import Solution
from sk_tempered.glm._posterior import GaussianPosterior
from sk_tempered.glm._rows import Targets
from sk_tempered.glm._settings import Settings
from sk_tempered.glm._sgd import StepRule
from sk_tempered.posterior import Summary, parameter_names, summarize


class GaussianModel(TemperedEstimator):
    """A linear model with a fitted :class:`GaussianPosterior`."""

    _state: State
    posterior_: GaussianPosterior

    def summary(self, level: float = 0.9) -> Summary:
        """Tabulate the posterior by feature name.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each credible interval.

        Returns
        -------
        Summary
            Means, sds, intervals and the probability of each sign. Print it, or call
            its ``to_frame()``.
        """
        check_is_fitted(self)
        names = parameter_names(self)
        if self._state.likelihood.n_outputs > 1:
            names = [f"{label}: {name}" for label in self.classes_ for name in names]
        return summarize(self.posterior_, names, level)

    def _read_new(self, X: MatrixLike) -> Any:
        check_is_fitted(self)
        return read_matrix(self, X, reset=False)

    def _sample_predictors(
        self, X: MatrixLike, n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield the rows' one linear predictor, under each of some posterior draws."""
        X = self._read_new(X)
        for parameters in self.posterior_.sample(n_draws, rng):
            intercept, coef = np.split(parameters, [len(parameters) - X.shape[1]])
            yield X @ coef + intercept.sum()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class GaussianVB(GaussianModel):
    """A :class:`GaussianModel` that fits itself with one of the two solvers."""

    _intercept_options: tuple[str, ...] = ()

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        family: str = "full",
        prior_scale: float | str = "auto",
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
        self.verbose = verbose

    def _settings(self) -> Settings:
        check_positive("alpha", self.alpha)
        check_option("family", self.family, FAMILIES)
        check_positive("prior_scale", self.prior_scale, also=["auto"])
        check_positive(
            "intercept_scale", self.intercept_scale, also=self._intercept_options
        )
        check_flag("fit_intercept", self.fit_intercept)
        check_option("solver", self.solver, ["newton", "sgd"])
        step_rule = StepRule(self.step_size, self.radius, self.preconditioner)
        step_rule.check()
        check_count("batch_size", self.batch_size, also=[None])
        check_count("max_iter", self.max_iter, also=[None])
        check_positive("tol", self.tol, zero=True)
        check_flag("warm_start", self.warm_start)
        return Settings(
            float(self.alpha),
            self.family,
            self.prior_scale,
            self.intercept_scale,
            bool(self.fit_intercept),
            self.solver,
            step_rule,
            self.batch_size,
            self.max_iter,
            self.tol,
            self.random_state,
            self.verbose,
        )

    def _begin(self, X: MatrixLike, incremental: bool) -> tuple[Any, Settings, bool]:
        """Check the settings and X, and tell whether earlier batches count."""
        settings = self._settings()
        resume = incremental and hasattr(self, "_state")
        if is_dask(X) and settings.solver == "sgd":
            raise ValueError('A Dask collection needs solver="newton".')
        return read_matrix(self, X, reset=not resume), settings, resume

    def _fit_rows(
        self,
        X: Any,
        targets: Targets,
        likelihood: Likelihood,
        settings: Settings,
        resume: bool,
    ) -> None:
        previous = (
            self._compatible_state(likelihood) if resume or self.warm_start else None
        )
        if resume and previous is None:
            raise ValueError(
                "family and fit_intercept can't change between calls to partial_fit."
            )
        rows = training_rows(X, targets)
        state, solution = fit_glm(rows, targets, likelihood, settings, previous, resume)
        self._store(state, solution)
        if not solution.converged:
            message = _advice(settings, solution)
            warn_unconverged(f"{type(self).__name__} {message}")

    def _compatible_state(self, likelihood: Likelihood) -> State | None:
        if not hasattr(self, "_state"):
            return None
        state, posterior = self._state, self._state.posterior
        before = state.family, posterior.has_intercept, posterior._location.shape
        shape = likelihood.n_outputs, self.n_features_in_ + self.fit_intercept
        return state if before == (self.family, self.fit_intercept, shape) else None

    def _store(self, state: State, solution: Solution) -> None:
        self._state, self.posterior_ = state, state.posterior
        mean, std = np.atleast_2d(self.posterior_.mean, self.posterior_.std)
        first = int(self.fit_intercept)
        self.coef_, self.coef_std_ = mean[:, first:], std[:, first:]
        self.intercept_ = mean[:, 0] if self.fit_intercept else np.zeros(len(mean))
        if is_regressor(self):
            self.coef_, self.coef_std_ = self.coef_[0], self.coef_std_[0]
            self.intercept_ = self.intercept_[0]
        learned = math.exp(state.log_scales[0])
        self.prior_scale_ = (
            learned if self.prior_scale == "auto" else float(self.prior_scale)
        )
        self.elbo_, self.elbo_path_ = solution.evaluation.elbo, solution.elbo_path
        self.n_iter_ = solution.n_iter
        self.__dict__.pop("loo_lpd_", None)
        if isinstance(state.likelihood, Logistic | Normal | Poisson):
            self.loo_lpd_ = leave_one_out(solution.evaluation)


class GaussianVBClassifier(GaussianVB):
    """A :class:`GaussianVB` whose targets are labels."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        family: str = "full",
        prior_scale: float | str = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "newton",
        step_size: float | str = "auto",
        radius: float | None = None,
        preconditioner: str | None = "curvature",
        batch_size: int | None = 256,
        max_iter: int | None = None,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            alpha,
            family=family,
            prior_scale=prior_scale,
            intercept_scale=intercept_scale,
            fit_intercept=fit_intercept,
            solver=solver,
            step_size=step_size,
            radius=radius,
            preconditioner=preconditioner,
            batch_size=batch_size,
            max_iter=max_iter,
            tol=tol,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _read_targets(
        self,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: Array | None = None,
    ) -> Targets:
        """Code and weigh the labels, and set ``classes_``."""
        self.classes_, codes, weights = encode_classes(
            read_labels(y), sample_weight, self.class_weight, classes
        )
        return Targets.of(codes, weights)


def _advice(settings: Settings, solution: Solution) -> str:
    gap = f"{solution.error:.2g} posterior sds from the optimum"
    if settings.solver == "sgd":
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
