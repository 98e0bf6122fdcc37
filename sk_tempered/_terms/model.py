"""The list of terms that is a linear model, and the design that it makes of a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table import Header, Table
from sk_tempered._table.inputs import check_per_row
from sk_tempered._terms.base import Fitted, Layout, StandIns, Term
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.derived import Derived, Widened
from sk_tempered._terms.group import Grouping, Levels
from sk_tempered._terms.numeric import Holes, count_holes, filled, is_finite, where
from sk_tempered._typing import Array

#: A design is kept sparse if it is this wide, and at most this share of it is filled.
_SPARSE_WIDTH, _SPARSE_SHARE = 64, 1 / 6


class Unknown(NamedTuple):
    """What the cells that the fit has never met add to the (K, n) predictors."""

    mean: Array
    variance: Array

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw it n times."""
        noise = rng.standard_normal((n, *self.mean.shape))
        return self.mean + np.sqrt(self.variance) * noise


class Design(NamedTuple):
    """Rows as a fit sees them: ``predictor = X b + offset + their levels' effects``."""

    X: Any
    offset: Array | float = 0.0
    levels: Sequence[Levels] = ()
    unknown: Unknown | None = None


@record("terms.exposure")
@dataclass(frozen=True)
class Exposure:
    """A column whose logarithm enters the predictor with a coefficient of 1."""

    column: int

    def offset(self, table: Table) -> Array:
        """Return each row's part of the predictor."""
        column = table.column(self.column)
        name = f"exposure_column={column.name!r}, which no scaler may touch,"
        values = column.ids(name) if column.is_temporal else column.numbers()
        return log_exposure(name, values, len(values))


@record("terms.offset")
@dataclass(frozen=True)
class Offset(Exposure):
    """A column that enters the predictor as it is."""

    def offset(self, table: Table) -> Array:
        column = table.column(self.column)
        if not np.isfinite(values := column.numbers()).all():
            raise ValueError(
                f"The offset {column.name} has a missing or infinite cell."
            )
        return values


def log_exposure(name: str, exposure: Any, n_rows: int) -> Array:
    """Check an exposure for each row, or one for all, and return the logarithms."""
    checked = check_per_row(name, exposure, n_rows)
    if not checked.all():
        raise ValueError(f"{name} has a zero. Drop such rows: they say nothing.")
    return np.log(checked)


