"""Finding effects that vary between levels, in a model that takes them as common.

With S the covariance of b, and R and the rows' gradients g as in ``gaussian``, a row
moves b by ``S R_i g_i``, and a level's own effects move it through their prior. Under
the model, the levels' total moves have squares that add up to at most S. A slope or a
spread that differs between levels makes them larger, and b's true error with them.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from sk_tempered._storage import record
from sk_tempered._terms.group import Grouping, Levels
from sk_tempered.glm._engines.sparse.design import Design
from sk_tempered.glm._engines.sparse.gaussian import Gaussian

_LEAST_RATIO = 1.25  # at which a 90% interval covers 81%
_FALSE_ALARMS = 0.05  # at most, of fits, over all their columns and groupings


@record("glm.mixed.missing_slope")
class MissingSlope(NamedTuple):
    """A column whose effect differs between a grouping's levels."""

    grouping: str
    column: int  # among those of coef_
    ratio: float  # of the sandwich error to the posterior's sd


def missing_slopes(
    design: Design, q: Gaussian, groupings: Sequence[Grouping], terms: Sequence[Levels]
) -> list[MissingSlope]:
    """Return each grouping's cases, the worst first."""
    precision, shift = q.sites
    gradient, found = shift - precision * q.predictor_mean, []
    covariance = q.fixed_root @ q.fixed_root.T
    influence = covariance / np.sqrt(covariance.diagonal())
    chance = _FALSE_ALARMS / (design.n_fixed * len(terms))
    regression = q.inversion.solution[:, :-1]
    for grouping, term, at in zip(groupings, terms, design.positions, strict=True):
        of_others = regression.copy()
        of_others[at] = 0.0  # which adds the prior's pull to the rows', at the optimum
        totals, variances = np.zeros((2, term.n_levels, design.n_fixed))
        for (rows, residual), (_, whole) in zip(
            *map(design.residual_columns, (regression, of_others)), strict=True
        ):
            moves, codes = whole @ influence, term.codes[rows]
            cells, shape = (codes, np.arange(len(codes))), (term.n_levels, len(codes))
            totals += sparse.csr_array((gradient[rows], cells), shape) @ moves
            moves *= residual @ influence
            variances += sparse.csr_array((precision[rows], cells), shape) @ moves
        squares = (totals**2).sum(axis=0)
        # Satterthwaite's count of the levels that a sum of squares rests on.
        count = variances.sum(axis=0) ** 2 / ((variances**2).sum(axis=0) + 1e-300)
        count = np.maximum(count, 1.0)
        least = np.maximum(chdtri(count, chance) / count, _LEAST_RATIO**2)
        excess = (squares * (squares > least))[: design.n_columns]
        excess[grouping.slopes] = 0.0
        found += [
            MissingSlope(grouping.name, int(j), float(excess[j] ** 0.5))
            for j in np.argsort(-excess)[: np.count_nonzero(excess)]
        ]
    return found


def notes_on_slopes(missing: Sequence[MissingSlope], names: list[str]) -> list[str]:
    """Return a note for each grouping, with all its columns."""
    notes = []
    for grouping, cases in groupby(missing, lambda case: case.grouping):
        listed = ", ".join(f"{names[j]} ({ratio:.1f} times)" for _, j, ratio in cases)
        notes.append(
            f"The std is too small for {listed}. The effect varies between levels of "
            f"{grouping}, or the spread varies with the column. Try it as a slope of "
            f"{grouping}."
        )
    return notes
