"""From an estimator's settings and a training table to the terms of its model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from sk_tempered._table import Header, Table
from sk_tempered._table.units import column_units
from sk_tempered._terms.base import Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.flexible import (
    InteractionsLike,
    SmoothLike,
    with_curves,
    with_named_pairs,
)
from sk_tempered._terms.group import Grouping, GroupingsLike, Request, read_requests
from sk_tempered._terms.model import Exposure, Terms
from sk_tempered._terms.numeric import Holes, Numbers, count_holes, is_finite, numbers
from sk_tempered._typing import Array

#: A category of more levels is a grouping where it can be, at a cost in proportion to
#: the levels and not to their square.
MAX_DENSE_LEVELS = 200


class Specification(NamedTuple):
    """What the settings ask of the terms. Columns are as the user named them."""

    random_effects: GroupingsLike = None
    exposure_column: Any = None
    left_out: Sequence[int] = ()  # positions of columns that are no predictors
    drops_first: bool = False  # whether categories have a reference level
    has_intercept: bool = True
    may_group: bool = False  # whether a category of many levels may be a grouping
    is_incremental: bool = False  # whether later batches may bring declared levels
    smooth: SmoothLike = False
    interactions: InteractionsLike = None
    n_outputs: int = 1


def plan_terms(table: Any, weights: Array, asked: Specification) -> Terms:
    """Learn the terms from a Table, or from a DaskTable."""
    header = table.header
    requests, offsets, taken = read_roles(header, asked)
    is_free = np.ones(header.width, bool)
    is_free[taken] = False
    is_category = np.zeros(header.width, bool)
    if table.block is None:
        is_category[is_free] = [
            table.kind(j) == "category" for j in np.flatnonzero(is_free).tolist()
        ]

    categories: list[Category] = []
    for j in np.flatnonzero(is_category).tolist():
        drops = asked.drops_first and (asked.has_intercept or bool(categories))
        (column := table.column(j)).check_labels()
        term = Category.fit(j, column, weights, drops, asked.is_incremental)
        if asked.may_group and len(term.levels) > MAX_DENSE_LEVELS:
            requests.append(Request(header.names[j], (j,), (), is_implied=True))
        elif term.n_levels > term.has_holes:
            categories.append(term)
    numeric, holed = plan_numbers(
        table, np.flatnonzero(is_free & ~is_category), weights
    )
    terms = Terms(header, _in_order(numeric, categories) + holed, (), offsets)
    return completed(terms, requests, table, weights, asked)


def read_roles(
    header: Header, asked: Specification
) -> tuple[list[Request], list[Exposure], list[int]]:
    """Return the groupings, any exposure, and the columns that are no predictors."""
    requests = read_requests(asked.random_effects, header)
    taken = {j for request in requests for j in request.columns}
    offsets = []
    if asked.exposure_column is not None:
        offsets = [Exposure(header.find(asked.exposure_column, "exposure_column"))]
        if offsets[0].column in taken:
            raise ValueError(
                f"exposure_column={asked.exposure_column!r} is also a grouping."
            )
        taken.add(offsets[0].column)
    return requests, offsets, [*taken, *asked.left_out]


def completed(
    terms: Terms,
    requests: list[Request],
    table: Any,
    weights: Array,
    asked: Specification,
) -> Terms:
    """Add the curves, pairs and groupings to some terms."""
    terms = with_curves(terms, asked.smooth, table, weights, asked.n_outputs)
    terms = with_named_pairs(terms, asked.interactions, table, weights, asked.n_outputs)
    if isinstance(table, Table):
        terms = replace(terms, dated=terms.dated_in(table))
    if not requests:
        return terms
    X = terms.matrix(table) if any(request.slopes for request in requests) else None
    groupings = [
        Grouping.fit(request, table, X, terms.layout, terms.names, weights)
        for request in requests
    ]
    return replace(terms, groupings=groupings)


def plan_numbers(
    table: Any, columns: Array, weights: Array
) -> tuple[Numbers, list[Term]]:
    """Fill missing cells with their column's centre, and drop empty columns."""
    count = partial(_count_holes, columns)
    holes: Any = count(table) if isinstance(table, Table) else sum(table.each(count))
    if not holes.any():
        return Numbers(columns), []
    fill = np.full(len(columns), np.nan)
    for k in np.flatnonzero(holes).tolist():
        values = table.column(int(columns[k])).numbers()
        if (seen := ~np.isnan(values) & (weights > 0)).any():
            fill[k] = column_units(values[seen, None], weights[seen]).centre[0]
    is_filled = ~np.isnan(fill)
    is_kept = is_filled | (holes == 0)
    indicators: list[Term] = [Holes(columns[is_filled])] if is_filled.any() else []
    return Numbers(columns[is_kept], fill[is_kept]), indicators


def _count_holes(columns: Array, table: Table) -> Array:
    if not len(columns) or is_finite(X := numbers(table, columns)):
        return np.zeros(len(columns))
    return count_holes(X, columns, table.header.names)


def _in_order(numeric: Numbers, categories: list[Category]) -> list[Term]:
    """Cut the numbers into runs between the categories, as X has them."""
    if not categories:
        return [numeric] if len(numeric.columns) else []
    before = np.searchsorted([term.column for term in categories], numeric.columns)
    placed: list[tuple[int, Term]] = [(term.column, term) for term in categories]
    for _, members in groupby(range(len(before)), before.__getitem__):
        run = list(members)
        fill = None if numeric.fill is None else numeric.fill[run]
        placed.append((numeric.columns[run[0]], Numbers(numeric.columns[run], fill)))
    return [term for _, term in sorted(placed, key=lambda pair: pair[0])]
