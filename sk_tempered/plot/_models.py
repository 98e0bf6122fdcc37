"""The model that a display is asked to draw."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from sk_tempered._utils.wrappers import unwrap


def fitted_model(estimator: Any, attribute: str, complaint: str) -> Any:
    """Return the model inside Pipelines and searches, if it has ``attribute``."""
    _, model = unwrap(estimator)
    check_is_fitted(model)
    if not hasattr(model, attribute):
        raise TypeError(f"{type(model).__name__} {complaint}")
    return model
