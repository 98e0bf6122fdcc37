"""The distribution of a new row, of a subject that the fit has seen or of a new one.

A subject's effects are integrated over weighted nodes. The population's uncertainty is
added at each node by the delta method, so it never takes the curve out of its domain.
That would take a growing curve's interval below zero, though. So for a new subject's
quantiles and densities, Student's nodes carry most of it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import qmc

from sk_tempered._storage import record
from sk_tempered._table import Table
from sk_tempered._table.ids import IdIndex, warn_of_other_type
from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import check_memory
from sk_tempered.saem._nonlinear.curve import Curve, is_finite
from sk_tempered.saem._nonlinear.fit import Fit
from sk_tempered.saem._nonlinear.importance import heavy_tailed
from sk_tempered.saem._nonlinear.information import transposed
from sk_tempered.saem._nonlinear.responses import Mixture, Observed
from sk_tempered.saem._nonlinear.structure import Population, Structure, bounded_exp

_MAX_NODES = 512
_NUMBERS_AT_ONCE = 2**17

# The curve may be NaN at nodes of this much weight, which are then left out.
_NEGLIGIBLE = 5e-3
_TAILS = 0.25  # the same for Student's nodes, which reach much further

_FENCE = 30.0  # in widths of the central 90% of a row's curves


@record("nonlinear.nodes")
class Nodes(NamedTuple):
    """The distributions of some subjects' effects, with subjects on the first axis."""

    effects: Array  # (n_subjects, n_nodes, q)
    weights: Array
    covariances: Array  # of the coefficients: what the nodes leave out


