"""Gaussian variational Bayes for generalised linear models."""

from sk_tempered.glm._engines.sparse.effects import RandomEffects
from sk_tempered.glm._estimators.counts import (
    TemperedVBNegativeBinomialRegressor,
    TemperedVBPoissonRegressor,
)
from sk_tempered.glm._estimators.gamma import TemperedVBGammaRegressor
from sk_tempered.glm._estimators.gibbs import GibbsVBClassifier
from sk_tempered.glm._estimators.hurdle import HurdleRegressor
from sk_tempered.glm._estimators.linear import TemperedVBLinearRegression
from sk_tempered.glm._estimators.logistic import TemperedVBLogisticRegression
from sk_tempered.glm._estimators.logistic_cv import TemperedVBLogisticRegressionCV
from sk_tempered.glm._estimators.ordinal import TemperedVBOrdinalRegression
from sk_tempered.glm._estimators.stochastic_vb import StochasticVBResult, stochastic_vb
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.average import Averages as Averages
from sk_tempered.glm._inference.average import average_effect

__all__ = [
    "GaussianPosterior",
    "GibbsVBClassifier",
    "HurdleRegressor",
    "RandomEffects",
    "StochasticVBResult",
    "TemperedVBGammaRegressor",
    "TemperedVBLinearRegression",
    "TemperedVBLogisticRegression",
    "TemperedVBLogisticRegressionCV",
    "TemperedVBNegativeBinomialRegressor",
    "TemperedVBOrdinalRegression",
    "TemperedVBPoissonRegressor",
    "average_effect",
    "stochastic_vb",
]
