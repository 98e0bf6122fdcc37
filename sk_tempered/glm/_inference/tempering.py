"""The search behind ``alpha="auto"``, for a power that its own fit suggests."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._elbo.evaluation import Evaluation
from sk_tempered.glm._gaussian.covariance import PredictorCovariance
from sk_tempered.glm._gaussian.families import Family
from sk_tempered.glm._inference.loo import HIGH_LEVERAGE
from sk_tempered.glm._likelihoods.base import Likelihood

_MAX_FITS = 20
_TOLERANCE = 0.01
_LONGEST_STEP = 3.0  # as a multiple of the way to the suggested power


class AlphaSearch:
    """Takes secant steps in the logarithm. Going by the suggestions alone can cycle."""

    def __init__(self) -> None:
        self._tried: list[tuple[float, float]] = []

    def after(self, alpha: float, suggested: float) -> float | None:
        """Return the power to try next, or None if ``alpha`` is to stand."""
        here, gap = math.log(alpha), math.log(suggested / alpha)
        if abs(gap) < _TOLERANCE:
            return None
        if len(self._tried) + 1 == _MAX_FITS:
            warn_unconverged(
                f'alpha="auto" did not settle: the fit at {alpha:.3g} calls for '
                f"{suggested:.3g}. Give alpha a number."
            )
            return None
        step = 1.0
        if self._tried:
            there, its_gap = self._tried[-1]
            if (there - here) * (gap - its_gap) > 0:
                step = min((there - here) / (gap - its_gap), _LONGEST_STEP)
        self._tried.append((here, gap))
        return math.exp(min(here + step * gap, 0.0))


def suggested_alpha(fit: Evaluation, rows: Rows) -> float:
    """Return the power at which q's average variance is the sampling variance.

    With S its covariance, H the rows' curvature and J the covariance of their total
    score, both tempered, that is alpha times ``tr(S H) / tr(S J)``, or 1.
    """
    alpha, targets = fit.objective.alpha, rows.targets
    model = _Scores(fit.likelihood, alpha, fit.point.mean, fit.of_rows, fit.family)
    expected, seen = rows.sum(model.traces)
    if targets.cluster is not None:
        scores = rows.sum(partial(model.by_cluster, targets.cluster[:, 0].max() + 1))
        moves = fit.family.covariance(fit.covariance, fit.point.mean.shape).times(
            scores
        )
        seen = np.vdot(scores, moves) / (1.0 - 1.0 / targets.n_clusters)
    return float(alpha * expected / max(seen, alpha * expected, 1e-300)) or 1.0


@dataclass(frozen=True)
class _Scores:
    """Sums of the rows' scores under q."""

    likelihood: Likelihood
    alpha: float
    mean: Array
    covariance: PredictorCovariance
    family: Family

    def traces(self, block: Block, targets: Targets) -> Array:
        """Return ``tr(S H)``, and ``tr(S J)`` for independent rows."""
        gradient, curvature, covariance = self._terms(block, targets)
        own, weight = self.alpha * targets.weight_of_one, self.alpha * targets.weight
        expected = np.einsum("jkn,jkn->n", curvature, covariance)
        seen = np.einsum("jkn,jkn->n", self.family.outer(gradient), covariance)
        most = 1.0 - 1e-6 if self.family.is_dense else HIGH_LEVERAGE
        leverage = np.minimum(own * expected / max(len(gradient) - 1, 1), most)
        # A row of leverage 1 shows no noise, and the model's own takes over.
        seen = seen / (1.0 - leverage) + leverage**4 * expected
        return np.array([weight @ expected, weight @ (own * seen)])

    def by_cluster(self, n_clusters: int, block: Block, targets: Targets) -> Array:
        """Return each cluster's score, as (G, K, D)."""
        assert targets.cluster is not None
        cells = targets.cluster[:, 0], np.arange(len(targets.y))
        totals = [
            block.transposed_times(
                sparse.csr_array((row, cells), (n_clusters, len(row)))
            )
            for row in self.alpha * targets.weight * self._terms(block, targets)[0]
        ]
        return np.stack(totals, axis=1)

    def _terms(self, block: Block, targets: Targets) -> tuple[Array, Array, Array]:
        counted = targets.weight > 0
        mean = (block.times(self.mean) + targets.offset) * counted
        covariance = self.family.in_form(self.covariance.of_predictors(block)) * counted
        return *self.likelihood.expectations(targets.y, mean, covariance)[
            1:
        ], covariance
