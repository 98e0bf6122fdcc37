"""Standard errors for a user's model, by Louis's identity.

The data's information is the log-joint's mean curvature in the parameters, less the
variance of its slope, both over the latent variables given the data. The derivatives
are finite differences of ``log_density``, so the model needs no further method.
"""

from contextlib import suppress
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import MStep, Named, is_symmetric
from sk_tempered.saem._engine.numpy_chain import evaluate

MAX_PARAMETERS = 30  # the curvature's cost is cubic in their number
_WIDTH = 1e-3  # of a difference, in standard errors given the latent variables
_USABLE_ERROR = 0.15  # the most relative Monte Carlo error in a standard error


class NoInformationError(ValueError):
    """Says why a model gets no standard errors."""


class LogJoint:
    """``log_density`` near the estimate, along an axis for each free parameter.

    An axis is about as long as its parameter's standard error would be if the latent
    variables were known. Mirrored entries of a symmetric matrix share one.
    """

    def __init__(
        self, model: LatentModel, parameters: Named, statistics: Named, latent: Array
    ) -> None:
        m_step = MStep(model.maximize, parameters, statistics)
        self.model, self.layout = model, m_step.parameters
        self.estimate = self.layout.flatten(parameters)
        twins = np.arange(self.layout.size)
        is_variance = np.zeros(self.layout.size, dtype=bool)
        for name, where in self.layout.slices.items():
            if is_symmetric(parameters[name]):
                own = twins[where].reshape(self.layout.shapes[name])
                is_variance[where] = np.ravel(own == own.swapaxes(-1, -2))
                twins[where] = np.minimum(own, own.swapaxes(-1, -2)).ravel()
        free = np.unique(twins[_estimated(m_step, statistics)])
        if not 0 < len(free) <= MAX_PARAMETERS:
            raise NoInformationError(
                f"They are computed for 1 to {MAX_PARAMETERS} parameters, and maximize "
                f"estimates {len(free):,}."
            )
        self.free, units = free, (twins == free[:, None]).astype(float)
        self.axes = np.array([self._length(latent, unit) * unit for unit in units])
        #: The entries that the model allows no negative value.
        self.positive = is_variance
        for index, unit in zip(free, units, strict=True):
            mirrored = self._values(latent, -2 * self.estimate * unit)
            self.positive[index] |= not np.isfinite(mirrored).all()
        self.positive &= self.estimate > 0

    def slopes(self, latent: Array) -> Array:
        """Return each block's slopes, of shape (n_blocks, n_axes)."""
        here, *ahead = (self._values(latent, v) for v in (0.0, *_WIDTH * self.axes))
        return (np.transpose(ahead) - here[:, None]) / _WIDTH

    def curvature(self, latent: Array, slopes: Array) -> Array:
        """Return minus the Hessian, given what :meth:`slopes` returned."""
        here, rise = self._values(latent, 0.0), _WIDTH * slopes.sum(axis=0)
        matrix = np.empty((len(rise), len(rise)))
        for i, j in combinations_with_replacement(range(len(rise)), 2):
            both = self._values(latent, _WIDTH * (self.axes[i] + self.axes[j]))
            matrix[i, j] = matrix[j, i] = rise[i] + rise[j] - np.sum(both - here)
        return matrix / _WIDTH**2

    def _values(self, latent: Array, shift: Array | float) -> Array:
        # Outside its domain a model may object in any way it likes.
        with suppress(Exception):
            parameters = self.layout.unflatten(self.estimate + shift)
            return evaluate(self.model, latent, parameters)[0]
        return np.full(1, np.nan)

    def _length(self, latent: Array, unit: Array) -> float:
        """Find the move that bends the log-joint by about a nat, in any units."""
        here, length = self._values(latent, 0.0), abs(self.estimate @ unit) or 1.0
        for _ in range(12):
            width = _WIDTH * length * unit
            sides = self._values(latent, width) + self._values(latent, -width)
            bend = abs(np.sum(sides - 2 * here)) / _WIDTH**2
            if 0.25 < bend < 4:
                return float(length)
            length /= np.clip(np.sqrt(bend), 1e-2, 1e2) if np.isfinite(bend) else 1e2
        raise incomplete_density(self.layout.name_at(int(unit.argmax())))


