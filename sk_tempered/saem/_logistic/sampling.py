"""Draws from a logistic posterior under a fixed prior, by several chains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.langevin import Path
from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.threads import Workers, threads
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.saem._logistic.chain import LogisticChain
from sk_tempered.saem._logistic.density import draw_near, find_mode, log_prior_constant
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.geometry import Geometry
from sk_tempered.saem._mcmc.diagnostics import split_r_hat
from sk_tempered.saem._mcmc.kernels import warn_if_stuck

_MAX_R_HAT = 1.1
_MAX_LENGTHENING = 8
_WARM_UP_WINDOWS = 4


@dataclass(frozen=True)
class SamplerSettings:
    """As the estimators' parameters, with None for "auto"."""

    kernel: str
    step_size: float | None
    preconditioner: str | None
    n_chains: int
    n_draws: int
    burn_in: int
    thin: int | None
    n_jobs: int | None = None
    verbose: int = 0


class Sample(NamedTuple):
    """Draws by chain, in the design's centred coordinates, and how they came about."""

    positions: Array
    log_joint: Array
    acceptance_rate: float
    step_size: float
    n_steps: int
    geometry: Geometry


def sample_posterior(
    design: Design,
    precision: Array,
    settings: SamplerSettings,
    rng: np.random.Generator,
    start: Array | None = None,
) -> Sample:
    """Warm up and draw, and warn if the draws are not to be trusted.

    The chains begin around the mode, and the search for that at ``start``.
    """
    mode = find_mode(design, precision, settings.preconditioner, start)
    with threads(settings.n_jobs) as workers:
        chains = _Chains(design, precision, mode, settings, rng, workers)
        chains.warm_up()
        positions = np.empty((settings.n_chains, settings.n_draws, design.size))
        log_density = np.empty(positions.shape[:2])
        # A chain's autocorrelation time grows as the cube root of the dimension.
        thin = settings.thin or int(np.clip(1.3 * design.size ** (1 / 3), 3, 10))
        acceptance = chains.fill(positions, log_density, thin)
        step, tuned = chains.step_size, settings.step_size is None
        if settings.kernel == "ula" or not warn_if_stuck(acceptance, step, tuned=tuned):
            longest = settings.thin or _MAX_LENGTHENING * thin
            _lengthen_until_mixed(chains, positions, log_density, thin, longest)
    log_joint = log_density + log_prior_constant(precision)
    return Sample(
        positions, log_joint, acceptance, step, chains.n_steps, chains.geometry
    )


def _lengthen_until_mixed(
    chains: "_Chains", positions: Array, log_density: Array, thin: int, longest: int
) -> None:
    """While chains disagree, keep every other draw and run as far again."""
    half, odd = divmod(positions.shape[1], 2)
    while (r_hat := split_r_hat(positions).max()) > _MAX_R_HAT and thin < longest:
        thin *= 2
        for array in (positions, log_density):
            array[:, :half] = array[:, odd + 1 :: 2]
        chains.fill(positions[:, half:], log_density[:, half:], thin)
    if r_hat > _MAX_R_HAT:
        warn_unconverged(
            f"The chains disagree: split R-hat reaches {r_hat:.3g}. Raise n_draws, or "
            f"thin (now {thin}); with a step_size or preconditioner of your own, try "
            "the defaults."
        )


class _Chains:
    """Chains that share a preconditioner and advance in short rounds.

    Each has a generator of its own, so the draws don't depend on the number of threads.
    Between rounds the calling thread can be interrupted.
    """

    def __init__(
        self,
        design: Design,
        precision: Array,
        mode: Array,
        settings: SamplerSettings,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self.design, self.precision, self.settings = design, precision, settings
        self.workers = workers
        self.n_steps = 0
        self.geometry = Geometry.at(design, mode, precision, settings.preconditioner)
        self.chains = []
        for seed in rng.integers(2**63, size=settings.n_chains):
            stream = np.random.default_rng(seed)
            start = draw_near(mode, self.geometry, stream)
            self.chains.append(LogisticChain(design, start, settings.kernel, stream))

    @property
    def step_size(self) -> float:
        return self.chains[0].step_size(self.settings.step_size, self.geometry)

    def warm_up(self) -> None:
        """Tune the step, and fit the preconditioner to the curvature at the draws."""
        edges = np.linspace(0, self.settings.burn_in, _WARM_UP_WINDOWS + 1).astype(int)
        for window, length in enumerate(np.diff(edges), start=1):
            self.chains[0].check_stability(self.settings.step_size, self.geometry)
            stride = max(1, length // 10)
            seen = [
                path.positions[kept]
                for paths, kept in self._rounds(length, stride, span=10, tune=True)
                for path in paths
            ]
            if seen and window < _WARM_UP_WINDOWS:
                # The mode is left out: beside a far cell its curvature is not typical.
                fresh = self.design.curvature(np.concatenate(seen))
                earlier = self.geometry.curvature
                mean = (fresh + (window - 1) * earlier) / window
                # A wall's curvature falls as the chains get away, and must not linger.
                self._fit_geometry(np.where(mean < 2 * fresh, mean, fresh))
        pooled = np.exp(np.mean([np.log(chain.tuner.step) for chain in self.chains]))
        for chain in self.chains:
            chain.tuner.step = pooled

    def fill(self, positions: Array, log_density: Array, thin: int) -> float:
        """Store every ``thin``-th draw; return the mean acceptance probability."""
        count = positions.shape[1] * thin
        stored, accepted = 0, 0.0
        for paths, kept in self._rounds(count, thin, span=250, tune=False):
            where = slice(stored, stored + len(kept))
            for index, path in enumerate(paths):
                positions[index, where] = path.positions[kept]
                log_density[index, where] = path.log_density[kept]
                accepted += path.acceptance.sum()
            stored = where.stop
        return accepted / (count * len(self.chains))

    def _rounds(
        self, count: int, stride: int, span: int, tune: bool
    ) -> Iterator[tuple[list[Path], Array]]:
        """Advance every chain by ``count``; yield paths, and indices on the stride."""
        span = min(span, self.chains[0].span)
        verbose = 0 if tune else self.settings.verbose
        for index in iterations(-(-count // span), "Sampling", verbose):
            done = index * span
            length = min(span, count - done)
            paths = self.workers.map(partial(self._run, length, tune), self.chains)
            self.n_steps += int(length) * len(paths)
            yield paths, np.arange((-done - 1) % stride, length, stride)

    def _run(self, count: int, tune: bool, chain: LogisticChain) -> Path:
        step = self.settings.step_size
        return chain.run(count, step, self.geometry, self.precision, tune)

    def _fit_geometry(self, curvature: Array) -> None:
        kind = self.settings.preconditioner
        self.geometry = Geometry(self.design, curvature, self.precision, kind)
