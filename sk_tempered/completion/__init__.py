"""Bayesian low-rank models, for recommending and for imputing."""

from sk_tempered.completion._estimator import VBMatrixCompletion
from sk_tempered.completion._imputer import VBMatrixImputer
from sk_tempered.completion._observations import matrix_to_observations

__all__ = ["VBMatrixCompletion", "VBMatrixImputer", "matrix_to_observations"]