class Louis:
    """Sums over batches of draws, from which the information follows."""

    def __init__(self, log_joint: LogJoint) -> None:
        self.log_joint = log_joint
        self.origin: Array | None = None  # of the slopes, lest their variance cancel
        self.batches: list[tuple[int, Array, Array]] = []
        self.curvatures: list[tuple[Array, Array]] = []

    def add(self, draws: Array, batch: int) -> None:
        """Count some draws into a batch: the last one, or the next."""
        if batch == len(self.batches):
            self.batches.append((0, np.zeros(()), np.zeros(())))
        for index, latent in enumerate(draws):
            slopes = self.log_joint.slopes(latent)
            if not np.isfinite(slopes).all():
                raise NoInformationError("The estimate is at the model's boundary.")
            if self.origin is None:
                self.origin = slopes
            if index == 0 and len(self.curvatures) < 30 + 2 * slopes.shape[1]:
                curvature = self.log_joint.curvature(latent, slopes)
                self.curvatures.append((slopes.sum(axis=0), curvature))
            (count, sums, products), shift = self.batches[batch], slopes - self.origin
            self.batches[batch] = count + 1, sums + shift, products + shift.T @ shift

    def standard_errors(self) -> tuple[Array, float]:
        """Return every entry's, and their largest relative Monte Carlo error."""
        assert self.origin is not None
        totals: list[Any] = [sum(column) for column in zip(*self.batches, strict=True)]
        complete = self._complete_information(self.origin + totals[1] / totals[0])

        def without(*batch: Array | int) -> Array:
            count, sums, products = (t - b for t, b in zip(totals, batch, strict=True))
            # Blocks are independent, so only each one's own variance counts.
            missing = (products - np.transpose(sums) @ sums / count) / (count - 1)
            values, vectors = np.linalg.eigh(complete - missing)
            variances = vectors**2 @ (1 / values) if values[0] > 0 else np.nan * values
            return np.sqrt(variances)

        errors, axes = without(0, 0, 0), self.log_joint.axes
        jackknife = np.log([without(*batch) for batch in self.batches])
        noise = np.sqrt((len(jackknife) - 1) * jackknife.var(axis=0).max())
        is_definite = np.isfinite([*errors, noise]).all()
        by_entry = np.where(axes.any(axis=0), errors @ axes, np.nan)
        return by_entry, float(noise) if is_definite else np.inf

    def _complete_information(self, mean_slopes: Array) -> Array:
        """Average the curvature, and check that the estimate is at the summit."""
        slope = mean_slopes.sum(axis=0)
        slopes, curvatures = map(np.array, zip(*self.curvatures, strict=True))
        if not np.isfinite(curvatures).all():
            raise NoInformationError("The estimate is at the model's boundary.")
        # In an exponential family the curvature is nearly linear in the slope, so a
        # regression on that takes most of the noise out of a few draws' average.
        design = np.column_stack([np.ones(len(slopes)), slopes - slope])
        fit = np.linalg.lstsq(design, curvatures.reshape(len(design), -1), rcond=1e-3)
        matrix, joint = fit[0][0].reshape(len(slope), -1), self.log_joint
        # A missing normaliser leaves a Newton step of the order of the parameter.
        sizes = abs(joint.estimate[joint.free]) / joint.axes.max(axis=1)
        diagonal = np.maximum(matrix.diagonal(), 0)
        wrong = abs(slope) > np.maximum(0.5 * np.sqrt(diagonal), 0.1 * sizes * diagonal)
        if wrong.any():
            raise incomplete_density(joint.layout.name_at(joint.free[wrong.argmax()]))
        return matrix


def check_usable(noise: float) -> None:
    """Refuse standard errors that are mostly Monte Carlo error."""
    if noise > _USABLE_ERROR:
        raise NoInformationError(
            "The data's information is lost in Monte Carlo error, as happens when a "
            "variance is near zero, a parameter is not identified or the chain is "
            "slow. Simplify the model, or raise n_draws."
        )


def incomplete_density(name: str) -> NoInformationError:
    """Return the error for a density whose maximum is not the M-step's."""
    return NoInformationError(
        f"log_density does not peak at the estimate of {name!r}. It must include every "
        "term that depends on a parameter, such as the log of a variance, and maximize "
        "must maximise it with no penalty or constraint."
    )


def _estimated(m_step: MStep, statistics: Named) -> Array:
    """Mark the entries that the M-step takes from the statistics."""
    flat = m_step.statistics.flatten(statistics)
    nudge = 1e-9 * np.where(flat, flat, 1.0) * np.sin(np.arange(1.0, len(flat) + 1))
    # An M-step may well insist on a symmetric matrix.
    named = m_step.statistics.unflatten(flat + nudge)
    for name in filter(lambda name: is_symmetric(statistics[name]), named):
        named[name] = (named[name] + named[name].swapaxes(-1, -2)) / 2
    return m_step(m_step.statistics.flatten(named)) != m_step(flat)
