"""How the variational estimators check their settings, fit, and store the result."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor

from sk_tempered._table import Table
from sk_tempered._table.inputs import check_same_length
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._terms.formula import plan_formula
from sk_tempered._terms.group import GroupingsLike
from sk_tempered._terms.model import Terms
from sk_tempered._terms.plan import Specification, plan_terms
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.threads import threads
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_option,
    check_positive,
)
from sk_tempered._utils.warnings import warn, warn_unconverged
from sk_tempered.glm._data.reading import cluster_columns, read_clusters, read_rows
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.dense.sgd import StepRule
from sk_tempered.glm._estimators.model import GaussianModel
from sk_tempered.glm._fit import Outcome, conclude, solve
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._priors.choice import PriorChoice, PriorScale, read_prior_scale
from sk_tempered.glm._result import Fit
from sk_tempered.glm._screening import find_pairs
from sk_tempered.glm._setup import Settings, SGDSettings


class GaussianVB(GaussianModel):
    """A :class:`GaussianModel` that fits itself.

    A preset names its likelihood, and lists the settings that it takes in ``__init__``.
    """

    alpha: float | str
    family: str
    prior_scale: PriorScale
    intercept_scale: float | str
    fit_intercept: bool
    solver: str
    step_size: float | str
    radius: float | None
    preconditioner: str | None
    batch_size: int | None
    max_iter: int | None
    tol: float
    warm_start: bool
    random_state: RandomStateLike
    n_jobs: int | None
    verbose: int
    # A preset that doesn't take one of these has its default.
    formula: str | None = None
    smooth: SmoothLike = False
    interactions: InteractionsLike = None
    random_effects: GroupingsLike = None
    exposure_column: int | str | None = None

    _intercept_options: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _likelihood(self) -> Likelihood: ...

    @abstractmethod
    def _read_targets(self, y: Any, sample_weight: Any, **options: Any) -> Targets:
        """Check y and the weights."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the ``locals()`` of a constructor, as scikit-learn wants them."""
        self.__dict__.update({k: v for k, v in arguments.items() if k != "self"})

    def _fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        *,
        exposure: ArrayLike | None = None,
        clusters: Any = None,
        incremental: bool = False,
        **options: Any,
    ) -> Self:
        """Fit. If ``incremental``, the rows of earlier calls count too."""
        resume = incremental and hasattr(self, "_state")
        self._check_settings(incremental)
        table = read_rows(self, X, reset=not resume)
        targets = self._read_targets(y, sample_weight, **options)
        likelihood, weights = self._likelihood(), targets.weight
        check_same_length(table.n_rows, len(weights))
        if not isinstance(table, Table) and self._is_stochastic:
            raise ValueError('A Dask collection needs solver="newton".')
        obstacle = self._obstacle_to_groupings(likelihood, incremental)
        if self.random_effects is not None:
            refuse_dask("A model with random_effects", X)
            if obstacle:
                raise ValueError(f"random_effects doesn't work with {obstacle}.")
        if not resume:
            may_group = not obstacle and clusters is None and isinstance(table, Table)
            asked = self._specification(may_group, incremental)
            asked = asked._replace(left_out=cluster_columns(clusters, table))
            self._terms, self._had_exposure = self._plan(table, weights, asked), False
            if self._terms.groupings and self.formula is not None:
                refuse_dask("A model with random effects", X)
                if obstacle:
                    raise ValueError(f"Random effects don't work with {obstacle}.")
        if (offset := self._log_exposure(exposure, weights.__len__)) is not None:
            self._had_exposure |= bool(offset.any())
            targets = targets._replace(offset=offset)
        if clusters is not None:
            targets = targets._replace(cluster=read_clusters(clusters, table, weights))

        previous = self._previous_fit(likelihood, resume)
        with threads(self.n_jobs) as workers:
            if isinstance(self.interactions, str) and not resume:
                refuse_dask('interactions="auto"', X)
                problem = table, self._terms, targets, likelihood, self._settings()
                self._terms, previous = find_pairs(*problem, workers, previous)
            settings = self._settings()._replace(is_incremental=incremental)
            problem = table, self._terms, targets, likelihood, settings
            solved = solve(*problem, workers, previous, resume)
            outcome = conclude(solved, self._terms, previous if resume else None)
            self._store(outcome, settings.prior)
        return self

    def _plan(self, table: Any, weights: Array, asked: Specification) -> Terms:
        if self.formula is None:
            return plan_terms(table, weights, asked)
        return plan_formula(self.formula, table, weights, asked)

    @property
    def _has_intercept(self) -> bool:
        return bool(self.fit_intercept) and not self._terms.drops_intercept

    @property
    def _is_stochastic(self) -> bool:
        if self.solver == "auto":
            return self.step_size != "auto"
        return self.solver == "sgd"

    def _check_settings(self, incremental: bool) -> None:
        check_positive("alpha", self.alpha, also=["auto"])
        check_option("family", self.family, ["auto", *FAMILIES])
        check_positive(
            "intercept_scale", self.intercept_scale, also=self._intercept_options
        )
        check_flag("fit_intercept", self.fit_intercept)
        check_option("solver", self.solver, ["auto", "newton", "sgd"])
        StepRule(self.step_size, self.radius, self.preconditioner).check()
        check_count("batch_size", self.batch_size, also=[None])
        check_count("max_iter", self.max_iter, also=[None])
        check_positive("tol", self.tol, zero=True)
        check_flag("warm_start", self.warm_start)
        if incremental and self.alpha == "auto":
            raise ValueError(
                'alpha="auto" needs all the rows at once, so give partial_fit a '
                "number, such as the alpha_ of a fit to the first batch."
            )

    def _obstacle_to_groupings(
        self, likelihood: Likelihood, incremental: bool
    ) -> str | None:
        """Name what the sparse engine can't do, if any of it is asked for."""
        obstacles = {
            "more than two classes (softmax)": likelihood.n_outputs > 1,
            "a loss in place of a likelihood": not likelihood.has_density,
            f'family="{self.family}". Use "full"': self.family not in ("auto", "full"),
            'solver="sgd" or a step_size. Use solver="newton"': self._is_stochastic,
            "partial_fit, since a level's rows may lie in several batches": incremental,
        }
        return next((what for what, is_asked in obstacles.items() if is_asked), None)

    def _specification(self, may_group: bool, incremental: bool) -> Specification:
        named = self.prior_scale if isinstance(self.prior_scale, str) else None
        return Specification(
            self.random_effects,
            self.exposure_column,
            drops_first=named == "weak",
            has_intercept=bool(self.fit_intercept),
            may_group=may_group and named is not None,
            is_incremental=incremental,
            smooth=self.smooth,
            interactions=self.interactions,
            n_outputs=self._likelihood().n_outputs,
        )

    def _settings(self) -> Settings:
        rule = self.step_size, self.radius, self.preconditioner
        sgd = SGDSettings(*rule, self.batch_size, self.random_state)
        return Settings(
            1.0 if self.alpha == "auto" else float(self.alpha),
            self.alpha == "auto",
            self.family,
            self._prior_choice(),
            self.intercept_scale,
            self._has_intercept,
            self.max_iter,
            self.tol,
            self.verbose,
            sgd if self._is_stochastic else None,
        )

    def _prior_choice(self) -> PriorChoice:
        return read_prior_scale(self.prior_scale, self._terms)

    def _previous_fit(self, likelihood: Likelihood, resume: bool) -> Fit | None:
        """Return the fit to go on from, if there is one and it suits this problem."""
        if not ((resume or self.warm_start) and hasattr(self, "_state")):
            return None
        fit, posterior = self._state, self._state.posterior
        shape = likelihood.n_outputs, self._terms.width + self._has_intercept
        if (
            fit.sites is not None
            and self.family in ("auto", fit.family)
            and len(fit.likelihood.parameters) == len(likelihood.parameters)
            and (posterior.has_intercept, posterior._location.shape)
            == (self._has_intercept, shape)
        ):
            return fit
        if resume:
            raise ValueError(
                "partial_fit can't go on from a fit with random_effects, or with "
                "another family or fit_intercept."
            )
        return None

    def _store(self, outcome: Outcome, choice: PriorChoice) -> None:
        """Set the fitted attributes, and warn of what the user should know."""
        fit, result = outcome.fit, outcome.result
        self._state, self.posterior_, self.alpha_ = fit, fit.posterior, outcome.alpha
        self.elbo_, self.elbo_path_ = result.elbo, result.elbo_path
        self.n_iter_ = result.n_iter
        mean, std = np.atleast_2d(self.posterior_.mean, self.posterior_.std)
        first = int(self._has_intercept)
        self.coef_, self.coef_std_ = mean[:, first:], std[:, first:]
        self.intercept_ = mean[:, 0] if first else np.zeros(len(mean))
        if is_regressor(self):
            self.coef_, self.coef_std_ = self.coef_[0], self.coef_std_[0]
            self.intercept_ = self.intercept_[0]
        self.prior_scale_ = _prior_scale(fit, choice)
        optional = {
            "loo_lpd_": outcome.loo_lpd,
            "random_effects_": fit.mixed and fit.mixed.random_effects(),
        }
        for name, value in optional.items():
            self.__dict__.pop(name, None)
            if value is not None:
                setattr(self, name, value)
        if outcome.dominated:
            names = [self._terms.names[j] for j in outcome.dominated]
            warn(
                f"A few outliers in the columns {names} determine their coefficients, "
                "and the other rows disagree. Check them for codes such as 99999, or "
                "transform the columns, for instance by their logarithms."
            )
        if result.failure:
            warn_unconverged(f"{type(self).__name__} {result.failure}")


def _prior_scale(fit: Fit, choice: PriorChoice) -> float:
    """Return the learned scale or, if none is, the median sd."""
    if fit.prior.scales is not None:
        return math.exp(fit.prior.parameters[0])
    stds = fit.prior.fixed_std[: len(choice.std)] if choice.is_robust else choice.std
    return float(np.median(stds)) if len(stds) else 0.0
