"""What the rows contribute to the bound. These functions run on Dask's workers too."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._gaussian.families import Family
from sk_tempered.glm._likelihoods.base import Likelihood


@record("glm.sums")
@dataclass(frozen=True)
class Sums:
    """The tempered expected log-likelihood, with its derivatives."""

    value: float
    gradient: Array  # by the mean
    curvature: Any  # in the family's form, or 0 if it was not asked for
    trace: float  # of the curvature times q's covariance
    weight: float
    score: Array  # by the likelihood's hyperparameters
    information: Array

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class BlockSums:
    """Maps a block and its targets to their :class:`Sums` under one q.

    Without a ``family`` it leaves out the curvature, which is most of the work. It
    overflows in silence, and the caller checks the total.
    """

    likelihood: Likelihood
    alpha: float
    mean: Array
    covariance: PredictorCovariance
    family: Family | None
    is_rough: bool = False

    def __call__(self, block: Block, targets: Targets) -> Sums:
        with np.errstate(all="ignore"):
            return self._sums(block.roughly() if self.is_rough else block, targets)

    def _sums(self, block: Block, targets: Targets) -> Sums:
        y, weight = targets.y, self.alpha * targets.weight
        mean = block.times(self.mean) + targets.offset
        covariance = self.covariance.of_predictors(block)
        if self.family is not None:
            covariance = self.family.in_form(covariance)
        if not weight.all():  # a weightless row, however wild, must not overflow
            mean, covariance = mean * (weight > 0), covariance * (weight > 0)
        value, gradient, curvature = self.likelihood.expectations(y, mean, covariance)
        score, information = self.likelihood.parameter_terms(
            y, mean[0], covariance[0, 0]
        )
        curvature = weight * curvature
        return Sums(
            float(weight @ value),
            block.transposed_times(weight * gradient),
            0.0 if self.family is None else self.family.curvature(block, curvature),
            float(np.vdot(curvature, covariance)),
            float(weight.sum()),
            score @ weight,
            information @ weight,
        )
