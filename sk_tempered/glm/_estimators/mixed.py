"""What ``random_effects`` adds to an estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted, validate_data

from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_count, check_memory, make_generator
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.glm._data.reading import (
    column_position,
    warn_if_also_labels,
    with_rows,
)
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.effects import RandomEffects
from sk_tempered.glm._engines.sparse.fit import fit_mixed
from sk_tempered.glm._engines.sparse.groupings import (
    Grouping,
    GroupingsLike,
    Request,
    check_levels,
    check_weights,
    read_requests,
)
from sk_tempered.glm._engines.sparse.mode import Mode
from sk_tempered.glm._engines.sparse.posterior import MixedPosterior
from sk_tempered.glm._engines.sparse.slopes import notes_on_slopes
from sk_tempered.glm._engines.sparse.table import as_table, split_ids
from sk_tempered.glm._estimators.base import GaussianVB
from sk_tempered.glm._estimators.model import Design
from sk_tempered.glm._likelihoods.base import Likelihood, ScalarLikelihood
from sk_tempered.glm._setup import Settings
from sk_tempered.posterior import Summary


class MixedVB(GaussianVB):
    """A :class:`GaussianVB` whose X may hold the ids of groupings."""

    random_effects: GroupingsLike
    random_effects_: dict[Any, RandomEffects]
    _mixed: MixedPosterior | None = None
    _id_columns: tuple[int, ...] = ()
    #: The summary's name for the exponential of the likelihood's hyperparameter.
    _likelihood_parameter = ""

    def sample_joint(
        self, n: int = 1, X: MatrixLike = None, random_state: RandomStateLike = None
    ) -> Bunch:
        """Draw the fixed effects, the random effects and their spreads together.

        This needs a fit with ``random_effects``; otherwise see ``posterior_.sample``.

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
        check_is_fitted(self)
        check_count("n", n)
        if self._mixed is None:
            raise ValueError(
                "This model was fitted without random_effects. Use posterior_.sample."
            )
        rows, size = None, len(self._mixed.mean)
        if X is not None:
            design = self._read(X)
            rows, size = (design.X, design.ids or {}), size + design.X.shape[0]
        check_memory(f"{n:,} draws", 32.0 * n * size, "Draw fewer at a time.")
        rng = make_generator(random_state)
        return self._mixed.sample(n, rng, self._state.coordinates, rows)

    def _requests(self, table: Any = None) -> list[Request]:
        columns = self.n_features_in_, getattr(self, "feature_names_in_", None)

        def locate(column: Any) -> int:
            position = column_position("random_effects", column, *columns)
            warn_if_also_labels("random_effects", [column], table)
            return position

        return read_requests(self.random_effects, locate)

    def _read(self, X: MatrixLike, reset: bool = False) -> Design:
        if reset:
            self._id_columns = ()
        if not (self.random_effects is not None if reset else self._id_columns):
            return super()._read(X, reset)
        refuse_dask("A model with random_effects", X)
        X = validate_data(self, as_table(X), reset=reset, skip_check_array=True)
        if reset:
            self._id_columns = tuple({j for r in self._requests(X) for j in r.columns})
        numbers, ids = split_ids(self, X, self._id_columns, self._column_names())
        return Design(numbers, ids=ids)

    def _coefficient_columns(self) -> Array:
        return np.setdiff1d(super()._coefficient_columns(), self._id_columns)

    def _begin(self, X: MatrixLike, incremental: bool) -> tuple[Design, Settings, bool]:
        if incremental and (self.random_effects is not None or self._mixed):
            raise ValueError(
                "partial_fit doesn't work with random_effects, since a level's rows "
                "may lie in several batches. Call fit on all the rows."
            )
        return super()._begin(X, incremental)

    def _fit_rows(
        self,
        design: Design,
        targets: Targets,
        likelihood: Likelihood,
        settings: Settings,
        resume: bool = False,
        clusters: ArrayLike | None = None,
    ) -> None:
        if self._mixed is not None:
            del self._mixed, self._state, self.random_effects_
        if not design.ids:
            super()._fit_rows(design, targets, likelihood, settings, resume, clusters)
            return
        _check_supported(likelihood, settings, clusters)
        assert isinstance(likelihood, ScalarLikelihood)
        X = with_rows(design.X, len(targets.y))
        columns = self._column_names(), self._coefficient_columns(), design.ids
        groupings = [
            Grouping.fit(request, *columns, X, targets.weight)
            for request in self._requests()
        ]
        terms = [grouping.term(design.ids, X) for grouping in groupings]
        noise = getattr(self, "noise_variance", None)
        check_levels(groupings, terms, targets, noise == "auto", is_classifier(self))
        if noise in (None, "auto"):  # a known noise gives weights their scale
            check_weights(targets.weight)
        outcome = fit_mixed(X, groupings, terms, targets, likelihood, settings)

        mode, (low, high) = outcome.mode, outcome.fit.likelihood.bounds
        learned = self._likelihood_parameter if (low < high).any() else None
        self._mixed = replace(outcome.posterior, likelihood_parameter=learned)
        self._store(outcome.fit, settings.prior, outcome.loo_lpd)
        self.random_effects_ = self._mixed.random_effects()
        self.alpha_, self.n_iter_ = outcome.alpha, len(mode.path)
        self.elbo_, self.elbo_path_ = mode.point.log_density, np.array(mode.path)
        self._warn_of_far_cells(outcome.overruled)
        if not mode.is_within(settings.tol):
            warn_unconverged(f"{type(self).__name__} {_advice(mode)}")

    def _map(
        self,
        function: Callable[..., Array],
        design: Design,
        *columns: Array,
        per_row: int = 1,
    ) -> Array:
        if self._mixed is None or design.ids is None:
            return super()._map(function, design, *columns, per_row=per_row)
        X = with_rows(design.X, len(columns[0])) if columns else design.X
        batches = self._mixed.predictors(
            X, design.ids, self._state.coordinates, per_row
        )
        return np.concatenate(
            [
                function(mean[None], variance[None, None], *(c[rows] for c in columns))
                for rows, mean, variance in batches
            ]
        )

    def _with_variances(self, summary: Summary) -> Summary:
        if self._mixed is None:
            return summary
        names, added = self._mixed.tabulate_variances(summary.level)
        notes = ["The sds and correlations are not exponentiated."] * summary.is_ratio
        if not self._state.likelihood.is_quadratic:
            notes += [
                f"Levels of {name} are each poorly measured, so their sd may be up to "
                "a fifth too small, and the effects shrunk with it."
                for name in self._mixed.vague_groupings()
            ]
        notes += notes_on_slopes(self._mixed.missing_slopes, self._coefficient_names())
        if self.alpha != "auto" and self.alpha_ < 1:
            notes.append(
                "alpha tempers the rows within levels, not the levels. The sds between "
                "levels may be too small, and the effects' intervals no wider."
            )
        if getattr(self, "class_weight", None) is not None:
            notes.append(
                "class_weight counts some rows as several, which distorts the sds "
                "between levels. To estimate them, fit without it."
            )
        return replace(
            summary,
            names=summary.names + names,
            columns={k: np.append(v, added[k]) for k, v in summary.columns.items()},
            notes=(*summary.notes, *notes),
        )

    def _check_robust(self, robust: bool) -> None:
        super()._check_robust(robust)
        if robust and self._mixed is not None:
            raise ValueError(
                "robust=True doesn't work with random_effects. For sandwich errors, "
                "fit without them and pass the grouping as clusters."
            )


def _check_supported(likelihood: Likelihood, settings: Settings, clusters: Any) -> None:
    unsupported = {
        "more than two classes (softmax)": likelihood.n_outputs > 1,
        f'family="{settings.family}". Use "full"': settings.family != "full",
        'solver="sgd". Use "newton"': settings.sgd is not None,
        "clusters. Make the clusters another grouping": clusters is not None,
    }
    for what, is_asked in unsupported.items():
        if is_asked:
            raise ValueError(f"random_effects doesn't work with {what}.")


def _advice(mode: Mode) -> str:
    gap = f"{mode.error:.2g} posterior sds from the optimum"
    if mode.stalled:
        return (
            f"stalled {gap}: rounding errors hide the way up. Raise tol, or drop "
            "groupings or slopes that explain y exactly."
        )
    return f"reached max_iter while {gap}. Raise max_iter or tol."
