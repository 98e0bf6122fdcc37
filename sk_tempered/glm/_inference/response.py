"""Averages of y's mean over rows, to first order in all that a fit has estimated.

An average is held as a *jet*: along the last axis, its value and then its derivatives.
Sums and differences of jets are those of arrays, and the delta method gives the errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sk_tempered._table import Table
from sk_tempered._terms.model import Design, Terms
from sk_tempered._terms.numeric import where
from sk_tempered._typing import Array
from sk_tempered.glm._estimates import Error
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.posterior import Summary

_STEP = 1e-4  # of central differences, in a predictor's unit or a hyperparameter
_LEAST_LEFT = 0.01  # of a mean, once Firth's half events are taken out
_NEGLIGIBLE = 1e-10  # an eigenvalue of a correlation matrix


class RowMeans(NamedTuple):
    """C means for each of n rows, with their derivatives."""

    value: Array  # (C, n)
    by_predictor: Array  # (K, C, n)
    by_nuisance: Array  # (q, C, n)
    X: Any  # with a first column of ones for any intercept

    def gradient(self, weights: Any, factor: Array) -> Array:
        """Return the (m, C, K D + q) derivatives of m sums of ``factor * value``."""

        def summed(each: Array, X: Any) -> Array:
            parts = [(weights * row).tocsr() @ X for row in each * factor]
            return np.stack(
                [p.toarray() if sparse.issparse(p) else p for p in parts], 1
            )

        ones = np.ones((self.X.shape[0], 1))
        return np.concatenate(
            [summed(each, self.X) for each in self.by_predictor]
            + [summed(each, ones) for each in self.by_nuisance],
            axis=-1,
        )


@dataclass(frozen=True)
class Response:
    """One fit's mean of y, or its class probabilities, at the estimates of its table.

    Random effects are integrated out. The nuisance parameters are the likelihood's, or
    with groupings the normal scores that draw those and the variance components.
    """

    terms: Terms
    design: Callable[[Any], Design]
    tabulation: Tabulation
    classes: Array | None
    log_exposure: Callable[[Any, Callable[[], int]], Array | None]

    @property
    def size(self) -> int:
        """The number of derivatives."""
        return self._coefficients.size + self._n_nuisance

    @property
    def is_positive(self) -> bool:
        """Whether the means are probabilities, counts or amounts."""
        return self.classes is not None or self.tabulation.fit.likelihood.has_log_link

    def labels(self, of_predictor: bool) -> list[Any] | None:
        """Name the C means, unless there is only one."""
        if self.classes is None or len(self.classes) == 2:
            return None
        is_single = of_predictor and len(self._coefficients) == 1
        return None if is_single else self.classes.tolist()

    def is_complete(self, table: Table) -> Array:
        """Tell which rows the estimates apply to."""
        is_known = where(np.isnan, self.terms.matrix(table)).sum(axis=1) == 0
        return is_known & ~self.has_holes(table)

    def has_holes(self, table: Table) -> Array:
        """Tell which rows are like those that the estimates left out."""
        is_hole = self.terms.layout.marks_holes
        if self.tabulation.estimates.source != "jeffreys" or not is_hole.any():
            return np.zeros(table.n_rows, bool)
        return abs(self.terms.matrix(table)[:, np.flatnonzero(is_hole)]).sum(axis=1) > 0

    def means(self, X: Any, offset: Array | float, of_predictor: bool) -> RowMeans:
        """Return those of y or, with ``of_predictor``, the predictors themselves."""
        design, fit = self.design(X), self.tabulation.fit
        X, (K, _) = design.X, self._coefficients.shape
        if fit.posterior.has_intercept:
            join = partial(sparse.hstack, format="csr") if sparse.issparse(X) else None
            X = (join or np.hstack)([np.ones((X.shape[0], 1)), X])
        predictor = (X @ self._coefficients.T).T + design.offset + offset
        if design.unknown is not None:
            predictor += design.unknown.mean
        if of_predictor:
            contrasts = np.eye(K) - (K > 1) / K  # only differences are identified
            by_predictor = contrasts[..., None] * np.ones(X.shape[0])
            zeros = np.zeros((self._n_nuisance, *predictor.shape))
            return RowMeans(contrasts @ predictor, by_predictor, zeros, X)

        def mean(step: Array) -> Array:
            likelihood, variance = self._at(step[K:], design)
            return self._mean(likelihood, predictor + step[:K, None], variance)

        sizes = np.full(K + self._n_nuisance, _STEP)
        sizes[:K] *= fit.likelihood.predictor_unit
        slopes = np.array([mean(step) - mean(-step) for step in np.diag(sizes)])
        slopes /= 2.0 * sizes[:, None, None]
        return RowMeans(mean(0.0 * sizes), slopes[:K], slopes[K:], X)

    def table(self, names: list[str], value: Array, gradient: Array) -> Summary:
        """Tabulate some averages, given their (m, size) derivatives by this fit."""
        weights, by_nuisance = np.hsplit(gradient, [self._coefficients.size])
        weights[~weights.any(axis=1), 0] = 1e-100  # a contrast can't be all zeros
        added = partial(self._added_variance, weights, by_nuisance)
        effects = Effects(names, None, np.empty(0), weights)
        return self.tabulation.of(effects, estimate=value, added_variance=added)

    @property
    def _coefficients(self) -> Array:
        return np.atleast_2d(self.tabulation.estimates.model.coefficients.mean)

    @property
    def _n_nuisance(self) -> int:
        estimates = self.tabulation.estimates
        if estimates.mixed is None:
            return len(estimates.parameters)
        return len(estimates.mixed.variances.table)

    def correction(self, X: Any, changed: Any) -> tuple[Array, Array] | None:
        """Return how far Firth's term has moved the parameters, and their covariance.

        Both are given the effects that tell two tables' rows apart. Those keep their
        own half events, so rate ratios stay the table's.
        """
        estimates, fit = self.tabulation.estimates, self.tabulation.fit
        if estimates.correction is None or estimates.mixed is not None:
            return None
        (K, width), size = self._coefficients.shape, self._coefficients.size
        change = self.design(changed).X.astype(np.float64) - self.design(X).X
        span = np.pad(_row_space(change), [(0, 0), (fit.posterior.has_intercept, 0)])
        held = np.kron(np.eye(K), np.linalg.qr(fit.coordinates.from_user(span).T)[0])
        own, rest = estimates.model.coefficients._spread, estimates.model.parameters
        assert rest is not None
        joint = np.block([[own.matrix().reshape(size, size), rest[:, :size].T], [rest]])
        across = joint[:, :size] @ held
        gain = across @ np.linalg.pinv(held.T @ across[:size], 1e-12, hermitian=True)

        def to_user(rows: Array) -> Array:
            parts = fit.coordinates.to_user(rows[:, :size].reshape(-1, K, width))
            return np.hstack([parts.reshape(-1, size), rows[:, size:]])

        moved = estimates.correction - gain @ (estimates.correction[:size] @ held)
        return to_user(moved[None])[0], to_user(to_user(joint - gain @ across.T).T)

    def _at(self, step: Array, design: Design) -> tuple[Likelihood, Array | None]:
        """Return the likelihood and the random effects' variance, a step away."""
        estimates, likelihood = (
            self.tabulation.estimates,
            self.tabulation.fit.likelihood,
        )
        if estimates.mixed is None:
            return likelihood.at(estimates.parameters + step), None
        covariances, parameters = estimates.mixed.at_scores(step)
        variance = sum(
            np.einsum("ia,ab,ib->i", levels.values, covariance, levels.values)
            for levels, covariance in zip(design.levels, covariances, strict=True)
        )
        return likelihood.at(parameters), np.asarray(variance)

    def _mean(self, likelihood: Any, predictor: Array, variance: Array | None) -> Array:
        n_rows = predictor.shape[1]
        if self.classes is None:
            variance = np.zeros(n_rows) if variance is None else variance
            return likelihood.predictive_moments(predictor[0], variance).T[:1]
        if variance is not None:
            logs = likelihood.log_probabilities(predictor, variance[None, None]).T
        else:
            at = predictor[0] if len(predictor) == 1 else predictor
            each = np.arange(len(self.classes)).repeat(n_rows).reshape(-1, n_rows)
            logs = np.array([likelihood.log_density(y, at) for y in each])
        return np.exp(logs[1:] if len(logs) == 2 else logs)

    def _added_variance(self, weights: Array, by_nuisance: Array, error: Error) -> Any:
        """Return the nuisance parameters' part, with their covariance with the rest."""
        mixed, size = self.tabulation.estimates.mixed, weights.shape[1]
        covariance = error.parameters
        if mixed is not None:
            across = mixed.loadings[:size, size:].T
            covariance = np.hstack([across, np.eye(len(across))])
        if covariance is None or not by_nuisance.size:
            return 0.0
        weights = weights.reshape(len(weights), *self._coefficients.shape)
        in_fit = self.tabulation.fit.coordinates.from_user(weights).reshape(-1, size)
        return (by_nuisance @ covariance * np.hstack([2 * in_fit, by_nuisance])).sum(1)


