"""Rubin's rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from sk_tempered._table import read_column, read_table
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_flag, check_fraction, check_positive
from sk_tempered.posterior import Summary

_NEARLY_ONE = 1 - 1e-12


class _Analyses(NamedTuple):
    """Estimates with a row for each table, and what is known of their columns."""

    estimates: Array
    std: Array
    names: Sequence[Any] = ()
    dof: Array | float = np.inf
    kinds: Sequence[str] | None = None
    is_ratio: bool = False
    notes: tuple[str, ...] = ()


def pool(
    estimates: Sequence[Any] | ArrayLike,
    std: ArrayLike | None = None,
    *,
    df: float | None = None,
    names: Sequence[str] | None = None,
    level: float = 0.9,
    exponentiate: bool = False,
) -> Summary:
    """Combine the analyses of several imputed tables by Rubin's rules.

    Parameters
    ----------
    estimates : sequence of fits, or array-like of shape (n_tables, n_parameters)
        Each table's fitted model, its ``Summary`` or its statsmodels result. Their
        ratios and sds are pooled by their logarithms, and correlations by Fisher's z.
        Or else plain estimates, on a scale where they are nearly normal.
    std : array-like of the same shape, default=None
        The standard errors of plain estimates. Not variances.
    df : float or None, default=None
        The residual degrees of freedom of one table's analysis. By default they are
        those of the fits, and for plain estimates infinite.
    names : sequence of str or None, default=None
        The parameters' names. By default they are those of the fits or of pandas
        objects, or else ``x0``, ``x1`` and so on.
    level : float, default=0.9
        Probability inside each interval.
    exponentiate : bool, default=False
        Report odds ratios or rate ratios. Fits that hold ratios always give ratios.

    Returns
    -------
    sk_tempered.posterior.Summary
        The usual columns, from Student's t with Barnard and Rubin's degrees of freedom,
        ``df``. ``missing_information`` is the fraction of the information about each
        parameter that the missing cells cost. The fits' notes are kept.

    Examples
    --------
    >>> from sk_tempered import pool
    >>> pooled = pool([1.0, 1.2, 0.8], [0.3, 0.3, 0.3], df=50)
    >>> pooled["mean"], pooled["std"].round(3), pooled["df"].round(1)
    (array([1.]), array([0.379]), array([9.8]))
    """
    check_fraction("level", level)
    check_flag("exponentiate", exponentiate)
    check_positive("df", None if df == np.inf else df, also=[None])
    fits = _read_fits(estimates) if std is None else _read_plain(estimates, std)
    m, size = fits.estimates.shape
    if names is None:
        names = fits.names or [f"x{j}" for j in range(size)]
    if isinstance(names, str) or len(names) != size:
        raise ValueError(f"names must list the {size} parameters; got {names!r}.")

    kinds = np.array(fits.kinds or ["effect"] * size)
    is_scale, is_correlation = kinds == "scale", kinds == "correlation"
    is_effect, is_ratio = ~(is_scale | is_correlation), exponentiate or fits.is_ratio
    logs = is_scale | (is_effect & fits.is_ratio)
    values, errors = _to_normal(fits.estimates, fits.std, logs, is_correlation)
    columns, share = _rubin(values, errors, fits.dof if df is None else df, level)
    _from_normal(columns, is_scale | (is_effect & is_ratio), is_correlation)
    columns["sign_probability"][is_scale] = 1.0

    notes = [f"Pooled from {m} imputed tables by Rubin's rules."]
    # The Monte Carlo error of a mean is sqrt(share / m) of its standard error.
    if (wanted := int(np.ceil(50 * np.nanmax(share, initial=0)))) > m:
        notes.append(f"With this much missing information, {wanted} would be steadier.")
    names, footer = list(map(str, names)), (*notes, *fits.notes)
    dof = columns["df"]
    return Summary(names, columns, level, footer, is_ratio, dof, kinds.tolist())


def _rubin(
    values: Array, errors: Array, dof: Array | float, level: float
) -> tuple[dict[str, Array], Array]:
    """Return the pooled columns, and the share of variance between tables."""
    m, mean = len(values), values[0] + np.mean(values - values[0], axis=0)
    unit = np.maximum(errors, np.abs(values - mean)).max(axis=0)  # keeps squares finite
    known, unit = unit == 0, np.where(unit == 0, 1.0, unit)
    within = np.mean((errors / unit) ** 2, axis=0) + known
    between = (1 + 1 / m) * np.var((values - mean) / unit, axis=0, ddof=1)
    share = between / (within + between)
    complete = (1 + 2 / (dof + 1)) / dof / np.maximum(1 - share, 1e-12)
    with np.errstate(divide="ignore"):
        freedom = 1 / (share**2 / (m - 1) + complete)
    total = unit * np.sqrt(within + between)
    half = np.where(known, 0.0, stdtrit(freedom, (1 + level) / 2) * total)
    columns = {
        "mean": mean,
        "std": np.where(known, 0.0, total),
        "lower": mean - half,
        "upper": mean + half,
        "sign_probability": np.where(known, 1.0, stdtr(freedom, np.abs(mean) / total)),
        "df": freedom,
        "missing_information": share + 2 * (1 - share) / (freedom + 3),
    }
    return columns, share


def _to_normal(
    values: Array, errors: Array, logs: Array, fishers: Array
) -> tuple[Array, Array]:
    """Take logarithms and Fisher's z of some columns, by the delta method."""
    values, errors = values.copy(), errors.copy()
    positive = np.maximum(values[:, logs], 1e-300)
    values[:, logs], errors[:, logs] = np.log(positive), errors[:, logs] / positive
    inside = values[:, fishers].clip(-_NEARLY_ONE, _NEARLY_ONE)
    values[:, fishers] = np.arctanh(inside)
    errors[:, fishers] /= 1 - inside**2
    return values, errors


