"""Gaussian variational Bayes for generalised linear models."""

from sk_tempered.glm._gibbs import GibbsVBClassifier
from sk_tempered.glm._linear import TemperedVBLinearRegression
from sk_tempered.glm._logistic import TemperedVBLogisticRegression
from sk_tempered.glm._logistic_cv import TemperedVBLogisticRegressionCV
from sk_tempered.glm._poisson import TemperedVBPoissonRegressor
from sk_tempered.glm._posterior import GaussianPosterior
from sk_tempered.glm._stochastic_vb import stochastic_vb

__all__ = [
    "GaussianPosterior",
    "GibbsVBClassifier",
    "TemperedVBLinearRegression",
    "TemperedVBLogisticRegression",
    "TemperedVBLogisticRegressionCV",
    "TemperedVBPoissonRegressor",
    "stochastic_vb",
]
