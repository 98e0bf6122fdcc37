"""Telling Dask collections from data in memory, without importing Dask."""

from typing import Any


def is_dask(data: Any) -> bool:
    """Tell whether ``data`` is a Dask collection."""
    if not hasattr(type(data), "__dask_graph__"):
        return False
    # xarray's types have the method even when their values are in memory.
    return not is_xarray(data) or data.__dask_graph__() is not None


def is_xarray(data: Any) -> bool:
    """Ask the type, since a frame has an attribute for each of its columns."""
    return hasattr(type(data), "dims")


def gather(column: Any) -> Any:
    """Bring a few values per row into memory, if they are a Dask collection."""
    return column.compute() if is_dask(column) else column


def refuse_dask(owner: object, *inputs: Any) -> None:
    """Stop a Dask collection from being pulled into memory unasked."""
    if any(map(is_dask, inputs)):
        name = owner if isinstance(owner, str) else type(owner).__name__
        raise TypeError(
            f"{name} works in memory and was given a Dask collection. "
            "Call .compute() on it first, if it fits in memory."
        )
