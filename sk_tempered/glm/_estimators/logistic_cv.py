"""Logistic regression that chooses its own tempering."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.parallel import Parallel, delayed

from sk_tempered._base import atomic
from sk_tempered._table import Table
from sk_tempered._table.inputs import check_same_length, check_sample_weight
from sk_tempered._table.labels import encode_classes, read_labels
from sk_tempered._table.pairing import paired
from sk_tempered._terms.flexible import InteractionsLike, SmoothLike
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._data.reading import cluster_columns, read_rows
from sk_tempered.glm._estimators.classifier import ClassProbabilities
from sk_tempered.glm._estimators.documentation import documented
from sk_tempered.glm._estimators.logistic import TemperedVBLogisticRegression
from sk_tempered.glm._priors.choice import PriorScale

_OWN_PARAMETERS = "alphas", "cv", "n_jobs", "verbose"


@documented
class TemperedVBLogisticRegressionCV(ClassProbabilities):
    """:class:`TemperedVBLogisticRegression` with ``alpha`` chosen by held-out LPD.

    That suits predicting. For intervals that cover, use ``alpha="auto"`` in place of
    this search. The candidates are fitted along a warm-started path, and the best is
    fitted afresh on all the rows.

    Parameters
    ----------
    alphas : sequence of float, default=(0.125, 0.25, 0.5, 0.75, 1.0)
        Candidate powers of the likelihood. These are not scikit-learn's penalties:
        smaller means more cautious.
    cv : int, splitter, iterable or None, default=None
        Splits, as in scikit-learn. None scores each candidate by ``loo_lpd_``, with
        no refits; with more than two classes, or a family other than "full", it means
        five stratified folds. A row goes into one fold with all its weight, so don't
        merge repeated rows for those.
    n_jobs : int or None, default=None
        Folds to run at once.

    Attributes
    ----------
    alpha_ : float
        The best candidate.
    alphas_ : ndarray of shape (n_alphas,)
        The candidates, in the order given.
    lpd_path_ : ndarray of shape (n_alphas,)
        Their held-out log-predictive densities, averaged over the rows with
        ``sample_weight``.
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sk_tempered import TemperedVBLogisticRegressionCV
    >>> X, y = load_iris(return_X_y=True)
    >>> TemperedVBLogisticRegressionCV(alphas=[0.05, 1.0]).fit(X, y == 2).alpha_
    1.0
    """

    __metadata_request__fit: ClassVar = {"groups": UNUSED, "clusters": True}

    def __init__(
        self,
        alphas: Sequence[float] = (0.125, 0.25, 0.5, 0.75, 1.0),
        *,
        cv: Any = None,
        family: str = "auto",
        prior_scale: PriorScale = "auto",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        formula: str | None = None,
        smooth: SmoothLike = False,
        interactions: InteractionsLike = None,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.family = family
        self.prior_scale = prior_scale
        self.intercept_scale = intercept_scale
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.smooth = smooth
        self.interactions = interactions
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    @paired
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        clusters: Any = None,
        **params: Any,
    ) -> Self:
        """Choose ``alpha``, then fit the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            Training rows. A Dask collection can't be split into folds.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights in the fits and in their scores.
        groups : array-like of shape (n_samples,), default=None
            Passed to the splitter.
        clusters : array-like of shape (n_samples,), default=None
            As in :class:`TemperedVBLogisticRegression`, for ``summary``.
        **params : dict
            Other metadata for the splitter, if routing is enabled.

        Returns
        -------
        self
            The fitted estimator.
        """
        alphas = self._checked_alphas()
        table, labels = read_rows(self, X, reset=True), read_labels(y)
        check_same_length(table.n_rows, len(labels))
        X = table if isinstance(table, Table) else X  # read once, for all the fits
        weights = check_sample_weight(sample_weight, len(labels))
        classes = encode_classes(labels, weights, self.class_weight)[0]
        shared = {
            k: v for k, v in self.get_params(False).items() if k not in _OWN_PARAMETERS
        }
        model = TemperedVBLogisticRegression(**shared)

        named = clusters if cluster_columns(clusters, table) else None  # no predictors
        for_splitter = self._for_splitter(groups, params)
        if groups is not None and self.cv is None:
            raise ValueError("groups needs a cv that uses them, such as GroupKFold().")
        if self.cv is None and len(classes) == 2 and self.family in ("auto", "full"):
            path = _fit_path(model, alphas, X, labels, weights, self.verbose, named)
            curve = np.array([np.average(m.loo_lpd_, weights=weights) for m in path])
        else:
            refuse_dask(f"{type(self).__name__} with folds", X)
            splitter = check_cv(self.cv, labels, classifier=True)
            folds = list(splitter.split(table.native, labels, **for_splitter))
            totals = Parallel(self.n_jobs)(
                delayed(_score_fold)(
                    model, alphas, X, labels, weights, *folds[k], named
                )
                for k in iterations(len(folds), "Folds", self.verbose)
            )
            curve = np.sum(totals, axis=0) / sum(
                weights[test].sum() for _, test in folds
            )

        best = float(alphas[curve.argmax()])
        model.set_params(alpha=best).fit(X, labels, weights, clusters=clusters)
        for name in "loo_lpd_", "random_effects_":
            self.__dict__.pop(name, None)
        fitted = vars(model).keys() - model.get_params().keys()
        self.__dict__.update({name: vars(model)[name] for name in fitted})
        self.alpha_, self.alphas_, self.lpd_path_ = best, alphas, curve
        return self

    @property
    def _table_widening(self) -> float:
        """Undo the alpha, which was chosen for predicting."""
        return self.alpha_

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches this estimator and its splitter.

        Returns
        -------
        MetadataRouter
            It sends the splitter what that requests, such as ``groups``.
        """
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=to_split)

    def _for_splitter(self, groups: Any, params: dict[str, Any]) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            given = params if groups is None else params | {"groups": groups}
            return process_routing(self, "fit", **given).splitter.split
        if params:
            raise TypeError(
                f"fit takes {sorted(params)} only with metadata routing on."
            )
        return {"groups": groups}

    def _checked_alphas(self) -> Array:
        if np.ndim(self.alphas) != 1 or not len(self.alphas):
            raise ValueError(
                f"alphas must be a non-empty sequence; got {self.alphas!r}."
            )
        for alpha in self.alphas:
            check_positive("Each of alphas", alpha)
        return np.array(self.alphas, dtype=np.float64)


def _fit_path(
    template: TemperedVBLogisticRegression,
    alphas: Array,
    X: Any,
    labels: Array,
    weights: Array,
    verbose: int,
    clusters: Any,
) -> Iterator[TemperedVBLogisticRegression]:
    model = clone(template).set_params(warm_start=True)
    for k in iterations(len(alphas), "Alphas", verbose):
        yield model.set_params(alpha=alphas[k]).fit(
            X, labels, weights, clusters=clusters
        )


def _score_fold(
    template: TemperedVBLogisticRegression,
    alphas: Array,
    X: Any,
    labels: Array,
    weights: Array,
    train: Array,
    test: Array,
    clusters: Any,
) -> Array:
    """Return each candidate's weighted sum of held-out log-densities."""
    path = _fit_path(
        template, alphas, X.take(train), labels[train], weights[train], 0, clusters
    )
    held_out = X.take(test), labels[test]
    return np.array([weights[test] @ m.log_predictive_density(*held_out) for m in path])
