"""Student's t noise with a scale for each row and column.

Given each observation's *trust*, the weight that the t allows it, the noise is normal.
So a side's scales follow in closed form from the misfit of its half sweep.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.sparse_sums import scaled_squares
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._solver import student
from sk_tempered.completion._solver.moments import Moments, cells_at
from sk_tempered.completion._solver.noise import Misfit, NoiseFit
from sk_tempered.completion._solver.problem import Problem
from sk_tempered.completion._solver.scales import ScaleModel, Scales

_LEAST_TRUST = 1e-37  # which float32 holds


class RobustState(NamedTuple):
    """All that is learned about the noise."""

    scales: Scales
    dof: float
    trust: Sequence[Array] | None  # float32, in each side's order; None if all are 1


@dataclass(frozen=True, eq=False)
class RobustNoise:
    """The noise model of ``model.entries``, which the problem must list one by one."""

    model: ScaleModel
    least_dof: float
    spikes: Array  # entries that start with less trust
    spike_trust: Array
    resumed: RobustState | None = None

    per_column, is_monotone = False, True

    def start(self, guess: Array) -> RobustState:
        """Return the state of the first sweep."""
        if self.resumed:
            return self.resumed
        entries = self.model.entries
        scales = Scales.even(max(guess[0], self.model.floor), entries.shape)
        if len(self.spikes) == 0:
            return RobustState(scales, student.NORMAL_DOF, None)
        trust = np.ones(len(entries.values), np.float32)
        trust[self.spikes] = self.spike_trust.clip(_LEAST_TRUST)
        return RobustState(scales, student.MILD_DOF, entries.both_orders(trust))

    def weigh(
        self, problem: Problem, state: RobustState, side: int
    ) -> tuple[Cells, Array]:
        """Return cells weighted by trust and the other side's factors."""
        scales, cells = state.scales, problem.cells[side]
        factor = scales.factors[1 - side][cells.indices]
        if state.trust is not None:
            factor *= state.trust[side]
        total = factor * cells.total
        cells = replace(
            cells, weight=np.multiply(factor, cells.weight, out=factor), total=total
        )
        return cells, scales.variance / scales.factors[side]

    def midway(
        self, problem: Problem, state: RobustState, misfit: Misfit
    ) -> RobustState:
        """Update the scales of the side that was just solved."""
        scatter = _scatter(problem, state, misfit)
        return state._replace(
            scales=self.model.refitted(state.scales, misfit.side, scatter)
        )

    def refit(
        self,
        problem: Problem,
        state: RobustState,
        moments: Sequence[Moments],
        misfit: Misfit,
        learn: bool,
        workers: Workers,
    ) -> NoiseFit:
        """Update the last side's scales, the tails and the trust.

        While the trust stays as it is, the cells' variances are needed only as a sum.
        """
        model, entries = self.model, self.model.entries
        scatter, count = _scatter(problem, state, misfit), entries.weights.sum()
        if learn:
            state = state._replace(
                scales=model.refitted(state.scales, misfit.side, scatter)
            )
        error = state.scales.factors[misfit.side] @ scatter / state.scales.variance
        if not learn and state.trust is not None:
            log_density = student.bound(
                error, state.trust[0], entries.weights, state.dof
            )
        elif state.trust is None and not (
            learn and self._looks_heavy(state, moments, error, workers)
        ):
            log_density = -(count * np.log(2 * np.pi) + error) / 2
        else:
            state, log_density = self.reweighed(state, moments, learn, workers)
        log_precision = model.mean_log_precision(state.scales)
        objective = (
            log_density + count * log_precision / 2 + model.objective(state.scales)
        )
        return NoiseFit(state, objective, np.exp(-log_precision))

    def reweighed(
        self,
        state: RobustState,
        moments: Sequence[Moments],
        learn: bool,
        workers: Workers,
    ) -> tuple[RobustState, float]:
        """Renew the trust, and return the log-density of the standardised errors."""
        entries, (scales, dof, _) = self.model.entries, state
        (u, v), dot = moments, cells_at(*entries.codes, workers)
        mean = dot(u.mean, v.mean, np.ones(u.width))
        errors, above = u.product_variance(v, dot, mean), entries.values > mean
        errors += np.square(np.subtract(entries.values, mean, out=mean), out=mean)
        del mean
        errors *= scales.precision(entries)
        log_density = student.log_density(errors, entries.weights, dof)
        if learn:
            new, factor = student.weighting_tails(
                errors, entries.weights, above, self.least_dof
            )
            factor = max(factor, self.model.floor / scales.variance)
            trial = student.log_density(errors / factor, entries.weights, new)
            if trial - entries.weights.sum() * np.log(factor) / 2 >= log_density:
                scales = scales._replace(variance=factor * scales.variance)
                dof, log_density = new, trial
                errors /= factor
        if dof == student.NORMAL_DOF:
            return RobustState(scales, dof, None), log_density
        trust = student.trust(errors, dof).astype(np.float32)
        return RobustState(scales, dof, entries.both_orders(trust)), log_density

    def _looks_heavy(
        self,
        state: RobustState,
        moments: Sequence[Moments],
        error: float,
        workers: Workers,
    ) -> bool:
        """Test the tails, with every cell's variance taken at their average."""
        entries, (u, v) = self.model.entries, moments
        errors = cells_at(*entries.codes, workers)(u.mean, v.mean, np.ones(u.width))
        np.square(np.subtract(entries.values, errors, out=errors), out=errors)
        errors *= state.scales.precision(entries)
        errors += max(error - entries.weights @ errors, 0.0) / entries.weights.sum()
        return student.is_heavy(errors, entries.weights)


def _scatter(problem: Problem, state: RobustState, misfit: Misfit) -> Array:
    """Return each id's squared errors, weighted as its half sweep weighted them."""
    side, squares = misfit.side, np.empty(len(misfit.by_id))
    cells = problem.cells[side]
    trust = state.trust[side] if state.trust else np.empty(0)
    scaled_squares(
        frozen(cells.indptr, np.int64),
        frozen(cells.indices, np.int32),
        frozen(cells.weight),
        frozen(cells.total),
        frozen(state.scales.factors[1 - side]),
        frozen(trust, np.float32),
        squares,
    )
    return np.maximum(squares + misfit.by_id, 0.0)
