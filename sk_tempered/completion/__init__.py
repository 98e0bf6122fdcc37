"""Bayesian low-rank models of ratings, for predicting and recommending."""

from sk_tempered.completion._data.observations import matrix_to_observations
from sk_tempered.completion._recommender.estimator import VBMatrixCompletion

__all__ = ["VBMatrixCompletion", "matrix_to_observations"]
