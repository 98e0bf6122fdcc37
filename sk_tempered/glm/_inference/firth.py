"""Firth's estimate, by Newton's method on the adjusted score.

Under a canonical link that is the mode under Jeffreys's prior. It has no first-order
bias, is finite under separation, and is the same however the columns are coded.
"""

import operator
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.anderson import Step, anderson
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._gaussian.families import Full
from sk_tempered.glm._inference.sandwich import (
    RowSandwich,
    pearson_moments,
    row_sandwich,
)
from sk_tempered.glm._inference.scores import Parametrisation

_QUICK_STEPS, _MAX_STEPS = 25, 300
_WORK = 5e9  # products, or about a second
_HALVINGS = 40
_TOLERANCE, _SLOW_TOLERANCE = 1e-5, 5e-5  # of a step, in standard errors
_ROUNDED = 1e-3  # accepted in its place once steps no longer shrink
_LINEAR = 0.03  # a change of a predictor, or a leverage, that hardly moves the weights
_TRUSTED = 2.0  # the longest move of the predictors that Firth's term rests on
_SHORT, _MEMORY = 0.03, 6  # steps that Anderson's method extrapolates, and how many
#: A first step of more standard errors comes from a start at which separated rows have
#: lost their information. From a third of it the way is shorter, and the mode as high.
_SATURATED = 20.0
_CYCLE = 0.7  # if a step undoes this share of the last, all later ones are halved
_RIDGES = 0.0, *np.geomspace(1e-14, 1e2, 17)


class Penalty(NamedTuple):
    """Independent normal priors on x, with a precision of zero where there is none."""

    mean: Array
    precision: Array  # over alpha


class Solution(NamedTuple):
    """An estimate, with what its last pass measured."""

    x: Array
    bread: Array  # the inverse information, at a dispersion of 1
    dispersion: float
    residual_dof: float  # inf if the dispersion is known
    n_rows: float
    sandwich: RowSandwich
    adjustment: Array  # Firth's term, at a dispersion of 1
    converged: bool


class _Asked(NamedTuple):
    """The costly sums, which a pass leaves at 0 unless they are asked for."""

    information: bool = False
    stiffness: bool = False
    sandwich: bool = False


@dataclass(frozen=True)
class _Sums:
    """What one pass adds up."""

    value: float
    score: Array
    adjustment: Array
    information: Any
    stiffness: Any  # about what the adjustment adds to that, where it matters
    pearson: float
    n_rows: float
    extremes: list[tuple[float, float]]  # each block's largest variance and leverage
    sandwich: Any

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(operator.add, vars(self).values(), vars(other).values()))


class _Walk:
    """The steps so far, which tell how to take the next and when to stop."""

    def __init__(self, patience: float) -> None:
        self.damping, self.is_local, self._patience = 1.0, False, patience
        self._lengths = [np.inf]  # in standard errors
        self._steps = deque[Step](maxlen=_MEMORY)
        self._targets = deque[Array](maxlen=_MEMORY)

    def note(self, step: Step, may_extrapolate: bool) -> float:
        """Take note of Newton's step, and return its length."""
        last, length = self._lengths[-1], step.length
        back = -self._steps[-1].gradient @ step.step if self._steps else 0.0
        if not self.is_local and back > _CYCLE * last**2:
            self.damping /= 2
        self.is_local = may_extrapolate and length < min(_SHORT, last)
        if not self.is_local:
            self._steps.clear()
            self._targets.clear()
        self._steps.append(step)
        self._lengths.append(length)
        return length

    def extrapolated(self, target: Array) -> Array:
        """Return where to go, given where that step would lead."""
        self._targets.append(target)
        return anderson(self._steps) @ self._targets

    def has_ended(self, is_quadratic: bool) -> bool:
        """Tell whether the last step is short, or as short as rounding allows."""
        *earlier, last, length = self._lengths
        tolerance = _SLOW_TOLERANCE if len(earlier) > _QUICK_STEPS else _TOLERANCE
        # An exact fit has a dispersion of rounding errors, and so steps of them.
        is_exact = is_quadratic and len(earlier) > 2 and last <= 2 * length
        return is_exact or length < (_ROUNDED if last <= length else tolerance)

    @property
    def is_stuck(self) -> bool:
        """Whether patience has run out, and three steps have not halved the length."""
        lengths = self._lengths
        return len(lengths) > self._patience and lengths[-1] > 0.5 * lengths[-4]


