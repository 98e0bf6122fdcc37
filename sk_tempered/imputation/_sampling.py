"""Completed tables, drawn from either form of the model."""

import numpy as np
from scipy.stats import truncnorm

from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered._utils.validation import check_memory
from sk_tempered._utils.warnings import warn, warn_unconverged
from sk_tempered.imputation._chain import Chain, Parameters
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._target import Target
from sk_tempered.imputation._variables import (
    Categorical,
    Continuous,
    Variable,
    choose,
    feature_spans,
    features_of,
)

_FEWEST_STEPS, _MOST_STEPS = 10, 200
_SETTLING_STEPS, _MOST_STRETCHES = 4, 20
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
    copies = (2 * n if model.normal else 4 * n) + 12 * workers.size
    needed = 8 * copies * len(table) * len(model.scaling.offset)
    check_memory(
        f"{n:,} tables of {len(table):,} rows", needed, "Draw fewer at a time."
    )
    if model.screen is None:
        warn(
            "This imputer was fitted by sk_tempered 0.2.0 or earlier. Its draws ignore "
            "the columns' types, and intervals pooled from them are biased and too "
            "narrow. Fit it again for proper draws."
        )
        _, draws = _low_rank_features(model, table, n, rng, workers)
        return np.where(np.isnan(table), draws.clip(*bounds), table)
    if model.normal is None:
        draws = _from_factors(model, table, n, bounds, rng, workers)
    else:
        draws = _from_chains(model, table, n, n_steps, bounds, rng, workers)
    for j, span in enumerate(feature_spans(model.columns)):
        holes, column = np.isnan(table[:, j]), model.columns[j]
        cells = draws[:, holes, j]
        if not (column.width and model.scaling.varying[span].all()):
            cells = _alone(model, column, span, cells.shape, bounds[:, j], rng)
        draws[:, :, j] = table[:, j]
        draws[:, holes, j] = column.held(cells, *bounds[:, j])
    check_no_overflow(draws)
    _warn_of_made_up_cells(model, table)
    return draws


def _warn_of_made_up_cells(model: Model, table: Array) -> None:
    columns = [
        j
        for j, span in enumerate(feature_spans(model.columns))
        if model.scaling.unmeasured[span].any() and np.isnan(table[:, j]).any()
    ]
    if columns:
        warn(
            f"The columns at positions {columns} had one observed cell in "
            "fit, or none, so their draws mean nothing. Drop them."
        )


def _from_chains(
    model: Model,
    table: Array,
    n: int,
    n_steps: int | None,
    bounds: Array,
    rng: np.random.Generator,
    workers: Workers,
) -> Array:
    assert model.table is not None
    fitted, new = model.table, table
    if np.array_equal(fitted, table, equal_nan=True):
        new = table[:0]
    elif len(fitted) > (enough := max(_FITTED_PER_NEW * len(table), _FEWEST_FITTED)):
        fitted = fitted[rng.choice(len(fitted), enough, replace=False)]
    rows = model.scaling.standardise(features_of(fitted, model.columns))
    rows[model.wild(rows, workers)] = np.nan
    # Empty rows inform nothing and would slow the chain, so they follow as new ones do.
    informs = np.append(~np.isnan(rows).all(axis=1), np.zeros(len(new), bool))
    rows = np.vstack([rows, model.rows(new, workers)])
    model.moments(rows[len(fitted) :], True, workers)  # refuses rows that overflow
    order = np.argsort(~informs, kind="stable")
    wanted = np.argsort(order)[-len(table) :]
    both = np.vstack([fitted, new])[order]
    target = Target.build(model, both, rows[order], int(informs.sum()), bounds, workers)

    pilot, *streams = np.random.default_rng(rng.integers(2**63, size=2)).spawn(n + 1)
    n_steps = n_steps or _steps_needed(target, pilot, workers)
    start = _burn_in(target, n_steps, pilot)
    draws = np.empty((n, *table.shape))
    for batch in spans(n, workers.size):
        chains = workers.map(lambda stream: Chain(target, stream), streams[batch])
        for _ in range(_SETTLING_STEPS if start else 0):
            workers.map(lambda chain: chain.draw_cells(start), chains)
        for _ in range(n_steps):
            workers.map(Chain.step, chains)
        draws[batch] = [chain.values()[wanted] for chain in chains]
    return draws


