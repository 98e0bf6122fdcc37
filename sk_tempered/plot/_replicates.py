"""Targets drawn from a linear model's posterior predictive distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._linear import LinearModel
from sk_tempered._typing import Array, MatrixLike
from sk_tempered.glm._estimators.model import GaussianModel

_MAX_LOG_MEAN = 40.0  # NumPy draws no larger counts


def replicate(
    model: Any,
    X: MatrixLike,
    exposure: ArrayLike | None,
    n: int,
    rng: np.random.Generator,
) -> Array:
    """Return (n, rows) targets, or positions in ``classes_``, each n from one draw."""
    if not hasattr(model, "log_predictive_density"):
        raise TypeError(f"{type(model).__name__} has no likelihood to simulate from.")
    if hasattr(model, "classifier_") and hasattr(model, "regressor_"):
        is_nonzero = replicate(model.classifier_, X, exposure, n, rng)
        return is_nonzero * replicate(model.regressor_, X, exposure, n, rng)
    if not isinstance(model, LinearModel):
        raise TypeError(f"{type(model).__name__} has no subjects, and isn't linear.")
    if not isinstance(model, GaussianModel):
        return _of_chains(model, X, exposure, n, rng)
    fit, predictor = model._state, model.sample_joint(n, X, rng).predictor
    given = model._log_exposure(exposure, lambda: predictor.shape[-1])
    predictor = np.minimum(predictor, fit.ceiling) + model._design(X).offset
    if fit.likelihood.has_log_link:
        predictor = np.minimum(predictor, _MAX_LOG_MEAN)
    predictor += 0.0 if given is None else given
    if not hasattr(model, "classes_"):
        return fit.predictive.sample(predictor, rng)  # type: ignore[union-attr]
    left = rng.random((n, predictor.shape[-1]))
    drawn = np.zeros(left.shape, np.intp)
    for k in range(len(model.classes_) - 1):
        left -= np.exp(fit.likelihood.log_density(np.full(left.shape[1], k), predictor))
        drawn += left > 0
    return drawn


def _of_chains(
    model: Any, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
) -> Array:
    """Draw two classes from a sampled posterior."""
    if exposure is not None:
        raise ValueError(f"{type(model).__name__} has no log link, so no exposure.")
    draws, design = rng.choice(model.posterior_._pooled, n), model._design(X)
    first = int(model.posterior_.has_intercept)
    logits = design.X @ draws[:, first:].T + draws[:, :first].sum(axis=1)
    return (rng.logistic(logits.T) > 0).astype(np.intp)
