"""Data augmentation: draw the parameters given the cells, then the missing cells.

Every table comes from a chain of its own, which starts at a draw from the EM solution.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from sk_tempered._kernels.augmentation import move_cells
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered.imputation._discrete import FirstTierCells, OutcomeCells
from sk_tempered.imputation._normal import JITTER
from sk_tempered.imputation._target import Target
from sk_tempered.imputation._variables import feature_spans


class Parameters(NamedTuple):
    """One draw of the law of a row."""

    discrete: Array  # the P of the first tier's ``exp(-u'Pu / 2)``
    continuous: Array  # and that of the normal tiers
    outcomes: list[Array]
    fit: float  # the log-likelihood of a row, up to a constant


class Chain:
    """The terms ``u`` of every row, and the values of the discrete columns."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng, self.layout = target, rng, target.layout
        layout, model = target.layout, target.model
        self.table, self.spans = target.table.copy(), feature_spans(model.columns)
        self.prior = target.normal.weight * layout.covariance(target.normal.prior)
        self.missing = np.isnan(target.table.take(layout.continuous, axis=1))
        self.incomplete = np.flatnonzero(self.missing.any(axis=1))
        self.holes = [np.flatnonzero(np.isnan(cells)) for cells in target.table.T]
        rows = target.normal.draw(target.rows, rng)
        self.u = layout.terms_of(self.table, rows)
        features = model.scaling.values(rows)
        self.first_tier = [
            FirstTierCells(target, j, self.table[:, j], self.u, rng)
            for j in layout.discrete
            if len(self.holes[j]) and j not in layout.outcomes
        ]
        self.outcomes = [
            OutcomeCells(target, j, self.table[:, j], self.u, rng)
            for j in layout.outcomes
        ]
        for cells in *self.first_tier, *self.outcomes:
            cells.start(features)
        for k, j in enumerate(layout.continuous):
            self._start_continuous(k, j, features[:, self.spans[j].start])

    def step(self) -> Parameters:
        """Draw the parameters, then every missing cell."""
        parameters = self._draw_parameters()
        self.draw_cells(parameters)
        return parameters

    def draw_cells(self, parameters: Parameters) -> None:
        """Move every missing cell once."""
        discrete, continuous, slopes, _ = parameters
        for outcome, own in zip(self.outcomes, slopes, strict=True):
            outcome.parameters = own
        for cells in *self.first_tier, *self.outcomes:
            later = [o for o in self.outcomes if o.span.start > cells.span.start]
            with self._heeding(later, cells.holes):
                cells.draw(discrete, continuous)
        terms, reversible = self.layout.terms, bool(self.outcomes)
        with self._heeding(self.outcomes, self.incomplete):
            for span in spans(len(self.u), min(2**13, 2**26 // len(continuous) ** 2)):
                u, missing = self.u[span], self.missing[span]
                move_cells(u, missing, continuous, terms, self.rng, reversible)

    def values(self) -> Array:
        """Return the table as it stands. Columns that do not vary keep their NaN."""
        scaling = self.target.model.scaling
        for j, v in zip(self.layout.continuous, self.layout.terms.v, strict=True):
            holes, feature = self.holes[j], self.spans[j].start
            drawn = scaling.offset[feature] + scaling.scale[feature] * self.u[holes, v]
            self.table[holes, j] = drawn
        return self.table

    @contextmanager
    def _heeding(self, outcomes: list[OutcomeCells], rows: Array) -> Iterator[None]:
        """Put a reversible move of these rows to the outcomes' Metropolis test."""
        if not outcomes:
            yield
            return
        u, table = self.u[rows], self.table[rows]
        before = sum(outcome.log_likelihood(rows) for outcome in outcomes)
        yield
        after = sum(outcome.log_likelihood(rows) for outcome in outcomes)
        undone = before - after > self.rng.standard_exponential(len(rows))
        self.u[rows[undone]], self.table[rows[undone]] = u[undone], table[undone]

    def _draw_parameters(self) -> Parameters:
        """Draw the parameters, given the completed rows.

        By Bartlett's decomposition, row i of ``A @ inv(cholesky(u'u))`` is a draw of
        the regression of term i on those before it. The degrees of freedom leave each
        column's residual variance unbiased, as far as its observed cells allow.
        """
        target, (first, *_, width) = self.target, self.layout.ends
        alpha, fitted = target.alpha, self.u[: target.n_fitted]
        n = alpha * len(fitted)
        gram = alpha * (fitted.T @ fitted) + self.prior + n * JITTER * np.eye(width)
        ends = np.repeat(self.layout.ends, np.diff([0, *self.layout.ends]))
        spent = min(1.0, target.normal.counts.min() / (2 * width))
        later = ends - 1 - np.arange(width)  # terms in the same tier
        freedom = n + target.normal.weight - spent * ends - later
        bartlett = np.tril(self.rng.normal(size=(width, width)), -1)
        bartlett += np.diag(np.sqrt(self.rng.chisquare(freedom.clip(3))))
        root = bartlett @ np.linalg.inv(np.linalg.cholesky(gram))
        # The values v follow from z, and the outcomes have laws of their own.
        discrete, continuous = root[1:first, :first], root[self.layout.terms.z]
        fit = np.log(root.diagonal()[np.r_[1:first, self.layout.terms.z]]).sum()
        outcomes = [outcome.draw_parameters() for outcome in self.outcomes]
        return Parameters(
            discrete.T @ discrete,
            continuous.T @ continuous,
            [slopes for slopes, _ in outcomes],
            fit + sum(own for _, own in outcomes),
        )

    def _start_continuous(self, k: int, j: int, drawn: Array) -> None:
        """Move the normal law's draws inside the bounds, and work out any powers."""
        terms, curve = self.layout.terms, self.layout.curves.get(j)
        cells, holes = self.table[:, j], self.holes[j]
        lower, upper, z = terms.lower[k], terms.upper[k], self.u[:, terms.z[k]]
        inward = min(1.0, upper - lower) * self.rng.uniform(0.01, 0.5, len(holes))
        start = z[holes]
        if curve is not None:
            z[holes] = curve.forward(drawn[holes])
            lowest = curve.forward(np.nanmin(cells))
            start = np.where(z[holes] < lowest, -4 * inward, z[holes])
        start = np.where(start <= lower, lower + inward, start)
        z[holes] = np.where(start >= upper, upper - inward, start)
        if curve is not None:
            self.u[holes, terms.v[k]] = curve.backward(z[holes]) - terms.offset[k]
