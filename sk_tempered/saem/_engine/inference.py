"""What draws at the estimate add to a result: latent moments and standard errors."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from sk_tempered.saem._engine.convergence import N_GROUPS
from sk_tempered.saem._engine.information import (
    LogJoint,
    Louis,
    NoInformationError,
    check_usable,
)
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.numpy_chain import NumpyChain
from sk_tempered.saem._engine.result import SAEMResult

_BURN_IN, _THIN = 100, 3
# While the standard errors' Monte Carlo error is above this, the draws are extended.
_WANTED_ERROR, _MAX_ROUNDS = 0.05, 4


def add_inference(
    model: LatentModel, result: SAEMResult, n_draws: int, rng: np.random.Generator
) -> SAEMResult:
    """Draw the latent variables at the estimate, by MALA whatever the run's kernel."""
    origin = np.asarray(result.latent)
    chain = NumpyChain(model, origin, "mala", rng)
    chain.replicate("auto", result.parameters)
    stream = chain.stream(result.parameters, _BURN_IN, _THIN)
    batch_size = math.ceil(n_draws / (N_GROUPS * len(chain.draws)))
    moments = np.zeros((3, *origin.shape))

    def draw(n_batches: int, louis: Louis | None) -> None:
        for _ in range(n_batches):
            batch = len(louis.batches) if louis else 0
            for draws in islice(stream, batch_size):
                moments[...] += [((draws - origin) ** k).sum(axis=0) for k in range(3)]
                if louis:
                    louis.add(draws, batch)

    try:
        joint = LogJoint(model, result.parameters, result.statistics, origin)
        louis = Louis(joint)
        for _ in range(_MAX_ROUNDS):
            draw(N_GROUPS, louis)
            errors, noise = louis.standard_errors()
            if noise < _WANTED_ERROR:
                break
        check_usable(noise)
        result = replace(
            result,
            standard_errors=joint.layout.unflatten(errors),
            _positive=joint.positive,
        )
    except NoInformationError as error:
        result = replace(result, _why_no_errors=str(error))
        if moments[0].max() < n_draws:
            draw(N_GROUPS, None)
    count, first, second = moments
    return replace(
        result,
        latent_mean=origin + first / count,
        latent_std=np.sqrt(np.maximum(second / count - (first / count) ** 2, 0)),
    )
