"""Gibbs steps for a discrete column: for its own law, and for its missing cells."""

from abc import ABC, abstractmethod

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.imputation._calibration import Calibration, log_ratios
from sk_tempered.imputation._laplace import draw_near
from sk_tempered.imputation._outcomes import Logit
from sk_tempered.imputation._target import Target
from sk_tempered.imputation._variables import (
    Categorical,
    Ordered,
    choose,
    feature_spans,
)

_NEIGHBOURS = 8  # terms with a slope of their own in a column's calibration
_CELLS_PER_SLOPE = 50


class DiscreteCells(ABC):
    """Writes column j's draws into a chain's ``cells`` and its terms ``u``."""

    def __init__(
        self, target: Target, j: int, cells: Array, u: Array, rng: np.random.Generator
    ) -> None:
        column, scaling = target.model.columns[j], target.model.scaling
        assert isinstance(column, Ordered)
        self.target, self.column, self.rng = target, column, rng
        self.cells, self.u, self.holes = cells, u, np.flatnonzero(np.isnan(cells))
        self.features = features = feature_spans(target.model.columns)[j]
        self.span, self.bend = target.layout.discrete[j], target.layout.bends.get(j)
        self.offset, self.scale = scaling.offset[features], scaling.scale[features]
        self.counts = column.allowed(*target.bounds[:, j])
        with np.errstate(divide="ignore"):
            allowed = np.bincount(column.groups, self.counts) / column.group_counts
            self.log_allowed = np.log(allowed)
        self.points = column.group_means(self._terms(column.support))

    def start(self, features: Array) -> None:
        """Turn a normal law's draws of all the features into values."""
        column, drawn = self.column, features[self.holes, self.features]
        if isinstance(column, Categorical):
            groups = choose(column.probabilities(drawn).T, self.rng)
            self.set(column.pick(groups, self.counts, self.rng))
        else:
            self.set(column.nearest(drawn[:, 0], self.counts > 0))

    def draw(self, discrete: Array, continuous: Array) -> None:
        """Draw from the column's own law, times the likelihood of the normal tiers."""
        column, rows = self.column, self.u[self.holes]
        logits = self._own_logits(discrete) + self.log_allowed[:, None]
        if not column.has_ranges:
            logits += log_ratios(rows, continuous, self.span, self.points)
            self.set(column.pick(self._choose(logits), self.counts, self.rng))
            return
        # A value drawn from each group stands for it, and the present one for its own.
        present, each = self.cells[self.holes], np.arange(len(self.holes))
        candidates = column.pick(np.indices(logits.shape)[0], self.counts, self.rng)
        candidates[column.group_of(present), each] = present
        own = continuous[self.span, self.span]
        terms = self._terms(candidates.ravel()).reshape(*logits.shape, len(own))
        pull = rows @ continuous[:, self.span] - rows[:, self.span] @ own
        logits -= np.einsum("kif,kif->ki", terms, pull + terms @ own / 2)
        self.set(candidates[self._choose(logits), each])

    def set(self, values: Array) -> None:
        """Fill the holes."""
        self.cells[self.holes] = values
        self.u[self.holes, self.span] = self._terms(values)

    @abstractmethod
    def _own_logits(self, discrete: Array) -> Array:
        """Return a row for each group, and a column for each hole."""

    def _choose(self, logits: Array) -> Array:
        return choose(np.exp(logits - logits.max(axis=0)), self.rng)

    def _terms(self, values: Array) -> Array:
        terms = (self.column.features(values) - self.offset) / self.scale
        if self.bend is None:
            return terms
        return np.column_stack([terms, self.bend.forward(values)])


class FirstTierCells(DiscreteCells):
    """A column whose own law is given the rest of the first tier."""

    def __init__(
        self, target: Target, j: int, cells: Array, u: Array, rng: np.random.Generator
    ) -> None:
        super().__init__(target, j, cells, u, rng)
        self.neighbours = self._closest_terms()
        shares = self.column.group_counts / self.column.counts.sum()
        self.calibration = Calibration(shares, self.points, len(self.neighbours) + 2)

    def _closest_terms(self) -> Array:
        """Return the tier's other terms with the largest partial correlations."""
        layout, first = self.target.layout, self.target.layout.ends[0]
        others = np.r_[1 : self.span.start, self.span.stop : first]
        if len(others) < 2:
            return others[:0]
        terms = np.r_[self.span.start, others]
        covariance = layout.covariance(self.target.normal.covariance)
        precision = np.linalg.inv(covariance[np.ix_(terms, terms)])
        closeness = precision[0, 1:] ** 2 / precision.diagonal()[1:]
        afforded = (
            int(self.target.normal.counts[self.features.start]) // _CELLS_PER_SLOPE
        )
        return others[np.argsort(-closeness)[: min(afforded, _NEIGHBOURS)]]

    def _own_logits(self, discrete: Array) -> Array:
        calibration, n = self.calibration, self.target.n_fitted
        u = self.u[:, : len(discrete)]
        ratios = calibration.ratios(log_ratios(u, discrete, self.span, self.points))
        x = np.vstack([u.T[self.neighbours], calibration.tails(ratios, n)])
        groups = self.column.group_of(self.cells[:n])
        near = calibration.fit(ratios[:, :n], x[:, :n], groups, self.target.alpha)
        parameters = draw_near(calibration.mode, near.hessian, self.rng)
        return calibration.logits(parameters, ratios[:, self.holes], x[:, self.holes])


class OutcomeCells(DiscreteCells):
    """A column that is regressed on the terms before it, and on the plain values."""

    def __init__(
        self, target: Target, j: int, cells: Array, u: Array, rng: np.random.Generator
    ) -> None:
        super().__init__(target, j, cells, u, rng)
        self.logit = Logit.of(self.column, self.points)
        self.covariates = np.r_[1 : self.span.start, slice(*target.layout.ends[1:3])]
        self.mode = self.parameters = self.logit.start(len(self.covariates))

    def draw_parameters(self) -> tuple[Array, float]:
        """Return a draw given the completed rows, and the log-likelihood of a row."""
        n, alpha = self.target.n_fitted, self.target.alpha
        x, groups = self.u[:n, self.covariates], self.column.group_of(self.cells[:n])
        self.mode, near = self.logit.fit(x, groups, alpha, self.mode)
        return draw_near(self.mode, near.hessian, self.rng), near.value / (alpha * n)

    def log_likelihood(self, rows: Array) -> Array:
        """Return the log-probability of the values that these rows now have."""
        groups = self.column.group_of(self.cells[rows])
        return self._log_chances(rows)[groups, np.arange(len(rows))]

    def _own_logits(self, discrete: Array) -> Array:
        return self._log_chances(self.holes)

    def _log_chances(self, rows: Array) -> Array:
        x = self.u[np.ix_(rows, self.covariates)]
        return self.logit.log_chances(self.parameters, x)
