"""scikit-learn scorers of predictive distributions, and of a recommender's lists."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.compose import TransformedTargetRegressor
from sklearn.utils import column_or_1d
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from sk_tempered._table import read_features, read_table
from sk_tempered._table.inputs import (
    check_same_length,
    check_sample_weight,
    read_numbers,
    read_vector,
)
from sk_tempered._table.labels import LOG_PROBABILITY_FLOOR, log_probability_of
from sk_tempered._table.pairing import paired
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_count
from sk_tempered._utils.wrappers import final_model

__all__ = ["LPDScorer", "lpd_scorer", "ndcg_scorer"]


@dataclass(frozen=True, repr=False)
class LPDScorer:
    """The type of ``lpd_scorer``: the average log-predictive density, in nats a row.

    Higher is better. Pipelines, fitted searches and ``RFE`` are unwrapped, and the
    model inside is scored by the first of these that it has:

    1. ``log_predictive_density``, as all of this library's models do;
    2. ``predict_proba``, with probabilities floored at ``2**-52``;
    3. ``predict(X, return_std=True)``, read as a normal distribution.

    A ``TransformedTargetRegressor`` is scored on y itself, through the slope of its
    monotone transform. A label that the classifier was never trained on scores
    ``log(2**-52)``, about -36.04, with a warning.

    Parameters
    ----------
    sample_weight, exposure : bool, str or None, default=True
        Requests for metadata routing. See :meth:`set_score_request`.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sk_tempered import lpd_scorer
    >>> X, y = [[0], [0]], ["heads", "tails"]
    >>> round(lpd_scorer(DummyClassifier().fit(X, y), X, y), 3)
    -0.693
    """

    sample_weight: bool | str | None = True
    exposure: bool | str | None = True

    @paired
    def __call__(
        self,
        estimator: Any,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Score a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A fitted model, Pipeline or search.
        X : array-like of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the average.
        exposure : array-like of shape (n_samples,), default=None
            Passed on to a model of counts.

        Returns
        -------
        float
            The weighted mean of the rows' log-predictive densities.
        """
        model, X = final_model(estimator, X)
        extra = {} if exposure is None else {"exposure": exposure}
        densities = _log_densities(model, X, y, extra)
        weights = check_sample_weight(sample_weight, len(densities))
        if (unscored := np.isnan(densities)).any():
            if not read_vector(y, "y").is_missing()[unscored].all():
                raise ValueError(f"{type(model).__name__} predicted NaN.")
            weights = weights * ~unscored  # rows with no response, such as doses
        return float(np.average(densities[weights > 0], weights=weights[weights > 0]))

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Return a copy with other routing requests; the shared scorer never changes.

        Parameters
        ----------
        **requests : bool, str or None
            For ``sample_weight`` or ``exposure``: True to receive it, False to go
            without, or the alias under which it is passed.

        Returns
        -------
        LPDScorer
            The new scorer.
        """
        return replace(self, **requests)

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that scikit-learn should route to this scorer.

        Returns
        -------
        MetadataRequest
            The requests of its ``score`` method.
        """
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self.sample_weight)
        request.score.add_request(param="exposure", alias=self.exposure)
        return request

    def _accept_sample_weight(self) -> bool:
        # With routing off, searches ask each scorer this before they pass weights on.
        return True

    def __repr__(self) -> str:
        return "lpd_scorer"


lpd_scorer = LPDScorer()


