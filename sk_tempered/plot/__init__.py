"""Plots in the style of scikit-learn's Display classes. They need matplotlib."""

from sk_tempered.plot._alpha_curve import AlphaCurveDisplay
from sk_tempered.plot._calibration import IntervalCalibrationDisplay
from sk_tempered.plot._caterpillar import CaterpillarDisplay
from sk_tempered.plot._coefficients import CoefficientDisplay
from sk_tempered.plot._components import ComponentStrengthDisplay
from sk_tempered.plot._effect import EffectDisplay
from sk_tempered.plot._elbo import ELBODisplay
from sk_tempered.plot._imputation import ImputationDisplay
from sk_tempered.plot._individual_fits import IndividualFitDisplay
from sk_tempered.plot._predictive_check import PredictiveCheckDisplay
from sk_tempered.plot._relevance import RelevanceDisplay
from sk_tempered.plot._trace import TraceDisplay

__all__ = [
    "AlphaCurveDisplay",
    "CaterpillarDisplay",
    "CoefficientDisplay",
    "ComponentStrengthDisplay",
    "ELBODisplay",
    "EffectDisplay",
    "ImputationDisplay",
    "IndividualFitDisplay",
    "IntervalCalibrationDisplay",
    "PredictiveCheckDisplay",
    "RelevanceDisplay",
    "TraceDisplay",
]
