"""Linear rules, such as ``total = a + b``, which the prior must not blur.

One weight can't both trust the prior in most directions and let a rule be exact. So the
prior gives way along any contrast that varies less than chance allows, in the rows that
*witness* it: those in which all its columns are observed.
"""

import numpy as np
from scipy.linalg import eigh

from sk_tempered._typing import Array

_SUSPECT = 0.5  # a contrast with less of its prior variance may be a rule
_CUTS = 0.0, 0.003, 0.03, 0.1  # weights in a contrast, to take as zero
_FALSE_ALARM = 1e-3
_FEW = 10  # cells


def yield_to_rules(prior: Array, covariance: Array, rows: Array) -> Array:
    """Shrink the prior along the rules that a weakly regularised fit points to."""
    observed = ~np.isnan(rows)
    ratios, contrasts = eigh(covariance, prior)
    suspects = np.abs(contrasts.T[ratios < _SUSPECT])
    groups = {tuple(_involved(weights, observed)) for weights in suspects}
    for group in map(list, sorted(groups, key=lambda group: (len(group), group))):
        witnesses = rows[np.ix_(observed[:, group].all(axis=1), group)]
        if (spare := len(witnesses) - len(group)) < 1:
            continue
        # Marchenko and Pastur's edge, and the lower tail of the least eigenvalue.
        edge = (1 - np.sqrt(len(group) / len(witnesses))) ** 2 / 4
        within = np.ix_(group, group)
        own = prior[within] + 1e-10 * np.eye(len(group))
        ratios, contrasts = eigh(np.atleast_2d(np.cov(witnesses.T)), own)
        overall = np.sum(contrasts * (covariance[within] @ contrasts), axis=0)
        rules = (ratios < edge * _FALSE_ALARM ** (2 / spare)) & (overall < _SUSPECT)
        removed = prior[:, group] @ contrasts[:, rules]
        prior = prior - removed * (1 - ratios[rules].clip(0) / edge) @ removed.T
    return prior


def doubt_rare_cells(covariance: Array, rows: Array) -> Array:
    """Weaken the correlations of features that are constant but for a few cells.

    Whatever is odd in those few rows predicts them exactly, by coincidence.
    """
    seen, ranked = np.sum(~np.isnan(rows), axis=0), np.sort(rows, axis=0)
    odd = seen - np.sum(rows == ranked[seen // 2, np.arange(len(seen))], axis=0)
    is_rare = odd < np.minimum(seen / 4, _FEW)
    trust = (1 - is_rare / np.maximum(odd, 1)) ** 2
    return covariance * (np.outer(trust, trust) + np.diag(1 - trust**2))


def _involved(weights: Array, observed: Array) -> Array:
    """Return as many of a contrast's columns as leave it enough witnesses."""
    for cut in _CUTS:
        involved = np.flatnonzero(weights >= cut * weights.max())
        if observed[:, involved].all(axis=1).sum() > 2 * len(involved):
            break
    return involved
