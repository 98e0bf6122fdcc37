"""scikit-learn's cross-validated lasso classifier, the peer of ARD."""

import inspect

from sklearn.linear_model import LogisticRegressionCV


def l1_logistic_cv(solver: str = "saga") -> LogisticRegressionCV:
    """Return it with the default grid, folds and max_iter, choosing C by log loss."""
    # scikit-learn 1.8 replaced `penalty`, and added `use_legacy_attributes` then.
    if "use_legacy_attributes" in inspect.signature(LogisticRegressionCV).parameters:
        lasso = {"l1_ratios": (1,), "use_legacy_attributes": False}
    else:
        lasso = {"penalty": "l1"}
    return LogisticRegressionCV(
        solver=solver, scoring="neg_log_loss", random_state=0, **lasso
    )
