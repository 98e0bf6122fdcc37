"""Completed tables, from one chain that runs on between them."""

import numpy as np

from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn, warn_unconverged
from sk_tempered.imputation._chain import truncated_normal
from sk_tempered.imputation._groups import share_constants
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._sampler import Sampler
from sk_tempered.imputation._variables import Continuous, feature_spans

_FEWEST_STEPS, _MOST_STEPS = 5, 100  # between two tables
_MEMORY = 0.03, 0.2  # the correlation that they may keep, if few are drawn or many
_BURN_IN = 4  # times those steps
_SPARSEST = 200  # columns, which set the number of steps
# A chain for new rows keeps this many fitted rows for each, and no fewer in all.
_FITTED_PER_NEW, _FEWEST_FITTED = 20, 5000


def draw_tables(
    model: Model,
    table: Array,
    n: int,
    n_steps: int | None,
    bounds: Array,
    rng: np.random.Generator,
    workers: Workers,
) -> Array:
    """Return ``n`` copies of the table, each with draws in its missing cells."""
    needed = 8 * (2 * n + 12) * len(table) * (len(model.owners) + table.shape[1])
    what = f"{n:,} tables of {len(table):,} rows"
    check_memory(what, needed, "Draw fewer at a time.")
    draws, holes = np.full((n, *table.shape), np.nan), np.isnan(table)
    if holes.any() and (len(model.owners) or model.groupings):
        rows, n_fitted, wanted = _rows(model, table, rng, workers)
        burn_in, gap = _schedule(model, rows[:n_fitted], n, n_steps)
        sampler = Sampler(model, rows, n_fitted, bounds, rng, workers)
        for k in range(n):
            for _ in range(gap if k else burn_in):
                sampler.step()
            draws[k] = sampler.values()[wanted]
    for j in np.flatnonzero(holes.any(axis=0)).tolist():
        cells = draws[:, holes[:, j], j]
        if np.isnan(cells).all():
            cells = _alone(model, j, cells.size, bounds[:, j], rng).reshape(cells.shape)
        draws[:, holes[:, j], j] = model.columns[j].held(cells, *bounds[:, j])
    for drawn in draws:
        drawn[:] = share_constants(model.groupings, table, drawn)
    check_no_overflow(draws)
    return draws


def _rows(
    model: Model, table: Array, rng: np.random.Generator, workers: Workers
) -> tuple[Array, int, Array]:
    """Return the chain's rows, how many inform it, and where the table's are.

    Outliers and unseen labels are holes to it.
    """
    assert model.table is not None
    fitted, new = model.table, table
    enough = max(_FITTED_PER_NEW * len(table), _FEWEST_FITTED)
    if np.array_equal(fitted, table, equal_nan=True):
        new = table[:0]
    elif len(fitted) > enough and not model.groupings:
        fitted = fitted[rng.choice(len(fitted), enough, replace=False)]
    rows = share_constants(model.groupings, np.vstack([fitted, new]))
    rows[model.by_column(np.isnan(model.rows(rows, workers)))] = np.nan
    # Empty rows inform nothing and would slow the chain, so they follow as new ones do.
    informs = ~np.isnan(rows).all(axis=1) & (np.arange(len(rows)) < len(fitted))
    order = np.argsort(~informs, kind="stable")
    return rows[order], int(informs.sum()), np.argsort(order)[-len(table) :]


def _schedule(model: Model, table: Array, n: int, gap: int | None) -> tuple[int, int]:
    """Return the steps before the first of ``n`` tables, and between the others.

    A correlation r between neighbours takes only 2r / n of the tables' variance.
    """
    if gap is not None:
        return _BURN_IN * gap, gap
    steps, memory = _steps_needed(model, table), np.clip((n - 2) / 100, *_MEMORY)
    gap = round(steps * np.log(memory) / np.log(_MEMORY[0]))
    return _BURN_IN * steps, max(gap, _FEWEST_STEPS)


def _steps_needed(model: Model, table: Array) -> int:
    """Return the steps in which the chain forgets a table.

    At each it keeps as much as the holes hide, and they hide most about the two columns
    that are seen together least.
    """
    holed = np.flatnonzero(np.isnan(table).any(axis=0))
    seen = ~np.isnan(table[:, np.unique(model.owners)])
    seen = seen[:, np.argsort(seen.sum(axis=0))[:_SPARSEST]].astype(np.float64)
    rate = 1 - np.min(seen.T @ seen, initial=len(table)) / len(table)
    if rate ** (_BURN_IN * _MOST_STEPS) > 0.5:
        warn_unconverged(
            "Two columns are seldom observed together, so the table says almost "
            "nothing about their relation, and the draws may vary too little. Drop "
            f"the sparsest columns, or set sample's n_steps above {_MOST_STEPS}."
        )
    if any(getattr(model.columns[j], "power", 1) < 1 for j in holed):
        rate **= 0.5  # a long tail holds more than its share of the information
    if model.groupings:
        rate **= 0.5  # their intercepts are missing too
    steps = np.log(_MEMORY[0]) / np.log(np.clip(rate, 0.1, 0.9999))
    return int(np.clip(np.ceil(steps), _FEWEST_STEPS, _MOST_STEPS))


def _alone(
    model: Model, j: int, size: int, bounds: Array, rng: np.random.Generator
) -> Array:
    """Draw cells of a column that has no part in the model."""
    variable, k = model.columns[j], feature_spans(model.columns)[j].start
    if not isinstance(variable, Continuous):
        shares = variable.counts / variable.counts.sum()
        return rng.choice(variable.support, size, p=shares)
    if model.scaling.unmeasured[k]:
        warn(
            f"The column at position {j} had one observed cell in fit, or none, so its "
            "draws mean nothing. Drop it."
        )
    mean, std = np.full(size, model.scaling.offset[k]), model.scaling.scale[k]
    if not std:
        return mean
    lower, upper = ((end - mean) / std for end in variable.draw_bounds(*bounds))
    return mean + std * truncated_normal(lower, upper, rng)
