"""scikit-learn estimators with Bayesian answers at the speed of point estimates."""

from sk_tempered._version import __version__
from sk_tempered.metrics import lpd_scorer
from sk_tempered.saem import ARDLogisticSAEM, LangevinLogisticRegression

__all__ = [
    "ARDLogisticSAEM",
    "LangevinLogisticRegression",
    "__version__",
    "lpd_scorer",
]
