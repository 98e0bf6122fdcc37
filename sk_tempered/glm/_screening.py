"""Finding the pairs of columns that a fit of their separate effects leaves out.

The rows' scores and curvatures under that fit make the log-likelihood a quadratic. New
columns with score u and information M then have, at a prior variance t, the evidence

    (u' inv(M + I / t) u - log det(I + t M)) / 2.

All pairs are ranked with M taken for diagonal. The best few then get their exact M,
given the model and each other, and enter one by one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from sk_tempered._table import Table
from sk_tempered._terms.flexible import MAX_PARAMETERS, main_effects, margin
from sk_tempered._terms.model import Terms
from sk_tempered._terms.pair import Margin, Surface, row_products
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.glm._data.per_row import diagonals
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._fit import solve
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._result import Fit, Result
from sk_tempered.glm._setup import Settings

_MAX_WIDTH = 100  # of one surface
_SHORTLIST = 20, 400  # the most pairs, and columns, that get their exact evidence
_MAX_ADDED = 300  # parameters
#: The prior variances over which the evidence is averaged, times the rows' curvature.
_VARIANCES = np.geomspace(10.0, 1000.0, 5)
_ROWS = 4096  # at a time
_ROUGH = 0.03  # posterior sds


class _Rows(NamedTuple):
    """The rows under the fit. Each array but the last is (K, n)."""

    score: Array
    curvature: Array
    squares: Array  # of the scores, for each copy of a row
    margins: Array  # (n, all the margins' columns)


class _Candidate(NamedTuple):
    first: int
    second: int
    dispersion: float  # of its score, over what the model says


def find_pairs(
    table: Table,
    terms: Terms,
    targets: Targets,
    likelihood: Likelihood,
    settings: Settings,
    workers: Workers,
    previous: Fit | None,
) -> tuple[Terms, Fit | None]:
    """Add a surface for each pair whose evidence outweighs the number of pairs.

    Return too a rough fit without them, if a solver can go on from it.
    """
    weights, table = targets.weight, terms.widened(table)
    margins = [margin(term, table, weights) for term in main_effects(terms).values()]
    margins = [each for each in margins if 0 < each.width <= _MAX_WIDTH]
    if len(margins) < 2:
        return terms, previous
    rough = settings._replace(tol=_ROUGH, max_iter=None, verbose=0, sgd=None)
    solved = solve(table, terms, targets, likelihood, rough, workers)
    result, alpha = solved.engine.result(), solved.settings.alpha
    start = None if terms.groupings else result.fit
    values = np.hstack([each.matrix(table) for each in margins])
    values[weights == 0] = 0.0
    rows, widths = _Rows(*_derivatives(result, alpha), values), _widths(margins)
    candidates, n_pairs = _shortlist(rows, widths)
    if not candidates:
        return terms, start
    n_outputs = len(rows.score)
    room = min(MAX_PARAMETERS - n_outputs * terms.width, _MAX_ADDED) // n_outputs
    sizes = [widths[each.first] * widths[each.second] for each in candidates]
    scores, informations = _given_the_model(rows, widths, candidates, result)
    variances = _VARIANCES[:, None] / rows.curvature.sum(axis=1).mean()
    found = []
    for k in _forward(scores, informations, _runs(sizes), variances, n_pairs):
        if (room := room - sizes[k]) < 0:
            break
        first, second, _ = candidates[k]
        found.append(Surface(margins[first], margins[second], was_found=True))
    return replace(terms, fixed=[*terms.fixed, *found]), start


def _derivatives(result: Result, alpha: float) -> tuple[Array, Array, Array]:
    """Return the rows' scores, curvatures and squared scores, averaged over q."""
    fit, rows = result.fit, result.rows
    assert isinstance(rows, LocalRows)
    targets, parts = rows.targets, []
    offset = np.broadcast_to(targets.offset, len(targets.y))
    for span, mean, covariance in fit.posterior._predictors(rows.X):
        mean = np.where(targets.weight[span] > 0, mean + offset[span], 0.0)
        covariance = np.where(targets.weight[span] > 0, covariance, 0.0)
        found = fit.likelihood.expectations(targets.y[span], mean, covariance)
        parts.append([found.gradient, diagonals(found.curvature)])
    score, curvature = alpha * targets.weight * np.concatenate(parts, axis=-1)
    return score, curvature, score**2 / np.maximum(targets.copies, 1.0)


