"""scikit-learn's cross-validated lasso classifier, the peer of ARD."""

from typing import Any

import sklearn
from sklearn.linear_model import LogisticRegressionCV

_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
#: A solver that converges on unscaled columns. scikit-learn 1.10 retires liblinear.
COORDINATE_DESCENT = "liblinear" if _VERSION < (1, 10) else "newton-cd"


def l1_logistic_cv(solver: str = "saga") -> LogisticRegressionCV:
    """Return it with the default grid, folds and max_iter, choosing C by log loss."""
    lasso: dict[str, Any] = {"penalty": "l1"}
    if _VERSION >= (1, 8):
        lasso = {"l1_ratios": (1,)}
    if (1, 8) <= _VERSION < (1, 10):
        lasso["use_legacy_attributes"] = False
    return LogisticRegressionCV(
        solver=solver, scoring="neg_log_loss", random_state=0, **lasso
    )
