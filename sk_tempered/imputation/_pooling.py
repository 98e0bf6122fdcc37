"""Rubin's rules."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from sk_tempered._table.inputs import with_nan
from sk_tempered._table.libraries import column_names
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_fraction, check_positive
from sk_tempered.posterior import Summary


def pool(
    estimates: ArrayLike,
    std: ArrayLike,
    *,
    df: float | None = None,
    names: Sequence[str] | None = None,
    level: float = 0.9,
) -> Summary:
    """Combine the analyses of several imputed tables by Rubin's rules.

    Parameters
    ----------
    estimates : array-like of shape (n_tables, n_parameters) or (n_tables,)
        What the analysis of each table gave, on a scale where it is nearly normal:
        log odds ratios rather than odds ratios.
    std : array-like of the same shape
        Their standard errors or posterior standard deviations. Not variances.
    df : float or None, default=None
        The residual degrees of freedom of one table's analysis, such as its rows less
        its parameters. None takes them as infinite, which is too bold for few rows.
    names : sequence of str or None, default=None
        The parameters' names. By default they are the estimates' own labels, if those
        are pandas objects, or else ``x0``, ``x1`` and so on.
    level : float, default=0.9
        Probability inside each interval.

    Returns
    -------
    sk_tempered.posterior.Summary
        The usual columns, from Student's t with Barnard and Rubin's degrees of freedom,
        ``df``. ``missing_information`` is the fraction of the information about each
        parameter that the missing cells cost.

    Examples
    --------
    >>> from sk_tempered import pool
    >>> pooled = pool([1.0, 1.2, 0.8], [0.3, 0.3, 0.3], df=50)
    >>> pooled["mean"], pooled["std"].round(3), pooled["df"].round(1)
    (array([1.]), array([0.379]), array([9.8]))
    """
    check_fraction("level", level)
    check_positive("df", None if df == np.inf else df, also=[None])
    values, labels = _read("estimates", estimates)
    errors, error_labels = _read("std", std)
    if values.shape != errors.shape:
        raise ValueError(
            f"estimates has shape {values.shape}, but std has shape {errors.shape}."
        )
    if labels and error_labels and labels != error_labels:
        raise ValueError("estimates and std name different parameters.")
    if (errors < 0).any():
        raise ValueError(f"std has a negative value: {errors.min():g}.")
    m, size = values.shape
    if names is None:
        names = labels or [f"x{j}" for j in range(size)]
    if isinstance(names, str) or len(names) != size:
        raise ValueError(f"names must list the {size} parameters; got {names!r}.")

    mean = values[0] + np.mean(values - values[0], axis=0)
    unit = np.maximum(errors, np.abs(values - mean)).max(axis=0)  # keeps squares finite
    known, unit = unit == 0, np.where(unit == 0, 1.0, unit)
    within = np.mean((errors / unit) ** 2, axis=0) + known
    between = (1 + 1 / m) * np.var((values - mean) / unit, axis=0, ddof=1)
    share = between / (within + between)
    inverse = share**2 / (m - 1)
    if df is not None and df < np.inf:
        inverse += (df + 3) / ((df + 1) * df * np.maximum(1 - share, 1e-12))
    with np.errstate(divide="ignore"):
        freedom = 1 / inverse
    total = unit * np.sqrt(within + between)
    half = np.where(known, 0.0, stdtrit(freedom, (1 + level) / 2) * total)
    missing = share + 2 * (1 - share) / (freedom + 3)
    columns = {
        "mean": mean,
        "std": np.where(known, 0.0, total),
        "lower": mean - half,
        "upper": mean + half,
        "sign_probability": np.where(known, 1.0, stdtr(freedom, np.abs(mean) / total)),
        "df": freedom,
        "missing_information": missing,
    }
    notes = [f"Pooled from {m} imputed tables by Rubin's rules."]
    # The Monte Carlo error of a mean is sqrt(share / m) of its standard error.
    if (wanted := int(np.ceil(50 * share.max()))) > m:
        notes.append(f"With this much missing information, {wanted} would be steadier.")
    return Summary([str(name) for name in names], columns, level, tuple(notes))


def _read(name: str, data: ArrayLike) -> tuple[Array, list[str]]:
    """Return a row for each table, and any labels that the columns have."""
    labels = column_names(data) or []
    if (
        isinstance(data, list | tuple)
        and data
        and all(hasattr(row, "iloc") for row in data)
    ):
        labels, *others = (list(row.index) for row in data)
        if any(other != labels for other in others):
            raise ValueError(f"The tables' {name} name different parameters.")
    try:
        values = np.asarray(with_nan(data))
        if values.dtype.kind in "Mm":
            raise TypeError("got dates or durations")
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold equally many numbers for each table: {error}"
        ) from None
    if values.ndim not in (1, 2) or len(values) < 2 or not values.size:
        raise ValueError(
            f"{name} must have a row for each of at least 2 tables; "
            f"got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return values.reshape(len(values), -1), labels
