"""The prior mean of an id with no observation, where the pattern is informative.

The regression on the pattern would take a new film for one that almost nobody chose,
and those are poor. But whoever is asked about it has chosen it, as they chose their
other films. So it gets the vector that best predicts all the observed cells at once.
"""

from dataclasses import replace

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.completion._recommender.side import SidePrior
from sk_tempered.completion._solver.ascent import State
from sk_tempered.completion._solver.problem import Problem


def with_cold_start(
    prior: SidePrior, side: int, features: Array, state: State, problem: Problem
) -> SidePrior:
    """Return the prior with its ``cold_shift``, given the observed ids' features.

    An id counts by the root of its weight. That lies between the id that a random split
    leaves unobserved, which is rare, and the one that arrives later, which is any.
    """
    own, other = (state.moments[s].mean for s in (side, 1 - side))
    share = problem.weights[side].clip(min=np.finfo(float).tiny) ** -0.5
    counts = share * problem.weights[side]
    typical = counts @ features / counts.sum()
    start = prior.unobserved(typical[None], type(state.moments[side])).mean[0]
    cells = problem.cells[1 - side]
    observed = cells.matrix(cells.weight)
    weights = observed @ share
    residuals = np.einsum(
        "ik,ik->i", other, observed @ (share[:, None] * (own - start))
    )
    # A ridge regression in units of the prior, in which pinned slots stay as they are.
    std = np.sqrt(prior.vectors.variance)
    x = other * std
    gram = x.T @ (weights[:, None] * x)
    ridge = max(np.trace(gram) / weights.sum(), np.finfo(float).tiny)
    shift = np.linalg.solve(gram + ridge * np.eye(len(std)), x.T @ residuals)
    return replace(prior, cold_shift=std * shift)
