"""Telling a variance that has collapsed from one that is truly near zero.

Near zero, EM changes a variance ``v`` by ``O(v**2)`` whatever the data say, so the
convergence test passes wherever the maximum lies. The remedy is to enlarge it until
EM's move can be told from noise, and to see which way that move points.
"""

from contextlib import suppress

import numpy as np
from scipy.special import stdtrit

from sk_tempered._typing import Array
from sk_tempered.saem._engine.convergence import FALSE_ALARM_RATE, N_GROUPS, EMStep
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import MStep
from sk_tempered.saem._engine.numpy_chain import NumpyChain, evaluate
from sk_tempered.saem._engine.result import SAEMResult
from sk_tempered.saem._mcmc.kernels import ConvergenceFailure

_RUNG, _MAX_RUNGS = 4.0, 30
# One rung flattens the density this much if a variance supplies 8/9 of its curvature.
_FLATTENING = 3.0
_MAX_GROUPS = 100  # a parameter with more entries has them screened several at a time
# In k iterations EM brings a variance whose maximum is at zero to about 1 / k of the
# size at which the data notice it. Only chance, or the start, puts it this far below.
_TOO_DEEP = 1e6
_MAX_TUNINGS = 5
_SHORT, _LONG = 10, 150  # transitions in each group of a probe


def find_collapse(
    model: LatentModel, result: SAEMResult, rng: np.random.Generator
) -> ConvergenceFailure | None:
    """Report a variance that the likelihood wants several times larger."""
    for name in result.parameters:
        # A probe may leave the model's domain, as a probability does above one. The
        # model may object in any way it likes, and the parameter is then cleared.
        with suppress(Exception), np.errstate(all="ignore"):
            suspects = _tight_variances(model, result, name, rng)
            if len(suspects) and _has_collapsed(model, result, name, suspects, rng):
                return ConvergenceFailure(
                    f"{name!r} has collapsed: EM hardly moves it, and the data do "
                    "not show that it belongs so near zero.",
                    "Start it at a larger value, or raise n_chains or n_transitions.",
                )
    return None


def _tight_variances(
    model: LatentModel, result: SAEMResult, name: str, rng: np.random.Generator
) -> list[int]:
    """Return the entries of a parameter that alone hold some latent variable in place.

    Enlarging such an entry flattens the log-density nearly in proportion. Enlarging a
    mean, or a variance that the data outweigh, does not.
    """
    latent, value = np.asarray(result.latent), np.asarray(result.parameters[name])
    nudge = 1e-5 * np.where(latent, latent, 1.0) * rng.uniform(0.5, 1, latent.shape)

    def curvature(enlarged: Array) -> Array:
        entries = value.copy()
        entries.flat[enlarged] *= _RUNG
        parameters = result.parameters | {name: entries[()]}
        here, there = (evaluate(model, z, parameters) for z in (latent, latent + nudge))
        return abs(there[1] - here[1])

    candidates = value > 0
    if value.ndim > 1 and value.shape[-1] == value.shape[-2]:
        candidates &= np.eye(value.shape[-1], dtype=bool)
    flattened, tight = curvature(np.arange(0)) / _FLATTENING, []
    for group in np.array_split(np.flatnonzero(candidates), _MAX_GROUPS):
        if len(group) and (curvature(group) < flattened).any():
            tight += group.tolist()
    return tight


def _has_collapsed(
    model: LatentModel,
    result: SAEMResult,
    name: str,
    suspects: list[int],
    rng: np.random.Generator,
) -> bool:
    """Enlarge the suspects step by step, until EM pushes each back or further."""
    m_step = MStep(model.maximize, result.parameters, result.statistics)
    chain = NumpyChain(model, np.asarray(result.latent), "mala", rng)
    chain.replicate("auto", result.parameters)
    point = m_step.parameters.flatten(result.parameters)
    undecided = m_step.parameters.slices[name].start + np.array(suspects)
    threshold = stdtrit(N_GROUPS - 1, 1 - FALSE_ALARM_RATE / len(undecided))
    for factor in _RUNG ** np.arange(1, 1 + _MAX_RUNGS):
        probe = point.copy()
        probe[undecided] *= factor
        for count in _SHORT, _LONG:
            move, error = (v[undecided] for v in _em_move(chain, m_step, probe, count))
            if factor > _TOO_DEEP or (move < threshold / 4 * error).all():
                break
        if (move > threshold * error + 1e-3 * probe[undecided]).any():
            return True
        pushed_back = move < -10 * error
        if pushed_back.any() and factor > _TOO_DEEP:
            return True
        if not len(undecided := undecided[~pushed_back]):
            break
    return False


def _em_move(
    chain: NumpyChain, m_step: MStep, point: Array, count: int
) -> tuple[Array, Array]:
    """Estimate exact EM's move from fixed parameters, and its standard error."""
    parameters = m_step.parameters.unflatten(point)
    # A step that lags behind the variance, or goes on adapting, makes EM seem to push
    # back. So it is tuned afresh, and then as seldom as in a long run.
    for _ in range(_MAX_TUNINGS):
        chain.tuner.count = 0
        if chain.sweep(parameters, None, 30).acceptance > 0.75 * chain.tuner.target:
            break
    chain.tuner.count = N_GROUPS * _LONG
    sweeps = [chain.sweep(parameters, None, count) for _ in range(N_GROUPS)]
    groups = np.array([m_step.statistics.flatten(s.statistics) for s in sweeps])
    mean = groups.mean(axis=0)
    step = EMStep.of(m_step, mean, groups - mean)
    return step.parameters - point, step.error