def _shortlist(rows: _Rows, widths: Array) -> tuple[list[_Candidate], int]:
    """Return the pairs with the most evidence at a glance, and how many were tried."""
    A, squares, starts = rows.margins, rows.margins**2, np.cumsum(widths) - widths
    first, second = np.triu_indices(len(widths), 1)
    sizes = widths[first] * widths[second]

    def by_pair(cells: Array) -> Array:
        sums = np.add.reduceat(np.add.reduceat(cells, starts), starts, axis=1)
        return sums[first, second]

    totals = np.zeros((4, len(first)))
    for score, curvature, square in zip(*rows[:3], strict=True):
        t = np.median(_VARIANCES) / curvature.sum()
        u, m = (A.T * score) @ A, (squares.T * curvature) @ squares
        seen, share = (squares.T * square) @ squares, t / (1.0 + t * m)
        # Correlated columns' products lie partly in the model, so their m is too large.
        # The expected u^2 in place of log det is then kinder to them.
        totals += [by_pair(share * each) for each in (u**2, m, seen, share * m**2)]
    found, expected, seen, variance = totals
    dispersion = np.maximum(seen / (expected + 1e-300), 1.0)
    excess = (found / dispersion - 0.5 * expected) / np.sqrt(variance + 1e-300)
    tried = np.flatnonzero(sizes <= _MAX_WIDTH)
    best = tried[np.argsort(-excess[tried], kind="stable")][: _SHORTLIST[0]]
    best = best[sizes[best].cumsum() <= _SHORTLIST[1]]
    return [_Candidate(first[k], second[k], dispersion[k]) for k in best], len(tried)


def _given_the_model(
    rows: _Rows, widths: Array, candidates: list[_Candidate], result: Result
) -> tuple[Array, Array]:
    """Return the candidates' u and M for each output, with the model integrated out."""
    assert isinstance(result.rows, LocalRows)
    coordinates, own = result.fit.coordinates, _runs(widths)
    scores, grams = [], np.zeros((1, 1, 1))
    for span in spans(len(rows.margins), _ROWS):
        A, block = rows.margins[span], coordinates.block(result.rows.X[span])
        new = [row_products(A[:, own[i]], A[:, own[j]]) for i, j, _ in candidates]
        both = np.hstack([block.columns(np.arange(coordinates.width)), *new])
        scores.append(rows.score[:, span] @ both[:, coordinates.width :])
        roots = (
            both * np.sqrt(each)[:, None] for each in rows.curvature[:, span].clip(0)
        )
        grams = grams + np.array([root.T @ root for root in roots])
    old, added = slice(coordinates.width), slice(coordinates.width, None)
    model = grams[:, old, old] * (1.0 + 1e-12 * np.eye(coordinates.width))
    model += np.diag(result.fit.prior.precision())
    across = grams[:, old, added]
    explained = across.swapaxes(1, 2) @ np.linalg.solve(model, across)
    information = grams[:, added, added] - explained
    damping = np.repeat(
        [each.dispersion**-0.5 for each in candidates], [part.shape[1] for part in new]
    )
    return damping * np.sum(scores, axis=0), information


def _forward(
    u: Array, M: Array, runs: list[slice], variances: Array, n_pairs: int
) -> Iterator[int]:
    """Yield the best candidate, condition on it, and go on while one passes the bar."""
    waiting = list(range(len(runs)))
    while waiting:
        evidence = np.array(
            [
                _evidence(u[:, runs[k]], M[:, runs[k], runs[k]], variances)
                for k in waiting
            ]
        )
        averaged = logsumexp(evidence, axis=1, b=1.0 / len(variances))
        # Each pair that is found makes the next one likelier.
        odds = (n_pairs + 2.0) / (1 + len(runs) - len(waiting))
        if not averaged[best := averaged.argmax()] > np.log(odds):
            return
        yield (k := waiting.pop(best))
        own, variance = runs[k], variances[evidence[best].argmax()]
        inner = M[:, own, own] + np.eye(own.stop - own.start) / variance
        gain = np.linalg.solve(inner, M[:, own])
        u, M = u - (u[:, None, own] @ gain)[:, 0], M - M[:, :, own] @ gain


def _evidence(u: Array, M: Array, variances: Array) -> Array:
    """Return it at each variance. K classes have K - 1 outputs' worth."""
    values, vectors = np.linalg.eigh(M)
    ratios = 1.0 + variances * values.clip(0).ravel()
    squares = variances * (u[:, None] @ vectors).ravel() ** 2
    share = max(len(u) - 1, 1) / len(u)
    return share * (squares / ratios - np.log(ratios)).sum(axis=1) / 2


def _widths(margins: list[Margin]) -> Array:
    return np.array([each.width for each in margins])


def _runs(sizes: Sequence[int] | Array) -> list[slice]:
    return [
        slice(stop - size, stop)
        for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
    ]
