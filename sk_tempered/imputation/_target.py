"""What the chains of one call share: the cells to draw, the law, and its EM fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._layout import Layout
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._normal import Normal, run_em
from sk_tempered.imputation._shapes import with_own_laws

_EM_STEPS, _EM_TOL = 30, 0.02
_RATE_STEPS = 12
_LEVEL_ROWS = 0.25  # the least that is known of a level's effect, in rows


@dataclass(frozen=True, eq=False)
class Target:
    """The rows to complete. Only the first ``n_fitted`` rows inform the parameters."""

    model: Model
    normal: Normal  # with the prior's weight for draws
    layout: Layout
    table: Array  # wild cells and unseen labels are NaN
    rows: Array
    bounds: Array
    n_fitted: int

    @classmethod
    def build(
        cls,
        model: Model,
        table: Array,
        rows: Array,
        n_fitted: int,
        bounds: Array,
        workers: Workers,
    ) -> Self:
        """Prepare to draw the cells that are NaN among the features ``rows``."""
        assert model.normal is not None
        table = np.where(model.by_column(np.isnan(rows)), np.nan, table)
        fitted, alpha = rows[:n_fitted], model.factors.alpha
        layout = Layout.choose(model, table[:n_fitted], fitted, bounds, workers)
        normal = model.normal
        shaped = with_own_laws(model, layout, table[:n_fitted], fitted, workers)
        if shaped is not model:
            model = shaped
            layout = Layout.choose(model, table[:n_fitted], fitted, bounds, workers)
        normal = _for_draws(normal, layout, fitted)
        normal, _ = run_em(normal, fitted, alpha, _EM_STEPS, _EM_TOL, workers)
        return cls(model, normal, layout, table, rows, bounds, n_fitted)

    @property
    def alpha(self) -> float:
        """The power of the likelihood."""
        return self.model.factors.alpha

    def rate(self, rng: np.random.Generator, workers: Workers) -> float:
        """Estimate the largest fraction of missing information.

        That is the rate at which EM converges and a chain forgets. Power iteration on
        the derivative of EM's map finds it.
        """
        normal, alpha = self.normal, self.alpha
        rows = self.rows[: self.n_fitted]
        root, whitener = np.linalg.cholesky(normal.covariance), normal.whitener
        base = normal.step(rows, alpha, workers).covariance
        change = rng.normal(size=root.shape)
        change, rate = change + change.T, 0.0
        for _ in range(_RATE_STEPS):
            change *= 0.01 / np.linalg.norm(change)
            moved = normal.covariance + root @ change @ root.T
            stepped = replace(normal, covariance=moved).step(rows, alpha, workers)
            change = stepped.covariance - base
            change = whitener @ change @ whitener.T
            if (rate := float(np.linalg.norm(change)) / 0.01) < 0.1:
                break
        return rate


def _for_draws(normal: Normal, layout: Layout, rows: Array) -> Normal:
    """Keep only as much of the prior as makes the posterior proper.

    The weight that predicts best would bias regressions toward the low-rank fit.
    """
    width = len(layout.sources)
    weight = min(width * float(width / np.median(normal.counts)) ** 4, normal.weight)
    # Nothing would hold a rare level's effect on a column that its rows all lack.
    places = [k for span in layout.discrete.values() for k in np.r_[span]]
    discrete = layout.sources[np.array(places, np.intp) - 1]
    terms, seen = rows[:, discrete], ~np.isnan(rows).T * 1.0
    both, known = (seen @ ~np.isnan(terms)).clip(1), np.nan_to_num(terms)
    information = seen @ known**2 - (seen @ known) ** 2 / both
    wanted = _LEVEL_ROWS * np.ptp(known, axis=0) ** 2
    prior = normal.prior.copy()
    prior[discrete, discrete] += (wanted - information.min(axis=0)).clip(0) / weight
    return replace(normal, prior=prior, weight=weight)
