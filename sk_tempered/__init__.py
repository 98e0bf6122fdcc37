"""scikit-learn estimators with Bayesian answers at the speed of point estimates."""

import sys as _sys

from sk_tempered import _storage, completion, glm, saem
from sk_tempered._arviz import to_arviz
from sk_tempered._storage import new_object as new_object
from sk_tempered._version import __version__
from sk_tempered.completion import VBMatrixCompletion, matrix_to_observations
from sk_tempered.glm import (
    GibbsVBClassifier,
    HurdleRegressor,
    TemperedVBGammaRegressor,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
    TemperedVBNegativeBinomialRegressor,
    TemperedVBOrdinalRegression,
    TemperedVBPoissonRegressor,
    average_effect,
    stochastic_vb,
)
from sk_tempered.imputation import VBMatrixImputer, pool
from sk_tempered.metrics import lpd_scorer
from sk_tempered.saem import (
    ARDLogisticSAEM,
    LangevinLogisticRegression,
    NonlinearMixedSAEM,
)

__all__ = [
    "ARDLogisticSAEM",
    "GibbsVBClassifier",
    "HurdleRegressor",
    "LangevinLogisticRegression",
    "NonlinearMixedSAEM",
    "TemperedVBGammaRegressor",
    "TemperedVBLinearRegression",
    "TemperedVBLogisticRegression",
    "TemperedVBLogisticRegressionCV",
    "TemperedVBNegativeBinomialRegressor",
    "TemperedVBOrdinalRegression",
    "TemperedVBPoissonRegressor",
    "VBMatrixCompletion",
    "VBMatrixImputer",
    "__version__",
    "average_effect",
    "lpd_scorer",
    "matrix_to_observations",
    "pool",
    "stochastic_vb",
    "to_arviz",
]

for _package in completion, glm, saem, _sys.modules[__name__]:
    _storage.publish(_package)
_storage.migration.install()
