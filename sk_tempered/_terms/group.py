"""Groupings: columns of ids whose levels have random effects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table import Column, Header, Table
from sk_tempered._table.ids import IdIndex, distinct, natural_array, warn_of_other_type
from sk_tempered._table.units import column_units
from sk_tempered._terms.base import Layout
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn

GroupingsLike: TypeAlias = Sequence[Any] | Mapping[Any, Sequence[Any]] | None


class Request(NamedTuple):
    """One entry of ``random_effects``, with its columns as positions in X."""

    key: Any
    columns: tuple[int, ...]
    slopes: tuple[int, ...]
    is_implied: bool = False  # by a category's many levels, and not by the user


class Levels(NamedTuple):
    """One grouping's part of some rows."""

    codes: Array  # each row's level; new levels count down from -1
    values: Array  # (rows, effects): a one, then the centred and scaled slope columns
    n_levels: int

    def take(self, rows: slice | Array) -> "Levels":
        """Return some of the rows."""
        return Levels(self.codes[rows], self.values[rows], self.n_levels)


def read_requests(random_effects: Any, header: Header) -> list[Request]:
    """Check the setting, and find its columns."""

    def locate(column: Any) -> int:
        return header.find(column, "random_effects")

    if isinstance(random_effects, tuple) and len(random_effects) > 1:
        raise ValueError(
            f"random_effects={random_effects!r} is ambiguous. Write "
            f"{list(random_effects)!r} for separate groupings, or {[random_effects]!r} "
            "for one whose levels are the combinations."
        )
    entries = (
        random_effects.items()
        if isinstance(random_effects, Mapping)
        else [(key, None) for key in _listed(random_effects)]
    )
    if any(isinstance(key, list | Mapping) for key, _ in entries):
        raise ValueError(
            "Each grouping in random_effects is a column, or a tuple of columns for "
            "their combinations. For slopes, make all of random_effects one mapping; "
            f"got {random_effects!r}."
        )
    requests = [
        Request(
            key,
            tuple(map(locate, key if isinstance(key, tuple) else [key])),
            tuple(map(locate, _listed(slopes))),
        )
        for key, slopes in entries
    ]
    for key, columns, slopes, _ in requests:
        if not columns or len({*columns, *slopes}) < len(columns) + len(slopes):
            raise ValueError(
                f"random_effects must name distinct columns for the grouping {key!r} "
                "and its slopes."
            )
    for one, other in combinations(requests, 2):
        if set(one.columns) == set(other.columns):
            raise ValueError(f"random_effects names the grouping {other.key!r} twice.")
    return requests


def _listed(columns: Any) -> list[Any]:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(columns)
    return [] if columns is None else [columns]


@record("glm.mixed.grouping")
@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping's levels, and how its slope columns are centred and scaled."""

    key: Any
    name: str
    columns: tuple[int, ...]  # in X
    levels: Array
    effect_names: list[str]
    slopes: Array  # among the coefficients
    centre: Array
    unit: Array
    is_implied: bool = False  # then missing labels are a level, None

    @classmethod
    def fit(
        cls,
        request: Request,
        table: Table,
        X: Any,
        layout: Layout,
        names: Sequence[str],
        weights: Array,
    ) -> "Grouping":
        """Measure the training rows. X, needed for slopes, has the given layout."""
        has_slope = ~(layout.is_reference | layout.marks_holes | layout.is_penalised)
        has_slope &= layout.partner == layout.source
        slopes = np.arange(0)
        for j in request.slopes:
            if not len(own := np.flatnonzero(has_slope & (layout.source == j))):
                raise ValueError(
                    f"Column {table.header.names[j]!r} can't be a slope of "
                    f"{request.key!r}: it already holds a grouping or the exposure."
                )
            slopes = np.append(slopes, own)
        centre, unit = np.zeros((2, 0))
        if len(slopes):
            centre, unit, *_ = column_units(densify(X[:, slopes]), weights)
        columns = [table.column(j) for j in request.columns]
        if request.is_implied:
            codes, levels = columns[0].factorize()
            levels = natural_array(levels.tolist() + [None] * bool(codes.min() < 0))
        else:
            levels = natural_array(distinct(_joined(columns)))
        return cls(
            request.key,
            ":".join(column.name for column in columns),
            request.columns,
            levels,
            ["intercept", *(names[slope] for slope in slopes.tolist())],
            slopes,
            centre,
            np.where(unit > 0, unit, np.maximum(np.abs(centre), 1.0)),
            request.is_implied,
        )

    def code(self, table: Table, X: Any) -> Levels:
        """Code the rows of a table, given their columns of the design."""
        columns = [table.column(j) for j in self.columns]
        if self.is_implied:
            ids, _ = columns[0].factorize()
            codes = columns[0].codes(self._index)
            codes = np.where(codes == -1, self._index.position.get(None, -1), codes)
        else:
            ids = _joined(columns)
            is_single = len(columns) == 1
            codes = (
                columns[0].codes(self._index) if is_single else self._index.find(ids)
            )
        if (is_new := codes < 0).any():
            if is_new.all():
                self._warn_of_other_types(columns)
            codes = codes.copy()
            codes[is_new] = -1 - IdIndex.of(distinct(ids[is_new])).find(ids[is_new])
        values = np.ones((len(codes), len(self.effect_names)))
        if len(self.slopes):
            values[:, 1:] = (densify(X[:, self.slopes]) - self.centre) / self.unit
        return Levels(codes, values, len(self.levels))

    def to_user_units(self) -> Array:
        """Return the matrix from effects on coded values to those on X's columns."""
        matrix = np.diag(np.append(1.0, 1.0 / self.unit))
        matrix[0, 1:] = -self.centre / self.unit
        return matrix

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.levels)

    def _warn_of_other_types(self, columns: list[Column]) -> None:
        known = [self.levels.tolist()]
        if len(columns) > 1:
            known = list(map(list, zip(*self.levels, strict=True)))
        for column, seen in zip(columns, known, strict=True):
            index, given = IdIndex.of(dict.fromkeys(seen)), column.factorize()[1]
            warn_of_other_type(index, given, f"grouping {self.key!r}")


def densify(matrix: Any) -> Array:
    """Return an array or sparse matrix as an array of floats."""
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, float)


def _joined(columns: list[Column]) -> Array:
    """Return one column's ids, or tuples of several columns'."""
    each = list(map(_ids, columns))
    if len(each) == 1:
        return each[0]
    return natural_array(list(zip(*(ids.tolist() for ids in each), strict=True)))


def _ids(column: Column) -> Array:
    ids = column.ids(f"The grouping column {column.name!r}")
    if ids.dtype.kind == "f" and np.spacing(np.abs(ids).max()) > 1:
        warn(
            f"The grouping column {column.name!r} has ids too large for its type, "
            f"{ids.dtype}, so rounding may have merged levels. Keep ids as integers or "
            "text, in a data frame."
        )
    return ids
