"""Covariates that the user gives for rows or columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sk_tempered._storage import record
from sk_tempered._table.ids import IdIndex, distinct
from sk_tempered._table.inputs import check_numeric_columns, read_ids, with_nan
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn

_REACH = 10.0  # units from the centre, in a column that had no far cell
_CODE = 30.0  # times the reach
_FARTHEST = 1e6  # scales, in a stored model that has no reach
_COPIES = 6  # of the table and of its Gram matrix, at a fit's peak


class Features(NamedTuple):
    """A table with one row for each of ``ids``."""

    name: str  # of the argument that it came in
    ids: Array
    table: Array
    columns: list[Any] | None

    @classmethod
    def read(cls, features: Any, name: str) -> Self | None:
        """Accept a DataFrame indexed by id, a mapping, or a pair ``(ids, table)``."""
        if features is None:
            return None
        refuse_dask(name, features)
        if hasattr(features, "iloc"):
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
        ids = read_ids(ids, name)
        columns = list(table.columns) if hasattr(table, "columns") else None
        if sparse.issparse(table):
            _check_room(name, *table.shape)
            table = table.toarray()
        if columns is None:
            table = np.asanyarray(table)
            table = table.astype(object) if table.dtype.kind == "U" else table
            table = table[:, None] if table.ndim == 1 else table
        check_numeric_columns(table, name)
        table = check_array(with_nan(table), dtype=np.float64, input_name=name)
        if len(table) != len(ids):
            raise ValueError(f"{name} has {len(ids)} ids but {len(table)} rows.")
        if len(distinct(ids)) != len(ids):
            raise ValueError(f"{name} lists an id more than once.")
        return cls(name, ids, table, columns)


@record("completion.feature_encoder")
@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Centres features and scales them to a total variance of 1 in training.

    A far cell is cut down to the ``reach`` from the centre. One many times as far, such
    as a code of 99999, is taken as missing.
    """

    centre: Array
    scale: Array
    columns: list[Any] | None
    reach: Array | None = None

    @classmethod
    def fit(cls, features: Features | None, index: IdIndex) -> Self:
        """Standardise on the ids of ``index``."""
        if features is None:
            return cls(np.empty(0), np.empty(0), None)
        table = features.table[index.find(features.ids) >= 0]
        if len(table) == 0:
            raise ValueError(
                f"{features.name} has none of the ids in X: it starts with "
                f"{features.ids[:3].tolist()}, and X has {index.ids[:3].tolist()}."
            )
        _check_room(features.name, len(index), table.shape[1])
        centre, unit, cap, rms = column_units(table, np.ones(len(table)))
        if (codes := np.abs(table - centre) > _CODE * cap).any():
            table = np.where(codes, np.median(table, axis=0), table)
            centre, unit, cap, rms = column_units(table, np.ones(len(table)))
        scale = np.where(rms > 0, rms * np.sqrt(np.count_nonzero(rms)), np.inf)
        seen = np.abs(table - centre).max(axis=0)
        reach = np.where(cap < np.inf, cap, np.maximum(_REACH * unit, seen))
        return cls(centre, scale, features.columns, reach)

    def with_features(
        self, features: Features | None, index: IdIndex, table: Array
    ) -> Array:
        """Return ``table``, whose rows follow ``index``, with ``features`` in it."""
        if features is None:
            return table
        self._check_columns(features)
        codes, table = index.find(features.ids), np.array(table)
        known = codes >= 0
        centred = np.where(self.scale < np.inf, features.table[known] - self.centre, 0)
        reach = _FARTHEST * self.scale if self.reach is None else self.reach
        if (wild := np.abs(centred) > _CODE * reach).any():
            i, j = np.argwhere(wild)[0]
            warn(
                f"Column {(features.columns or range(j + 1))[j]!r} of {features.name} "
                f"has far values, such as {features.table[known][i, j]:g}, which are "
                "taken as missing. If they are real, pass the column's logarithm."
            )
            centred[wild] = 0.0
        table[codes[known]] = centred.clip(-reach, reach) / self.scale
        return table

    def _check_columns(self, features: Features) -> None:
        if features.table.shape[1] != len(self.centre):
            raise ValueError(
                f"{features.name} has {features.table.shape[1]} columns, but the model "
                f"was fitted with {len(self.centre)}."
            )
        if self.columns and features.columns and features.columns != self.columns:
            raise ValueError(
                f"{features.name} has the columns {features.columns}, but the model "
                f"was fitted with {self.columns}."
            )


def _check_room(name: str, n_ids: int, width: int) -> None:
    check_memory(
        f"The {width:,} {name} of {n_ids:,} ids",
        8 * _COPIES * (n_ids + width) * width,
        "Reduce them first, for instance with TruncatedSVD.",
    )