def jets(factors: Sequence[RowMeans], weights: Any) -> Array:
    """Return the jets of m weighted sums over rows, of the product of some means."""
    values = np.array([factor.value for factor in factors])
    parts = [(weights @ values.prod(axis=0).T)[..., None]]
    for k, factor in enumerate(factors):
        parts.append(factor.gradient(weights, np.delete(values, k, 0).prod(axis=0)))
    return np.concatenate(parts, axis=-1)


def uncorrected(
    jet: Array, moved: Array, covariance: Array, total: Array | None
) -> Array:
    """Take Firth's term out of sums of positive means, of at most any ``total``.

    It unbiases the predictors, but adds half an event to the means for each parameter.
    A step back on the means' own scale leaves the rows' fitted total the observed one.
    The errors shrink with it, as those of counts do.
    """
    value, gradient = jet[..., 0], jet[..., 1:]
    change = -gradient @ moved
    sides = np.array([value] if total is None else [value, total - value]).clip(1e-300)
    losses = np.array([-change, change])[: len(sides)]
    # A sum keeps half an event on either side. An event is its variance over its size.
    kept = 0.5 * (gradient @ covariance * gradient).sum(axis=-1) / sides
    room = sides - np.clip(kept, _LEAST_LEFT * sides, sides)
    share = np.divide(room, losses, out=np.ones(room.shape), where=losses > room)
    share = share.min(axis=(0, 2))[:, None]  # one for all classes, which sum to a total
    factor = (1.0 - share * losses / sides).prod(axis=0)
    return np.dstack([value + share * change, gradient * np.sqrt(factor)[..., None]])


