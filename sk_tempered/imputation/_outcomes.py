"""Outcomes: discrete columns that follow a skewed column's plain value.

If z is normal given a discrete column, that column's log-odds are linear in z, and a
logistic regression on the plain value v is biased toward 0. An outcome therefore comes
after z, with ``log p_k = a_k + t_k' B x``, where t_k are the features of its value k
and the covariates x include both z and v. That is the logistic regression for two
values, the multinomial one for labels, and holds the Poisson one for counts.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.imputation._laplace import Expansion, approach_mode
from sk_tempered.imputation._variables import Ordered

_PRECISION = 0.05  # of the prior on each parameter, for standardised terms
_MOST_FEATURES = 5  # of an outcome, since each has a slope on every covariate
_ROWS = 20_000  # behind the choice
_EVIDENCE = 3.0  # nats, besides the logarithm of the number of pairs tried


@dataclass(frozen=True, eq=False)
class Logit:
    """The law of an outcome's groups. Its parameters are the a_k, then B by rows."""

    log_shares: Array  # the prior means of the a_k
    points: Array  # the t_k, standardised

    @classmethod
    def of(cls, column: Ordered, points: Array) -> Self:
        """Describe each group by ``points``, the mean of its values' features."""
        shares = column.group_counts / column.counts.sum()
        points = points - shares @ points
        return cls(np.log(shares), points / np.sqrt(shares @ points**2))

    def start(self, n_covariates: int) -> Array:
        """Return the prior mean of the parameters."""
        return np.append(self.log_shares, np.zeros(self.points.shape[1] * n_covariates))

    def log_chances(self, parameters: Array, x: Array) -> Array:
        """Return a row of log-probabilities for each group, and a column for each x."""
        intercepts, slopes = np.split(parameters, [len(self.points)])
        slopes = self.points @ slopes.reshape(-1, x.shape[1])
        logits = intercepts[:, None] + slopes @ x.T
        logits -= logits.max(axis=0)
        return logits - np.log(np.exp(logits).sum(axis=0))

    def fit(
        self, x: Array, groups: Array, alpha: float, start: Array
    ) -> tuple[Array, Expansion]:
        """Return the posterior mode, and the expansion about it."""
        return approach_mode(partial(self._expand, x, groups, alpha), start)

    def _expand(self, x: Array, groups: Array, alpha: float, at: Array) -> Expansion:
        t, log_chances = self.points, self.log_chances(at, x)
        chances = np.exp(log_chances)
        totals, means = chances.sum(axis=1), chances.T @ t
        counts = np.bincount(groups, minlength=len(t))
        gradient = np.append(counts - totals, (t[groups] - means).T @ x)
        # The Hessian is the covariance of the statistics: the indicators, and t x'.
        spreads = [chances * (t[:, [a]] - means[:, a]) for a in range(t.shape[1])]
        across = np.hstack([spread @ x for spread in spreads])
        slopes = np.block([[(x.T * (b @ a)) @ x for b in t.T] for a in spreads])
        hessian = np.block(
            [[np.diag(totals) - chances @ chances.T, across], [across.T, slopes]]
        )
        away = at - self.start(x.shape[1])
        value = log_chances[groups, np.arange(len(x))].sum()
        return Expansion(
            alpha * value - _PRECISION * away @ away / 2,
            alpha * gradient - _PRECISION * away,
            alpha * hessian + _PRECISION * np.eye(len(at)),
        )


def choose_outcomes(
    columns: dict[int, Ordered], table: Array, powers: Array, values: Array
) -> list[int]:
    """Pick out the outcomes, given the z and v of the curved columns in ``table``."""
    step = -(-len(table) // _ROWS)
    table, curves = table[::step], np.stack([powers.T, values.T], axis=2)[:, ::step]
    needed = _EVIDENCE + np.log(max(len(columns) * len(curves), 1))
    return [
        j
        for j, column in columns.items()
        if column.width <= _MOST_FEATURES
        and not column.has_ranges
        and any(_follows(column, table[:, j], x, needed) for x in curves)
    ]


def _follows(column: Ordered, cells: Array, x: Array, needed: float) -> bool:
    """Tell whether v adds to z, and the column fits better after them than before."""
    seen = ~np.isnan(cells + x[:, 0])
    x, groups = x[seen], column.group_of(cells[seen])
    logit = Logit.of(column, column.group_features())
    if len(np.unique(groups)) < 2 or not np.ptp(x[:, 0]):
        return False
    x, t, n = x - x.mean(axis=0), logit.points[groups], len(x)
    t -= t.mean(axis=0)
    needed += t.shape[1] / 2
    if -n / 2 * np.log(_unexplained(t, x)) < needed:  # too loosely related to matter
        return False
    with_z, with_both = (
        logit.fit(x[:, :size], groups, 1.0, logit.start(size))[1].value
        for size in (1, 2)
    )
    shares = np.bincount(groups) / n
    before = np.log(shares[groups]).sum() - n / 2 * np.log(_unexplained(x[:, :1], t))
    return with_both > max(with_z + needed, before)


def _unexplained(y: Array, x: Array) -> float:
    """Return Wilks' lambda: the share of y's generalised variance that x leaves."""
    left = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    ridge = 1e-9 * np.eye(y.shape[1])
    return np.linalg.det(left.T @ left + ridge) / np.linalg.det(y.T @ y + ridge)
