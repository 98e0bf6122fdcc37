"""Telling a column's type from its dtype and its observed values."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from sk_tempered._table import Column
from sk_tempered._typing import Array
from sk_tempered.imputation._variables import (
    Categorical,
    Continuous,
    Ordered,
    Variable,
)

TYPES = "continuous", "positive", "count", "binary", "ordered", "categorical"
FEW_LABELS = 10  # each of which gets an indicator

_MAX_ORDERED = 20  # distinct numbers, in a column of that type
_MAX_SUPPORT = 256  # numbers kept to describe a column
_ENOUGH = 10  # observed cells, to conclude anything from what they have in common
_POWERS = 0.0, 0.25, 0.5


def infer_variable(
    column: Column, cells: Array, labels: list[Any] | None, wanted: str | None
) -> Variable:
    """Describe a column of the table, as the ``wanted`` type if there is one."""
    values = np.sort(cells[~np.isnan(cells)])
    dtype, kind = column.factorize()[1].dtype, wanted
    if not kind and (column.is_ordered or (dtype.kind == "b" and not labels)):
        kind = "ordered" if column.is_ordered else "binary"
    if labels is not None or kind in ("binary", "ordered", "categorical"):
        return _discrete(column, values, labels, kind or "categorical")
    whole = bool((values == np.round(values)).all())
    if kind in ("positive", "count") and (values < 0).any():
        raise ValueError(f"Column {column.name!r} is {kind!r} but holds {values[0]:g}.")
    if kind == "count" and not whole:
        raise ValueError(f"Column {column.name!r} is 'count' but holds fractions.")
    if column.is_temporal:
        return Continuous("date" if dtype.kind == "M" else "duration", whole=whole)
    lower, upper, is_integer = -np.inf, np.inf, dtype.kind in "iu"
    if is_integer:
        lower, upper = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    is_constant = len(values) < 2 or values[0] == values[-1]
    if kind == "continuous" or (kind is None and is_constant):
        return Continuous("continuous", lower, upper, is_integer)

    enough = len(values) >= _ENOUGH
    whole = is_integer or kind == "count" or (whole and enough and kind is None)
    if kind or (enough and values[0] >= 0):
        lower, kind = 0.0, kind or ("count" if whole else "positive")
        if whole and wanted != "count" and len(values) and values[0] > 0:
            lower = 1.0  # a 0 among wages or prices would break their logarithm
        if wanted is None and len(values) >= 2 * _ENOUGH and values[-1] <= 1:
            upper = 1.0
    if wanted is None:
        distinct = np.unique(values)
        is_few = len(distinct) <= min(len(values) / 5, _MAX_ORDERED)
        if is_few or np.isin(distinct, (0, 1)).all():
            kind = "binary" if len(distinct) == 2 else "ordered"
            return _discrete(column, values, None, kind)
    if not enough or is_constant:
        return Continuous(kind or "continuous", lower, upper, whole)
    return _by_shape(column, values, kind or "continuous", lower, upper, whole)


def _by_shape(
    column: Column, values: Array, kind: str, lower: float, upper: float, whole: bool
) -> Variable:
    """Choose a normal law, one for a power of the values, or no law but their own."""
    quantiles = thinned(values)
    cut = len(quantiles) // 50 + 1  # so that a few wild cells have no say
    body = quantiles[cut:-cut]
    if _largest_heap(values) >= max(5, len(values) / 20) or body[0] == body[-1]:
        return _discrete(column, values, None, kind)
    if lower < 0:
        return Continuous(kind, lower, upper, whole)
    unit = body[-1]
    mean, std = np.mean(body / unit), np.std(body / unit)
    skewness = np.mean(((body / unit - mean) / std) ** 3)
    if skewness < 0.25 + 2 / np.sqrt(len(values)):
        return Continuous(kind, lower, upper, whole)
    shift = 0.5 if whole else 0.0 if values[0] else values[values > 0][0] / 2
    scores = ndtri((np.arange(len(quantiles)) + 0.5) / len(quantiles))[cut:-cut]
    fits = [np.corrcoef(scores, bend((body + shift) / unit, p))[0, 1] for p in _POWERS]
    power = _POWERS[np.argmax(fits)]
    return Continuous(kind, lower, upper, whole, power, shift, quantiles, values[-1])


def _largest_heap(values: Array) -> int:
    """Return the largest count at an end, or that towers over its two neighbours."""
    counts = np.unique(values, return_counts=True)[1]
    inner = counts[1:-1]
    towers = inner[inner > 2 * (counts[:-2] + counts[2:]) + 3 * np.sqrt(inner)]
    return int(max(counts[0], counts[-1], *towers))


def bend(values: Array, power: float) -> Array:
    """Raise to a power, or take the logarithm if that is 0."""
    return values**power if power else np.log(values)


def thinned(values: Array) -> Array:
    """Return evenly spaced quantiles of sorted values."""
    size = min(len(values), _MAX_SUPPORT)
    return values[((np.arange(size) + 0.5) * len(values) / size).astype(np.intp)]


def _discrete(
    column: Column, values: Array, labels: list[Any] | None, kind: str
) -> Ordered:
    if not len(values):
        values = np.arange(float(len(labels) if labels else 2 * (kind == "binary")))
    if not len(values):
        raise ValueError(f"Column {column.name!r} has no value and no level to impute.")
    support, counts = np.unique(values, return_counts=True)
    if kind == "binary" and len(support) > 2:
        raise ValueError(
            f"Column {column.name!r} is 'binary' but holds {len(support)} values."
        )
    if kind == "categorical":
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        groups = ranks * (len(counts) <= FEW_LABELS)
        return Categorical(kind, labels, support, counts, groups)
    if labels is None and len(support) > _MAX_SUPPORT:
        support, counts = np.unique(thinned(values), return_counts=True)
    return Ordered(kind, labels, support, counts)
