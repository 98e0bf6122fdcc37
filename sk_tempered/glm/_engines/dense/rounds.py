"""A quick way to the optimum of a softmax model in the full family.

What costs there is the precision's inverse, and the two passes that turn it into the
rows' variances and their curvatures back into a precision. A round does each once, for
the K - 1 differences from the last class, which are all that the data see. In between
it solves for the mean and the prior, with the variances known up to a common factor.
The result is only a proposal, which the exact bound then judges.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.anderson import Step, anderson
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.packed import fold, unpack
from sk_tempered.glm._data.rows import Rows, Targets
from sk_tempered.glm._elbo.objective import Objective, Point
from sk_tempered.glm._gaussian.covariance import PredictorCovariance, Remembered
from sk_tempered.glm._gaussian.families import lower_inverse
from sk_tempered.glm._likelihoods.softmax import Bound, class_pairs
from sk_tempered.glm._priors.base import Prior

_MAX_ROUNDS = 30
_MAX_STEPS = 12  # in one round
_PROGRESS = 0.1  # the fall in the steps' length that ends a round
_STEP_MEMORY, _ROUND_MEMORY = 8, 3  # of Anderson's method
_ROUGH_ROUNDS = 2  # too far from the optimum to be damped or extrapolated
#: The curvature overshoots where classes separate. So a round takes a share of it, and
#: after one that loses more than its own noise in nats, both step and share are halved.
_DAMPING, _LEAST_DAMPING, _NOISE = 0.8, 0.2, 0.05
_ROW_TOL = 5e-4
#: The rows' variances are kept while they are few, or within the room that was checked
#: for the matrices. Beyond that, columns are few and the variances cheap.
_REMEMBERED = 2**24
_SINGLE_SIZE = 256  # from here on, products in float32 save much of the time
_SINGLE_INFLATION = 1e3  # the variance inflation that float32 can bear


def approach(
    objective: Objective,
    mean: Array,
    parameters: Array,
    site: Array | None,
    tol: float,
    max_rounds: int,
) -> tuple[Point, list[float]]:
    """Return a point about ``tol`` sds from the optimum, and the bounds on the way."""
    assert objective.rows is not None
    rows, alpha, (n_classes, width) = objective.rows, objective.alpha, mean.shape
    if site is None:  # that of classes that are equally likely
        site = np.kron(_centring(n_classes) * alpha / n_classes, rows.sum(_gram))
    else:
        site = site[:-width, :-width]
    best = state = _State(mean, objective.prior.at(parameters), site)
    proposals: deque[_State] = deque(maxlen=_ROUND_MEMORY)
    steps: deque[Step] = deque(maxlen=_ROUND_MEMORY)
    path: list[float] = []
    damping = _DAMPING
    for count in range(min(max_rounds, _MAX_ROUNDS)):
        try:
            with np.errstate(all="ignore"):
                current = _Round(rows, alpha, state)
                if not current.elbo > (last := path[-1] if path else -math.inf):
                    if not current.elbo < last - _NOISE:
                        break
                    damping = max(damping / 2, _LEAST_DAMPING)
                    state = _State.mix(np.full(2, 0.5), [best, state])
                    continue
                proposal = current.proposal(1.0 if count < _ROUGH_ROUNDS else damping)
        except np.linalg.LinAlgError:
            break
        error = current.first.length
        rate = max(error / steps[-1].length, 0.1) if steps else 1.0
        if count <= _ROUGH_ROUNDS:
            proposals.clear()
            steps.clear()
        proposals.append(proposal)
        steps.append(current.first)
        path.append(current.elbo)
        best, state = state, _State.mix(anderson(steps), proposals)
        if 2.0 * rate * error < tol:
            return state.point(), path
    return best.point(), path[:-1]


class _State(NamedTuple):
    mean: Array
    prior: Prior
    site: Array  # of the differences

    @classmethod
    def mix(cls, weights: Array, states: Sequence["_State"]) -> "_State":
        """Return a combination of states, within the prior's bounds."""
        prior = states[-1].prior
        parameters = weights @ [state.prior.parameters for state in states]
        pairs = list(zip(weights, states, strict=True))
        mean: Any = sum(weight * state.mean for weight, state in pairs)
        site: Any = sum(weight * state.site for weight, state in pairs)
        return cls(mean, prior.at(parameters.clip(*prior.bounds)), site)

    def point(self) -> Point:
        """Give the site its last class, so that each row of blocks sums to zero."""
        n_classes, width = self.mean.shape
        blocks = np.empty((n_classes, width) * 2)
        blocks[:-1, :, :-1] = self.site.reshape((n_classes - 1, width) * 2)
        blocks[:-1, :, -1] = -blocks[:-1, :, :-1].sum(axis=2)
        blocks[-1] = -blocks[:-1].sum(axis=0)
        site = blocks.reshape(self.mean.size, -1)
        return Point(self.mean, 0.5 * (site + site.T), self.prior.parameters)


