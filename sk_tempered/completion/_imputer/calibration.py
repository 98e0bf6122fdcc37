"""The law of a discrete column given the other discrete ones.

A normal law for all their features gives each group a log-likelihood ratio E, as in
discriminant analysis. That is too sure of itself where features are rare indicators, so
a small logistic regression recalibrates it: ``log p_k = log share_k + a_k + b E_k``.
"""

from functools import partial

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.completion._imputer.laplace import Expansion, approach_mode, draw_near

_INTERCEPT_PRECISION = 0.1
_SLOPE_PRECISION = 1.0  # about a mean of 1
_LARGEST_RATIO = 30.0


def log_ratios(u: Array, precision: Array, span: slice, points: Array) -> Array:
    """Return ``-u'Pu / 2`` with each of ``points`` at ``span``, up to a constant.

    The result has a row for each point and a column for each row of ``u``.
    """
    others = precision[span].copy()
    others[:, span] = 0.0
    own = np.sum(points @ precision[span, span] * points, axis=1, keepdims=True)
    return -points @ (others @ u.T) - own / 2


class Calibration:
    """One column's regression. It starts each fit from the last."""

    def __init__(self, shares: Array, points: Array) -> None:
        self.log_shares, self.points = np.log(shares), points
        # The ratios are to the marginal normal law of the column's own features.
        centred = points - shares @ points
        covariance = centred.T * shares @ centred + 1e-10 * np.eye(points.shape[1])
        distances = np.sum(centred.T * np.linalg.solve(covariance, centred.T), axis=0)
        self.marginal = distances / 2
        self.prior_mean = np.append(np.zeros(len(shares)), 1.0)
        self.prior = np.append(
            np.full(len(shares), _INTERCEPT_PRECISION), _SLOPE_PRECISION
        )
        self.mode = self.prior_mean

    def ratios(self, u: Array, precision: Array, span: slice) -> Array:
        """Return E for each group and row."""
        ratios = log_ratios(u, precision, span, self.points) + self.marginal[:, None]
        return np.maximum(ratios - ratios.max(axis=0), -_LARGEST_RATIO)

    def logits(self, parameters: Array, ratios: Array) -> Array:
        """Return the groups' log-probabilities, up to a constant for each row."""
        return (self.log_shares + parameters[:-1])[:, None] + parameters[-1] * ratios

    def draw(
        self, ratios: Array, groups: Array, alpha: float, rng: np.random.Generator
    ) -> Array:
        """Draw the parameters from the Laplace approximation to their posterior."""
        totals = np.bincount(groups, minlength=len(ratios))
        observed = np.append(totals, ratios[groups, np.arange(len(groups))].sum())
        expand = partial(self._expand, ratios=ratios, observed=observed, alpha=alpha)
        self.mode, near = approach_mode(expand, self.mode)
        return draw_near(self.mode, near.hessian, rng)

    def _expand(
        self, parameters: Array, ratios: Array, observed: Array, alpha: float
    ) -> Expansion:
        logits = self.logits(parameters, ratios)
        top = logits.max(axis=0)
        chances = np.exp(logits - top)
        totals = chances.sum(axis=0)
        chances /= totals
        weighted = chances * ratios
        means = np.vstack([chances, weighted.sum(axis=0)])
        expected = means.sum(axis=1)
        hessian = np.diag(np.append(expected[:-1], np.vdot(weighted, ratios)))
        hessian[-1, :-1] = hessian[:-1, -1] = weighted.sum(axis=1)
        hessian -= means @ means.T
        away = parameters - self.prior_mean
        value = observed @ parameters - np.sum(top + np.log(totals))
        return Expansion(
            alpha * value - away * self.prior @ away / 2,
            alpha * (observed - expected) - self.prior * away,
            alpha * hessian + np.diag(self.prior),
        )
