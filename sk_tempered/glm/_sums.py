"""What the rows contribute to the bound, and how it is kept for ``partial_fit``."""

from dataclasses import dataclass, replace

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._families import Family, Full
from sk_tempered.glm._subspace import Subspace


@dataclass(frozen=True)
class Sums:
    """The tempered expected log-likelihood, its derivatives, and its total weight."""

    value: float
    gradient: Array
    curvature: Array
    weight: float

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.value + other.value,
            self.gradient + other.gradient,
            self.curvature + other.curvature,
            self.weight + other.weight,
        )


@dataclass(frozen=True)
class Memory:
    """Earlier batches, as a quadratic log-likelihood expanded around ``mean``.

    Times the prior, this is the last posterior. Keeping the two apart lets later
    batches move the prior's centre and scale.
    """

    mean: Array
    sums: Sums

    @classmethod
    def of(cls, sums: Sums, mean: Array, covariance: Array) -> "Memory":
        """Return the quadratic that has these sums under q."""
        value = sums.value + 0.5 * float(np.vdot(sums.curvature, covariance))
        return cls(mean, replace(sums, value=value))

    def gradient(self, family: Family, at: Array) -> Array:
        """Return the quadratic's gradient."""
        return self.sums.gradient - family.apply(self.sums.curvature, at - self.mean)

    def expected(self, family: Family, mean: Array, covariance: Array) -> Sums:
        """Return the sums that those batches contribute under another q."""
        sums, gradient = self.sums, self.gradient(family, mean)
        rise = 0.5 * np.vdot(mean - self.mean, sums.gradient + gradient)
        value = sums.value + rise - 0.5 * np.vdot(sums.curvature, covariance)
        return replace(sums, value=float(value), gradient=gradient)

    def lifted(self, subspace: Subspace) -> "Memory":
        """Leave the coordinates of a subspace."""
        mean, gradient = subspace.lift(self.mean), subspace.lift(self.sums.gradient)
        curvature = subspace.lift_matrix(
            self.sums.curvature.reshape(self.mean.shape * 2)
        )
        curvature = curvature.reshape(mean.size, mean.size)
        return Memory(mean, replace(self.sums, gradient=gradient, curvature=curvature))

    def recentred(self, family: Family, shift: Array) -> "Memory":
        """Follow a ``shift`` of the point at which the intercept is measured."""
        step, curvature = np.append(shift, 0.0), self.sums.curvature

        def follow(derivative: Array) -> Array:
            return derivative - derivative[..., -1:] * step

        if isinstance(family, Full):
            half = follow(curvature.reshape(self.mean.shape * 2)).transpose(2, 3, 0, 1)
            curvature = follow(half).reshape(curvature.shape)
        else:
            curvature = curvature + curvature[:, -1:] * step**2
        sums = replace(
            self.sums, gradient=follow(self.sums.gradient), curvature=curvature
        )
        return Memory(recentre(self.mean, shift), sums)


def recentre(mean: Array, shift: Array) -> Array:
    """Return the same predictor's coefficients, after the centre moves by ``shift``."""
    return np.column_stack([mean[:, :-1], mean[:, -1] + mean[:, :-1] @ shift])