class _Round:
    """One factorisation, and the steps that can be taken on it.

    They move z: the mean, the hyperparameters, and the logarithm of a factor on the
    site. Column j has ``freedom`` g in the data's directions, where the prior makes up
    a ``share`` u of the precision. If the ratio of site to prior grows by r, then g
    becomes ``g r / (u + (1 - u) r)``. That gives the prior's update, and the factor on
    the rows' variances, without a new factorisation.
    """

    def __init__(self, rows: Rows, alpha: float, state: _State) -> None:
        self.rows, self.alpha, self.state = rows, alpha, state
        (n_classes, width), prior = state.mean.shape, state.prior
        self.precision = prior.precision()
        matrix, own = state.site.copy(), np.arange(width)
        shape = (n_classes - 1, width) * 2
        of_prior = np.multiply.outer(self.precision, _centring(n_classes))
        matrix.reshape(shape)[:, own, :, own] += of_prior
        factor = np.linalg.cholesky(matrix)
        root = lower_inverse(factor.astype(_precision_for(factor), copy=False))
        self.covariance = root.T @ root
        blocks = self.covariance.reshape(shape)
        self.freedom, self.share = _spectra(blocks, self.precision)
        self.variances: PredictorCovariance = _Differences(_of_pairs(blocks))
        if len(rows.targets.y) * n_classes**2 <= max(_REMEMBERED, 10 * matrix.size):
            self.variances = Remembered(self.variances)

        self.start = np.concatenate([state.mean.ravel(), prior.parameters, [0.0]])
        value, self.first = self._step(self.start)
        twice_kl = (
            (self.precision * (state.mean - prior.mean) ** 2).sum()
            - self.freedom.sum()
            - (n_classes - 1) * np.log(self.precision).sum()
            + 2.0 * np.log(factor.diagonal()).sum()
            + width * math.log(n_classes)
        )
        self.elbo = float(value - 0.5 * twice_kl + prior.log_hyperprior().value)

    def proposal(self, damping: float) -> _State:
        """Solve for z by Anderson's method, and then move the site to the curvature."""
        z, targets, steps = self.start, [], [self.first]
        while True:
            targets.append(z + steps[-1].step)
            mixed = anderson(steps[-_STEP_MEMORY:]) @ targets[-_STEP_MEMORY:]
            z = self._bounded(z, mixed - z)
            is_near = steps[-1].length < _PROGRESS * self.first.length
            if is_near or len(steps) == _MAX_STEPS:
                break
            steps.append(self._step(z)[1])
        mean, prior, growth, factor, _ = self._decode(z)
        task = partial(_pair_grams, self._bound(mean, factor), self.covariance.dtype)
        curvature = _from_pairs(self.rows.sum(task), len(mean))
        site = damping * curvature + (1.0 - damping) * growth * self.state.site
        return _State(mean, prior, site)

    def _decode(self, z: Array) -> tuple[Array, Prior, float, float, Array]:
        """Return the mean, the prior, the factors on site and variances, and g."""
        size, growth = self.state.mean.size, np.exp(z[-1])
        prior = self.state.prior.at(z[size:-1])
        ratio = growth * self.precision / prior.precision()
        freedom = self.freedom * ratio / (self.share + (1.0 - self.share) * ratio)
        factor = freedom.sum() / self.freedom.sum() / growth
        return z[:size].reshape(self.state.mean.shape), prior, growth, factor, freedom

    def _bound(self, mean: Array, factor: float) -> "_RowBound":
        return _RowBound(self.alpha, mean, self.variances, factor)

    def _step(self, z: Array) -> tuple[float, Step]:
        """Return the rows' bound at z, and the step from there."""
        mean, prior, growth, factor, freedom = self._decode(z)
        totals = self.rows.sum(partial(_slopes, self._bound(mean, factor)))
        precision, hyperprior = prior.precision(), prior.log_hyperprior()
        deviation = mean - prior.mean
        by_mean = totals[2:].reshape(mean.shape) - precision * deviation
        stretch = np.sqrt(freedom / self.freedom / growth)
        move = np.zeros(mean.shape)
        pull = (stretch * by_mean[:-1]).astype(self.covariance.dtype)
        move[:-1] = (self.covariance @ pull.ravel()).reshape(pull.shape)
        move = stretch * (move - move.mean(axis=0))

        # The prior answers to where the mean is going: at the start it is still zero.
        squares = precision * ((deviation + move) ** 2).sum(axis=0)
        by_prior = prior.pull_back((squares - freedom)[None]) + hyperprior.gradient
        information = prior.pull_back((squares + freedom)[None]) + hyperprior.curvature
        (low, high), values = prior.bounds, prior.parameters
        by_prior = by_prior * np.where(by_prior > 0, values < high, values > low)
        by_growth = np.log(totals[1] / freedom.sum())
        return totals[0], Step(
            np.concatenate([move.ravel(), by_prior / information, [by_growth]]),
            np.concatenate(
                [by_mean.ravel(), by_prior, [freedom.sum() / 2 * by_growth]]
            ),
        )

    def _bounded(self, z: Array, step: Array) -> Array:
        """Take a step, shortened so that no logarithm moves by more than 1."""
        size = self.state.mean.size
        z = z + step / np.abs(step[size:]).max(initial=1.0)
        z[size:-1] = z[size:-1].clip(*self.state.prior.bounds)
        return z


