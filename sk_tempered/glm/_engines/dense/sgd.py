"""Projected, averaged stochastic gradient ascent on a Gaussian's mean and factor.

A factor C, with covariance C C', is a lower triangular matrix in the full family and
the vector of its diagonal in the others.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.validation import check_option, check_positive
from sk_tempered.glm._gaussian.families import Family

#: Maps parameter vectors, as rows, to the gradients of the log-joint there.
Gradient: TypeAlias = Callable[[Array], Array]

DEFAULT_STEPS = 5000
STATIONARY = 0.2  # the largest `stationarity`, in posterior sds, that counts as such
_CHECKPOINTS = 25


class Gaussian(NamedTuple):
    """A mean and a factor."""

    mean: Array
    factor: Array

    def colour(self, noise: Array) -> Array:
        """Return ``C noise``, for one vector or for each row."""
        return noise @ self.factor.T if self.factor.ndim == 2 else noise * self.factor

    def whiten(self, gradient: Array) -> Array:
        """Return ``C' gradient``, for one vector or for each row."""
        return (
            gradient @ self.factor if self.factor.ndim == 2 else gradient * self.factor
        )

    def covariance(self) -> Array:
        """Return ``C C'``, or its diagonal."""
        return self.colour(self.factor)


class StepRule(NamedTuple):
    """The user's settings of the stochastic solver."""

    step_size: Any
    radius: float | None
    preconditioner: str | None

    def check(self) -> None:
        """Raise ValueError for an invalid setting."""
        check_positive("step_size", self.step_size, also=["auto"])
        check_positive("radius", self.radius, also=[None])
        check_option("preconditioner", self.preconditioner, ["curvature", None])


class AveragedSGD:
    """One run from ``start``.

    With a preconditioner it works in the coordinates in which ``start`` is standard
    normal. Without one, it takes only the start's mean.
    """

    def __init__(
        self,
        exact_gradient: Gradient,
        start: Gaussian,
        family: Family,
        rule: StepRule,
        n_steps: int,
        rng: np.random.Generator,
    ) -> None:
        size = len(start.mean)
        self.family, self.n_steps, self.rng = family, n_steps, rng
        self.whitened = rule.preconditioner is not None
        self.frame = start if self.whitened else Gaussian(np.zeros(size), np.ones(size))
        mean = start.mean - self.frame.mean
        stiffness = _largest_curvature(self._in_frame(exact_gradient), mean, rng)
        scale = np.full(size, 1.0 if self.whitened else stiffness**-0.5)
        self.start = Gaussian(mean, family.from_diagonal(scale))
        # One draw disturbs a full factor in `size` directions at once.
        crowding = size if family.is_dense else 1
        self.safe_step = 1.0 / (stiffness * (crowding + math.sqrt(n_steps)))
        self.step = self.safe_step if rule.step_size == "auto" else rule.step_size
        self.clips = self.whitened and rule.step_size == "auto"
        self.radius = math.inf if rule.radius is None else rule.radius
        # The best factor's diagonal is at least curvature**-0.5, and a stable step at
        # most 2 / curvature. So this floor, on the entropy's account, never binds.
        self.floor = min(
            0.5 * math.sqrt(self.step), 0.5 * self.radius / math.sqrt(size)
        )

    def averages(self, gradient: Gradient, verbose: int = 0) -> Iterator[Gaussian]:
        """Yield the average of the iterates now and then, ending with the result."""
        gradient = self._in_frame(gradient)
        iterate = Gaussian(self.start.mean.copy(), self.start.factor.copy())
        total = Gaussian(np.zeros_like(iterate.mean), np.zeros_like(iterate.factor))
        every = math.ceil(self.n_steps / _CHECKPOINTS)
        for done in (t + 1 for t in iterations(self.n_steps, "SGD", verbose)):
            with np.errstate(all="ignore"):
                self._step(gradient, *iterate)
                length = project(*iterate, self.radius, self.floor)
            if not length < 1e100:
                raise self.divergence()
            total.mean[...] += iterate.mean
            total.factor[...] += iterate.factor
            if done % every == 0 or done == self.n_steps:
                yield self.to_parameters(
                    Gaussian(total.mean / done, total.factor / done)
                )

    def to_parameters(self, q: Gaussian) -> Gaussian:
        """Leave the working coordinates."""
        frame = self.frame
        return Gaussian(frame.mean + frame.colour(q.mean), frame.colour(q.factor.T).T)

    def divergence(self) -> ValueError:
        """Return the error for a run that blew up."""
        return ValueError(
            f"The stochastic solver diverged at step_size={self.step:.3g}. "
            f"Try step_size={min(self.safe_step, self.step / 10):.2g}."
        )

    def _in_frame(self, gradient: Gradient) -> Gradient:
        frame = self.frame
        return lambda points: frame.whiten(gradient(frame.mean + frame.colour(points)))

    def _step(self, gradient: Gradient, mean: Array, factor: Array) -> None:
        # A draw and its mirror image share a batch, which cancels most of the noise.
        noise = self.rng.standard_normal(len(mean))
        offset = Gaussian(mean, factor).colour(noise)
        ahead, behind = gradient(mean + np.outer([1.0, -1.0], offset))
        # Gradient clipping: a draw in the tail can meet a huge gradient, such as a
        # Poisson rate's, so the automatic step moves by at most about one sd.
        if self.clips and (excess := self.step * np.abs(ahead - behind).max()) > 1.0:
            ahead, behind = ahead / excess, behind / excess
        odd, entropy = 0.5 * (ahead - behind), 1.0 / _diagonal(factor)
        if self.whitened:  # `odd` is near -noise, so noise noise' - I cancels the rest
            odd, entropy = odd + noise, entropy - 1.0
        mean += 0.5 * self.step * (ahead + behind)
        if factor.ndim == 2:
            factor += np.tril(np.outer(self.step * odd, noise))
        else:
            factor += self.step * self.family.tie(odd * noise)
        _diagonal(factor)[...] += self.step * entropy


