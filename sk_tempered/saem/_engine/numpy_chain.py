"""ULA and MALA for a user's model, which can't be compiled."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.saem._engine.chain import OutsideDomainError, Sweep
from sk_tempered.saem._engine.named import Layout, Named
from sk_tempered.saem._mcmc.kernels import (
    OPTIMAL_ACCEPTANCE,
    StepTuner,
    divergence_error,
)

# ULA's automatic step is one that MALA would nearly always accept.
_TARGET_ACCEPTANCE = {"mala": OPTIMAL_ACCEPTANCE, "ula": 0.99}

# A stable ULA chain has log Metropolis ratios of order one a coordinate.
_DIVERGENT_LOG_RATIO = -1e4

_ENOUGH_BLOCKS, _MAX_CHAINS = 50, 10


class Target(Protocol):
    """The part of a ``LatentModel`` that a chain uses."""

    def log_density(self, latent: Array, parameters: Named) -> tuple[ArrayLike, Array]:
        """Return ``log p(y, z | theta)`` by block, and its gradient in ``z``."""

    def preconditioner(self, parameters: Named) -> ArrayLike:
        """Return the ``D`` of the Langevin step."""

    def statistics(self, latent: Array) -> Named:
        """Return ``S(y, z)``."""

    def local_statistics(self, latent: Array, parameters: Named) -> Named:
        """Return the statistics that depend on the parameters."""


def evaluate(model: Target, latent: Array, parameters: Named) -> tuple[Array, Array]:
    """Return a model's log-density by block and its gradient, with shapes checked."""
    # A proposal may leave the model's domain; the caller deals with the NaN.
    with np.errstate(all="ignore"):
        value, gradient = model.log_density(latent.copy(), parameters)
    value, gradient = np.array(value, np.float64, ndmin=1), np.array(gradient, ndmin=1)
    if value.shape not in {(1,), latent.shape[:1]} or gradient.shape != latent.shape:
        raise ValueError(
            f"log_density must return a number or an array of shape ({len(latent)},), "
            f"and a gradient of shape {latent.shape}; got shapes {value.shape} and "
            f"{gradient.shape}."
        )
    return value, gradient


class _Metric:
    """A model's preconditioner ``D = R R'``, as products with ``R`` and ``R'``."""

    def __init__(self, preconditioner: ArrayLike, shape: tuple[int, ...]) -> None:
        matrix = np.asarray(preconditioner, dtype=np.float64)
        self.dense = matrix.ndim > len(shape)
        try:
            np.broadcast_to(matrix, (*shape, shape[-1]) if self.dense else shape)
            with np.errstate(all="raise"):
                self.root = np.linalg.cholesky(matrix) if self.dense else matrix**0.5
            if not (np.isfinite(matrix).all() and (self.dense or matrix.all())):
                raise ValueError
        except (ValueError, FloatingPointError):
            raise OutsideDomainError(
                "preconditioner must return a positive diagonal, or positive definite "
                f"matrices, for latent variables of shape {shape}; got {matrix!r}."
            ) from None

    def colour(self, vector: Array) -> Array:
        if self.dense:
            return (self.root @ vector[..., None])[..., 0]
        return self.root * vector

    def whiten(self, gradient: Array) -> Array:
        if self.dense:
            return (gradient[..., None, :] @ self.root)[..., 0, :]
        return self.root * gradient