def _centring(n_classes: int) -> Array:
    """Return the precision of standard normals' differences from the last one."""
    return np.eye(n_classes - 1) - 1.0 / n_classes


def _precision_for(factor: Array) -> type:
    """Choose float32 for a large Cholesky factor that is far from singular."""
    inflation = np.einsum("jk,jk->j", factor, factor) / factor.diagonal() ** 2
    scales = factor.diagonal()
    is_safe = inflation.max() < _SINGLE_INFLATION and np.abs(np.log10(scales)).max() < 6
    return np.float32 if is_safe and len(factor) >= _SINGLE_SIZE else np.float64


def _spectra(covariance: Array, precision: Array) -> tuple[Array, Array]:
    """Return each column's g and u, from B and B^2 for B = prior precision times S."""
    n_free = len(covariance)
    centred = covariance - covariance.sum(axis=0) / (n_free + 1)
    first = precision * np.einsum("kdkd->d", centred)
    second = np.einsum("jdke,kejd->de", centred, centred) @ precision * precision
    freedom = np.maximum(n_free - first, 1e-10)
    return freedom, ((first - second) / freedom).clip(1e-10, 1.0)


def _of_pairs(covariance: Array) -> Array:
    """Return the folded forms that give the variances of all pairs' differences."""
    n_free = len(covariance)
    (j, k), each = class_pairs(n_free), np.arange(n_free)
    own = fold(covariance[each, :, each])
    return np.vstack([own[j] + own[k] - 2.0 * fold(covariance[j, :, k]), own])


def _from_pairs(grams: Array, n_classes: int) -> Array:
    """Return the differences' curvature, from each pair's packed one."""
    (j, k), each = class_pairs(n_classes), np.arange(n_classes)
    packed = np.zeros((n_classes, n_classes, grams.shape[1]))
    packed[j, k] = packed[k, j] = -grams
    packed[each, each] = -packed.sum(axis=1)
    blocks = unpack(packed[:-1, :-1]).swapaxes(1, 2)
    return blocks.reshape((n_classes - 1) * blocks.shape[1], -1)


@dataclass(frozen=True)
class _Differences:
    """Gives each row's variances of the differences between pairs of logits."""

    forms: Array

    def of_predictors(self, block: Block) -> Array:
        return np.maximum(block.quadratics(self.forms), 0.0, dtype=np.float64)


@dataclass(frozen=True)
class _RowBound:
    """Gives a block's tempered weights and its bound."""

    alpha: float
    mean: Array
    variances: PredictorCovariance
    factor: float

    def __call__(self, block: Block, targets: Targets) -> tuple[Array, Bound]:
        weight = self.alpha * targets.weight
        with np.errstate(all="ignore"):
            logits, pairs = block.times(self.mean), self.variances.of_predictors(block)
        if not weight.all():  # a weightless row, however wild, must not overflow
            logits, pairs = (np.where(weight > 0, a, 0.0) for a in (logits, pairs))
        return weight, Bound.of(targets.y, logits, pairs, False, self.factor, _ROW_TOL)


def _gram(block: Block, targets: Targets) -> Array:
    return block.gram(targets.weight)


def _slopes(of_rows: _RowBound, block: Block, targets: Targets) -> Array:
    """Return the value, the trace and then the gradient, in one array."""
    weight, bound = of_rows(block, targets)
    gradient = block.transposed_times(weight * bound.gradient)
    return np.append([weight @ bound.value, weight @ bound.trace], gradient)


def _pair_grams(
    of_rows: _RowBound, dtype: np.dtype, block: Block, targets: Targets
) -> Array:
    weight, bound = of_rows(block, targets)
    # The floor keeps products clear of float32's slow subnormal numbers.
    roots = np.sqrt(weight * bound.sharpness) * np.maximum(bound.proba, 1e-14)
    (j, k), roots = class_pairs(len(roots)), roots.astype(dtype)
    with np.errstate(all="ignore"):
        return block.grams(roots[j] * roots[k]).astype(np.float64, copy=False)
