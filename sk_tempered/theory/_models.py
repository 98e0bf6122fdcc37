"""Fitted linear models, as their public names and attributes show them."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from sk_tempered._table.inputs import check_numeric_columns
from sk_tempered._typing import MatrixLike
from sk_tempered.glm import TemperedVBLogisticRegression, TemperedVBLogisticRegressionCV

LOGISTIC_MODELS = TemperedVBLogisticRegression, TemperedVBLogisticRegressionCV


def read_rows(caller: str, model: Any, X: MatrixLike) -> Any:
    """Return the columns of ``coef_``, if the model takes rows as independent."""
    if len(classes := getattr(model, "classes_", [0, 1])) != 2:
        raise ValueError(f"{caller} needs two classes; got {len(classes)}.")
    if getattr(model, "random_effects_", None):
        raise ValueError(
            f"{caller} needs independent rows, and random_effects says that the rows "
            "of a group depend on each other. Score the model on held-out groups."
        )
    check_numeric_columns(X)
    X = validate_data(model, X, reset=False, accept_sparse="csr")
    if (exposure := getattr(model, "exposure_column", None)) is None:
        return X
    if isinstance(exposure, str):
        exposure = model.feature_names_in_.tolist().index(exposure)
    return X[:, np.delete(np.arange(X.shape[1]), exposure)]
