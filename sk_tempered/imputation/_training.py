"""From a table with NaN to a fitted model of it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn
from sk_tempered.completion._solver.ascent import Settings, Solution
from sk_tempered.imputation._groups import (
    find_groupings,
    fit_intercepts,
    share_constants,
)
from sk_tempered.imputation._low_rank import Scaling, fit_factors
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._normal import fit_normal
from sk_tempered.imputation._outliers import OutlierFilter, far_limits
from sk_tempered.imputation._reading import check_table_room
from sk_tempered.imputation._variables import Continuous, Variable, features_of

_MAX_FULL_WIDTH = 200  # features, for covariance="auto"
_ROUNDS = 3  # of fitting, then looking for outliers
_WITNESSES = 3  # columns that must tell rows apart, for equal rows to be copies
_MATRICES = 24  # of the covariance's size, at a fit's peak


def train(
    table: Array,
    columns: list[Variable],
    named: Collection[int],
    covariance: str,
    alpha: float,
    max_rank: int,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Model, Solution, Array]:
    """Return a model, its low-rank fit, and marks on the outliers that it left out."""
    width = sum(column.width for column in columns)
    full = covariance == "full" or (covariance == "auto" and width <= _MAX_FULL_WIDTH)
    check_table_room(len(table), width)
    if full:
        what = f"The covariance matrices of {width:,} features"
        check_memory(what, 8 * _MATRICES * width**2, 'Use covariance="low_rank".')
    _warn_of_copies(table, columns, alpha)
    kept = None if covariance == "low_rank" else table
    groupings = find_groupings(table, columns, named)
    table = share_constants(groupings, table)
    features = features_of(table, columns)
    numeric = np.repeat([c.is_numeric for c in columns], [c.width for c in columns])
    medians, limits = far_limits(features, numeric)
    far = np.abs(features - medians) > limits
    scaling = Scaling.of(np.where(far, np.nan, features))
    scale = scaling.scale[scaling.varying]
    rows, outliers = scaling.standardise(features), far[:, scaling.varying]
    medians = scaling.standardise(medians[None])[0]
    limits = limits[scaling.varying] / scale

    if not full:  # with few rows, more components would fit every observed cell
        counts = np.sum(~np.isnan(rows), axis=0)
        max_rank = min(max_rank, int(np.median(counts)) // 3 if counts.size else 0)
    normal, converged = None, True
    for _ in range(_ROUNDS):
        cleaned = np.where(outliers, np.nan, rows)
        cleaned = cleaned[~np.isnan(cleaned).all(axis=1)]
        if normal is None:  # the full form needs only a rough prior
            factors, solution = fit_factors(
                cleaned, scale, alpha, max_rank, settings, rng, workers
            )
        if not cleaned.size:
            model = Model(columns, scaling, factors, table=kept)
            break
        if not full:
            factors = factors.widened(counts)
        else:
            prior, stop = factors.covariance(), (settings.max_iter, settings.tol)
            normal, converged = fit_normal(cleaned, prior, alpha, *stop, workers)
        residuals = partial((normal or factors).residuals, workers=workers)
        precision = normal.precision if normal else None
        screen = OutlierFilter.learn(cleaned, medians, limits, residuals, precision)
        model = Model(columns, scaling, factors, screen, normal, kept)
        before, outliers = outliers, model.outliers(rows, workers)
        if np.array_equal(before, outliers):
            break
    rows, whitener = np.where(outliers, np.nan, rows), getattr(normal, "whitener", None)
    fill = partial(model.moments, workers=workers)
    groupings = fit_intercepts(groupings, table, rows, fill, whitener)
    model = replace(model, groupings=groupings)
    solution = solution._replace(converged=solution.converged and converged)
    return model, solution, model.by_column(outliers)


def _warn_of_copies(table: Array, columns: list[Variable], alpha: float) -> None:
    """Warn of equal rows, if the values are too fine for chance to explain them."""
    fine = [j for j, c in enumerate(columns) if isinstance(c, Continuous)]
    seen = np.sum(~np.isnan(table[:, fine]), axis=1) >= _WITNESSES
    # Rows are told apart by a hash of their bits.
    odd = np.random.default_rng(0).integers(2**63, size=len(columns), dtype="u8") | 1
    bits = table.view(np.uint64)
    _, firsts = np.unique(((bits ^ bits >> 32) @ odd)[seen], return_index=True)
    copies, n = seen.sum() - len(firsts), len(table)
    if copies < max(30, n / 20) or alpha * n < 1.05 * (n - copies):
        return
    distinct = (x[~np.isnan(x)] for x in table[seen][firsts][:, fine].T)
    if sum(len(np.unique(x)) > 0.9 * len(x) for x in distinct) >= _WITNESSES:
        warn(
            f"{copies:,} of the {n:,} rows repeat another, as after a join or a "
            "bootstrap. Each duplicate counts as new evidence, so the imputer will be "
            "too sure of itself. Fit it on the distinct rows."
        )