@record("nonlinear.predictive")
@dataclass(frozen=True, eq=False)
class Predictive:
    """All that a fit keeps in order to predict."""

    structure: Structure
    population: Population
    steps: Array
    rowwise: bool
    ids: Array
    known: Nodes
    new: Nodes
    seen: tuple[float, float] = -math.inf, math.inf  # the range of y
    skips_zeros: bool = False  # whether the fit had rows that are zero by design
    new_student: Nodes | None = None

    @classmethod
    def of(
        cls,
        fit: Fit,
        population: Population,
        skips_zeros: bool,
        rng: np.random.Generator,
    ) -> Self:
        problem, carried = fit.problem, fit.information.carried
        m, y = len(population.coefficients), problem.y.values
        covariance = fit.covariance.matrix[:m, :m]
        kept = min(fit.conditional.weights.shape[1] // 2, _MAX_NODES)
        weights = fit.conditional.weights[:, :kept] + np.finfo(np.float64).tiny
        known = Nodes(
            fit.conditional.draws[:, :kept] @ population.factor.T,
            weights / weights.sum(axis=1, keepdims=True),
            carried @ covariance @ transposed(carried),
        )
        new, new_student = _new_subject(
            problem.structure, population, covariance, len(carried), rng
        )
        return cls(
            problem.structure,
            population,
            problem.steps,
            problem.curve.rowwise,
            problem.subjects.ids,
            known,
            new,
            (float(y.min()), float(y.max())),
            skips_zeros,
            new_student,
        )

    def curve(self, function: Callable[..., Any], table: Table) -> Curve:
        """Return the curve on new rows."""
        return Curve(function, self.structure, table, self.rowwise)

    def mean(self, curve: Curve) -> Array:
        """Return each scored row's mean."""
        return self._apply(curve, lambda m, _: self._trimmed(m).mean(), means_only=True)

    def moments(self, curve: Curve) -> Array:
        """Return their means, and under those their sds."""

        def of_rows(mixture: Mixture, rows: Array) -> Array:
            trimmed = self._trimmed(mixture)
            return np.array([trimmed.mean(), trimmed.std()])

        return self._apply(curve, of_rows)

    def quantiles(self, curve: Curve, levels: Array) -> Array:
        """Return their quantiles, as (n_levels, n_rows)."""
        quantile = self.structure.response.quantile
        return self._apply(
            curve,
            lambda m, _: np.array([quantile(m, p) for p in levels]),
            in_tails=True,
        )

    def log_density(self, curve: Curve, y: Observed) -> Array:
        """Return the log-likelihood of each scored row's response."""

        def of_rows(mixture: Mixture, rows: Array) -> Array:
            own = y.take(rows)
            terms = self.structure.response.component_log_density(own, mixture)
            values = logsumexp(terms + np.log(mixture.weights), axis=0)
            is_zero = (abs(mixture.means) <= 1e-14 * np.ptp(self.seen)).all(axis=0)
            is_zero &= (own.values == 0) | (own.sides > 0)
            return np.where(is_zero & self.skips_zeros, 0.0, values)

        return self._apply(curve, of_rows, in_tails=True)

    def simulate(self, curve: Curve, n_samples: int, rng: np.random.Generator) -> Array:
        """Draw responses of shape (n_samples, n_rows), with every subject a new one."""
        (coefficients, factor, noise), response = (
            self.population,
            self.structure.response,
        )
        samples = np.empty((n_samples, curve.n_rows))
        for batch in spans(n_samples, _NUMBERS_AT_ONCE // curve.n_rows):
            shape = len(samples[batch]), len(curve.subjects), len(factor)
            phi = curve.phi(coefficients, rng.standard_normal(shape) @ factor.T)
            curve.require_finite(phi, curves := curve(phi))
            samples[batch] = response.sample(curves, noise, rng)
        return samples.clip(*response.limits(curve.table), out=samples)

    def _apply(
        self,
        curve: Curve,
        statistic: Callable[[Mixture, Array], Array],
        means_only: bool = False,
        in_tails: bool = False,
    ) -> Array:
        """Return ``statistic(mixture, rows)`` for the scored rows, on its last axis."""
        subjects, index = curve.subjects, IdIndex(self.ids)
        warn_of_other_type(index, subjects.ids, "subjects")
        positions = index.find(subjects.ids)[subjects.codes]
        parts, order = [], []
        new = (in_tails and self.new_student) or self.new
        for nodes, members in (self.known, positions >= 0), (new, positions < 0):
            rows, n_nodes = np.flatnonzero(members), nodes.weights.shape[1]
            # A curve that is not rowwise must see the whole table each time.
            most = _NUMBERS_AT_ONCE // n_nodes if self.rowwise else len(rows)
            for batch in (rows[span] for span in spans(len(rows), most)):
                owners = positions[batch].clip(min=0)
                with np.errstate(all="ignore"):
                    mixture = self._mixture(curve.on(batch), nodes, owners, means_only)
                    parts.append(statistic(mixture, batch))
                order.append(batch)
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(order))]

    def _trimmed(self, mixture: Mixture) -> Mixture:
        """Drop the nodes far beyond both their row's other nodes and all fitted y.

        A curve that grows at a log-normal rate has no mean over the population, and its
        farthest node would decide any average.
        """
        (low, high), weights = self.seen, mixture.weights.copy()
        rows = np.flatnonzero(((mixture.means < low) | (mixture.means > high)).any(0))
        means, own = mixture.means[:, rows], weights[:, rows]
        order = means.argsort(axis=0)
        reached = np.take_along_axis(own, order, axis=0).cumsum(axis=0)
        ranks = np.array([(reached < level).sum(axis=0) for level in (0.05, 0.95)])
        lower, upper = np.take_along_axis(means, np.take_along_axis(order, ranks, 0), 0)
        reach = _FENCE * (upper - lower)
        own *= means >= np.minimum(lower - reach, low)
        own *= means <= np.maximum(upper + reach, high)
        weights[:, rows] = own / own.sum(axis=0)
        return mixture._replace(weights=weights)

    def _mixture(
        self, curve: Curve, nodes: Nodes, owners: Array, means_only: bool
    ) -> Mixture:
        """Evaluate the nodes. ``owners`` says whose nodes each row takes."""
        n_nodes, m = nodes.weights.shape[1], len(self.structure.owners)
        check_memory(
            f"Predictions for {curve.n_rows:,} rows at once",
            8.0 * n_nodes * curve.n_rows * (m + 3) ** 2,
            "Predict for fewer subjects at a time.",
        )
        by_subject = np.empty(len(curve.subjects), dtype=int)
        by_subject[curve.subjects.codes] = owners
        effects = nodes.effects[by_subject].swapaxes(0, 1)
        phi = curve.phi(self.population.coefficients, effects)
        if means_only:
            means = curve(phi)
            variances = np.ones_like(means)
        else:
            means, J = curve.jacobian(phi, self.steps)
            J = np.ascontiguousarray(J.T)
            covariances = nodes.covariances[owners] + self._of_unknown_cells(curve)
            uncertainty = abs(np.einsum("rsa,rsa->sr", J @ covariances, J))
            variances = self.structure.response.predictive_variance(
                means, uncertainty, self.population.noise
            )

        weights = nodes.weights[owners].T
        failed = ~(is_finite(means) & np.isfinite(variances))
        lost = np.sum(weights * failed, axis=0)
        is_lost = lost > (_TAILS if nodes is self.new_student else _NEGLIGIBLE)
        if is_lost.any():
            curve.refuse(phi, means, failed & is_lost)
        return Mixture(
            np.where(failed, 0.0, weights) / (1 - lost),
            np.where(failed, 0.0, means),
            np.where(failed, 1.0, np.maximum(variances, np.finfo(np.float64).tiny)),
        )

    def _of_unknown_cells(self, curve: Curve) -> Array | float:
        """Return what missing covariates and new levels add to each row's covariance.

        The intercepts vary as those covariates' terms did over the fitted rows.
        """
        structure = self.structure
        unknown = np.isnan(structure.standardised(curve.table)[:, curve.scored].T)
        if not unknown.any():
            return 0.0
        slopes = unknown * (structure.axes @ self.population.coefficients)
        terms = np.eye(len(structure.owners))[:, structure.owners] * slopes[:, None]
        return terms @ structure.scatter @ transposed(terms)


