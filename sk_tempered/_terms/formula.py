"""From a formula and a training table to the terms that other settings write too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sk_tempered._table import IdIndex, read_column
from sk_tempered._terms.base import Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.derived import Derived, Widened
from sk_tempered._terms.flexible import check_size, count_cosines, margin
from sk_tempered._terms.group import Request
from sk_tempered._terms.model import Offset, Terms
from sk_tempered._terms.numeric import Basis, Holes, Numbers
from sk_tempered._terms.pair import Product, Surface
from sk_tempered._terms.plan import (
    MAX_DENSE_LEVELS,
    Specification,
    completed,
    plan_numbers,
    read_roles,
)
from sk_tempered._terms.smooth import Curve, Level
from sk_tempered._terms.syntax import Bar, Formula, Variable, parse
from sk_tempered._typing import Array


def plan_formula(text: Any, table: Any, weights: Array, asked: Specification) -> Terms:
    """Learn the terms from a Table, or from a DaskTable."""
    requests, offsets, taken = read_roles(table.header, asked)
    formula = parse(text, table.header, taken)
    asked = asked._replace(has_intercept=asked.has_intercept and formula.has_intercept)
    if formula.offsets and asked.n_outputs > 1:
        raise ValueError("An offset would move all classes alike: softmax takes none.")
    plan = _Plan(formula, table, weights, asked)
    for term in formula.terms:
        plan.add(term)
    requests += plan.implied
    for request in map(plan.request, formula.bars):
        if any(set(request.columns) == set(each.columns) for each in requests):
            raise ValueError(f"The grouping {request.key!r} is asked for twice.")
        requests.append(request)
    terms = Terms(
        plan.table.header,
        plan.fixed + plan.holes(),
        offsets=[*offsets, *(Offset(plan.single(each)) for each in formula.offsets)],
        derived=plan.derived,
        drops_intercept=not formula.has_intercept,
    )
    if any(not isinstance(term, Numbers | Category) for term in plan.fixed):
        advice = "Use fewer terms, or make a category of many levels a grouping"
        check_size("The formula's terms", terms.width, asked.n_outputs, advice)
    return completed(terms, requests, plan.table, weights, asked)


class _Plan:
    """The terms so far, and what they span, which decides how the next is coded."""

    def __init__(
        self, formula: Formula, table: Any, weights: Array, asked: Specification
    ) -> None:
        self.weights, self.asked, self.n_own = weights, asked, table.header.width
        self.alone = [term[0] for term in formula.terms if len(term) == 1]
        n_curves = sum(each.role == "s" for each in self.alone) or 1
        self.n_cosines = count_cosines(weights, asked.n_outputs * n_curves)
        self.derived: list[Derived] = []
        self.positions: dict[str, Array] = {}
        stop = self.n_own
        for variable in _variables(formula):
            if variable.is_column:
                self.positions[variable.code] = np.array(variable.inputs)
            elif variable.code not in self.positions:
                self.derived.append(Derived.fit(variable, table))
                start, stop = stop, stop + self.derived[-1].width
                self.positions[variable.code] = np.arange(start, stop)
        self.table = Widened(table, self.derived)
        self.fixed: list[Term] = []
        self.implied: list[Request] = []
        self.read: set[int] = set()  # columns of X whose holes a term fills
        #: Each term's numeric and categorical factors. The intercept has neither.
        self.spanned: list[tuple[set[str], set[str]]] = []
        if asked.has_intercept:
            self.spanned.append((set(), set()))

    def add(self, variables: Sequence[Variable]) -> None:
        """Add the next term."""
        labelled = {each.code for each in variables if self._is_category(each)}
        numeric = {each.code for each in variables if not self._is_category(each)}
        curves = [each for each in variables if each.role == "s"]
        if len(variables) > 1 or not labelled:
            self.read.update(j for each in variables for j in each.inputs)
        if len(variables) == 1:
            self.fixed += self._own_effect(variables[0])
        elif not curves:
            self.fixed += self._product(variables, numeric, labelled)
        else:
            self.fixed += self._surface(variables)
        self.spanned.append((numeric, labelled))

    def holes(self) -> list[Term]:
        """Return one indicator for each column with holes, whatever is made of it."""
        marked = {term.column for term in self.fixed if isinstance(term, Category)}
        holed = [
            j
            for j in sorted(self.read - marked)
            if 0 < self.table.column(j).is_missing().mean() < 1
        ]
        return [Holes(np.array(holed))] if holed else []

    def request(self, bar: Bar) -> Request:
        """Return a grouping, under the key that ``random_effects`` would give it."""
        header = self.table.header
        assert header.labels is not None
        key = tuple(header.labels[j] for j in bar.columns)
        for slope in bar.slopes:
            if not any(each.code == slope.code and not each.by for each in self.alone):
                raise ValueError(
                    f"The levels' slopes on {slope.label(header)} vary around a common "
                    "one, so add it to the formula as a term of its own."
                )
        slopes = [j for each in bar.slopes for j in self.positions[each.code].tolist()]
        return Request(key if len(key) > 1 else key[0], bar.columns, tuple(slopes))

    def single(self, variable: Variable) -> int:
        """Return the position of a variable that has to be one column."""
        if len(positions := self.positions[variable.code]) > 1:
            label = variable.label(self.table.header)
            raise ValueError(f"In the formula, {label} must be a single column.")
        return int(positions[0])

    def _is_category(self, variable: Variable) -> bool:
        if variable.role:
            return variable.role == "C"
        return self.table.column(self.positions[variable.code][0]).kind == "category"

    def _own_effect(self, variable: Variable) -> list[Term]:
        curves = [v for v in self.alone if v.role == "s" and v.code == variable.code]
        if variable.by is not None:
            # Beside a common curve, the other levels' are differences from the first's.
            return self._curves_by(variable, any(not each.by for each in curves))
        if not self._is_category(variable):
            has_line = curves and variable.role != "s"  # inside its curve
            return [] if has_line else self._factors([variable])
        drops_first = self.asked.drops_first and self._spans(set(), set())
        term = replace(self._category(variable), drops_first=drops_first)
        is_large = len(term.levels) > MAX_DENSE_LEVELS
        if is_large and self.asked.may_group and variable.is_column:
            name = self.table.header.names[term.column]
            self.implied.append(Request(name, (term.column,), (), is_implied=True))
            return []
        return [term] if term.n_levels > term.has_holes else []

    def _product(
        self, variables: Sequence[Variable], numeric: set[str], labelled: set[str]
    ) -> list[Term]:
        """Code as R: a category loses its first level if the rest is already there."""
        if not (factors := self._factors(variables)):
            return []
        for k, (variable, factor) in enumerate(zip(variables, factors, strict=True)):
            if isinstance(factor, Category):
                drops_first = self._spans(numeric, labelled - {variable.code})
                factors[k] = replace(factor, drops_first=drops_first)
        is_whole = not any(getattr(each, "drops_first", False) for each in factors)
        drops_first = bool(labelled) and is_whole and self._spans(numeric, set())
        return [Product.fit(factors, self.table, self.weights, drops_first)]

    def _surface(self, variables: Sequence[Variable]) -> list[Term]:
        factors = self._factors(variables)
        if len(variables) > 2 or any(each.by for each in variables):
            labels = [each.label(self.table.header) for each in variables]
            raise ValueError(
                f"A curve can be multiplied by one other column, so not in the product "
                f"of {labels}. For a curve in each level, write s(x, by=g)."
            )
        for variable in variables:
            self.single(variable)
        margins = [margin(each, self.table, self.weights) for each in factors]
        return [Surface(margins[0], margins[1])] if margins else []

    def _spans(self, numeric: set[str], labelled: set[str]) -> bool:
        return any(numeric == own and labelled <= rest for own, rest in self.spanned)

    def _factors(self, variables: Sequence[Variable]) -> list[Term]:
        """Return each variable's term, or none if one of them has only holes."""
        factors: list[Term] = []
        for variable in variables:
            if self._is_category(variable):
                factors.append(self._category(variable))
                continue
            positions = self.positions[variable.code]
            line, _ = plan_numbers(self.table, positions, self.weights)
            if not len(line.columns):
                return []
            if variable.role == "s":
                curve = self._curve(variable, line)
                factors.append(curve if curve.n_cosines else line)
            elif len(positions) > 1:
                factors.append(Basis(line, variable.label(self.table.header)))
            else:
                factors.append(line)
        return factors

    def _category(self, variable: Variable) -> Category:
        j = self.single(variable)
        column, keeps_declared = self.table.column(j), self.asked.is_incremental
        if variable.role != "C":
            column.check_labels()
        term = Category.fit(j, column, self.weights, False, keeps_declared)
        if not variable.first:
            return term
        first = read_column(variable.first, "levels").codes(IdIndex(term.levels))
        for k in np.flatnonzero(first < 0):
            raise ValueError(
                f"The formula names the level {variable.first[k]!r} of "
                f"{column.name!r}, which has {term.levels[:20].tolist()}."
            )
        order = dict.fromkeys([*first.tolist(), *range(len(term.levels))])
        return replace(term, levels=term.levels[list(order)])

    def _curve(
        self, variable: Variable, line: Numbers, by: Level | None = None
    ) -> Curve:
        fill = np.nan if line.fill is None else line.fill[0]
        n_cosines = self.n_cosines if variable.k is None else variable.k - 2
        j = self.single(variable)
        return Curve.fit(j, self.table, self.weights, fill, n_cosines, by)

    def _curves_by(self, variable: Variable, drops_first: bool) -> list[Term]:
        assert variable.by is not None
        category = self._category(variable.by)
        _, labels = self.table.column(category.column).factorize()
        if len(labels) > 2 and not self._is_category(variable.by):
            label = variable.by.label(self.table.header)
            raise ValueError(
                f"by={label} holds numbers. Write by=C({label}) for a curve at each, "
                f"or multiply the curve by {label} for a surface."
            )
        self.read.update(variable.by.inputs)
        line, _ = plan_numbers(self.table, self.positions[variable.code], self.weights)
        codes = range(drops_first, category.n_levels - category.has_holes)
        check_size("Curves by level", 2 * len(codes), 1, "Use fewer levels")
        levels = [Level(category, code) for code in codes if len(line.columns)]
        return [self._curve(variable, line, level) for level in levels]


def _variables(formula: Formula) -> Iterator[Variable]:
    for variables in (*formula.terms, formula.offsets):
        for variable in variables:
            yield variable
            if variable.by is not None:
                yield variable.by
