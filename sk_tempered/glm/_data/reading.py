"""From a table, in memory or on a cluster, to the rows that a fit sees."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sk_tempered._table import Table, read_column, read_features, read_table
from sk_tempered._table.inputs import check_same_length
from sk_tempered._terms.categorical import Category
from sk_tempered._terms.group import Levels
from sk_tempered._terms.model import Terms
from sk_tempered._terms.numeric import filled, where
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import gather, is_dask
from sk_tempered._utils.threads import Workers
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Rows, Targets


def read_rows(estimator: Any, X: MatrixLike, reset: bool) -> Any:
    """Return a Table, or for a Dask collection a DaskTable, and check its columns."""
    if not is_dask(X):
        return read_features(estimator, X, reset=reset)
    from sk_tempered.glm._data.dask import DaskTable

    return DaskTable(estimator, X, reset)


def training_rows(
    table: Any, terms: Terms, targets: Targets, workers: Workers, centre: Array | None
) -> tuple[Rows, Sequence[Levels]]:
    """Code a table, and pair it with its targets.

    A later batch of ``partial_fit`` takes the earlier ones' ``centre`` for new holes.
    """
    check_same_length(table.n_rows, len(targets.y))
    matrix = terms.matrix if centre is None else partial(_later_batch, terms, centre)
    if not isinstance(table, Table):
        return table.training_rows(matrix, terms, targets), ()
    X = matrix(table)
    if terms.offsets:
        targets = targets._replace(offset=targets.offset + terms.offset(table))
    rows = LocalRows(X, targets, Coordinates.plain(terms.width), workers=workers)
    return rows, [grouping.code(table, X) for grouping in terms.groupings]


def _later_batch(terms: Terms, centre: Array, table: Table) -> Any:
    if not terms.has_unknown(X := terms.matrix(table)):
        return X
    is_unknown = where(np.isnan, X).sum(axis=0) > 0
    for term, span in terms.spans():
        if isinstance(term, Category) and is_unknown[span].any():
            column = table.column(term.column)
            is_new = (term.codes(table) < 0) & ~column.is_missing()
            if is_new.any():
                codes, levels = column.factorize()
                raise ValueError(
                    f"The column {column.name!r} has the label "
                    f"{levels.tolist()[codes[is_new][0]]!r}, which the first batch "
                    "lacked. For partial_fit, give it a categorical dtype that lists "
                    "all its labels."
                )
    return filled(X, centre)


def cluster_columns(clusters: Any, table: Any) -> list[int]:
    """Return the positions of the columns that ``clusters`` names, if it names any."""
    is_pair = isinstance(clusters, list | tuple) and len(clusters) <= 2 < table.n_rows
    keys = clusters if is_pair else [clusters] * isinstance(clusters, str | Integral)
    return [table.header.find(key, "clusters") for key in keys]


def read_clusters(clusters: Any, table: Any, weights: Array) -> Array:
    """Code each row's cluster or two, as :class:`Targets` holds them."""
    columns = [table.column(j) for j in cluster_columns(clusters, table)]
    if not columns and len(getattr(clusters := gather(clusters), "shape", ())) == 2:
        given = read_table(clusters, "clusters")
        columns = [given.column(j) for j in range(given.header.width)]
    if len(columns) > 2:
        raise ValueError(f"clusters may have one or two columns; got {len(columns)}.")
    ways = []
    for column in columns or [read_column(clusters, "clusters")]:
        if len(column.ids("clusters")) != len(weights):
            raise ValueError(
                f"clusters needs an id for each of the {len(weights)} rows; "
                f"got {len(column)}."
            )
        ways.append(codes := column.factorize()[0])
        if np.ptp(codes[weights > 0]) == 0:
            raise ValueError(
                "clusters names only one cluster, which shows no variation."
            )
    if len(ways) == 2:
        ways.sort(key=np.max)
        both = ways[0] * len(weights) + ways[1]
        ways.append(np.unique(both, return_inverse=True)[1])
    return np.column_stack(ways)
