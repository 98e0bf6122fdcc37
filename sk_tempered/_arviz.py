"""A fitted linear model as draws and log-likelihoods, in ArviZ's layout."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sk_tempered._linear import LinearModel, joint_draws, terms_of
from sk_tempered._table import read_table
from sk_tempered._table.inputs import (
    check_same_length,
    check_sample_weight,
    read_numbers,
)
from sk_tempered._table.labels import known_indices, read_labels, weigh_classes
from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import check_count, check_memory, make_generator
from sk_tempered._utils.warnings import warn
from sk_tempered._utils.wrappers import feature_names, final_model, unwrap
from sk_tempered.glm import HurdleRegressor
from sk_tempered.saem import SampledPosterior

_N_CHAINS = 4  # of independent draws: with fewer than two, ArviZ has no R-hat
_BLOCK_ENTRIES = 2**20


def to_arviz(
    estimator: Any,
    X: MatrixLike = None,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    exposure: ArrayLike | None = None,
    n_draws: int = 1000,
    random_state: RandomStateLike = None,
) -> Any:
    """Export a fitted linear model for ``arviz.summary``, ``loo`` and ``compare``.

    Parameters
    ----------
    estimator : estimator
        A fitted linear model of this library, or a Pipeline or search that ends in one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
        The rows that ``fit`` was given. Without them, only the posterior is exported.
    y : array-like of shape (n_samples,), default=None
        Their targets.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights that ``fit`` was given. Whole numbers repeat their rows.
    exposure : float or array-like of shape (n_samples,), default=None
        The exposure that ``fit`` was given.
    n_draws : int, default=1000
        Draws in each of four chains. A sampled posterior keeps its own draws.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws.

    Returns
    -------
    xarray.DataTree, or arviz.InferenceData before ArviZ 1
        ``posterior`` holds ``intercept``, ``coef`` and any random effects. Those of a
        softmax model are departures from the mean over the classes. Ordered classes
        have ``cutpoints``, and a hurdle's names begin with its parts'. Given X and y,
        there are also ``log_likelihood``, ``observed_data`` and ``constant_data``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sk_tempered import TemperedVBLinearRegression, to_arviz
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> data = to_arviz(TemperedVBLinearRegression().fit(X, y), X, y)
    >>> data.posterior["coef"].sel(feature="bmi").shape
    (4, 1000)
    """
    try:
        import arviz
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'to_arviz needs ArviZ: pip install "sk-tempered[arviz]".'
        ) from error

    check_count("n_draws", n_draws)
    refuse_dask("to_arviz", X, y, sample_weight, exposure)
    model, columns = _linear_model(estimator), feature_names(estimator)
    if any(given is not None for given in (X, y, sample_weight, exposure)):
        if X is None or y is None:
            raise ValueError("to_arviz needs both X and y for the log-likelihood.")
        X = final_model(estimator, X)[1]

    shape = _N_CHAINS, n_draws
    if isinstance(getattr(model, "posterior_", None), SampledPosterior):
        shape = model.posterior_.draws.shape[:2]
    export = _of_hurdle if isinstance(model, HurdleRegressor) else _of_model
    draws, observations, factors = export(
        model,
        columns,
        X,
        y,
        sample_weight,
        exposure,
        math.prod(shape),
        make_generator(random_state),
    )
    groups = {"posterior": draws.variables}
    if observations:
        groups["log_likelihood"] = {"y": factors}
    groups = {
        group: {k: v.reshape(*shape, *v.shape[1:]) for k, v in variables.items()}
        for group, variables in groups.items()
    }
    if observations:
        groups["observed_data"] = {"y": observations.y}
        groups["constant_data"] = {"row": observations.rows}
    dims = draws.dims | {"y": ["observation"], "row": ["observation"]}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=draws.coords, dims=dims)
    return arviz.from_dict(groups, coords=draws.coords, dims=dims)


def _linear_model(estimator: Any) -> Any:
    check_is_fitted(estimator)
    model = unwrap(estimator)[1]
    if not isinstance(model, LinearModel | HurdleRegressor):
        raise TypeError(
            "to_arviz needs one of this library's linear models; "
            f"got {type(model).__name__}."
        )
    return model


class _Observations(NamedTuple):
    """What ArviZ leaves out, one at a time: the rows, and their repeats."""

    rows: Array  # positions in X
    y: Array
    power: Array  # to which the fit raised each likelihood


def _observe(
    model: Any, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> _Observations:
    if not hasattr(model, "log_predictive_density"):
        raise TypeError(
            f"{type(model).__name__} has a loss and no likelihood, so loo and compare "
            "don't apply to it. Call to_arviz without X and y for its posterior."
        )
    values = read_labels(y) if is_classifier(model) else read_numbers(y)
    check_same_length(read_table(X).n_rows, len(values))
    counts = weights = check_sample_weight(sample_weight, len(values))
    if is_classifier(model):
        codes = known_indices(model.classes_, values)
        weights = weigh_classes(codes, counts, model.class_weight, model.classes_, True)
    alpha = model.alpha_ if hasattr(model, "alpha_") else model.alpha
    power = alpha * weights / np.maximum(counts, 1.0)
    rows = _written_out(counts)
    return _Observations(rows, values[rows], power[rows])


def _written_out(counts: Array) -> Array:
    """Return each row's position, as many times as its weight counts it."""
    if (counts % 1).any():
        warn(
            "sample_weight is not all whole numbers, so each row is exported once. Its "
            "leave-one-out density allows for the weights, but ArviZ's totals add "
            "those densities up unweighted."
        )
        return np.flatnonzero(counts)
    check_memory(
        f"The {counts.sum():,.0f} rows that sample_weight counts",
        40.0 * counts.sum(),
        "Use the model's loo_lpd_, and export without X and y.",
    )
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


