"""What the training rows say of a fit with random effects."""

from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._engines.sparse.conditional import Conditional, with_offset
from sk_tempered.glm._engines.sparse.design import Design
from sk_tempered.glm._engines.sparse.gaussian import Gaussian
from sk_tempered.glm._inference.far_cells import DOMINANCE, LEAST_Z


class Diagnostics(NamedTuple):
    """As for the models without random effects, over all the effects together."""

    loo_lpd: Array
    dispersion: float  # Pearson's statistic over its degrees of freedom
    alpha_ratio: float  # q's average variance over the sampling variance


def diagnose(model: Conditional, q: Gaussian) -> Diagnostics:
    """Divide each row's site out of q, and compare the scores with the curvature."""
    targets, variance = model.targets, q.predictor_variance
    share = 1.0 if targets.copies is None else 1.0 / targets.copies
    precision, shift = share * np.array(q.sites)
    rest = np.maximum(1.0 - precision * variance, 1e-14)
    pull = shift - precision * q.predictor_mean
    mean = q.predictor_mean + targets.offset - pull * variance / rest
    loo_lpd = model.likelihood.log_predictive(targets.y, mean, variance / rest)

    moments = with_offset(targets, q.predictor_mean, variance)
    _, gradient, curvature = model.likelihood.expect(targets.y, *moments)
    pearson = targets.weight @ (gradient**2 / np.maximum(curvature, 1e-200))
    expected = targets.weight @ (curvature * variance)
    seen = targets.weight @ (targets.weight_of_one * gradient**2 * variance / rest)
    return Diagnostics(
        loo_lpd, float(pearson / (targets.weight @ rest)), expected / max(seen, 1e-300)
    )


def overruled_columns(design: Design, q: Gaussian, caps: Array) -> list[int]:
    """Return columns that cells beyond their caps determine, against the other rows."""
    capped, (precision, shift) = np.flatnonzero(np.isfinite(caps)), q.sites
    gradient, (score, near, far) = (
        shift - precision * q.predictor_mean,
        np.zeros((3, len(capped))),
    )
    for rows, X in design.fixed_rows():
        inside = np.where(np.abs(X[:, capped]) < caps[capped], X[:, capped], 0.0)
        score += gradient[rows] @ inside
        near += precision[rows] @ inside**2
        far += precision[rows] @ (X[:, capped] - inside) ** 2
    return capped[(far > DOMINANCE * near) & (score**2 > LEAST_Z**2 * near)].tolist()
