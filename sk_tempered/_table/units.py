"""Each column's robust centre and unit, in which priors on coefficients are stated.

Let d be the column less its weighted median, with |d| capped at ten times the median of
its non-zero values. The unit is half the gap of a two-valued column, and otherwise the
root mean square of the non-zero capped d. The centre is the median plus the mean of the
capped d. Unlike the sd, this unit doesn't shrink as an indicator gets rare, and one far
cell doesn't move it. Both medians are exact, so neither depends on the rows' order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sk_tempered._table.medians import ChunkedColumns, Columns, Total, column_spans
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import Workers

_CAP_IN_MEDIANS = 10.0

#: Differences below this share of the numbers that gave them are rounding errors.
_ROUNDING = 1e-13

#: A column far smaller than another may be rounding noise, as PCA leaves, or a plain
#: one beside a timestamp in nanoseconds. Its absolute size can tell which, and so can
#: the largest columns: components are orthogonal, and all in one unit.
_LARGEST_NOISE = 1e-12
_ORTHOGONAL = 1e-5  # a cosine that rounding explains, and chance hardly ever
_SINGLE_ROUNDING = 2e-7  # in place of _ROUNDING, for components in float32


class Units(NamedTuple):
    """One float per column in each field."""

    centre: Array
    unit: Array  # 0 for a column that counts as constant
    cap: Array  # on the distance from the median; inf if no cell lies beyond it
    rms: Array  # of the capped, centred column, zeros included; 0 if constant


def column_units(
    X: MatrixLike,
    weights: Array,
    *,
    centred: bool = True,
    workers: Workers = Workers(),  # noqa: B008
) -> Units:
    """Measure the columns of a finite dense array or canonical CSR matrix.

    A weight counts as that many rows. Unless ``centred``, d is measured from zero.
    """

    def measure(noise: float) -> Array:
        def some(span: slice) -> Array:
            return _measure(Columns.of(X, weights, span), centred, noise)

        return np.hstack(workers.map(some, column_spans(X)))

    return _without_noise(measure, lambda function: function(X, weights))


def chunked_column_units(
    total: Total,
    n_columns: int,
    *,
    centred: bool = True,
    sample: tuple[MatrixLike, Array] | None = None,
) -> Units:
    """Return :func:`column_units` of rows that are seen only through ``total``.

    ``total(function)`` adds up ``function(chunk, chunk_weights)`` over chunks of rows.
    It is called about five times for discrete columns and nine for continuous ones,
    or once if the medians may come from a ``sample`` of the rows, with their weights.
    """
    few = sample and Columns.of(*sample, slice(None))
    measure = partial(_measure, ChunkedColumns(total, n_columns, few), centred)
    return _without_noise(measure, total)


def _without_noise(measure: Callable[[float], Array], total: Total) -> Units:
    """Count as constant the columns that are rounding noise beside the largest."""
    table = measure(0.0)
    _, unit, cap, rms, reach = table
    noise = _noise_level(unit, total)
    is_noise = unit < noise
    # Noise may also stand for the zeros of a column whose other cells are real.
    has_signal = is_noise & (reach > 1e3 * noise)
    unit[is_noise], cap[is_noise], rms[is_noise] = 0.0, np.inf, 0.0
    if has_signal.any():
        table[:, has_signal] = measure(1e3 * noise)[:, has_signal]
    return Units(*table[:4])


def _noise_level(unit: Array, total: Total) -> float:
    """Return the unit below which a column is rounding noise."""
    largest = unit.max(initial=0.0)
    plain = min(_ROUNDING * largest, _LARGEST_NOISE)
    if not ((plain <= unit) & (unit < _SINGLE_ROUNDING * largest)).any():
        return plain
    three = np.argsort(unit)[-3:]
    three = three[unit[three] > 0]
    sums = total(partial(_products_and_precision, three, unit[three]))
    products, is_single = sums[:-1].reshape(len(three), -1), sums[-1] > 0
    norms = np.sqrt(products.diagonal())
    cosine = np.abs(np.triu(products / np.outer(norms, norms), 1)).max()
    if not 0 < cosine < _ORTHOGONAL:  # zero is by design, as between indicators
        return plain
    return (_SINGLE_ROUNDING if is_single else _ROUNDING) * largest


def _products_and_precision(
    columns: Array, unit: Array, chunk: MatrixLike, weights: Array
) -> Array:
    """Return some columns' inner products, and then 1 if the chunk is in float32."""
    values = chunk[:, columns]
    values = (values.toarray() if sparse.issparse(values) else values) / unit
    return np.append(values.T @ values, chunk.dtype == np.float32)


def _measure(columns: Columns | ChunkedColumns, centred: bool, noise: float) -> Array:
    """Return the fields of ``Units`` and the largest |d|, as five rows."""
    median = np.zeros(columns.n_columns)
    if centred:
        median = columns.medians(median, median - 1.0, fold=False)
    negligible = np.maximum(_ROUNDING * np.abs(median), max(noise, 1e-300))
    cap = _CAP_IN_MEDIANS * columns.medians(median, negligible, fold=True)
    sums = columns.capped_sums(median, negligible, cap)
    weight, first, second = sums.moments / sums.total
    below, above = np.where(weight > 0, sums.extremes, 0.0)
    reach = np.maximum(below, above)
    unit = cap * np.sqrt(second / np.where(weight > 0, weight, 1.0))
    # Two values of equal weight have the median between them, and need no halving.
    is_two_valued = (above + below <= 1e-9 * reach) & (weight < 1 - 1e-9)
    mean = first if centred else 0.0
    return np.array(
        [
            median + cap * mean,
            np.where(is_two_valued, unit / 2, unit),
            np.where(reach > cap * (1 + 1e-9), cap, np.inf),
            cap * np.sqrt(np.maximum(second - mean**2, 0.0)),
            reach,
        ]
    )
