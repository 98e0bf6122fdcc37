"""Finding the model inside Pipelines, searches and frozen estimators."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sk_tempered._typing import MatrixLike


def unwrap(estimator: Any) -> tuple[list[Any], Any]:
    """Return the transformers that come before the innermost model, and that model."""
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if not isinstance(estimator, Pipeline):
        return [], estimator
    *earlier, last = (step for _, step in estimator.steps)
    later, model = unwrap(last)
    # None, "passthrough" and resamplers leave new rows as they are.
    return [step for step in earlier if hasattr(step, "transform")] + later, model


def final_model(estimator: Any, X: MatrixLike) -> tuple[Any, MatrixLike]:
    """Return the innermost model, and ``X`` as it sees it."""
    transformers, model = unwrap(estimator)
    for transformer in transformers:
        X = transformer.transform(X)
    return model, X


def path_to_alpha(estimator: Any) -> str:
    """Return the name under which ``set_params`` reaches the last step's alpha."""
    if not isinstance(estimator, Pipeline):
        return "alpha"
    name, last = estimator.steps[-1]
    return f"{name}__{path_to_alpha(last)}"
