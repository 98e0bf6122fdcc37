"""What voids a certificate: dependent rows, or rows that reach its prior or columns."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from sk_tempered._utils.warnings import warn
from sk_tempered._utils.wrappers import path_to_alpha, unwrap


def warn_if_clustered(model: Any) -> None:
    """Catch a fit that was told that its rows depend on each other."""
    if n_clusters := model.n_clusters_:
        warn(
            f"The model was fitted on {n_clusters} clusters of rows. If X has several "
            "rows of one cluster, the certificate is void: pass one row from each."
        )


def warn_if_centred(X: Any) -> None:
    """Catch the commonest leak: independent rows don't average to zero so exactly."""
    if not isinstance(X, np.ndarray):
        return
    means, sizes = X.mean(axis=0, dtype=np.float64), X.max(axis=0)
    if sizes.any() and (abs(means) <= 1e-7 * sizes).all():
        warn(
            "Every column of X has a mean of zero. If a scaler was fitted on these "
            "rows, the certificate is void: fit the scaler on other rows."
        )


def count_priors(estimator: Any) -> int:
    """Count the priors that the rows chose among, or raise if that has no limit."""
    if isinstance(estimator, FrozenEstimator):
        return count_priors(estimator.estimator)
    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps[:-1]:
            _check_fixed_in_advance(name, step)
        return count_priors(estimator.steps[-1][1])
    if unwrap(estimator)[1] is estimator:
        return 1
    if not hasattr(estimator, "best_estimator_"):  # a selector, such as RFE
        raise ValueError(
            f"{type(estimator).__name__} chose the columns by the same rows, which "
            "voids the certificate. Choose them on other rows."
        )
    if not isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        raise ValueError(
            f"{type(estimator).__name__} may choose its candidates by the rows. Use "
            "GridSearchCV or RandomizedSearchCV, whose candidates can be paid for."
        )
    candidates, best = estimator.cv_results_["params"], estimator.best_estimator_
    is_free = all(key == path_to_alpha(best) for keys in candidates for key in keys)
    return (1 if is_free else len(candidates)) * count_priors(best)


def _check_fixed_in_advance(name: str, step: Any) -> None:
    if step is None or isinstance(step, str | FrozenEstimator):
        return
    if isinstance(step, Pipeline):
        for inner in step.steps:
            _check_fixed_in_advance(*inner)
    elif not hasattr(step, "__sklearn_tags__") or get_tags(step).requires_fit:
        raise ValueError(
            f"The Pipeline's step {name!r} was fitted on the same rows as the "
            "classifier, which voids the certificate. Fit it on other rows, and wrap "
            "it in sklearn.frozen.FrozenEstimator."
        )
