"""What a fitted variational model offers, whatever its likelihood."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sk_tempered._linear import LinearModel
from sk_tempered._table.inputs import check_same_length
from sk_tempered._terms.model import Design, log_exposure
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_memory,
    check_option,
    make_generator,
)
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.reading import read_rows
from sk_tempered.glm._engines.sparse.effects import RandomEffects
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.joint import JointTests
from sk_tempered.glm._inference.response import Response
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._predict import RowMap
from sk_tempered.glm._result import Fit
from sk_tempered.posterior import Summary

_MAX_LOG_MEAN = 40.0  # NumPy draws no larger counts


class GaussianModel(LinearModel):
    """A linear model with a fitted :class:`GaussianPosterior`."""

    _state: Fit
    _had_exposure: bool  # as an argument of fit
    _is_in_hurdle = False  # where counts are truncated, and odds take an exposure
    posterior_: GaussianPosterior
    random_effects_: dict[Any, RandomEffects]
    alpha_: float

    @property
    def family_(self) -> str:
        """The family in use."""
        check_is_fitted(self)
        return self._state.family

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

        Units don't matter. An exposure, or a column named in ``random_effects``, gets
        the largest share, so that selectors never drop it.
        """
        check_is_fitted(self)
        terms = self._terms
        needed = terms.inputs(term.column for term in terms.offsets)
        effects = np.sqrt(terms.explained(self._fitted()))
        for grouping in terms.groupings:
            if grouping.is_implied:
                effects[grouping.columns] = self.random_effects_[
                    grouping.key
                ].mean.std()
            else:
                needed += grouping.columns
        effects[needed] = effects.max()
        return effects / (effects.sum() or 1.0)

    def summary(
        self,
        level: float = 0.9,
        *,
        robust: bool | str = "auto",
        exponentiate: bool = False,
        reference: Any = None,
        contrasts: Mapping[str, Mapping[str, float]] | None = None,
        shrunk: bool = False,
        joint: bool = False,
    ) -> Summary:
        """Tabulate the effects, with intervals that cover.

        A learned prior serves predictions, and shrinks effects. The table sets it aside
        for Jeffreys's prior, which gives Firth's estimate, on the rows without missing
        cells. A prior that was stated as a number is kept. Curves and surfaces keep a
        lighter penalty, and have no rows: see ``joint``.

        Parameters
        ----------
        level : float, default=0.9
            Probability inside each interval.
        robust : "auto" or bool, default="auto"
            False takes the model's own errors, and True sandwich errors, which hold
            when the variance is not the model's, or when rows depend on each other
            within ``clusters``. "auto" gives each effect the wider interval of the two.
        exponentiate : bool, default=False
            Report odds ratios or rate ratios.
        reference : label, default=None
            The class against which the others are reported. By default that is the
            first of two classes, and the mean over three or more.
        contrasts : mapping, default=None
            Report these linear combinations of the table's rows in their place, such
            as ``{"b - a": {"b": 1, "a": -1}}``.
        shrunk : bool, default=False
            Show ``posterior_``, the posterior that predicts, as it is.
        joint : bool, default=False
            Test each term as a whole instead: a line, a category, a curve or a pair.
            The columns are then ``edf``, its effective degrees of freedom in the fit,
            and an F ``statistic`` with its ``dof`` and ``p_value``.

        Returns
        -------
        Summary
            Estimates, errors, intervals, the probability of each sign, and
            ``prior_share``: about the share by which a prior has shrunk the estimate.
            Effects that the rows don't determine are NaN. A shape, and the sds and
            correlations of any ``random_effects``, follow the effects.
        """
        check_flag("exponentiate", exponentiate)
        table = self._tabulation(level, robust, shrunk)
        with_holes = table.estimates.source != "jeffreys"
        check_flag("joint", joint)
        if joint:
            if exponentiate or contrasts is not None:
                raise ValueError(
                    "joint=True has no effects to exponentiate or contrast."
                )
            return JointTests(table, self._terms).summary(with_holes)
        rows = self._terms.effects(self.posterior_.has_intercept, with_holes)
        effects = self._effects(*rows, reference)
        if contrasts is not None:
            return table.of(effects.contrasted(contrasts), exponentiate)
        summary = self._with_parameters(table, effects, exponentiate)
        return self._with_variances(summary, table.estimates.mixed)

    def _effects(self, names: list[str], rows: Any, reference: Any) -> Effects:
        classes = getattr(self, "classes_", None)
        return Effects.of_classes(names, rows, classes, reference)

    def _with_parameters(
        self, table: Tabulation, effects: Effects, exponentiate: bool
    ) -> Summary:
        summary = table.of(effects, exponentiate)
        return table.with_parameters(summary, self._state.likelihood)

    def _tabulation(self, level: float, robust: bool | str, shrunk: bool) -> Tabulation:
        check_is_fitted(self)
        check_flag("shrunk", shrunk)
        if not isinstance(robust, bool | np.bool_):
            check_option("robust, unless True or False,", robust, ["auto"])
        estimates = self._state.table(shrunk)
        widening = self._table_widening if estimates.source == "jeffreys" else 1.0
        return Tabulation(estimates, level, robust, self._state, widening, shrunk)

    def _responses(self, *options: Any) -> list[Response]:
        """Return the factors of y's mean, given the options of a table."""
        if not self._state.likelihood.has_density:
            raise TypeError(f"{type(self).__name__} has no likelihood to give means.")
        table, classes = self._tabulation(*options), getattr(self, "classes_", None)
        return [Response(self._terms, self._design, table, classes, self._log_exposure)]

    @property
    def _table_widening(self) -> float:
        """A factor on the variances that the model itself gives the estimates."""
        return 1.0

    def _with_variances(self, summary: Summary, mixed: Any) -> Summary:
        if mixed is None:
            return summary
        names, added = mixed.tabulate_variances(summary.level)
        notes = []
        if getattr(self, "alpha", None) != "auto" and self.alpha_ < 1:
            notes.append(
                "alpha tempers the rows within levels, not the levels. The sds between "
                "levels may be too small, and the effects' intervals no wider."
            )
        if getattr(self, "class_weight", None) is not None:
            notes.append(
                "class_weight counts some rows as several, which distorts the sds "
                "between levels. To estimate them, fit without it."
            )
        kinds = [
            "correlation" if name.startswith("corr(") else "scale" for name in names
        ]
        return summary.extended(names, added, kinds, notes)

    def sample_joint(
        self, n: int = 1, X: MatrixLike = None, random_state: RandomStateLike = None
    ) -> Bunch:
        """Draw the coefficients together with any random effects and their sds.

        Parameters
        ----------
        n : int, default=1
            Number of draws.
        X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
            Rows whose linear predictors to draw too. A new level gets new effects in
            each draw, which its rows share.
        random_state : int, RandomState, Generator or None, default=None
            Source of the draws.

        Returns
        -------
        sklearn.utils.Bunch
            Arrays with a draw in each row:

            - ``parameters``: as from ``posterior_.sample``.
            - ``random_effects``: for each grouping, of shape (n, n_levels, n_effects).
            - ``spreads``: for each row that the groupings add to ``summary()``.
            - ``predictor``: of shape (n, n_samples), without any exposure, or None.
        """
        draws = self._draw(n, X, None, None, random_state)
        del draws["log_likelihood"]
        return draws

    def _draw(
        self, n: int, X: MatrixLike, y: Any, exposure: Any, random_state: Any
    ) -> Bunch:
        check_is_fitted(self)
        check_count("n", n)
        fit, rng = self._state, make_generator(random_state)
        design = None if X is None else self._design(X)
        n_rows = 0 if design is None else design.X.shape[0]
        size = len(fit.mixed.mean) if fit.mixed else fit.coordinates.width
        needed = 32.0 * n * fit.likelihood.n_outputs * (size + n_rows)
        check_memory(f"{n:,} draws", needed, "Draw fewer at a time.")
        if fit.mixed is None:
            draws = _without_groupings(fit.posterior, n, rng, design)
        else:
            draws = fit.mixed.sample(n, rng, fit.coordinates, design)
        draws.log_likelihood = None
        if design is None:
            return draws
        if design.unknown is not None:
            draws.predictor += design.unknown.sample(n, rng).reshape(
                draws.predictor.shape
            )
        if y is not None:
            y = self._read_new_targets(y)
            check_same_length(n_rows, len(y))
            given = self._log_exposure(exposure, lambda: n_rows)
            offset = (
                np.zeros(n_rows) + design.offset + (0.0 if given is None else given)
            )
            draws.log_likelihood = partial(
                _log_likelihood, fit.likelihood, y, draws.predictor, offset
            )
        return draws

    def _replicate(
        self, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
    ) -> Array:
        fit, predictor = self._state, self.sample_joint(n, X, rng).predictor
        given = self._log_exposure(exposure, lambda: predictor.shape[-1])
        predictor = np.minimum(predictor, fit.ceiling) + self._design(X).offset
        if fit.likelihood.has_log_link:
            predictor = np.minimum(predictor, _MAX_LOG_MEAN)
        predictor += 0.0 if given is None else given
        if not hasattr(self, "classes_"):
            return fit.predictive.sample(predictor, rng)  # type: ignore[union-attr]
        left = rng.random((n, predictor.shape[-1]))
        drawn = np.zeros(left.shape, np.intp)
        for k in range(len(self.classes_) - 1):
            labels = np.full(left.shape[1], k)
            left -= np.exp(fit.likelihood.log_density(labels, predictor))
            drawn += left > 0
        return drawn

    def _read_new_targets(self, y: Any) -> Array:
        """Return y as the likelihood takes it."""
        return self._state.likelihood.read(y)

    def _column_moments(self) -> tuple[Array, Array]:
        moments, centred = self._state.columns.moments, self.posterior_.has_intercept
        return moments.mean, moments.rms(centred) ** 2

    def _log_exposure(
        self, exposure: ArrayLike | None, n_rows: Callable[[], int]
    ) -> Array | None:
        """Check the argument. Counting rows may cost Dask a pass, so it is put off."""
        if exposure is None:
            if self._had_exposure:
                warn(
                    "This model was fitted with an exposure and is now given none, so "
                    "each row counts as one unit of it. Pass exposure (1 for rates), "
                    "or set exposure_column, which travels inside X through "
                    "scikit-learn's tools."
                )
            return None
        if not (self._likelihood().has_log_link or self._is_in_hurdle):
            raise ValueError(f"{type(self).__name__} has no log link, so no exposure.")
        if self._terms.offsets:
            raise ValueError(
                "Give either exposure or exposure_column (or an offset), not both."
            )
        return log_exposure("exposure", exposure, n_rows())

    def _likelihood(self) -> Likelihood:
        """Return the likelihood that the settings ask for, before it is planned."""
        return self._state.likelihood

    def _map(
        self,
        function: Callable[..., Array],
        X: MatrixLike,
        *columns: Array,
        exposure: ArrayLike | None = None,
        per_row: int = 1,
        for_means: bool = False,
        with_noise: bool = True,
    ) -> Array:
        """Apply ``function(likelihood, mean, covariance, *columns)`` to X's rows."""
        check_is_fitted(self)
        table, fit = read_rows(self, X, reset=False), self._state
        offset = self._log_exposure(exposure, lambda: table.n_rows)
        of_rows = partial(function, fit.predictive if with_noise else fit.likelihood)
        parts = self._terms, self._fitted(), fit.posterior, fit.mixed, fit.ceiling
        most = fit.max_variance if for_means else np.inf
        return RowMap(of_rows, *parts, per_row, most).of(table, offset, *columns)


def _without_groupings(
    posterior: GaussianPosterior,
    n: int,
    rng: np.random.Generator,
    design: Design | None,
) -> Bunch:
    parameters, predictor = posterior.sample(n, rng), None
    if design is not None:
        first = int(posterior.has_intercept)
        flat = parameters.reshape(-1, parameters.shape[-1])
        predictor = (design.X @ flat[:, first:].T + flat[:, :first].sum(axis=1)).T
        predictor = predictor.reshape(*parameters.shape[:-1], -1)
    return Bunch(
        parameters=parameters, random_effects={}, spreads={}, predictor=predictor
    )


def _log_likelihood(
    likelihood: Likelihood, y: Array, predictor: Array, offset: Array, rows: Array
) -> Array:
    return likelihood.log_density(y[rows], predictor[..., rows] + offset[rows])
