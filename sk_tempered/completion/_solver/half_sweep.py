"""The closed-form update of one side given the other.

It serves rows and columns while fitting, and the imputer's new rows.
"""

from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.gaussian_blocks import Problems, Solutions, solve_blocks
from sk_tempered._kernels.jit import frozen
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.moments import FullMoments, Moments
from sk_tempered.completion._solver.prior import Prior
from sk_tempered.completion._solver.products import row_products, tasks, tiles_of


class Update(NamedTuple):
    """The new posteriors, and their terms of the ELBO."""

    moments: Moments
    entropy: float  # less what cancels against the prior: 2 pi, and the stretch
    misfit: Array  # each id's expected squared error, less the sum of squared values


def half_sweep(
    cells: Cells,
    other: Moments,
    covariates: Array,
    prior: Prior,
    noise: Array | float,
    workers: Workers,
    memory: Array | None = None,
    stretch: Array | float = 1.0,
) -> Update:
    """Solve for the ids that are the rows of ``cells``, given their noise variance.

    The second moments are written into the flat ``memory``, if there is one. A
    ``stretch`` multiplies an id's prior standard deviations.
    """
    n, width = cells.shape[0], other.width
    a, b = FullMoments.entries(width)
    size = other.second.shape[1]
    second = (
        np.empty((n, size)) if memory is None else memory[: n * size].reshape(n, size)
    )
    mean = np.empty((n, width))
    misfit, log_det = np.empty((n, 1)), np.empty(n)
    precision = np.ones((n, 1)) / np.reshape(noise, (-1, 1))
    stretch = np.ones((n, 1)) * np.reshape(stretch, (-1, 1))
    prior_mean, prior_std = covariates @ prior.coefficients, np.sqrt(prior.variance)

    def solve(rows: slice) -> None:
        linear, pivots = np.empty((2, rows.stop - rows.start, width))
        # Each row's Gram matrix is overwritten by its second moments.
        packed = np.empty((len(linear), len(a))) if other.diagonal else second[rows]
        row_products(cells, cells.weight, rows, other.second_tiles(), packed)
        row_products(cells, cells.total, rows, tiles_of(other.mean), linear)
        solve_blocks(
            Problems(packed, linear, precision[rows], prior_mean[rows], stretch[rows]),
            frozen(prior_std),
            other.diagonal,
            Solutions(mean[rows], packed, pivots, misfit[rows]),
        )
        log_det[rows] = np.log(pivots).sum(axis=1)
        if other.diagonal:
            second[rows] = packed[:, a == b]

    workers.map(solve, tasks(cells, len(a), workers))
    prior_entropy = np.sum(np.log(prior_std[prior_std > 0]) + 0.5)
    entropy = n * prior_entropy - log_det.sum() / 2
    return Update(type(other)(mean, second), entropy, misfit[:, 0])
