"""Continuous columns that are far from normal, and are drawn by a law of their own.

If a column is normal given a binary one, their log-odds ratio is the discriminant's
slope. For a bimodal, bounded or heaped column that is not the logistic regression's, so
normal draws would bias it. The first tier assumes no shape, and such a column joins it.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._calibration import Calibration
from sk_tempered.imputation._inference import grouped
from sk_tempered.imputation._layout import Layout
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._normal import Normal, run_em

_ROWS, _STEPS, _TOL = 5000, 20, 0.02  # of the EM behind the choice
_FEWEST_CELLS = 50
_EVIDENCE = 20.0  # nats, which a normal column gains once in a thousand times
_LEAST_GAIN = 0.01  # nats for each cell
_BLUR = 0.01  # the most variance within groups: a little over a normal column's share
_STRAYS = 0.05  # the most holes whose means lie beyond the observed values
_FINEST = 0.15  # the least residual deviation that groups of values can resolve


def with_own_laws(
    model: Model, layout: Layout, table: Array, rows: Array, workers: Workers
) -> Model:
    """Make ``Ordered`` the columns of ``table`` that fit the first tier much better."""
    columns = list(model.columns)
    for j in _misfits(model, layout, table, rows, workers):
        cells = table[:, j]
        columns[j] = grouped(columns[j].type, None, cells[~np.isnan(cells)])
    return model if columns == model.columns else replace(model, columns=columns)


def _misfits(
    model: Model, layout: Layout, table: Array, rows: Array, workers: Workers
) -> list[int]:
    """Pick out the columns whose move raises the joint likelihood, the best first.

    A move changes a column's law given the first tier alone. So one that only inherits
    its shape from another is normal once that one has moved.
    """
    if not layout.continuous:
        return []
    step = -(-len(rows) // _ROWS)
    u = layout.terms_of(table[::step], rows[::step])[:, 1:]
    assert model.normal is not None
    start = layout.covariance(model.normal.covariance)[1:, 1:]
    law = Normal(np.zeros(len(start)), start, start, len(start) / 10, np.empty(0))
    if layout.curves or layout.bends:
        law, _ = run_em(law, u, 1.0, _STEPS, _TOL, workers)
    z, v = (
        dict(zip(layout.continuous, at - 1, strict=True)) for at in layout.terms[:2]
    )
    everything, first = np.arange(len(start)), list(range(layout.ends[0] - 1))
    values = np.arange(layout.ends[1], layout.ends[2]) - 1

    def gain(j: int, given: Array | list[int]) -> float:
        return _gain(u[:, z[j]], *_conditional(law, u, z[j], given, workers))

    chosen = []
    gains = {j: gain(j, first) for j in layout.continuous}
    for j in sorted(gains, key=lambda j: -gains[j]):
        if gains[j] <= 0:
            break
        others = np.setdiff1d(everything, [z[j], v[j]])
        variance = _variance(law, z[j], others)
        # A column of the third tier would give up its slopes on the plain values.
        loss = 0.0
        if z[j] >= layout.ends[2] - 1:
            loss = np.log(_variance(law, z[j], np.setdiff1d(others, values)) / variance)
        # Holes that follow other columns distort a shape, unless those are given too.
        if variance > _FINEST**2 and gain(j, first) > loss and gain(j, others) > 0:
            chosen.append(j)
            first.extend({z[j], v[j]})
    return chosen


def _variance(law: Normal, k: int, given: Array) -> float:
    terms = np.append(given, k)
    return 1 / np.linalg.inv(law.covariance[np.ix_(terms, terms)])[-1, -1]


def _conditional(
    law: Normal, u: Array, k: int, given: Array | list[int], workers: Workers
) -> tuple[Array, Array]:
    """Return term k's means and variances, given those of some terms that are seen."""
    terms = np.array([*given, k])
    part = replace(
        law, mean=law.mean[terms], covariance=law.covariance[np.ix_(terms, terms)]
    )
    hidden = np.where(terms == k, np.nan, u[:, terms])
    centred, variance = part.conditional(hidden, workers)
    return centred[:, -1] + law.mean[k], variance[:, -1]


def _gain(cells: Array, mean: Array, variance: Array) -> float:
    """Return by how much the first tier's law beats these normal ones, for each cell.

    Both give a chance to each cell's group. What is needed as evidence is taken off.
    """
    used = ~np.isnan(cells)
    if used.sum() < _FEWEST_CELLS:
        return 0.0
    # The first tier draws observed values, so it can't follow holes beyond them.
    beyond = (mean < cells[used].min()) | (mean > cells[used].max())
    if beyond[~used].sum() > _STRAYS * np.sum(~used):
        return 0.0
    # A missing predictor's shape would pass for the column's own.
    used &= variance < 1.2 * np.quantile(variance[used], 0.25)
    cells, mean, variance = cells[used], mean[used], variance[used]
    column = grouped("ordered", None, cells)
    groups, support = column.group_of(cells), column.support
    points = column.group_features()
    # The first tier sees only a cell's group, so it would flatten a long tail's effect.
    if column.n_groups < 2 or np.var(cells - points[groups, 0]) > _BLUR * cells.var():
        return 0.0
    between = (support[:-1] + support[1:])[np.diff(column.groups) > 0] / 2
    edges = np.r_[-np.inf, between, np.inf][[groups, groups + 1]]
    lower, upper = ndtr((edges - mean) / np.sqrt(variance))
    normal = np.log((upper - lower).clip(1e-12)).sum()

    calibration = Calibration(column.group_counts / len(cells), points)
    ratios = calibration.ratios(-((points - mean) ** 2) / (2 * variance))
    own = calibration.fit(ratios, np.empty((0, len(cells))), groups, 1.0).value
    own += calibration.log_shares[groups].sum()
    return (own - normal - _EVIDENCE) / len(cells) - _LEAST_GAIN