def subject_moments(fit: Fit, predictive: Predictive) -> tuple[Array, Array]:
    """Return the means and sds of the subjects' parameters, as (p, n_subjects).

    A covariate that changes within a subject is taken at its mean.
    """
    structure, subjects = fit.problem.structure, fit.problem.subjects
    coefficients, factor, _ = predictive.population
    design = subjects.sum(fit.problem.curve.scored_design) / subjects.counts
    weights = fit.conditional.weights
    means, stds = np.empty((2, len(structure.names), len(subjects)))
    for k, is_log in enumerate(structure.positive):
        own = design.T * (structure.owners == k)
        effects = fit.conditional.draws @ factor[structure.random == k].sum(axis=0)
        phi = (own @ coefficients)[:, None] + effects
        values = bounded_exp(np.where(weights > 0, phi, 0.0)) if is_log else phi
        means[k] = np.sum(weights * values, axis=1)
        variance = np.sum(weights * (values - means[k, :, None]) ** 2, axis=1)
        shared = np.einsum("ia,iab,ib->i", own, predictive.known.covariances, own)
        stds[k] = np.sqrt(variance + abs(shared) * (means[k] ** 2 if is_log else 1.0))
    return means, stds


def _new_subject(
    structure: Structure,
    population: Population,
    covariance: Array,
    n_subjects: int,
    rng: np.random.Generator,
) -> tuple[Nodes, Nodes]:
    """Lay nodes over the population: normal ones, and Student's.

    Student's are exact for a normal sample of effects. Both have more nodes in their
    tails than chance would put.
    """
    q, dof = len(population.factor), max(n_subjects - 1, 3)
    half = qmc.Sobol(q, seed=rng).random(_MAX_NODES // 2)
    u, log_proposal = heavy_tailed(np.vstack([half, 1 - half]))
    squares, own = np.sum(u**2, axis=1), np.ix_(structure.random, structure.random)

    def nodes(scale: float, log_density: Array, surplus: float) -> Nodes:
        """Add the effects' covariance times ``surplus``, and a little to smooth."""
        rest, weights = covariance.copy(), softmax(log_density - log_proposal)
        rest[own] += (surplus + 0.01) * population.covariance
        return Nodes((scale * u @ population.factor.T)[None], weights[None], rest[None])

    of_student = -(dof + q) / 2 * np.log1p(squares / dof)
    return (
        nodes(1.0, -squares / 2, 2 / max(n_subjects - 2, 1)),
        nodes(np.sqrt(1 + 2 / dof), of_student, -1 / n_subjects),
    )