def stationarity(
    gradient: Gradient, q: Gaussian, family: Family, rng: np.random.Generator
) -> float:
    """Measure the ELBO's whitened gradient at ``q``, less its Monte Carlo error."""
    noise = rng.standard_normal((200, len(q.mean)))
    with np.errstate(all="ignore"):
        ahead, behind = (
            q.whiten(gradient(q.mean + s * q.colour(noise))) for s in (1, -1)
        )
        by_factor = (0.5 * (ahead - behind) + noise) * noise
        draws = np.hstack(
            [0.5 * (ahead + behind), [family.tie(row) for row in by_factor]]
        )
        excess = draws.mean(axis=0) ** 2 - 9.0 * draws.var(axis=0) / len(draws)
        return math.sqrt(np.maximum(excess, 0.0).mean())


def project(mean: Array, factor: Array, radius: float, floor: float) -> float:
    """Move in place to the nearest point in the ball with a diagonal above ``floor``.

    That is ``clip(t x)`` for the largest t <= 1 that lands in the ball. Returns the
    length before scaling.
    """
    diagonal = _diagonal(factor)
    own = np.maximum(diagonal, 0.0)
    diagonal[...] = 0.0
    others = mean @ mean + np.vdot(factor, factor)
    length = math.sqrt(others + (np.maximum(own, floor) ** 2).sum())
    shrink = 1.0
    if radius < length < math.inf:
        clipped = -1
        while (now := int((low := shrink * own < floor).sum())) > clipped:
            room, clipped = radius**2 - now * floor**2, now
            shrink = math.sqrt(room / (others + (own[~low] ** 2).sum()))
        mean *= shrink
        factor *= shrink
    diagonal[...] = np.maximum(shrink * own, floor)
    return length


def _diagonal(factor: Array) -> Array:
    return np.einsum("ii->i", factor) if factor.ndim == 2 else factor


def _largest_curvature(
    gradient: Gradient, at: Array, rng: np.random.Generator
) -> float:
    """Run the power method on secants one sd wide, which also see a hinge's kinks."""
    vector, curvature = rng.standard_normal(len(at)), 1e12
    for _ in range(20):
        width = curvature**-0.5
        offset = width * vector / np.linalg.norm(vector)
        ahead, behind = gradient(at + np.outer([1.0, -1.0], offset))
        vector = (behind - ahead) / (2.0 * width)
        curvature = float(np.linalg.norm(vector))
        if not 0 < curvature < math.inf:
            raise ValueError("The gradient is not finite near the starting point.")
    return curvature
