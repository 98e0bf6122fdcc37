"""One compiled Langevin chain on a logistic posterior."""

import numpy as np

from sk_tempered._kernels.jit import frozen
from sk_tempered._kernels.langevin import Path, transitions
from sk_tempered._typing import Array
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.geometry import MAX_DENSE_FEATURES, Geometry
from sk_tempered.saem._mcmc.kernels import StepTuner, divergence_error

# Entries read in one call of the kernel: some 30 ms, after which Ctrl-C is heard.
_ENTRIES_PER_CALL = 2**26

# This widens a Gaussian by 2.6%. Longer steps are stable, but where the classes nearly
# separate they push the coefficients outward, and ARD then learns too wide a prior.
_ULA_STEP = 0.1


class LogisticChain:
    """A position with its likelihood, and the rule for the automatic step.

    The automatic step is a multiple of ``1 / stiffness``: a fixed one for ULA, and for
    MALA one that :meth:`run` tunes when asked to.
    """

    def __init__(
        self,
        design: Design,
        position: Array,
        kernel: str,
        rng: np.random.Generator,
    ) -> None:
        self.design, self.kernel, self.rng = design, kernel, rng
        self.state = np.zeros((4, design.size))
        self.state[0] = position
        self.log_likelihood, self.state[1] = design.log_likelihood(position)
        # This is optimal on a Gaussian that the preconditioner whitens.
        mala_step = 1.36 * design.size ** (-1 / 3)
        self.tuner = StepTuner(mala_step if kernel == "mala" else _ULA_STEP)
        per_coordinate = min(design.size, MAX_DENSE_FEATURES) + 50
        cost = design.cost + per_coordinate * design.size
        #: Transitions in one call of the kernel.
        self.span = max(1, _ENTRIES_PER_CALL // cost)

    @property
    def position(self) -> Array:
        """A copy of the current draw."""
        return self.state[0].copy()

    def step_size(self, step: float | None, geometry: Geometry) -> float:
        """Return ``step``, or the automatic one in place of None."""
        return step or float(self.tuner.step / geometry.stiffness)

    def run(
        self,
        count: int,
        step: float | None,
        geometry: Geometry,
        precision: Array,
        tune: bool = False,
    ) -> Path:
        """Make ``count`` transitions under a prior of this precision."""
        size = self.design.size
        length = self.step_size(step, geometry)
        # Where classes separate, the posterior ends in a wall far steeper than its
        # average curvature. Lest it fling the chain back, an automatic step's drift is
        # never longer than its noise.
        limit = np.inf if step else 2 * size / length
        path = Path(*np.empty((2, count, size)), *np.empty((2, count)))
        for start in range(0, count, self.span):
            part = Path(*(array[start : start + self.span] for array in path))
            noise = geometry.colour(self.rng.standard_normal(part.positions.shape))
            thresholds = self.rng.random(len(noise)) - (self.kernel == "ula")
            self.log_likelihood = transitions(
                self.design.data,
                frozen(precision),
                geometry.metric,
                length,
                limit,
                noise,
                thresholds,
                self.state,
                self.log_likelihood,
                part,
            )
        if not np.isfinite(path.log_density[-1]):
            raise divergence_error(length, length / 10)
        if tune and step is None and self.kernel == "mala":
            self.tuner.update(path.acceptance.mean())
        return path

    def check_stability(self, step: float | None, geometry: Geometry) -> None:
        """Refuse a step at which ULA can't settle.

        The likelihood's gradient is bounded, so such a chain need never overflow: it
        may swing from side to side for ever, and give finite nonsense.
        """
        if self.kernel == "ula" and step and step * geometry.stiffness >= 2:
            raise divergence_error(step, self.step_size(None, geometry))
