"""The Rényi risk of a fitted model, when the truth is known."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from sk_tempered._typing import Array, MatrixLike, RandomStateLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import (
    check_count,
    check_fraction,
    check_positive,
    make_generator,
)
from sk_tempered._utils.wrappers import final_model
from sk_tempered.completion import VBMatrixCompletion
from sk_tempered.glm import TemperedVBLinearRegression, TemperedVBPoissonRegressor
from sk_tempered.theory._distributions import (
    LARGEST_EXPONENT,
    Bernoulli,
    Categorical,
    Distribution,
    Normal,
    Poisson,
    read_finite,
)
from sk_tempered.theory._divergences import log_affinity
from sk_tempered.theory._models import LOGISTIC_MODELS, read_rows

_NORMAL_MODELS = TemperedVBLinearRegression, VBMatrixCompletion
_MODELS = *LOGISTIC_MODELS, TemperedVBPoissonRegressor, *_NORMAL_MODELS

_DRAWS_AT_ONCE = 10


def renyi_risk(
    estimator: Any,
    X: MatrixLike,
    true_mean: ArrayLike,
    *,
    order: float | None = None,
    true_noise_variance: float | None = None,
    n_draws: int = 200,
    random_state: RandomStateLike = 0,
) -> float:
    """Return the Rényi divergence from a known truth, averaged over the posterior.

    This is the quantity that the risk bounds are about. Each posterior draw defines a
    joint distribution of a row of ``X``, taken at random, and its target. So the rows
    are averaged inside the divergence's logarithm, and the draws outside it.

    Parameters
    ----------
    estimator : estimator
        A fitted two-class logistic, linear or Poisson variational model, or a
        :class:`~sk_tempered.VBMatrixCompletion`, whose noise is taken as normal with
        its ``noise_variance_``. It may end a Pipeline or a search.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Rows that stand for the population, such as many fresh ones. For a matrix
        model, the ids of cells.
    true_mean : array-like of shape (n_samples,)
        The true mean of each row's target: the probability of ``classes_[1]``, the
        value without noise, or the count at unit exposure. The model need not be able
        to express it.
    order : float or None, default=None
        Order of the divergence, inside (0, 1). None takes the ``alpha`` of the fit, as
        the bounds do.
    true_noise_variance : float or None, default=None
        For a linear or matrix model. None takes the model's own ``noise_variance_``,
        so that only the means are compared.
    n_draws : int, default=200
        Number of posterior draws. The relative error is about
        ``sqrt(2 / (n_draws * n_parameters))``.
    random_state : int, RandomState, Generator or None, default=0
        Source of the draws.

    Returns
    -------
    float
        In nats per row.

    Examples
    --------
    >>> from sk_tempered import TemperedVBLogisticRegression
    >>> from sk_tempered.datasets import make_sparse_logistic
    >>> from sk_tempered.theory import renyi_risk
    >>> X, y, truth = make_sparse_logistic(1000, 5, random_state=0)
    >>> model = TemperedVBLogisticRegression(alpha=0.5).fit(X, y)
    >>> X_new, _ = truth.sample(1000, random_state=1)
    >>> 0.001 < renyi_risk(model, X_new, truth.mean(X_new)) < 0.01
    True
    """
    refuse_dask("renyi_risk", X, true_mean)
    check_count("n_draws", n_draws)
    model, X = _checked_model(estimator, X)
    order = _checked_order(model, order)
    means = read_finite("true_mean", true_mean)
    truth = _true_distribution(model, means, true_noise_variance)
    total, rng = 0.0, make_generator(random_state)
    for predictor in _sample_predictors(model, X, n_draws, rng):
        if means.shape != predictor.shape:
            raise ValueError(
                f"true_mean must have shape {predictor.shape}, one value per row; "
                f"got {means.shape}."
            )
        total += _log_mean_exp(
            log_affinity(_distribution(model, predictor), truth, order)
        )
    return max(total / n_draws / (order - 1.0), 0.0)


def _checked_model(estimator: Any, X: MatrixLike) -> tuple[Any, MatrixLike]:
    check_is_fitted(estimator)
    model, X = final_model(estimator, X)
    if not isinstance(model, _MODELS):
        raise TypeError(
            "renyi_risk needs a variational logistic, linear, Poisson or matrix "
            f"completion model; got {type(model).__name__}."
        )
    if not isinstance(model, VBMatrixCompletion):
        return model, read_rows("renyi_risk", model, X)
    if hasattr(model, "levels_"):
        raise ValueError(
            "renyi_risk compares normal distributions, which "
            'likelihood="ordinal" does not give.'
        )
    return model, X


def _sample_predictors(
    model: Any, X: MatrixLike, n_draws: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the rows' linear predictors, or the cells, under each posterior draw."""
    if isinstance(model, VBMatrixCompletion):
        for batch in spans(n_draws, _DRAWS_AT_ONCE):
            yield from model.sample_means(X, batch.stop - batch.start, rng)
        return
    for parameters in model.posterior_.sample(n_draws, rng):
        intercept, coef = np.split(parameters, [int(model.posterior_.has_intercept)])
        yield X @ coef + intercept.sum()


def _checked_order(model: Any, order: float | None) -> float:
    name = "order"
    if order is None:
        name = "Unless an order is given, the estimator's alpha"
        order = model.alpha_ if hasattr(model, "alpha_") else model.alpha
    check_fraction(name, order)
    return float(order)


def _true_distribution(
    model: Any, means: Array, noise_variance: float | None
) -> Distribution:
    if isinstance(model, _NORMAL_MODELS):
        check_positive("true_noise_variance", noise_variance, also=[None])
        return Normal(means, noise_variance or model.noise_variance_)
    if noise_variance is not None:
        raise ValueError(f"{type(model).__name__} has no true_noise_variance to set.")
    if isinstance(model, TemperedVBPoissonRegressor):
        return Poisson(means)
    return Categorical(Bernoulli(means).probabilities)


def _distribution(model: Any, predictor: Array) -> Distribution:
    if isinstance(model, _NORMAL_MODELS):
        return Normal(predictor, model.noise_variance_)
    if isinstance(model, TemperedVBPoissonRegressor):
        return Poisson(np.exp(np.minimum(predictor, LARGEST_EXPONENT)))
    # One minus a probability would lose the rarer class's tail.
    return Categorical(expit([-predictor, predictor]).T)


def _log_mean_exp(values: Array) -> float:
    """Keep the relative accuracy near zero, which ``logsumexp`` would round away."""
    top = float(values.max())
    return top + float(np.log1p(np.expm1(values - top).mean()))
