"""Which skewed columns to bend, and which columns follow their plain values.

Both choices go by Akaike's criterion, on the covariance of the features and the powers.
"""

from typing import NamedTuple, Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._inference import bend
from sk_tempered.imputation._normal import Normal
from sk_tempered.imputation._variables import Continuous

#: The prior variance of a standardised value about a line in its power.
CURVATURE = 0.1

_ROWS, _STEPS = 2000, 20  # of the EM behind the choices


class Curve(NamedTuple):
    """``z = (bend((x + shift) / scale, power) - centre) / spread``."""

    shift: float
    scale: float
    power: float
    centre: float
    spread: float

    @classmethod
    def of(cls, column: Continuous, scale: float) -> Self:
        """Standardise a skewed column's power."""
        assert column.quantiles is not None
        bent = bend((column.quantiles + column.shift) / scale, column.power)
        return cls(column.shift, scale, column.power, bent.mean(), bent.std())

    def base(self, values: Array) -> Array:
        """Return what is raised to the power."""
        return np.maximum((values + self.shift) / self.scale, 1e-300)

    def forward(self, values: Array) -> Array:
        """Return z."""
        return (bend(self.base(values), self.power) - self.centre) / self.spread

    def backward(self, z: Array) -> Array:
        """Return the base of the power."""
        bent = self.centre + self.spread * z
        return bent ** (1 / self.power) if self.power else np.exp(bent)

    def log_slope(self, z: Array) -> Array:
        """Return the logarithm of dz/dv, where v is ``x / scale``."""
        bent = self.centre + self.spread * z
        if not self.power:
            return -bent - np.log(self.spread)
        log_base = np.log(bent.clip(1e-3 * self.spread)) / self.power
        return (self.power - 1) * log_base + np.log(self.power / self.spread)


def choose_tiers(
    normal: Normal,
    rows: Array,
    powers: Array,
    curves: list[Curve],
    skewed: Array,
    discrete: Array,
    workers: Workers,
) -> tuple[Array, list[int]]:
    """Return a mark on each curve that is kept, and the features of the last tier.

    ``skewed`` and ``discrete`` are positions among the features ``rows``. The
    ``powers`` are the z of the skewed ones.
    """
    width, n = rows.shape[1], np.mean(np.sum(~np.isnan(powers), axis=0))
    both = np.hstack([rows, powers])[:: -(-len(rows) // _ROWS)]
    sources = np.append(np.arange(width), skewed)
    start = normal.covariance[np.ix_(sources, sources)]
    start += np.diag(CURVATURE * (np.arange(len(sources)) >= width))
    normal = Normal(np.zeros(len(sources)), start, start, len(start) / 10, np.empty(0))
    for _ in range(_STEPS):
        normal = normal.step(both, 1.0, workers)
    filled = normal.filled(both, workers)[:, width:].T
    slopes = [
        curve.log_slope(z).mean() for curve, z in zip(curves, filled, strict=True)
    ]
    curved = _worth_bending(
        normal.covariance, np.array(slopes), skewed, discrete, len(both)
    )
    upstream = np.append(discrete, width + np.flatnonzero(curved))
    straight = np.setdiff1d(np.arange(width), np.append(discrete, skewed[curved]))
    return curved, _followers(normal.covariance, straight, upstream, skewed[curved], n)


def _worth_bending(
    covariance: Array, slopes: Array, skewed: Array, discrete: Array, n: int
) -> Array:
    """Mark the curves that raise the joint likelihood, given their mean log-slopes.

    A column that is skewed only because it is linear in skewed ones is better straight.
    """
    width = len(covariance) - len(skewed)

    def log_det(*parts: Array) -> float:
        chosen = np.concatenate(parts)
        return np.linalg.slogdet(covariance[np.ix_(chosen, chosen)]).logabsdet

    def score(curved: Array) -> float:
        z = width + np.flatnonzero(curved)
        straight = log_det(np.arange(width), z) - log_det(discrete, z, skewed[curved])
        extra = len(z) * (width - len(discrete) - len(z))
        return slopes[curved].sum() - (log_det(discrete, z) + straight) / 2 - extra / n

    flips = np.eye(len(skewed), dtype=bool)
    curved, changed = np.ones(len(skewed), bool), True
    best = score(curved)
    while changed:
        scores, changed = np.array([score(curved ^ flip) for flip in flips]), False
        for flip in flips[np.argsort(-scores)[: np.sum(scores > best)]]:
            if (new := score(curved ^ flip)) > best:
                curved, best, changed = curved ^ flip, new, True
    return curved


def _followers(
    covariance: Array, straight: Array, upstream: Array, values: Array, n: float
) -> list[int]:
    """Pick out, one by one, the straight features that the plain ``values`` explain.

    If every feature had slopes on them, those slopes' noise would count against far
    values, and thin the tails of the draws.
    """
    rest, followers = straight.tolist(), []

    def precisions(*given: Array) -> Array:
        chosen = np.concatenate([rest, *given])
        return np.diag(np.linalg.inv(covariance[np.ix_(chosen, chosen)]))[: len(rest)]

    while rest and len(values):
        gains = n / 2 * np.log(precisions(upstream, values) / precisions(upstream))
        if gains.max() <= len(values):
            break
        followers.append(rest.pop(gains.argmax()))
    return followers
