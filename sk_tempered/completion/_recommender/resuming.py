"""A warm start: an earlier fit's posteriors and noise, carried over by id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from sk_tempered._table.ids import IdIndex
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._recommender.distributions import (
    NormalDistribution,
    OrdinalDistribution,
    StudentDistribution,
)
from sk_tempered.completion._recommender.likelihoods import OrdinalSetup, Setup
from sk_tempered.completion._recommender.model import Model
from sk_tempered.completion._recommender.side import IdTable
from sk_tempered.completion._solver.moments import FACTORS
from sk_tempered.completion._solver.noise import NoiseModel
from sk_tempered.completion._solver.probit import OrdinalNoise, OrdinalState
from sk_tempered.completion._solver.robust import RobustNoise, RobustState
from sk_tempered.completion._solver.scales import DOFS, Scales
from sk_tempered.completion._solver.start import Start, warm_start
from sk_tempered.completion._solver.student import MILD_DOF


def can_resume(previous: Model, setup: Setup) -> bool:
    """Tell whether the earlier cells are on a scale that means the same."""
    distribution = previous.distribution
    if isinstance(setup, OrdinalSetup):
        return isinstance(distribution, OrdinalDistribution) and np.array_equal(
            distribution.levels, setup.levels
        )
    return isinstance(distribution, NormalDistribution)


def resume(
    previous: Model,
    setup: Setup,
    indexes: Sequence[IdIndex],
    max_rank: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Start, NoiseModel]:
    """Return the start and the noise model. More data may support more components."""
    selected = (
        side.select(i.ids) for side, i in zip(previous.sides, indexes, strict=True)
    )
    tables = [table.take(codes) for table, codes in selected]
    problem, noise = setup.problem, setup.noise
    blocks = previous.sides[0].blocks
    more_data = (
        problem.cells[0].weight.sum() > 1.01 * blocks[0].table.cells.weight.sum()
    )
    rank = tables[0].moments.width - FACTORS.start
    if more_data or max_rank > previous.max_rank or rank > max_rank:
        rank = max_rank
    start = Start(
        [table.moments.mean for table in tables],
        [table.moments.variance for table in tables],
        np.array([previous.distribution.variance]),
    )
    if isinstance(noise, RobustNoise | OrdinalNoise):
        noise = _resumed_noise(noise, previous, tables, workers)
    return warm_start(problem, start, rank, rng, workers), noise


def _resumed_noise(
    noise: RobustNoise | OrdinalNoise,
    previous: Model,
    tables: Sequence[IdTable],
    workers: Workers,
) -> NoiseModel:
    """Weigh the observations as the earlier fit would, and be wary of new spikes."""
    distribution, moments = previous.distribution, [table.moments for table in tables]
    scales = Scales.even(
        max(distribution.variance, noise.model.floor), noise.model.entries.shape
    )
    if not noise.model.is_even:
        dofs = [min(side.prior.scale_dof, DOFS[-1]) for side in previous.sides]
        scales = Scales(scales.variance, [table.precision for table in tables], dofs)
    if isinstance(noise, OrdinalNoise):
        ordinal = OrdinalState(
            scales, cast(OrdinalDistribution, distribution).edges, None
        )
        return replace(noise, resumed=noise.reweighed(ordinal, moments, False, workers))
    dof = (
        min(distribution.dof, MILD_DOF)
        if isinstance(distribution, StudentDistribution)
        else MILD_DOF
    )
    robust = RobustState(scales, max(dof, noise.least_dof), None)
    return replace(noise, resumed=noise.reweighed(robust, moments, False, workers)[0])
