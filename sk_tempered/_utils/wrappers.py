"""Finding the model inside Pipelines, searches, selectors and frozen estimators."""

from contextlib import suppress
from typing import Any

from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from sk_tempered._typing import MatrixLike


def unwrap(estimator: Any) -> tuple[list[Any], Any]:
    """Return the transformers that come before the innermost model, and that model."""
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if isinstance(estimator, RFE) and hasattr(estimator, "estimator_"):
        later, model = unwrap(estimator.estimator_)
        return [estimator, *later], model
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


def feature_names(estimator: Any) -> list[str]:
    """Name the columns that the innermost model sees, as far as the steps can tell."""
    transformers, model = unwrap(estimator)
    names = getattr(model, "feature_names_in_", None)
    if names is None and transformers:
        # A step may have no names to give, or none that the next step knows.
        with suppress(AttributeError, ValueError):
            names = make_pipeline(*transformers).get_feature_names_out()
    if names is None or len(set(names)) != model.n_features_in_:
        return [f"x{j}" for j in range(model.n_features_in_)]
    return [str(name) for name in names]


def path_to_alpha(estimator: Any) -> str:
    """Return the name under which ``set_params`` reaches the last step's alpha."""
    if not isinstance(estimator, Pipeline):
        return "alpha"
    name, last = estimator.steps[-1]
    return f"{name}__{path_to_alpha(last)}"
