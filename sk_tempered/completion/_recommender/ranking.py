"""The best columns for each row, a block of rows at a time."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtri

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.threads import Workers, spans
from sk_tempered._utils.validation import check_memory, make_generator
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._recommender.distributions import (
    NormalDistribution,
    OrdinalDistribution,
)
from sk_tempered.completion._recommender.model import Model, inflation
from sk_tempered.completion._recommender.side import IdTable
from sk_tempered.completion._solver.moments import Moments, every_cell

_SCORES_PER_BLOCK = 2**20
_LOGISTIC_SLOPE = 1.702  # within 0.01 of the normal distribution function, and quicker
_LARGEST_LOG_ODDS = 60.0  # whose odds, times the least chance, float32 still holds
_AVERAGE_VALUES = 5.0  # added to a row's own, since a few favourites are not its mean


class Candidates(NamedTuple):
    """The columns to choose from, with their codes in the table of all."""

    codes: Array | slice
    moments: Moments
    precision: Array
    dof: Array

    @classmethod
    def at(cls, table: IdTable, codes: Array | slice) -> "Candidates":
        """Select columns. A slice copies nothing."""
        return cls(
            codes, table.moments.take(codes), table.precision[codes], table.dof[codes]
        )


class Ranking(NamedTuple):
    """How to score the candidates."""

    score: Callable[[IdTable, int], Array]  # of a block of rows, which has this number
    in_units: Callable[[Array], Array] = np.asarray  # rising, so only the best need it


#: The cells of a block of rows, which has this number, and the candidates.
Cellwise: TypeAlias = Callable[[Moments, int], Array]


def named(
    rank_by: str,
    model: Model,
    columns: Candidates,
    quantile: float,
    random_state: RandomStateLike,
) -> Ranking:
    """Return the ranking that the user asked for."""
    if rank_by == "relevance":
        return by_relevance(model, columns)
    if rank_by == "draw":
        return by_draw(model, columns, make_generator(random_state))
    if has_one_value(model):
        warn(
            f"All values were equal, so rank_by={rank_by!r} has nothing to go by. For "
            'clicks and purchases, use rank_by="relevance".'
        )
    if rank_by == "quantile":
        return by_quantile(model, columns, quantile)
    return by_mean(model, columns)


def by_mean(model: Model, columns: Candidates) -> Ranking:
    """Rank by the posterior mean."""
    return _by_value(model, columns, lambda u, _: u.mean @ columns.moments.mean.T, True)


def by_quantile(model: Model, columns: Candidates, quantile: float) -> Ranking:
    """Rank by a quantile of the normal that has the cell's posterior moments."""

    def cells(rows: Moments, _: int) -> Array:
        mean = rows.mean @ columns.moments.mean.T
        variance = rows.product_variance(columns.moments, every_cell, mean)
        return mean + ndtri(quantile) * np.sqrt(variance)

    return _by_value(model, columns, cells)


def by_draw(model: Model, columns: Candidates, rng: np.random.Generator) -> Ranking:
    """Rank by one matrix drawn from the posterior."""
    drawn, entropy = columns.moments.draw(rng), int(rng.integers(2**63))

    def cells(rows: Moments, number: int) -> Array:
        return rows.draw(np.random.default_rng([entropy, number])) @ drawn.T

    return _by_value(model, columns, cells)


def _by_value(
    model: Model, columns: Candidates, cells: Cellwise, uncertain: bool = False
) -> Ranking:
    """Rank by the mean value given the cells, or over their posterior if uncertain."""
    distribution = model.distribution
    if not isinstance(distribution, OrdinalDistribution):
        return Ranking(
            lambda rows, number: cells(rows.moments, number), distribution.in_units
        )

    def score(rows: IdTable, number: int) -> Array:
        mean, variance = cells(rows.moments, number), np.zeros(1)
        if uncertain:
            variance = rows.moments.product_variance(columns.moments, every_cell, mean)
        factors = (inflation(side.precision, side.dof) for side in (rows, columns))
        return distribution.expected(mean, variance, np.outer(*factors))

    return Ranking(score)


def by_relevance(model: Model, columns: Candidates) -> Ranking:
    """Rank by the chance of being taken, times that of a value above the row's mean."""
    distribution, choices, loadings = (
        model.distribution,
        model.choices,
        model.choices.loadings,
    )
    if not isinstance(columns.codes, slice):
        loadings = loadings[columns.codes] * (columns.codes >= 0)[:, None]
    means = columns.moments.mean.astype(np.float32)  # the scores only rank

    def score(rows: IdTable, _: int) -> Array:
        chances = choices.chances(rows.cells, loadings)
        if has_one_value(model):
            return chances
        own = distribution.typical_cells(rows.cells.total / rows.cells.weight)
        sums = np.bincount(rows.cells.rows, own, len(chances))
        bar = (sums + _AVERAGE_VALUES * model.typical_cell) / (
            rows.cells.counts + _AVERAGE_VALUES
        )
        vectors = np.array(rows.moments.mean)
        vectors[:, 0] -= bar  # from the bias
        vectors *= (
            -_LOGISTIC_SLOPE * np.sqrt(rows.precision / distribution.variance)[:, None]
        )
        against = vectors.astype(np.float32) @ means.T
        against.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS, out=against)
        np.exp(against, out=against)
        against += 1
        return np.divide(chances, against, out=chances)

    return Ranking(score)


def has_one_value(model: Model) -> bool:
    """Tell whether the values were all equal, as clicks are."""
    distribution = model.distribution
    return (
        isinstance(distribution, NormalDistribution)
        and distribution.value_range[0] == distribution.value_range[1]
    )


def top_columns(
    model: Model,
    table: IdTable,
    rows: Array,
    columns: Candidates,
    ranking: Ranking,
    n: int,
    exclude_seen: bool,
    workers: Workers,
) -> tuple[Array, Array]:
    """Return places among the candidates and their scores, -inf once none is left."""
    what, advice = f"{len(rows):,} lists of {n:,}", "Ask for fewer rows at a time."
    check_memory(what, 32 * len(rows) * n, advice)
    best, scores = np.zeros((len(rows), n), np.intp), np.full((len(rows), n), -np.inf)
    size = len(columns.precision)
    kept, place = min(n, size), np.full(model.sides[1].size + 1, -1)
    place[columns.codes] = np.arange(size)

    def rank(block: slice) -> None:
        own = table.take(rows[block])
        ranked = ranking.score(own, block.start)
        if exclude_seen:
            _strike(ranked, own.cells, place)
        best[block, :kept], scores[block, :kept] = _largest(ranked, kept)

    workers.map(rank, spans(len(rows), min(_SCORES_PER_BLOCK // size, 4096)))
    return best, ranking.in_units(scores)


def _strike(scores: Array, seen: Cells, place: Array) -> None:
    i, j = seen.rows, place[seen.indices]
    scores[i[j >= 0], j[j >= 0]] = -np.inf


def _largest(table: Array, n: int) -> tuple[Array, Array]:
    rows = np.arange(len(table))[:, None]
    top = table.argpartition(-n, axis=1)[:, -n:]
    top = top[rows, np.lexsort((top, -table[rows, top]), axis=1)]
    return top, table[rows, top]
