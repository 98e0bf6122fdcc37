"""The law of a discrete column given the other discrete ones.

A normal law for all their features gives each group a log-likelihood ratio E, as in
discriminant analysis. That is too sure of itself where features are rare indicators, so
a small logistic regression recalibrates it: ``log p_k = log share_k + a_k + b E_k``.

One b can't suit every neighbour, since the discriminant errs most for a rare or an
uneven one. So it adds ``t_k c'x``, where t is the column's first term. The x are that
term's closest neighbours, and its score's two tails, in which a relation may level off.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.imputation._laplace import Expansion, approach_mode

_INTERCEPT_PRECISION = 0.1
_SLOPE_PRECISION = 1.0  # about a mean of 1
_CORRECTION_PRECISION = 4.0
_LARGEST_RATIO = 30.0
_TAIL = 2.0  # standard deviations of the score


def log_ratios(u: Array, precision: Array, span: slice, points: Array) -> Array:
    """Return ``-u'Pu / 2`` with each of ``points`` at ``span``, up to a constant.

    The result has a row for each point and a column for each row of ``u``.
    """
    others = precision[span].copy()
    others[:, span] = 0.0
    own = np.sum(points @ precision[span, span] * points, axis=1, keepdims=True)
    return -points @ (others @ u.T) - own / 2


class Calibration:
    """One column's regression. It starts each fit from the last.

    The parameters are a, b and c, in that order. ``x`` has a row for each c.
    """

    def __init__(self, shares: Array, points: Array, n_corrections: int = 0) -> None:
        self.log_shares, self.points = np.log(shares), points
        # The ratios are to the marginal normal law of the column's own features.
        centred = points - shares @ points
        covariance = centred.T * shares @ centred + 1e-10 * np.eye(points.shape[1])
        distances = np.sum(centred.T * np.linalg.solve(covariance, centred.T), axis=0)
        self.marginal, self.t = distances / 2, centred[:, 0]
        sizes = [len(shares), 1, n_corrections]
        self.prior_mean = np.repeat([0.0, 1.0, 0.0], sizes)
        self.prior = np.repeat(
            [_INTERCEPT_PRECISION, _SLOPE_PRECISION, _CORRECTION_PRECISION], sizes
        )
        self.mode = self.prior_mean

    def ratios(self, log_densities: Array) -> Array:
        """Return E, from each group's conditional log-density in each row."""
        ratios = log_densities + self.marginal[:, None]
        return np.maximum(ratios - ratios.max(axis=0), -_LARGEST_RATIO)

    def tails(self, ratios: Array, n_fitted: int) -> Array:
        """Return by how much each row's score lies below the usual ones, and above."""
        score = np.exp(self.log_shares) * self.t @ ratios
        score -= score[:n_fitted].mean()
        score /= score[:n_fitted].std() + 1e-6
        return np.array([(score + _TAIL).clip(max=0), (score - _TAIL).clip(0)])

    def logits(self, parameters: Array, ratios: Array, x: Array) -> Array:
        """Return the groups' log-probabilities, up to a constant for each row."""
        a, b, c = np.split(parameters, [len(ratios), len(ratios) + 1])
        return (self.log_shares + a)[:, None] + b * ratios + np.outer(self.t, c @ x)

    def fit(self, ratios: Array, x: Array, groups: Array, alpha: float) -> Expansion:
        """Move to the posterior mode, and return the expansion about it."""
        observed = np.r_[
            np.bincount(groups, minlength=len(ratios)),
            ratios[groups, np.arange(len(groups))].sum(),
            x @ self.t[groups],
        ]
        expand = partial(self._expand, ratios, x, observed, alpha)
        self.mode, near = approach_mode(expand, self.mode)
        return near

    def _expand(
        self, ratios: Array, x: Array, observed: Array, alpha: float, parameters: Array
    ) -> Expansion:
        logits, t, k = self.logits(parameters, ratios, x), self.t, len(ratios)
        top = logits.max(axis=0)
        chances = np.exp(logits - top)
        totals = chances.sum(axis=0)
        chances /= totals
        weighted = chances * ratios
        means = np.vstack([chances, weighted.sum(axis=0), x * (t @ chances)])
        expected = means.sum(axis=1)
        # The lower triangle of the statistics' second moments.
        moments = np.diag(expected)
        moments[k, : k + 1] = *weighted.sum(axis=1), np.vdot(weighted, ratios)
        moments[k + 1 :] = (
            x @ np.vstack([t[:, None] * chances, t @ weighted, x * (t**2 @ chances)]).T
        )
        hessian = np.tril(moments) + np.tril(moments, -1).T - means @ means.T
        away = parameters - self.prior_mean
        value = observed @ parameters - np.sum(top + np.log(totals))
        return Expansion(
            alpha * value - away * self.prior @ away / 2,
            alpha * (observed - expected) - self.prior * away,
            alpha * hessian + np.diag(self.prior),
        )