@dataclass(frozen=True)
class Firth:
    """The estimating equations of some rows."""

    rows: Rows
    model: Parametrisation
    penalty: Penalty
    has_free_scale: bool
    origin: Array  # the row of Z at which the user's intercept is the predictor

    def start(self, x: Array) -> tuple[Array, Array]:
        """Return x with the information there."""
        return x, self.rows.sum(partial(_information, self.model, x))

    def solve(self, x: Array, information: Array, is_near: bool) -> Solution:
        """Start from x and a guess at the information, which ``is_near`` if good."""
        bread = inverse = self._inverse(x, information, 1.0)
        walk, is_current = _Walk(self._patience(len(x))), not is_near
        is_plain = len(x) == self.model.n_coefficients
        may_saturate = is_plain and self.model.likelihood.saturates
        for count in range(_MAX_STEPS):
            asked = _Asked(not is_current, not walk.is_local, is_near)
            sums = self._pass(x, bread, asked)
            (dispersion, dof), before = self._dispersion(sums, bread), bread
            information = information if is_current else sums.information
            if self.has_free_scale or not is_current:
                bread = self._inverse(x, information, dispersion)
            pull = dispersion * sums.adjustment
            slope = sums.score + pull + self._log_prior(x, dispersion)[1]
            if np.ndim(sums.stiffness):
                inverse = self._inverse(x, information + sums.stiffness, dispersion)
            elif not walk.is_local:  # Anderson's method does best with one fixed map
                inverse = bread
            step = self._step(x, inverse, slope)
            length = walk.note(Step(step, slope / dispersion), is_plain)
            if not count and may_saturate and length > _SATURATED:
                x, information = self.start(x / 3)
                bread, is_current = self._inverse(x, information, dispersion), True
                walk = _Walk(self._patience(len(x)))
                continue
            variance, leverage = np.max(sums.extremes, axis=0)
            move = length * (dispersion * variance) ** 0.5  # of a predictor, at most
            # With many rows the equations are all but linear, and one step is the last.
            is_linear = max(move, leverage) < _LINEAR
            is_done = walk.has_ended(is_quadratic=not variance)
            is_done |= is_linear and length < 0.01 * sums.n_rows**0.5
            is_settled = abs(before.diagonal() / bread.diagonal() - 1).max() < _LINEAR
            if is_done and is_near and is_settled:
                measured = dispersion, dof, sums.n_rows, sums.sandwich
                return Solution(x + step, bread, *measured, sums.adjustment, True)
            if walk.is_stuck and not is_done:
                break
            step = walk.damping * step
            if move > _TRUSTED:
                reach = self.rows.sum(partial(_reach, self.model, x, bread, step))
                step = step / max(reach**0.25 / _TRUSTED, 1.0)
            if not (is_linear or walk.is_local or length < _ROUNDED):
                step = self._shortened(x, step, sums.value, pull, dispersion)
            x = walk.extrapolated(x + step)
            is_near = is_done or is_linear or length < 30 * _TOLERANCE
            # Otherwise the leverages would lag behind, and the steps cycle.
            if is_current := bool(variance and not is_linear):
                information = self.start(x)[1]
                bread = self._inverse(x, information, dispersion)
        return self.measure(x)._replace(converged=False)

    def measure(self, x: Array) -> Solution:
        """Measure the errors at x, without moving it."""
        bread = self._inverse(*self.start(x), 1.0)
        sums = self._pass(x, bread, _Asked(sandwich=True))
        dispersion, dof = self._dispersion(sums, bread)
        measured = dispersion, dof, sums.n_rows, sums.sandwich
        return Solution(x, bread, *measured, sums.adjustment, True)

    def _patience(self, size: int) -> float:
        """Return the steps after which only quick progress is worth going on with.

        Many separated classes have a plateau of modes, which takes minutes to cross.
        """
        work = (len(self.rows.targets.y) + 2 * size) * size**2
        return max(_WORK / work, 20) if self.model.n_contrasts > 1 else np.inf

    def _pass(self, x: Array, bread: Array, asked: _Asked) -> _Sums:
        return self.rows.sum(partial(_sums, self.model, x, bread, self.origin, asked))

    def _dispersion(self, sums: _Sums, bread: Array) -> tuple[float, float]:
        """Return Pearson's estimate and its degrees of freedom, unless it is known."""
        if not self.has_free_scale:
            return 1.0, np.inf
        shrunk = bread.diagonal() @ self.penalty.precision
        dof = sums.n_rows - self.model.n_coefficients + shrunk
        if dof < 1e-6:
            return 1.0, 0.0
        return max(sums.pearson / dof, 1e-100), dof

    def _log_prior(self, x: Array, dispersion: float) -> tuple[float, Array, Array]:
        """Return the penalty and the hyperprior, with their gradient and curvature."""
        curvature, first = (
            dispersion * self.penalty.precision,
            self.model.n_coefficients,
        )
        gradient = -curvature * (x - self.penalty.mean)
        value = 0.5 * gradient @ (x - self.penalty.mean)
        if first < len(x):
            more, gradient[first:], curvature[first:] = self.model.likelihood_at(
                x
            ).log_hyperprior()
            value += more
        return value, gradient, curvature

    def _inverse(self, x: Array, information: Array, dispersion: float) -> Array:
        """Invert, with as much of a ridge as it takes: far out, log p isn't concave."""
        matrix = information + np.diag(self._log_prior(x, dispersion)[2])
        ridge = np.diag(np.abs(matrix.diagonal()) + 1e-300)
        for share in _RIDGES:
            with suppress(np.linalg.LinAlgError):
                return Full().invert(matrix + share * ridge)[0]
        raise np.linalg.LinAlgError("The information is not finite.")

    def _step(self, x: Array, inverse: Array, slope: Array) -> Array:
        """Return Newton's step, which moves no hyperparameter far or out of bounds."""
        step, first = inverse @ slope, self.model.n_coefficients
        if first < len(x):
            step /= np.abs(step[first:]).max(initial=1.0)
            step[first:] = (x + step)[first:].clip(*self.model.likelihood.bounds) - x[
                first:
            ]
        return step

    def _shortened(
        self, x: Array, step: Array, value: float, pull: Array, dispersion: float
    ) -> Array:
        """Halve a step until it gains, with the adjustment held as it is."""
        floor = value + self._log_prior(x, dispersion)[0] - 1e-11 * abs(value)
        for _ in range(_HALVINGS):
            found = self.rows.sum(partial(_value, self.model, x + step))
            if found + pull @ step + self._log_prior(x + step, dispersion)[0] >= floor:
                break
            step = step / 2
        return step