@record("terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """Terms with coefficients, groupings with random effects, and known offsets."""

    header: Header  # of X's columns, and then of the derived ones
    fixed: Sequence[Term]
    groupings: Sequence[Grouping] = ()
    offsets: Sequence[Exposure] = ()
    derived: Sequence[Derived] = ()
    drops_intercept: bool = False  # as a formula's "- 1" does
    dated: Sequence[int] | None = None  # the fit's :meth:`dated_in`, if it is known

    @cached_property
    def layout(self) -> Layout:
        """That of all the coefficients."""
        layouts = [term.layout() for term in self.fixed]
        return reduce(Layout.then, layouts or [Layout.separate(np.arange(0))])

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return len(self.layout.source)

    @cached_property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return [name for term in self.fixed for name in term.names(self.header.names)]

    def spans(self) -> Iterator[tuple[Term, slice]]:
        """Yield each term with its place among the coefficients."""
        stop = 0
        for term in self.fixed:
            start, stop = stop, stop + len(term.layout().source)
            yield term, slice(start, stop)

    def levels(self, column: int) -> Array | None:
        """Return the labels of a column of X that is taken for a category."""
        for term in self.fixed:
            for factor in getattr(term, "factors", [term]):
                if isinstance(factor, Category) and factor.column == column:
                    return factor.levels
        return None

    def inputs(self, columns: Iterable[int]) -> list[int]:
        """Return the columns of X behind these, of which some may be derived."""
        made = [each.inputs for each in self.derived for _ in range(each.width)]
        first = self.header.width - len(made)
        return sorted(
            {k for j in columns for k in ([j] if j < first else made[j - first])}
        )

    def columns_and_pairs(self) -> Iterator[tuple[int, ...]]:
        """Yield the columns of X that have effects, and those that share a term."""
        for term, _ in self.parts():
            inputs = [] if isinstance(term, Holes) else self.inputs(term.sources())
            yield from (*combinations(inputs, 1), *combinations(inputs, 2))

    def widened(self, table: Table) -> Table:
        """Append the derived columns, unless the table has them."""
        is_whole = not self.derived or isinstance(table, Widened)
        return table if is_whole else Widened(table, self.derived)

    def parts(self) -> Iterator[tuple[Term, slice]]:
        """Yield them as a reader counts them: each line is a term of its own."""
        parts = [part for term in self.fixed for part in term.parts()]
        return Terms(self.header, parts).spans()

    def matrix(self, table: Table) -> Any:
        """Return the terms' columns side by side, with NaN for unknown cells."""
        table = self.widened(table)
        parts = [term.matrix(table) for term in self.fixed]
        if len(parts) == 1 and table.block is not None:
            return parts[0]
        # Sizes go by the terms and not by the rows, so that every batch has one form.
        is_penalised, scale = self.layout.is_penalised, self.layout.scale
        filled_per_row = len(np.unique(scale[~is_penalised])) + is_penalised.sum()
        is_sparse = self.width > max(_SPARSE_WIDTH, filled_per_row / _SPARSE_SHARE)
        if parts and (is_sparse or sparse.issparse(table.block)):
            return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        parts = [part.toarray() if sparse.issparse(part) else part for part in parts]
        return np.hstack([np.empty((table.n_rows, 0)), *parts])

    def offset(self, table: Table) -> Any:
        """Return the known part of each row's predictor, or 0."""
        return sum((term.offset(self.widened(table)) for term in self.offsets), 0.0)

    def dated_in(self, table: Table) -> list[int]:
        """Return those of the terms' columns that have dates or durations."""
        if (table := self.widened(table)).block is not None:
            return []
        used = np.unique(self.layout.source).tolist()
        return [j for j in used if table.column(j).is_temporal]

    def design(self, table: Table, fitted: Fitted) -> Design:
        """Code new rows, with stand-ins for the cells that the fit has never met."""
        table = self.widened(table)
        for j in (
            () if self.dated is None else set(self.dated_in(table)) - {*self.dated}
        ):
            if len(table.column(j).present):
                raise ValueError(
                    f"The column {self.header.names[j]!r} has dates or durations, "
                    "and had none in fit."
                )
        X, unknown = self.matrix(table), None
        if self.has_unknown(X):
            (value, *added), is_unknown = self.stand_ins(fitted), where(np.isnan, X)
            X = filled(X, value)
            unknown = Unknown(*((is_unknown @ part.T).T for part in added))
        levels = [grouping.code(table, X) for grouping in self.groupings]
        return Design(X, self.offset(table), levels, unknown)

    def has_unknown(self, X: Any) -> bool:
        """Tell whether a :meth:`matrix` has unknown cells. Refuse infinite ones."""
        if is_finite(X):
            return False
        return bool(count_holes(X, self.layout.source, self.header.names).any())

    def stand_ins(self, fitted: Fitted) -> StandIns:
        """Return those of all the terms."""
        if np.isnan(fitted.centre).any():
            raise ValueError(
                "X contains NaN, and this model doesn't know its columns' usual "
                "values. Fit it again."
            )
        parts = [term.stand_ins(fitted.take(span)) for term, span in self.spans()]
        return StandIns(*map(np.hstack, zip(*parts, strict=True)))

    def explained(self, fitted: Fitted) -> Array:
        """Return the predictors' variance that is due to each column of X."""
        parts = [term.explained(fitted.take(span)) for term, span in self.spans()]
        return np.maximum(self.by_column(np.concatenate([[], *parts])), 0.0)

    def by_column(self, values: Array) -> Array:
        """Add up a value for each coefficient into one for each column of X."""
        both = np.append(self.layout.source, self.layout.partner)
        totals = np.bincount(both, np.tile(values, 2), self.header.width) / 2.0
        first = len(totals) - sum(each.width for each in self.derived)
        for j in range(first, len(totals)):
            inputs = self.inputs([j])
            totals[inputs] += totals[j] / len(inputs)
        return totals[:first]

    def effects(
        self, has_intercept: bool, with_holes: bool = True
    ) -> tuple[list[str], sparse.csr_array]:
        """Return the rows of a summary, as weights on the intercept and coefficients.

        Levels are differences from the first, and the intercept is at the first levels.
        """
        layout, first = self.layout, int(has_intercept)
        is_reference = layout.references(has_intercept)
        shown = np.flatnonzero(
            layout.is_shown & ~is_reference & (with_holes | ~layout.marks_holes)
        )
        against = layout.reference[shown]
        has_reference = (against >= 0) & is_reference[against]
        rows = first + np.arange(len(shown))
        parts = [
            (np.ones(len(shown)), rows, first + shown),
            (
                -np.ones(has_reference.sum()),
                rows[has_reference],
                first + against[has_reference],
            ),
        ]
        if has_intercept:
            weights = np.append(1.0, is_reference + layout.origin)
            used = np.flatnonzero(weights)
            parts.append((weights[used], np.zeros_like(used), used))
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        names = ["intercept"] * first + [self.names[j] for j in shown.tolist()]
        shape = len(names), first + self.width
        return names, sparse.csr_array((values, places), shape)