def _row_space(X: Any) -> Array:
    """Return rows that span those of an array or sparse matrix."""
    used = np.flatnonzero(abs(X).sum(axis=0))
    gram = X[:, used].T @ X[:, used]
    gram = gram.toarray() if sparse.issparse(gram) else gram
    scale = np.sqrt(gram.diagonal())
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    span = np.zeros((len(used), X.shape[1]))
    span[:, used] = vectors.T * scale
    return span[values > _NEGLIGIBLE]


def tabulate(
    responses: Sequence[Response], names: list[str], jet: Array, exponentiate: bool
) -> Summary:
    """Tabulate (m, 1 + derivatives) jets.

    Separate fits' errors are independent if the rows are. What rows of a group share
    may move both fits, so there their errors are taken as wholly correlated.
    """
    value, *gradients = np.hsplit(
        jet, np.cumsum([1, *(r.size for r in responses)])[:-1]
    )
    tables = [
        response.table(names, value[:, 0], gradient.copy())
        for response, gradient in zip(responses, gradients, strict=True)
    ]
    variances = np.array([table["std"] for table in tables]) ** 2 + 1e-300
    total = variances.sum(axis=0)
    dofs = np.array([table.dof for table in tables])
    with np.errstate(divide="ignore"):  # Satterthwaite's
        dof = 1.0 / ((variances / total) ** 2 / dofs).sum(axis=0)
    if any(r.tabulation.fit.n_clusters or r.terms.groupings for r in responses):
        total = np.sqrt(variances).sum(axis=0) ** 2
    mean = np.where(np.isnan(total), np.nan, value[:, 0])
    columns = responses[0].tabulation._columns(mean, np.sqrt(total), dof, exponentiate)
    columns["prior_share"] = np.max([table["prior_share"] for table in tables], axis=0)
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    return replace(
        tables[0], columns=columns, notes=notes, is_ratio=exponentiate, dof=dof
    )
