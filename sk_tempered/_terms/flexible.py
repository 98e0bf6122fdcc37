"""From the settings ``smooth`` and ``interactions`` to curves and pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from sk_tempered._table import Header
from sk_tempered._terms.base import Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.model import Terms
from sk_tempered._terms.numeric import Numbers
from sk_tempered._terms.pair import Margin, Product, Surface
from sk_tempered._terms.smooth import MAX_COSINES, Curve
from sk_tempered._typing import Array

SmoothLike: TypeAlias = bool | Sequence[Any]
InteractionsLike: TypeAlias = str | Sequence[Sequence[Any]] | None

#: Curves and pairs need the full covariance, which serves this many parameters.
MAX_PARAMETERS = 2500
#: Beyond so many parameters in all the curves, each gets fewer cosines, down to these.
_AMPLE_PARAMETERS, _MIN_COSINES = 300, 4
#: Nor can few rows tell many: a curve has this many times their cube root.
_COSINES_PER_ROOT = 2.2


def with_curves(
    terms: Terms, smooth: SmoothLike, table: Any, weights: Array, n_outputs: int
) -> Terms:
    """Put a curve in the place of each line that the setting names."""
    if not (chosen := _read_smooth(smooth, terms)):
        return terms
    n_cosines = count_cosines(weights, n_outputs * len(chosen))
    advice = "Name fewer columns in smooth, or select some first"
    check_size(f"{terms.width:,} columns", terms.width, n_outputs, advice)
    fixed: list[Term] = []
    for term in (part for whole in terms.fixed for part in whole.parts()):
        if isinstance(term, Numbers) and term.columns[0] in chosen:
            curve = _curve(term, table, weights, n_cosines)
            term = curve if curve.n_cosines else term
        fixed.append(term)
    terms = replace(terms, fixed=fixed)
    check_size(f"Curves in {len(chosen):,} columns", terms.width, n_outputs, advice)
    return terms


def count_cosines(weights: Array, n_curves: int) -> int:
    """Return how many each of so many curves gets, on rows with these weights."""
    n_rows = np.maximum(weights, weights > 0).sum()
    wanted = min(_AMPLE_PARAMETERS // n_curves - 1, _COSINES_PER_ROOT * np.cbrt(n_rows))
    return round(np.clip(wanted, _MIN_COSINES, MAX_COSINES))


def with_named_pairs(
    terms: Terms, pairs: InteractionsLike, table: Any, weights: Array, n_outputs: int
) -> Terms:
    """Add a surface for each pair that has a curve, and a product for each other."""
    if isinstance(pairs, str) and pairs == "auto":
        advice = "Name the pairs in interactions or, of the columns, select some first"
        check_size(f"{terms.width:,} columns", terms.width, n_outputs, advice)
        return terms
    if not (positions := _read_pairs(pairs, terms.header)):
        return terms
    own, added = main_effects(terms), list[Term]()
    for pair in positions:
        if absent := [terms.header.names[j] for j in pair if j not in own]:
            raise ValueError(
                f"interactions names {absent[0]!r}, which has no coefficients: it is "
                "empty, or holds a grouping, clusters or the exposure."
            )
        factors = [own[j] for j in pair]
        if any(isinstance(factor, Curve) for factor in factors):
            first, second = (margin(each, table, weights) for each in factors)
            added.append(Surface(first, second))
        else:
            added.append(
                Product.fit(list(map(_against_first, factors)), table, weights)
            )
    added = [term for term in added if len(term.layout().source)]
    terms = replace(terms, fixed=[*terms.fixed, *added])
    check_size("These interactions", terms.width, n_outputs, "Name fewer pairs")
    return terms


def main_effects(terms: Terms) -> dict[int, Term]:
    """Return the line, curve or category of each column that has one."""
    return {
        int(part.layout().source[0]): part
        for term in terms.fixed
        if isinstance(term, Numbers | Category)
        or (isinstance(term, Curve) and term.by is None)
        for part in term.parts()
    }


def margin(term: Term, table: Any, weights: Array) -> Margin:
    """Return one side of a surface, from a column's own line, curve or category."""
    if isinstance(term, Category):
        return Margin.of_category(term, table, weights)
    if isinstance(term, Numbers):
        term = _curve(term, table, weights, 0)
    assert isinstance(term, Curve)
    return Margin.of_curve(term)


def _curve(line: Numbers, table: Any, weights: Array, n_cosines: int) -> Curve:
    fill = np.nan if line.fill is None else line.fill[0]
    return Curve.fit(int(line.columns[0]), table, weights, fill, n_cosines)


def _against_first(term: Term) -> Term:
    return replace(term, drops_first=True) if isinstance(term, Category) else term


def check_size(what: str, width: int, n_outputs: int, advice: str) -> None:
    if (size := width * n_outputs) > MAX_PARAMETERS:
        raise ValueError(
            f"{what} make {size:,} parameters, and a model with curves or pairs can "
            f"have {MAX_PARAMETERS:,}. {advice}."
        )


def _read_smooth(smooth: Any, terms: Terms) -> set[int]:
    if smooth is None or (isinstance(smooth, bool | np.bool_) and not smooth):
        return set()
    lines = [term.columns for term in terms.fixed if isinstance(term, Numbers)]
    numeric = {j for columns in lines for j in columns.tolist()}
    if isinstance(smooth, bool | np.bool_):
        return numeric
    if not _is_list(smooth):
        raise ValueError(
            f"smooth must be True, False or a list of columns; got {smooth!r}."
        )
    chosen = {terms.header.find(column, "smooth") for column in smooth}
    for j in sorted(chosen - numeric):
        raise ValueError(
            f"smooth names {terms.header.names[j]!r}, which is no numeric predictor."
        )
    return chosen


def _read_pairs(pairs: Any, header: Header) -> list[tuple[int, ...]]:
    if pairs is None:
        return []
    if not (_is_list(pairs) and all(_is_list(p) and len(p) == 2 for p in pairs)):
        raise ValueError(
            'interactions must be None, "auto" or a list of pairs of columns, such as '
            f'[("age", "sex")]; got {pairs!r}.'
        )
    found: dict[frozenset[int], tuple[int, ...]] = {}
    for pair in pairs:
        positions = tuple(header.find(column, "interactions") for column in pair)
        if positions[0] == positions[1]:
            raise ValueError(
                f"interactions pairs {pair[0]!r} with itself. For a curve, use smooth."
            )
        found.setdefault(frozenset(positions), positions)
    return list(found.values())


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
