"""scikit-learn estimators with Bayesian answers at the speed of point estimates."""

from sk_tempered._version import __version__
from sk_tempered.metrics import lpd_scorer

__all__ = [
    "__version__",
    "lpd_scorer",
]
