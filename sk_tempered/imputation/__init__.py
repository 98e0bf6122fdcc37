"""The estimator that fills the holes of a table, and the pooling of its draws."""

from sk_tempered.imputation._estimator import VBMatrixImputer
from sk_tempered.imputation._pooling import pool

__all__ = ["VBMatrixImputer", "pool"]
