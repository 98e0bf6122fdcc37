"""Keeping each row with its own target.

Rows are paired by position, as in scikit-learn. A pandas index can show that to be a
mistake. Dask can break it in two ways: a shuffle returns rows in another order at every
run, and ``from_pandas`` sorts them.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

import numpy as np

from sk_tempered._table.libraries import has_index
from sk_tempered._utils.lazy import gather, is_dask
from sk_tempered._utils.warnings import warn

Method = TypeVar("Method", bound=Callable[..., Any])

_PER_ROW = "y", "sample_weight", "exposure", "clusters"

#: Dask's tasks that hand rows over in their order of arrival.
_SHUFFLING_TASKS = "zpartd", "shuffle-transfer", "hash-join-transfer"


def paired(method: Method) -> Method:
    """Check that the rows of ``X`` match the per-row arguments, before the call."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if any(is_dask(each) or has_index(each) for each in [*args, *kwargs.values()]):
            given = signature.bind(*args, **kwargs).arguments
            columns = {
                name: value
                for name, value in given.items()
                if name in _PER_ROW and value is not None and not np.isscalar(value)
            }
            X = given.get("X")
            if not any(map(is_dask, [X, *columns.values()])):
                _warn_of_other_orders({"X": X, **columns})
            elif columns:
                _check_pairs(X, columns)
        return method(*args, **kwargs)

    return cast(Method, wrapper)


def settled(X: Any) -> Any:
    """Return X with its rows in an order that holds from one pass to the next."""
    return X.persist() if _runs(X, _SHUFFLING_TASKS) else X


def _warn_of_other_orders(arguments: dict[str, Any]) -> None:
    indexes = [(name, v.index) for name, v in arguments.items() if has_index(v)]
    for name, index in indexes[1:]:
        if _is_reordered(indexes[0][1], index):
            warn(
                f"{indexes[0][0]} and {name} have the same index in different orders. "
                "Rows are paired by position, not by label. Select both from one "
                f"frame or, if their positions do match, pass {name}.to_numpy()."
            )


def _is_reordered(index: Any, other: Any) -> bool:
    if (
        len(index) != len(other)
        or index.nlevels != other.nlevels
        or index.equals(other)
    ):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())


def _check_pairs(X: Any, columns: dict[str, Any]) -> None:
    if any(_runs(data, _SHUFFLING_TASKS) for data in [X, *columns.values()]):
        raise ValueError(
            f"The rows of X can't be paired with those of {', '.join(columns)}: they "
            "await a Dask shuffle, merge or sort, whose order changes from run to run. "
            "Call frame = frame.persist() on the one frame that holds them all, or "
            "write it to Parquet and read that. Then select each from it."
        )
    index = gather(X.index) if has_index(X) else None
    for name, column in columns.items():
        _check_order(X, index, name, column)


def _check_order(X: Any, index: Any, name: str, column: Any) -> None:
    """Refuse a column whose index, or lack of one, shows another order than X's."""
    if index is not None and has_index(column):
        other = gather(column.index)
        if len(index) != len(other) or index.equals(other):
            return
        if _is_reordered(index, other):
            raise ValueError(
                f"X and {name} have the same index in different orders, as after "
                "dask's from_pandas, which sorts, or after a shuffle. Put them in one "
                "Dask frame, persist it if it was shuffled, and select both from it."
            )
    for one, other in (X, column), (column, X):
        if _was_sorted_on_entry(one) and not _may_be_sorted_too(other):
            raise ValueError(
                f"The rows of X can't be paired with those of {name}: from_pandas has "
                "sorted one of them by its index. Give it sort=False, or put both in "
                "one Dask frame and select them from it."
            )


def _was_sorted_on_entry(data: Any) -> bool:
    if not (is_dask(data) and has_index(data)):
        return False
    # A table that is merged into the rows may be sorted; only the rows' own counts.
    source = data.expr
    while source.dependencies():
        source = max(source.dependencies(), key=lambda step: step.npartitions)
    return (
        type(source).__name__ == "FromPandas"
        and source.sort
        and not source.operand("frame").index.is_monotonic_increasing
    )


def _may_be_sorted_too(data: Any) -> bool:
    if has_index(data):
        return _was_sorted_on_entry(data)
    return _runs(data, ["frompandas"])  # an array made from a Dask frame


def _runs(data: Any, kinds: Collection[str]) -> bool:
    """Tell whether computing ``data`` would run a task of one of these kinds."""
    if not is_dask(data):
        return False
    names = {key[0] if isinstance(key, tuple) else key for key in data.__dask_graph__()}
    return any(kind in str(name) for name in names for kind in kinds)