@paired
def ndcg_scorer(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    n: int = 10,
    threshold: float | None = None,
) -> float:
    """Score a recommender's lists by their normalised discounted cumulative gain.

    Each row with a relevant held-out cell gets the list that ``recommend`` gives. A
    relevant column at place k gains ``1 / log2(k + 1)``, and the sum is divided by that
    of the best possible list. Pass it as ``scoring``, and use ``functools.partial`` for
    another ``n`` or ``threshold``.

    Parameters
    ----------
    estimator : estimator
        A fitted ``VBMatrixCompletion``, or a Pipeline or search that holds one.
    X : array-like of shape (n_cells, 2)
        Row and column ids of held-out cells.
    y : array-like of shape (n_cells,)
        Their values.
    n : int, default=10
        Length of the lists.
    threshold : float, default=None
        The least value of a relevant cell. By default it is the mean of ``y``, so all
        cells are relevant if the values are equal, as clicks are.

    Returns
    -------
    float
        The mean over those rows, from 0 to 1. Higher is better.

    Examples
    --------
    >>> from sk_tempered import VBMatrixCompletion
    >>> from sk_tempered.metrics import ndcg_scorer
    >>> clicks = [["ann", "tea"], ["bob", "tea"], ["bob", "jam"]]
    >>> model = VBMatrixCompletion().fit(clicks, [1, 1, 1])
    >>> ndcg_scorer(model, [["ann", "jam"]], [1])
    1.0
    """
    check_count("n", n)
    model, X = final_model(estimator, X)
    if not hasattr(model, "recommend"):
        raise TypeError(
            f"ndcg_scorer scores lists, and {type(model).__name__} makes none."
        )
    refuse_dask("ndcg_scorer", X, y)
    table, values = read_table(X), read_numbers(y)
    if table.header.width != 2:
        raise ValueError("X must have two columns, the row id and the column id.")
    check_same_length(table.n_rows, len(values))
    read_features(model, table, reset=False)
    least = min(values.mean(), values.max()) if threshold is None else threshold
    rows, columns = (table.column(j).ids("X")[values >= least].tolist() for j in (0, 1))
    relevant: dict[Any, set[Any]] = {}
    for row, column in zip(rows, columns, strict=True):
        relevant.setdefault(row, set()).add(column)
    if not relevant:
        raise ValueError(f"No cell is relevant: all of y is below threshold={least}.")
    lists = model.recommend(list(relevant), n)[0].tolist()
    hits = [
        [column in wanted for column in listed]
        for wanted, listed in zip(relevant.values(), lists, strict=True)
    ]
    discounts = 1 / np.log2(np.arange(2, n + 2))
    best = discounts.cumsum()[[min(len(wanted), n) - 1 for wanted in relevant.values()]]
    return float(np.mean(np.array(hits) @ discounts / best))


def _log_densities(
    model: Any, X: MatrixLike, y: ArrayLike, extra: dict[str, Any]
) -> Array:
    name = type(model).__name__
    if hasattr(model, "log_predictive_density"):
        return model.log_predictive_density(X, y, **extra)
    if isinstance(model, TransformedTargetRegressor):
        refuse_dask(model, X, y)
        target, log_slope = _transformed(model, read_numbers(y))
        inner = final_model(model.regressor_, X)
        return _log_densities(*inner, target, extra) + log_slope
    refuse_dask(model, X, y)
    if extra:
        raise TypeError(f"lpd_scorer was given an exposure, which {name} can't use.")
    if hasattr(model, "predict_proba"):
        floored = np.maximum(model.predict_proba(X), np.exp(LOG_PROBABILITY_FLOOR))
        return log_probability_of(y, np.log(floored), np.asarray(model.classes_))
    if not _takes_return_std(model):
        raise TypeError(
            "lpd_scorer needs a predictive distribution, but "
            f"{name} has neither predict_proba nor predict(X, return_std=True)."
        )
    mean, std, target = map(column_or_1d, [*model.predict(X, return_std=True), y])
    check_same_length(len(mean), len(target))
    if not (std > 0).all():
        raise ValueError(f"{name} predicted a standard deviation that is not positive.")
    return norm.logpdf(read_numbers(target), mean, std)


def _transformed(model: TransformedTargetRegressor, y: Array) -> tuple[Array, Array]:
    """Return the transformed targets, and the logarithm of the transform's slope."""
    check_is_fitted(model)

    def transform(values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ravel(model.transformer_.transform(values[:, None]))

    target = transform(y)
    if not (is_finite := np.isfinite(target)).all():
        raise ValueError(f"y's transform isn't finite at {y[~is_finite][0]:g}.")
    # A step is small beside the value, for a logarithm, and beside y's spread.
    size = np.where(y == 0, np.median(abs(y)) or abs(y).max() or 1.0, abs(y))
    step = np.maximum(1e-6 * np.minimum(size, np.ptp(y) or np.inf), 1e-12 * size)
    is_lost = abs(transform(y + step) - target) < 1e-12 * abs(target)  # to rounding
    step = np.where(is_lost, np.maximum(step, 1e-6 * np.ptp(y)), step)
    slopes = [(transform(y + h) - target) / ((y + h) - y) for h in (step, -step)]
    # At the edge of the transform's range, only one side has a slope.
    sides = np.ma.masked_equal(np.ma.masked_invalid(slopes), 0.0)
    slope = sides.mean(axis=0).filled(0.0)
    if not (is_monotone := slope * np.sign(np.sign(slope).sum()) > 0).all():
        raise ValueError(
            f"y's transform is flat, or turns back, at {y[~is_monotone][0]:g}, "
            "so y has no density there."
        )
    return target, np.log(abs(slope))


def _takes_return_std(model: Any) -> bool:
    return (
        hasattr(model, "predict")
        and "return_std" in inspect.signature(model.predict).parameters
    )