def _burn_in(
    target: Target, n_steps: int, rng: np.random.Generator
) -> Parameters | None:
    """Return parameters for all chains' cells to settle under, if EM's won't do.

    EM fits a normal law. With other types of column, a chain has some way to go from
    there, so one runs ahead until its fit stops improving.
    """
    if not (target.layout.curves or target.layout.discrete):
        return None
    chain, best = Chain(target, rng), -np.inf
    for _ in range(_MOST_STRETCHES):
        fit = 0.0
        for _ in range(n_steps):
            fit += (parameters := chain.step()).fit
        if fit < best:
            break
        best = fit
    return parameters


def _steps_needed(target: Target, rng: np.random.Generator, workers: Workers) -> int:
    """Return the steps after which little of the start is left, in standard errors."""
    rate = np.clip(target.rate(rng, workers), 0.1, 0.9999)
    if rate ** (2 * _MOST_STEPS) > 0.5:
        warn_unconverged(
            "The table says almost nothing about some of its relations, as when two "
            "columns are seldom observed together, so the draws may vary too little. "
            f"Drop the sparsest columns, or set sample's n_steps above {_MOST_STEPS}."
        )
    left = min(0.1, 3 / np.sqrt(target.n_fitted))
    return int(np.clip(np.log(left) / np.log(rate), _FEWEST_STEPS, _MOST_STEPS))


def _low_rank_features(
    model: Model, table: Array, n: int, rng: np.random.Generator, workers: Workers
) -> tuple[Array, Array]:
    """Draw every feature, without its noise and with it."""
    rows = model.rows(table, workers)
    means = model.scaling.values(model.factors.draw(rows, n, rng, workers))
    return means, rng.normal(means, model.scaling.deviations(model.factors.noise))


def _from_factors(
    model: Model,
    table: Array,
    n: int,
    bounds: Array,
    rng: np.random.Generator,
    workers: Workers,
) -> Array:
    """Draw normal features, and map them to values that their columns can hold."""
    means, features = _low_rank_features(model, table, n, rng, workers)
    scaling, draws = model.scaling, np.zeros((n, *table.shape))
    noise = scaling.deviations(model.factors.noise)
    for j, span in enumerate(feature_spans(model.columns)):
        column, holes, k = model.columns[j], np.isnan(table[:, j]), span.start
        if not (column.width and scaling.varying[span].all() and holes.any()):
            continue
        mean, cells = means[:, holes, span], features[:, holes, k]
        scores = (cells - scaling.offset[k]) / scaling.scale[k]
        if isinstance(column, Categorical):
            groups = choose(column.probabilities(mean.reshape(-1, column.width)).T, rng)
            cells = column.pick(groups.reshape(cells.shape), column.counts, rng)
        elif isinstance(column, Continuous):
            cells = column.match(scores) if column.power < 1 else cells
            lower, upper = column.draw_bounds(*bounds[:, j])
            if (outside := (cells < lower) | (cells > upper)).any():
                cells[outside] = _truncated(
                    mean[outside, 0], noise[k], lower, upper, rng
                )
        else:
            cells = column.match(scores, column.allowed(*bounds[:, j]))
        draws[:, holes, j] = cells
    return draws


def _alone(
    model: Model,
    column: Variable,
    span: slice,
    shape: tuple[int, ...],
    bounds: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw cells of a column that has no part in the model."""
    if not isinstance(column, Continuous):
        counts = column.allowed(*bounds)
        return rng.choice(column.support, shape, p=counts / counts.sum())
    mean = np.full(shape, model.scaling.offset[span.start])
    std = model.scaling.scale[span.start]
    return (
        _truncated(mean, std, *column.draw_bounds(*bounds), rng)
        if std and mean.size
        else mean
    )


def _truncated(
    mean: Array, std: float, lower: float, upper: float, rng: np.random.Generator
) -> Array:
    limits = (lower - mean) / std, (upper - mean) / std
    return mean + std * truncnorm.ppf(rng.random(mean.shape), *limits)