@dataclass
class _Variables:
    """Joint draws, along the first axis of every array."""

    variables: dict[str, Array] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Any, columns: list[str], joint: Bunch) -> Self:
        """Name the draws, given the names of the columns that the model sees."""
        self, terms, parameters, by_class = cls(), terms_of(model), joint.parameters, {}
        if parameters.ndim == 3:  # a shift of all the classes changes no probability
            parameters = parameters - parameters.mean(axis=1, keepdims=True)
            by_class = {"class": model.classes_}
        if "cutpoints" in joint:
            names = [f"{a} | {b}" for a, b in pairwise(model.classes_.tolist())]
            self.add("cutpoints", joint.cutpoints, {"boundary": names})
        elif model.posterior_.has_intercept:
            self.add("intercept", parameters[..., 0], by_class)
        if names := [name for term in terms.fixed for name in term.names(columns)]:
            coef = parameters[..., -len(names) :]
            self.add("coef", coef, by_class | {"feature": names})
        for name, values in joint.spreads.items():
            self.add(name, values, {})
        for grouping in terms.groupings:
            name, levels = (
                ":".join(columns[j] for j in grouping.columns),
                grouping.levels,
            )
            labels = (
                list(map(_level_name, levels)) if levels.dtype == object else levels
            )
            axes = {f"{name}_level": labels, f"{name}_term": grouping.effect_names}
            self.add(f"{name}_effect", joint.random_effects[grouping.key], axes)
        return self

    def add(self, name: str, values: Array, axes: dict[str, Any]) -> None:
        """Add a variable, with the labels along each of its other axes."""
        name = name.replace("/", "_")  # in a DataTree, a slash makes a path
        axes = {axis.replace("/", "_"): labels for axis, labels in axes.items()}
        self.variables[name], self.dims[name] = values, list(axes)
        self.coords |= axes


def _of_model(
    model: Any,
    columns: list[str],
    X: MatrixLike,
    y: Any,
    sample_weight: Any,
    exposure: Any,
    n: int,
    random_state: Any,
) -> tuple[_Variables, Any, Any]:
    """Return n draws and, given y, the observations with their :func:`_log_factors`."""
    seen = None if y is None else _observe(model, X, y, sample_weight)
    width = model.posterior_.mean.size + (len(seen.rows) if seen else 0)
    check_memory(f"{n} draws of {width} values", 16.0 * n * width, "Lower n_draws.")
    joint = joint_draws(model, n, X, y, exposure, random_state)
    return (
        _Variables.of(model, columns, joint),
        seen,
        seen and _log_factors(joint, seen),
    )


def _of_hurdle(
    model: Any, columns: list[str], X: MatrixLike, y: Any, *rest: Any
) -> tuple[_Variables, Any, Any]:
    """Do that for two independent parts, of which the second has no zeros."""
    draws = _Variables()
    is_nonzero = sizes = None
    if y is not None:
        is_nonzero = (y := read_numbers(y)) != 0
        sizes = np.where(is_nonzero, y, 1.0)
    first, seen, factors = _of_model(model.classifier_, columns, X, is_nonzero, *rest)
    second, _, of_sizes = _of_model(model.regressor_, columns, X, sizes, *rest)
    for prefix, part in ("nonzero_", first), ("size_", second):
        for name, values in part.variables.items():
            axes = {prefix + axis: part.coords[axis] for axis in part.dims[name]}
            draws.add(prefix + name, values, axes)
    if seen is None:
        return draws, None, None
    return (
        draws,
        seen._replace(y=y[seen.rows]),
        factors + np.where(seen.y, of_sizes, 0.0),
    )


def _level_name(level: Any) -> str:
    return ":".join(map(str, level)) if isinstance(level, tuple) else str(level)


def _log_factors(joint: Bunch, seen: _Observations) -> Array:
    """Return the (draws, observations) values from which ``loo`` is right.

    A likelihood L enters the posterior as L**b, so its density with the row left out
    is E[L**(1 - b)] / E[L**-b]. From values f, ``loo`` estimates 1 / E[exp(-f)]. Hence
    f = b log L + log E[L**(1 - b)], which is log L where b is 1.
    """
    n = len(joint.parameters)
    factors = np.empty((n, len(seen.rows)))
    for block in spans(
        len(seen.rows), 1 + _BLOCK_ENTRIES // joint.parameters[..., 0].size
    ):
        values = joint.log_likelihood(seen.rows[block])
        factors[:, block] = seen.power[block] * values
        if (seen.power[block] != 1).any():
            rest = values - factors[:, block]
            factors[:, block] += logsumexp(rest, axis=0) - np.log(n)
    return factors
