"""Covariates that the user gives for rows or columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from sk_tempered._storage import record
from sk_tempered._table import Column, IdIndex, Table, read_table
from sk_tempered._table.ids import distinct
from sk_tempered._table.inputs import read_ids
from sk_tempered._table.libraries import has_index
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn

_LIMIT = 10.0  # units from the centre, in a column that had no outlier
_CODE = 30.0  # times the limit
_COPIES = 6  # of the table and of its Gram matrix, at a fit's peak
_MAX_LEVELS = 100


class Features(NamedTuple):
    """A table with one row for each of ``ids``."""

    name: str  # of the argument that it came in
    ids: Array
    table: Table

    @classmethod
    def read(cls, features: Any, name: str) -> Self | None:
        """Accept a DataFrame indexed by id, a mapping, or a pair ``(ids, table)``."""
        if features is None:
            return None
        refuse_dask(name, features)
        if has_index(features):
            ids, table = features.index, features
        elif isinstance(features, Mapping):
            ids, table = features.keys(), list(features.values())
        elif isinstance(features, tuple) and len(features) == 2:
            ids, table = features
        else:
            raise TypeError(
                f"{name} must be a pandas DataFrame indexed by id, a mapping from id "
                f"to features, or a pair (ids, table); got {type(features).__name__}."
            )
        refuse_dask(name, ids, table)
        if sparse.issparse(table):
            _check_memory(name, *table.shape)
        ids, table = read_ids(ids, name), read_table(table, name, lone_column=True)
        if table.n_rows != len(ids):
            raise ValueError(f"{name} has {len(ids)} ids but {table.n_rows} rows.")
        if len(distinct(ids)) != len(ids):
            raise ValueError(f"{name} lists an id more than once.")
        return cls(name, ids, table)

    def expanded(self, levels: dict[int, IdIndex], rows: Array) -> Array:
        """Return the numeric columns, then each level's indicator; NaN if missing."""
        table = self.table.take(rows)
        numbers = table.numbers(_numeric(table.header.width, levels))
        parts = [numbers.toarray() if sparse.issparse(numbers) else numbers]
        if np.isinf(parts[0]).any():
            raise ValueError(f"{self.name} contains infinity.")
        for position, index in levels.items():
            column = table.column(position)
            indicators = column.codes(index)[:, None] == np.arange(len(index))
            parts.append(np.where(column.is_missing()[:, None], np.nan, indicators))
        return np.hstack(parts, dtype=np.float64)


@record("completion.feature_encoder")
@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Centres features and scales them to a total variance of 1 in training.

    A category's indicators share one column's part of that, and a missing cell lies at
    the centre. An outlier is cut down to the ``limit``. One that is many times beyond
    it, such as a code of 99999, is taken as missing.
    """

    centre: Array
    scale: Array
    limit: Array
    columns: list[Any] | None
    levels: dict[int, IdIndex] = field(default_factory=dict)  # by a column's position

    @classmethod
    def fit(cls, features: Features | None, index: IdIndex) -> Self:
        """Standardise on the ids of ``index``."""
        if features is None:
            return cls(np.empty(0), np.empty(0), np.empty(0), None)
        rows = np.flatnonzero(index.find(features.ids) >= 0)
        if len(rows) == 0:
            raise ValueError(
                f"{features.name} has none of the ids in X: it starts with "
                f"{features.ids[:3].tolist()}, and X has {index.ids[:3].tolist()}."
            )
        levels = {
            position: _common_levels(features.table.column(position), rows)
            for position, kind in enumerate(features.table.kinds)
            if kind == "category"
        }
        sources = _sources(features.table.header.width, levels)
        _check_memory(features.name, len(index), len(sources))
        if len(sources) == 0:
            return cls(np.empty(0), np.empty(0), np.empty(0), _labels(features), levels)
        table = features.expanded(levels, rows)
        table[:, np.isnan(table).all(axis=0)] = 0.0
        median, ones = np.nanmedian(table, axis=0), np.ones(len(table))
        table = np.where(np.isnan(table), median, table)
        centre, unit, cap, rms = column_units(table, ones)
        if (codes := np.abs(table - centre) > _CODE * cap).any():
            table = np.where(codes, median, table)
            centre, unit, cap, rms = column_units(table, ones)
        by_source = np.zeros(features.table.header.width)
        np.hypot.at(by_source, sources, rms)
        scale = by_source[sources] * np.sqrt(np.count_nonzero(by_source))
        seen = np.abs(table - centre).max(axis=0)
        limit = np.where(cap < np.inf, cap, np.maximum(_LIMIT * unit, seen))
        scale[rms == 0] = np.inf
        return cls(centre, scale, limit, _labels(features), levels)

    def with_features(
        self, features: Features | None, index: IdIndex, table: Array
    ) -> Array:
        """Return ``table``, whose rows follow ``index``, with ``features`` in it."""
        if features is None:
            return table
        self._check_columns(features)
        codes, table = index.find(features.ids), np.array(table)
        known = np.flatnonzero(codes >= 0)
        given = features.expanded(self.levels, known)
        centred = np.where(
            np.isnan(given) | (self.scale == np.inf), 0, given - self.centre
        )
        if (outliers := np.abs(centred) > _CODE * self.limit).any():
            i, j = np.argwhere(outliers)[0]
            source = int(_sources(features.table.header.width, self.levels)[j])
            label = labels[source] if (labels := _labels(features)) else source
            warn(
                f"Column {label!r} of {features.name} has extreme outliers, such as "
                f"{given[i, j]:g}, which are taken as missing. If they are real, pass "
                "the column's logarithm."
            )
            centred[outliers] = 0.0
        table[codes[known]] = centred.clip(-self.limit, self.limit) / self.scale
        return table

    def _check_columns(self, features: Features) -> None:
        width = len(self.centre) - sum(len(each) - 1 for each in self.levels.values())
        if features.table.header.width != width:
            raise ValueError(
                f"{features.name} has {features.table.header.width} columns, but the "
                f"model was fitted with {width}."
            )
        if self.columns and (labels := _labels(features)) and labels != self.columns:
            raise ValueError(
                f"{features.name} has the columns {labels}, but the model was fitted "
                f"with {self.columns}."
            )


def _labels(features: Features) -> list[Any] | None:
    labels = features.table.header.labels
    return None if labels is None else list(labels)


def _common_levels(column: Column, rows: Array) -> IdIndex:
    """Return the commonest levels that ids share. One id's own level is its bias."""
    column.check_labels()
    codes, levels = column.factorize()
    counts = np.bincount(codes[rows] + 1, minlength=len(levels) + 1)[1:]
    commonest = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return IdIndex(levels[np.sort(commonest[counts[commonest] > 1])])


def _numeric(width: int, levels: dict[int, IdIndex]) -> Array:
    return np.delete(np.arange(width), list(levels))


def _sources(width: int, levels: dict[int, IdIndex]) -> Array:
    """Return the position of the column that each expanded one comes from."""
    indicators = (np.full(len(index), at) for at, index in levels.items())
    return np.concatenate([_numeric(width, levels), *indicators])


def _check_memory(name: str, n_ids: int, width: int) -> None:
    check_memory(
        f"The {width:,} {name} of {n_ids:,} ids",
        8 * _COPIES * (n_ids + width) * width,
        "Reduce them first, for instance with TruncatedSVD.",
    )