def _from_normal(columns: dict[str, Array], logs: Array, fishers: Array) -> None:
    """Undo :func:`_to_normal`, in place."""
    for name in "mean", "lower", "upper":
        with np.errstate(over="ignore"):
            columns[name][logs] = np.exp(columns[name][logs])
        columns[name][fishers] = np.tanh(columns[name][fishers])
    columns["std"][logs] *= columns["mean"][logs]
    columns["std"][fishers] *= 1 - columns["mean"][fishers] ** 2


def _read_fits(fits: Any) -> _Analyses:
    """Stack the summaries of several fits of one model."""
    summaries = [_summary(fit) for fit in fits]
    if len(summaries) < 2:
        raise ValueError(f"pool needs at least 2 tables' fits; got {len(summaries)}.")
    first = summaries[0]
    for other in summaries:
        if other.is_ratio != first.is_ratio:
            raise ValueError("Some of the fits hold ratios, and some do not.")
        if other.names != first.names:
            odd = sorted({*first.names} ^ {*other.names}) or "their order"
            raise ValueError(f"The fits' parameters differ in {odd}.")
    dofs = [np.full(len(s), np.inf) if s.dof is None else s.dof for s in summaries]
    return _Analyses(
        np.array([summary["mean"] for summary in summaries]),
        np.array([summary["std"] for summary in summaries]),
        first.names,
        np.median(dofs, axis=0),
        first.kinds,
        first.is_ratio,
        tuple(dict.fromkeys(note for summary in summaries for note in summary.notes)),
    )


def _summary(fit: Any) -> Summary:
    """Return the table of a fitted model, or of a statsmodels result."""
    if hasattr(fit, "params") and hasattr(fit, "bse"):
        return _from_statsmodels(fit)
    summary = fit[-1] if hasattr(fit, "steps") else fit
    summary = summary.summary() if hasattr(summary, "summary") else summary
    if not isinstance(summary, Summary):
        raise TypeError(
            "pool takes fitted models, their summaries or statsmodels' results, or "
            f"else plain estimates together with std; got {type(fit).__name__} alone."
        )
    if "std" not in summary.columns:
        raise ValueError("pool needs estimates, and a table of joint tests has none.")
    return summary


def _from_statsmodels(fit: Any) -> Summary:
    """Tabulate a result. Its variances and dispersion come after its slopes."""
    mean, std = (np.asarray(x).ravel("F") for x in (fit.params, fit.bse))
    if hasattr(fit, "cov_re_unscaled"):  # a mixed model's are over the noise's variance
        factor = np.where(np.arange(len(mean)) < fit.k_fe, 1.0, fit.scale)
        mean, std = factor * mean, factor * std
    names = list(map(str, getattr(fit.params, "index", fit.model.data.param_names)))
    if np.ndim(fit.params) == 2:  # a column for each class but the first
        names = [f"{k + 1}: {x}" for k in range(fit.params.shape[1]) for x in names]
    kinds, n_slopes = ["effect"] * len(names), np.shape(fit.model.exog)[-1:]
    for j in range(sum(n_slopes), len(names)):
        if names[j] == "alpha" or names[j].endswith((" Var", "sigma2")):
            kinds[j] = "scale"
    dof = getattr(fit, "df_resid_inference", None) or fit.df_resid
    dofs = np.full(len(mean), dof if fit.use_t else np.inf)
    return Summary(names, {"mean": mean, "std": std}, 0.9, dof=dofs, kinds=kinds)


def _read_plain(estimates: Any, std: Any) -> _Analyses:
    values, labels = _read("estimates", estimates)
    errors, others = _read("std", std)
    if values.shape != errors.shape:
        raise ValueError(
            f"estimates has shape {values.shape}, but std has shape {errors.shape}."
        )
    if labels and others and labels != others:
        raise ValueError("estimates and std name different parameters.")
    if (errors < 0).any():
        raise ValueError(f"std has a negative value: {errors.min():g}.")
    return _Analyses(values, errors, labels)


def _read(name: str, data: Any) -> tuple[Array, list[Any]]:
    """Return a row for each table, and any labels that the columns have."""
    labels: list[Any] = []
    if isinstance(data, list | tuple) and {hasattr(x, "iloc") for x in data} == {True}:
        labels, *others = (list(row.index) for row in data)
        if any(other != labels for other in others):
            raise ValueError(f"The tables' {name} name different parameters.")
    try:
        if np.ndim(data) == 1:
            columns = [read_column(data, name)]
        else:
            table = read_table(data, name)
            labels = labels or list(table.header.labels or ())
            columns = list(map(table.column, range(table.header.width)))
        if any(column.is_temporal for column in columns):
            raise TypeError("got dates or durations")
        values = np.column_stack([column.numbers() for column in columns])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold equally many numbers for each table: {error}"
        ) from None
    if len(values) < 2:
        raise ValueError(
            f"{name} must have a row for each of at least 2 tables; "
            f"got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return values, labels