def _value(model: Parametrisation, x: Array, block: Block, targets: Targets) -> float:
    with np.errstate(all="ignore"):
        rows = model.scores(x, block, targets)
        return float(rows.weight @ rows.value)


def _information(
    model: Parametrisation, x: Array, block: Block, targets: Targets
) -> Array:
    rows = model.scores(x, block, targets)
    return rows.jacobian.gram(rows.weight * rows.information)


def _reach(
    model: Parametrisation,
    x: Array,
    bread: Array,
    step: Array,
    block: Block,
    targets: Targets,
) -> float:
    """Sum the fourth powers of the predictors' moves, weighted by their leverages."""
    rows = model.scores(x, block, targets)
    covariance = rows.jacobian.covariance(bread)
    squares = (rows.jacobian.times(step)[: model.n_contrasts] ** 2).sum(axis=0)
    return (rows.copies * model.leverage(rows, covariance)) @ squares**2


def _sums(
    model: Parametrisation,
    x: Array,
    bread: Array,
    origin: Array,
    asked: _Asked,
    block: Block,
    targets: Targets,
) -> _Sums:
    """Sum a block."""
    rows = model.scores(x, block, targets)
    jacobian, weight = rows.jacobian, rows.weight
    covariance = jacobian.covariance(bread)
    leverage = model.leverage(rows, covariance)
    information = weight * rows.information
    stiffness: Any = 0.0
    highest = leverage.max(initial=0.0)
    if asked.stiffness and rows.likelihood.saturates and highest > _LINEAR:
        # Firth's term is like more rows, without whose curvature steps can cycle.
        stiffness = jacobian.gram(information * leverage)
    variance = (
        0.0 if rows.likelihood.is_quadratic else covariance.trace().max(initial=0.0)
    )
    moments = pearson_moments(weight, rows.score[0], rows.information[0, 0])
    sandwich: Any = 0
    if asked.sandwich:
        sandwich = row_sandwich(model, rows, bread, covariance, origin, moments)
    return _Sums(
        float(weight @ rows.value),
        jacobian.pull(weight * rows.score),
        jacobian.pull(weight * model.adjustment(rows, covariance)),
        jacobian.gram(information) if asked.information else 0.0,
        stiffness,
        moments[1],
        rows.copies.sum(),
        [(variance, highest)],
        sandwich,
    )
