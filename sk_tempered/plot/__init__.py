"""Plots in the style of scikit-learn's Display classes. They need matplotlib."""

from sk_tempered.plot._completion import (
    ComponentStrengthDisplay,
    IntervalCalibrationDisplay,
)
from sk_tempered.plot._glm import AlphaCurveDisplay, CoefficientDisplay, ELBODisplay
from sk_tempered.plot._saem import RelevanceDisplay, TraceDisplay

__all__ = [
    "AlphaCurveDisplay",
    "CoefficientDisplay",
    "ComponentStrengthDisplay",
    "ELBODisplay",
    "IntervalCalibrationDisplay",
    "RelevanceDisplay",
    "TraceDisplay",
]
