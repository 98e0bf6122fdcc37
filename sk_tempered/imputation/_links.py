"""How a column's values hang on normal responses, and what later columns see of them.

A link's *terms* are the predictors that a column offers: its standardised value, and a
bent one if that is another matter, or an indicator for each label but one.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from sk_tempered._kernels.sequential import CURVE, LINE, STEPS, STICKS
from sk_tempered._typing import Array
from sk_tempered.imputation._inference import bend, thinned
from sk_tempered.imputation._variables import Continuous, Ordered, nearest

_KNOTS = 257  # of a power's curve
_REACH = 3.0  # of that curve beyond the values, in standard deviations
_FEWEST_CELLS = 50  # to learn a column's shape from
_PRICE = 0.1  # nats for each cell, which a shape must gain over a power or a line
_STRAYS = 0.05  # the most holes that a shape may keep from leaving the observed range
_COLLINEAR = 0.98


class Bend(NamedTuple):
    """A rising broken line, from standardised values to ones that are nearly normal."""

    values: Array
    bent: Array

    def __call__(self, values: Array) -> Array:
        return np.interp(values, self.values, self.bent)

    def log_slope(self, bent: Array) -> float:
        """Return the mean logarithm of the slope, where the line is at ``bent``."""
        slopes = np.log(np.diff(self.bent) / np.diff(self.values))
        return slopes[np.searchsorted(self.bent[1:-1], bent)].mean()


@dataclass(frozen=True, eq=False)
class Link:
    """A column whose one response is its own standardised value."""

    centre: float = 0.0
    scale: float = 1.0
    bounds: tuple[float, float] = (-np.inf, np.inf)  # on the values of its holes

    shape = LINE
    n_responses = 1

    @property
    def table(self) -> Array:
        """The terms at each knot or level."""
        return np.zeros((1, 1))

    def knots(self) -> Array:
        """Return the response at each knot."""
        return np.zeros((1, 1))

    def standardise(self, cells: Any) -> Any:
        """Return the first term."""
        return (cells - self.centre) / self.scale

    def terms(self, cells: Array) -> Array:
        """Return a row for each term."""
        return self.standardise(cells)[None]

    def responses(self, cells: Array) -> Array:
        """Return a row for each response, or a guess at those that are latent."""
        return self.terms(cells)[-1:]

    def limits(self, knots: Array) -> tuple[float, float]:
        """Return the bounds on a hole's first response."""
        return self.standardise(self.bounds[0]), self.standardise(self.bounds[1])

    def values(self, terms: Array, levels: Array) -> Array:
        """Return the cells with these terms, at these rows of the table."""
        return self.centre + self.scale * terms[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Link):
    """A skewed column. Its response is its power or, if not ``is_bent``, its value."""

    bend: Bend
    is_bent: bool = True
    heeds_values: bool = False  # of earlier curves, whose tails it would exponentiate

    shape = CURVE

    @property
    def table(self) -> Array:
        return np.column_stack(self.bend[:2])

    def knots(self) -> Array:
        return (self.bend.bent if self.is_bent else self.bend.values)[None]

    def terms(self, cells: Array) -> Array:
        values = self.standardise(cells)
        return np.array([values, self.bend(values)])

    def responses(self, cells: Array) -> Array:
        return self.terms(cells)[[int(self.is_bent)]]

    def limits(self, knots: Array) -> tuple[float, float]:
        return tuple(np.interp(super().limits(knots), self.bend.values, knots[0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Steps(Link):
    """Ordered values, which a latent response passes in turn: an ordered probit."""

    support: Array
    bend: Bend
    is_straight: bool  # so that the bent value is no term

    shape = STEPS

    @classmethod
    def over(cls, line: Link, support: Array, counts: Array) -> Self:
        """Give each value of the support the normal score of its middle rank."""
        values = line.standardise(support)
        scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
        scores -= np.average(scores, weights=counts)
        scores /= np.sqrt(np.average(scores**2, weights=counts))
        (variance, product), _ = np.cov(values, scores, fweights=counts, ddof=0)
        is_straight = product > _COLLINEAR * np.sqrt(variance)
        bend = Bend(values, scores)
        return cls(**vars(line), support=support, bend=bend, is_straight=is_straight)

    @property
    def table(self) -> Array:
        return self.terms(self.support).T.copy()

    def knots(self) -> Array:
        """Return room for the cuts, with an infinite one at each end."""
        return np.array([[-np.inf, *[0.0] * (len(self.support) - 1), np.inf]])

    def terms(self, cells: Array) -> Array:
        values = self.standardise(cells)
        return np.array([values] if self.is_straight else [values, self.bend(values)])

    def responses(self, cells: Array) -> Array:
        return self.bend(self.standardise(cells))[None]

    def levels(self, cells: Array) -> Array:
        """Return the position of the nearest value of the support."""
        return nearest(self.support, cells)

    def intervals(self, levels: Array) -> Array:
        """Return which of its intervals each response lies in, or -1 for any."""
        return levels[None]

    def limits(self, knots: Array) -> tuple[float, float]:
        first = self.support.searchsorted(self.bounds[0])
        end = self.support.searchsorted(self.bounds[1], "right")
        return (knots[0, first], knots[0, end]) if first < end else (-np.inf, np.inf)

    def values(self, terms: Array, levels: Array) -> Array:
        return self.support[levels]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sticks(Steps):
    """Labels in no order: the first whose own probit says yes."""

    shape = STICKS

    @classmethod
    def outermost_first(cls, support: Array, cells: Array, others: Array) -> Self:
        """Order labels by the ``others``, since no probit can cut out a middle one."""
        members = cells == support[:, None]
        centres = members @ others / members.sum(axis=1, keepdims=True).clip(1)
        support = support[np.argsort(-np.sum(centres**2, axis=1), kind="stable")]
        nothing = Bend(support, support)
        return cls(scale=0.5, support=support, bend=nothing, is_straight=True)

    @property
    def n_responses(self) -> int:  # type: ignore[override]
        return len(self.support) - 1

    def knots(self) -> Array:
        return np.tile([-np.inf, 0.0, np.inf], (self.n_responses, 1))

    def terms(self, cells: Array) -> Array:
        return (cells == self.support[:-1, None]) / self.scale

    def responses(self, cells: Array) -> Array:
        return self.terms(cells)

    def levels(self, cells: Array) -> Array:
        return np.argmax(cells == self.support[:, None], axis=0)

    def intervals(self, levels: Array) -> Array:
        sticks = np.arange(self.n_responses)[:, None]
        return np.where(levels < sticks, -1, levels == sticks)

    def limits(self, knots: Array) -> tuple[float, float]:
        return -np.inf, np.inf


def propose_link(
    variable: Continuous | Ordered, cells: Array, holes: Array, line: Link
) -> Link:
    """Return the link that makes a column most nearly normal, taken by itself.

    The ``cells`` have estimates in their ``holes``.
    """
    if isinstance(variable, Ordered):
        return Steps.over(line, variable.support, variable.counts)
    link, gain, seen = line, 0.0, np.sort(cells[~holes])
    if variable.power < 1:
        link = Curve(**vars(line), bend=_power(variable, line, cells))
        bent = link.bend(line.standardise(seen))
        gain = link.bend.log_slope(bent) - np.log(bent.std() + 1e-12)
    else:
        gain = -np.log(line.standardise(seen).std() + 1e-12) if len(seen) else 0.0
    if len(seen) < _FEWEST_CELLS:
        return link
    strays = np.sum((cells < seen[0]) | (cells > seen[-1]))
    if strays > _STRAYS * holes.sum() or shape_gain(line.standardise(seen)) < gain:
        return link
    steps = Steps.over(line, *np.unique(thinned(seen), return_counts=True))
    return replace(steps, is_straight=False)


def shape_gain(values: Array) -> float:
    """Return the mean log-slope of the normal scores of sorted values, less its price.

    That is a standard normal's entropy less theirs, here from the gaps between
    quantiles. Ties make a gap no narrower than the least that there is.
    """
    size = int(np.sqrt(len(values)))
    ranks, steps = np.linspace(0, len(values) - 1, size + 1), np.diff(values)
    gaps = np.diff(np.interp(ranks, np.arange(len(values)), values))
    gaps = np.maximum(gaps, steps[steps > 0].min(initial=1.0))
    return np.log(2 * np.pi * np.e) / 2 - np.log(size * gaps).mean() - _PRICE


def _power(variable: Continuous, line: Link, cells: Array) -> Bend:
    """Tabulate a skewed column's power, standardised, over all that it may draw."""
    assert variable.quantiles is not None
    power, shift = variable.power, variable.shift / line.scale

    def forward(values: Array) -> Array:
        return bend(np.maximum(values / line.scale + shift, 1e-300), power)

    usual = forward(variable.quantiles)
    centre, spread = usual.mean(), usual.std()
    bottom = usual[0] - _REACH * spread
    top = max(usual[-1], forward(cells).max()) + _REACH * spread
    bent = np.linspace(max(bottom, 0) if power else bottom, top, _KNOTS)
    base = bent ** (1 / power) if power else np.exp(bent)
    values = base - shift - line.centre / line.scale
    values, first = np.unique(values, return_index=True)
    return Bend(values, (bent[first] - centre) / spread)