class NumpyChain:
    """ULA or MALA on a model's own ``log_density``, with a step for each block.

    ``draws`` holds the state of one or more independent chains, along a first axis. The
    model sees only copies, so it can't move a chain by writing into its argument.
    """

    def __init__(
        self, model: Target, latent: ArrayLike, kernel: str, rng: np.random.Generator
    ) -> None:
        self.model, self.kernel, self.rng = model, kernel, rng
        self.draws = np.array(latent, dtype=np.float64, ndmin=1)[None]
        if not (self.draws.size and np.isfinite(self.draws).all()):
            raise ValueError(
                "initial_state must return at least one latent variable, and no NaN or "
                "infinity. Check the model's data."
            )
        self.tuner = StepTuner(0.1, _TARGET_ACCEPTANCE[kernel])

    @property
    def latent(self) -> Array:
        return self.draws[0]

    def replicate(self, n_chains: int | str, parameters: Named) -> None:
        """Branch into this many chains, before the first sweep."""
        if n_chains == "auto":
            n_blocks = len(evaluate(self.model, self.latent, parameters)[0])
            n_units = n_blocks if n_blocks > 1 else self.latent.size
            n_chains = min(math.ceil(_ENOUGH_BLOCKS / n_units), _MAX_CHAINS)
        self._check_room(int(n_chains), n_transitions=1)
        self.draws = np.repeat(self.draws, int(n_chains), axis=0)

    def sweep(self, parameters: Named, step: float | None, count: int) -> Sweep:
        """Make ``count`` transitions, and average the statistics over them."""
        self._check_room(len(self.draws), count)
        self._retarget(parameters)
        visited, acceptance = [], 0.0
        for _ in range(count):
            acceptance += self._transition(step).mean()
            visited.append(self.draws)
        return Sweep(
            self._statistics(visited),
            self.value[0].sum(),
            acceptance / count,
            step or float(np.mean(self.tuner.step)),
        )

    def stream(self, parameters: Named, burn_in: int, thin: int) -> Iterator[Array]:
        """Yield the chains' draws at fixed parameters, without end."""
        self._retarget(parameters)
        for count in itertools.chain([burn_in], itertools.repeat(thin)):
            for _ in range(count):
                self._transition(None)
            yield self.draws

    def _check_room(self, n_chains: int, n_transitions: int) -> None:
        size = self.draws[0].size
        check_memory(
            f"{n_chains:,} chains of {size:,} latent variables",
            8.0 * n_chains * size * (2 * n_transitions + 12),
            "Lower n_chains or n_transitions.",
        )

    def _evaluate(self, draws: Array) -> tuple[Array, Array]:
        """Return log-densities of shape (n_chains, n_blocks), and gradients."""
        pairs = [evaluate(self.model, z, self.parameters) for z in draws]
        values, gradients = zip(*pairs, strict=True)
        return np.array(values), np.array(gradients)

    def _evaluate_start(self) -> tuple[Array, Array]:
        """Evaluate the draws from which a sweep starts."""
        return self._evaluate(self.draws)

    def _statistics(self, visited: list[Array]) -> Named:
        model, parameters = self.model, self.parameters
        sufficient = _mean(model.statistics(z) for z in np.concatenate(visited))
        local = _mean(model.local_statistics(z, parameters) for z in self.draws.copy())
        return sufficient | local

    def _retarget(self, parameters: Named) -> None:
        self.parameters = parameters
        try:
            preconditioner = self.model.preconditioner(parameters)
            self.value, gradient = self._evaluate_start()
        except (ZeroDivisionError, np.linalg.LinAlgError) as error:
            raise OutsideDomainError(
                f"The model fails with parameters {parameters}: {error}"
            ) from error
        self.metric = _Metric(preconditioner, self.latent.shape)
        if not (np.isfinite(self.value).all() and np.isfinite(gradient).all()):
            raise OutsideDomainError(
                "log_density or its gradient is not finite at the current latent "
                f"variables, with parameters {parameters}. Check the model's data for "
                "NaN, and its start."
            )
        self.force = self.metric.whiten(gradient)

    def _transition(self, step: float | None) -> Array:
        """Move, and return each block's Metropolis acceptance probability."""
        noise_std = self._by_block(np.sqrt(2 * (step or self.tuner.step)))
        noise = self.rng.standard_normal(self.draws.shape)
        with np.errstate(all="ignore"):
            push = noise + noise_std / 2 * self.force
            trial = self.draws + noise_std * self.metric.colour(push)
            value, gradient = self._evaluate(trial)
            force = self.metric.whiten(gradient)
            # Minus the noise that would undo the move.
            back = push + noise_std / 2 * force
            squares = (noise**2 - back**2).reshape(*value.shape, -1).sum(axis=2)
            log_ratio = value - self.value + squares / 2
            sane = np.isfinite(log_ratio) & (
                log_ratio > _DIVERGENT_LOG_RATIO * self.latent.size
            )
            acceptance = np.where(sane, np.exp(np.minimum(log_ratio, 0)), 0.0)

        taken = self._choose(acceptance, sane, step)
        self.value = np.where(taken, value, self.value)
        self.draws = np.where(self._by_block(taken), trial, self.draws)
        self.force = np.where(self._by_block(taken), force, self.force)
        if step is None:
            self.tuner.update(acceptance)
        return acceptance

    def _choose(self, acceptance: Array, sane: Array, step: float | None) -> Array:
        """Return which blocks take their proposal."""
        # While the automatic step is still finding its scale, even ULA needs the test.
        if self.kernel == "mala" or (step is None and self.tuner.count < 50):
            return acceptance > self.rng.random(acceptance.shape)
        if step is not None and not sane.all():
            raise divergence_error(step, step / 10)
        return sane

    def _by_block(self, values: Any) -> Array:
        return np.reshape(values, np.shape(values) + (1,) * (self.draws.ndim - 2))


def _mean(terms: Iterator[Named]) -> Named:
    """Average statistics entry by entry. A model may have none of one kind."""
    first = next(terms)
    if isinstance(first, dict) and not first:
        return {}
    layout = Layout(first, "statistics")
    total, count = layout.flatten(first), 1
    for term in terms:
        total += layout.flatten(term)
        count += 1
    return layout.unflatten(total / count)
