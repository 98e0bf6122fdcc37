"""Errors of the fixed effects that hold if slopes or variances differ between levels.

With R and B as in ``gaussian``, q's mean of b solves a least-squares problem. Each row
is an equation with the columns R, and each level's prior adds some with the columns B.
A cluster owns the equations of its rows, and of the levels that lie within it. Its
score is corrected for its leverage, as in Bell and McCaffrey's CR2. Equations that no
cluster owns, such as a crossed grouping's priors, keep the variance of the model.
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._engines.sparse.conditional import Conditional
from sk_tempered.glm._engines.sparse.design import is_nested, whole_groups
from sk_tempered.glm._engines.sparse.gaussian import Gaussian

#: Fewer levels than this leave a sandwich too few degrees of freedom to be of use.
_FEWEST_LEVELS = 6
#: A leverage below the first is ignored, which costs at most 1% of an error.
_LOW_LEVERAGE, _MAX_LEVERAGE = 0.02, 0.999
_BLOCK_ENTRIES = 2**20


class Sandwich(NamedTuple):
    """A covariance of b, and the degrees of freedom of some combinations of b."""

    covariance: Array
    dof: Array


class _Clustering(NamedTuple):
    """What some clusters' scores show, in coordinates that whiten q's b."""

    excess: Array  # of their outer products, over the model's expectation
    noise: Array  # along each direction: the squared variance over its dof


def sandwiches(
    model: Conditional, q: Gaussian, root: Array, combinations: Array
) -> list[Sandwich]:
    """Return one for each coarsest clustering, and one for all if several cross.

    ``root`` times its transpose is the covariance of b, which quadrature may widen.
    """
    rows = np.flatnonzero(model.targets.weight)
    influence = root @ np.linalg.solve(q.fixed_root, root).T
    directions = combinations @ influence
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    cluster = partial(_cluster, model, q, directions, rows)
    ways = _coarsest(model, rows)
    found = [cluster(codes, np.ones(codes.max() + 1)) for codes in ways]
    if not ways:
        found = [cluster(np.arange(len(rows)), model.targets.copies[rows])]
    if len(ways) > 1:  # each of them counts what the rows of one cell share
        cells = reduce(_intersect, ways)
        shared = cluster(cells, np.ones(cells.max() + 1)).excess
        excess, noise = (np.sum(each, axis=0) for each in zip(*found, strict=True))
        found.append(_Clustering(excess - (len(ways) - 1) * shared, noise))

    out = []
    for excess, noise in found:
        excesses, axes = np.linalg.eigh(excess)
        white = axes * np.sqrt(np.maximum(1.0 + excesses, 0.0))
        dof = np.square(directions @ white).sum(axis=1) ** 2 / (noise + 1e-100)
        moves = influence @ white
        out.append(Sandwich(moves @ moves.T, np.maximum(dof, 1.0)))
    return out


def _coarsest(model: Conditional, rows: Array) -> list[Array]:
    """Return the codes of the groupings and given clusters that lie within no other."""
    candidates = [levels.codes[rows] for levels in model.design.levels]
    candidates = [c for c in candidates if len(np.unique(c)) >= _FEWEST_LEVELS]
    if model.targets.cluster is not None:
        candidates += list(model.targets.cluster[rows, :2].T)
    kept: list[Array] = []
    for codes in candidates:
        if not any(is_nested(codes, other) for other in kept):
            kept = [*(other for other in kept if not is_nested(other, codes)), codes]
    return kept


def _intersect(codes: Array, others: Array) -> Array:
    pairs = codes.astype(np.int64) * (others.max() + 1) + others
    return np.unique(pairs, return_inverse=True)[1]


def _cluster(
    model: Conditional,
    q: Gaussian,
    directions: Array,
    rows: Array,
    codes: Array,
    copies: Array,
) -> _Clustering:
    """Sum over clusters of some rows. Each cluster stands for ``copies`` alike."""
    observed, expected = np.zeros((2, len(q.fixed_mean), len(q.fixed_mean)))
    squares, fitted = np.zeros((2, len(directions)))
    for columns, residuals, owners in _equations(model, q, rows, codes):
        expected += columns.T @ columns
        columns /= np.sqrt(copies[owners, None])
        residuals /= np.sqrt(copies[owners])
        clusters, starts = np.unique(owners, return_index=True)
        ends, counts = np.append(starts[1:], len(owners)), copies[clusters]
        scores = np.add.reduceat(residuals[:, None] * columns, starts)
        shares = np.add.reduceat(np.square(columns @ directions.T), starts)
        leverages = np.add.reduceat(np.square(columns).sum(axis=1), starts)
        for k in np.flatnonzero(leverages > _LOW_LEVERAGE):
            _, roots, axes = np.linalg.svd(columns[starts[k] : ends[k]], False)
            factors = (1.0 - np.minimum(roots**2, _MAX_LEVERAGE)) ** -0.5
            scores[k] += (factors - 1.0) * (axes @ scores[k]) @ axes
            fitted += counts[k] * np.square(directions @ axes.T) @ roots**4
        observed += scores.T @ (counts[:, None] * scores)
        squares += counts @ shares**2

    # Satterthwaite's count of the clusters, less the share of them that b uses up.
    seen, total = (((directions @ m) * directions).sum(1) for m in (observed, expected))
    dof = np.maximum(total * (total - fitted) / (squares + 1e-300), 1.0)
    return _Clustering(observed - expected, seen**2 / dof)


def _equations(
    model: Conditional, q: Gaussian, rows: Array, codes: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield whole clusters' equations: whitened columns, residuals and clusters."""
    design, regression = model.design, q.inversion.solution[:, :-1]
    scale = np.sqrt(np.maximum(q.sites.precision[rows], 1e-200))
    gradient = (q.sites.shift - q.sites.precision * q.predictor_mean)[rows]
    priors, prior_residuals, prior_codes = _prior_equations(model, q, rows, codes)
    residuals = np.append(gradient / scale, prior_residuals)
    codes = np.append(codes, prior_codes)
    for block in whole_groups(codes, _BLOCK_ENTRIES // design.n_fixed):
        columns, is_row = np.empty((len(block), design.n_fixed)), block < len(rows)
        own = block[is_row]
        columns[is_row] = scale[own, None] * design.residual_rows(rows[own], regression)
        columns[~is_row] = priors[block[~is_row] - len(rows)]
        yield columns @ q.fixed_root, residuals[block], codes[block]


def _prior_equations(
    model: Conditional, q: Gaussian, rows: Array, codes: Array
) -> tuple[Array, Array, Array]:
    """Return the columns, residuals and clusters of the levels within clusters."""
    design = model.design
    both = np.column_stack([q.inversion.solution[:, :-1], q.effect_mean])
    equations, owners = [both[:0]], [codes[:0]]
    for levels, at, root in zip(
        design.levels, design.positions, model.roots, strict=True
    ):
        if is_nested(levels.codes[rows], codes):
            seen, first = np.unique(levels.codes[rows], return_index=True)
            white = np.linalg.inv(root) @ both[at[seen]]
            equations.append(white.reshape(-1, both.shape[1]))
            owners.append(codes[first].repeat(len(root)))
    stacked = np.vstack(equations)
    return stacked[:, :-1], stacked[:, -1], np.concatenate(owners)
