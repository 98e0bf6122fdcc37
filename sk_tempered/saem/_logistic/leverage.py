"""Finding the columns whose few outliers outweigh all the other rows."""

import numpy as np
from scipy.special import expit

from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.sampling import Sample

_MOST_LISTED = 10
_LEAST_Z = 4.0


def dominated_columns(design: Design, sample: Sample) -> list[int]:
    """Return the first few such features.

    Their posterior is far narrower than the capped column could make it, and a score
    test on the other rows rejects its mean.
    """
    first, cap = design.n_intercepts, design.units.cap
    if np.isinf(cap).all():
        return []
    weights, signs = design.data.weights, design.data.signs
    mean, variance = sample.positions.mean((0, 1)), sample.positions.var((0, 1))
    prior = sample.geometry.precision[first:]
    most_precision = prior + weights.sum() * design.units.rms**2 / 4
    is_pinned = np.isfinite(cap) & (16 * variance[first:] * most_precision < 1)
    residuals = weights * signs * expit(-signs * design.dot(mean))
    found = []
    for j in np.flatnonzero(is_pinned).tolist():
        column = design.dot(np.eye(1, design.size, first + j)[0])
        near = np.abs(column) < cap[j]
        score = column[near] @ residuals[near] - prior[j] * mean[first + j]
        if score**2 > _LEAST_Z**2 * most_precision[j]:
            found.append(j)
            if len(found) == _MOST_LISTED:
                break
    return found
