"""Covariates from the observation pattern: which cells an id has, and how many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver.spectral import truncated_svd

_DIRECTIONS = 30
_FALSE_ALARMS = 1e-3


@record("completion.pattern_encoder")
@dataclass(frozen=True, eq=False)
class PatternEncoder:
    """Maps one side's cells to its log counts and its place in the pattern's spectrum.

    Each of the two groups is centred and has a total variance of 1 in training.
    """

    basis: Array  # a row for each id that the other side had in training
    count_range: tuple[int, int]
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, cells: Cells, basis: Array) -> tuple[Self, Array]:
        """Standardise on these cells, and return their covariates too."""
        count_range = int(cells.counts.min()), int(cells.counts.max())
        raw = cls(basis, count_range, np.zeros(1), np.ones(1)).encode(cells)
        variance = raw.var(axis=0)
        variance[1:] = variance[1:].sum()
        scale = np.sqrt(np.where(variance > 1e-20, variance, np.inf))
        centre = raw.mean(axis=0)
        return cls(basis, count_range, centre, scale), (raw - centre) / scale

    def encode(self, cells: Cells) -> Array:
        """Return a row of covariates for each row of ``cells``."""
        counts = cells.merged().counts
        raw = np.empty((len(counts), 1 + self.basis.shape[1]))
        fewest, most = self.count_range  # no extrapolation
        raw[:, 0] = np.log(np.minimum(np.maximum(counts, fewest), most))
        raw[:, 1:] = (
            cells.pattern_product(self.basis) / np.sqrt(np.maximum(counts, 1))[:, None]
        )
        return (raw - self.centre) / self.scale

    @staticmethod
    def directions(
        cells: tuple[Cells, Cells], rng: np.random.Generator, workers: Workers
    ) -> list[Array]:
        """Return the rows' and the columns' leading directions in the 0/1 pattern."""
        ones = np.ones(len(cells[0].indices))
        # The added mean count keeps singular vectors off small groups of rare ids.
        scales = [(side.counts + side.counts.mean()) ** -0.5 for side in cells]
        _, vectors = truncated_svd(
            cells, [ones, ones], scales, 1 + _DIRECTIONS, rng, workers
        )
        return [
            scale[:, None] * each for scale, each in zip(scales, vectors, strict=True)
        ]


def informative_pattern(
    cells: tuple[Cells, Cells], directions: list[Array], means: list[Array]
) -> Sequence[PatternEncoder | None]:
    """Return both sides' encoders if the pattern predicts ``means``, else two Nones.

    So with cells missing at random, the fit is exactly the one without the pattern.
    """
    encoders, p_values = [], []
    for side in (0, 1):
        # The first direction only restates the counts.
        basis = directions[1 - side][:, 1:].copy()
        encoder, covariates = PatternEncoder.fit(cells[side], basis)
        encoders.append(encoder)
        p_values.append(_p_values(covariates, means[side]))
    tests = np.concatenate(p_values, axis=None)
    return encoders if tests.min() * tests.size < _FALSE_ALARMS else [None, None]


def _p_values(covariates: Array, targets: Array) -> Array:
    """Test each target for correlation with covariates that are nearly orthogonal.

    The variance is the sandwich estimate, since ids differ widely in their counts.
    """
    targets = targets - targets.mean(axis=0)
    variance = (covariates**2).T @ targets**2
    squares = (covariates.T @ targets) ** 2 / np.maximum(variance, 1e-20)
    leading = np.minimum([2, 6, len(squares)], len(squares))  # few often hold it all
    return chdtrc(leading[:, None], squares.cumsum(axis=0)[leading - 1])
