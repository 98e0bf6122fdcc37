"""The law of a new row, for a subject that the fit has seen and for one that it hasn't.

A subject's effects are integrated over weighted nodes. The population's uncertainty is
added at each node by the delta method, so it never takes the curve out of its domain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import qmc

from sk_tempered._storage import record
from sk_tempered._table.frames import take_rows
from sk_tempered._table.ids import IdIndex, warn_of_other_type
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import check_memory
from sk_tempered.saem._nonlinear.curve import Curve, is_finite
from sk_tempered.saem._nonlinear.fit import Fit
from sk_tempered.saem._nonlinear.importance import heavy_tailed
from sk_tempered.saem._nonlinear.information import transposed
from sk_tempered.saem._nonlinear.mixture import Mixture
from sk_tempered.saem._nonlinear.structure import Population, Structure, bounded_exp
from sk_tempered.saem._nonlinear.subjects import Subjects

_N_NEW_NODES = 512
_NUMBERS_AT_ONCE = 2**17

# The curve may be NaN at nodes of this much weight, which are then left out.
_NEGLIGIBLE = 5e-3


@record("nonlinear.nodes")
class Nodes(NamedTuple):
    """The laws of some subjects' effects, with subjects along the first axis."""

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

    @classmethod
    def of(
        cls,
        fit: Fit,
        population: Population,
        covariance: Array,
        rng: np.random.Generator,
    ) -> Self:
        """Build it, given the covariance of the estimated coefficients."""
        problem, carried = fit.problem, fit.information.carried
        kept = fit.conditional.weights.shape[1] // 4  # two whole replicates
        weights = fit.conditional.weights[:, :kept] + np.finfo(np.float64).tiny
        known = Nodes(
            fit.conditional.draws[:, :kept] @ population.factor.T,
            weights / weights.sum(axis=1, keepdims=True),
            carried @ covariance @ transposed(carried),
        )
        return cls(
            problem.structure,
            population,
            problem.steps,
            problem.curve.rowwise,
            problem.subjects.ids,
            known,
            _new_subject(problem.structure, population, covariance, len(carried), rng),
        )

    def curve(self, function: Callable[..., Any], X: MatrixLike) -> Curve:
        """Return the curve on new rows."""
        return Curve(function, self.structure, X, self.rowwise)

    def apply(
        self,
        function: Callable[..., Any],
        X: MatrixLike,
        statistic: Callable[[Mixture, Array], Array],
        means_only: bool = False,
    ) -> Array:
        """Return ``statistic(mixture, rows)`` for all rows, along its last axis."""
        subjects, index = Subjects(X, self.structure.group), IdIndex(self.ids)
        warn_of_other_type(index, subjects.ids, "subjects")
        positions = index.find(subjects.ids)[subjects.codes]
        parts, order = [], []
        for nodes, members in (self.known, positions >= 0), (self.new, positions < 0):
            rows, n_nodes = np.flatnonzero(members), nodes.weights.shape[1]
            # A curve that is not rowwise must see the whole table.
            most = _NUMBERS_AT_ONCE // n_nodes if self.rowwise else len(rows)
            for batch in (rows[span] for span in spans(len(rows), most)):
                shown = batch if self.rowwise else np.arange(len(positions))
                curve = self.curve(function, take_rows(X, shown))
                owners = positions[shown].clip(0, len(nodes.weights) - 1)
                mixture = self._mixture(curve, nodes, owners, means_only)
                if not self.rowwise:
                    mixture = Mixture(*(part[:, batch] for part in mixture))
                parts.append(statistic(mixture, batch))
                order.append(batch)
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(order))]

    def simulate(self, curve: Curve, n_samples: int, rng: np.random.Generator) -> Array:
        """Draw responses of shape (n_samples, n_rows), with every subject a new one."""
        coefficients, factor, noise = self.population
        constant, proportional = self.structure.noise_variances(noise)
        samples = np.empty((n_samples, curve.n_rows))
        for batch in spans(n_samples, _NUMBERS_AT_ONCE // curve.n_rows):
            shape = len(samples[batch]), len(curve.subjects), len(factor)
            phi = curve.phi(coefficients, rng.standard_normal(shape) @ factor.T)
            curve.require_finite(phi, curves := curve(phi))
            stds = np.sqrt(constant + proportional * curves**2)
            samples[batch] = rng.normal(curves, stds)
        return samples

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
            constant, proportional = self.structure.noise_variances(
                self.population.noise
            )
            J = np.ascontiguousarray(J.T)
            with np.errstate(all="ignore"):
                variances = np.einsum("rsa,rsa->sr", J @ nodes.covariances[owners], J)
                variances = abs(variances) + constant + proportional * means**2

        weights = nodes.weights[owners].T
        failed = ~(is_finite(means) & np.isfinite(variances))
        lost = np.sum(weights * failed, axis=0)
        if (lost > _NEGLIGIBLE).any():
            curve.refuse(phi, means, failed & (lost > _NEGLIGIBLE))
        return Mixture(
            np.where(failed, 0.0, weights) / (1 - lost),
            np.where(failed, 0.0, means),
            np.where(failed, 1.0, np.maximum(variances, np.finfo(np.float64).tiny)),
        )


def subject_moments(fit: Fit, predictive: Predictive) -> tuple[Array, Array]:
    """Return the means and sds of the subjects' parameters, as (p, n_subjects).

    A covariate that changes within a subject is taken at its mean.
    """
    structure, subjects = fit.problem.structure, fit.problem.subjects
    coefficients, factor, _ = predictive.population
    design = subjects.sum(fit.problem.curve.design) / subjects.counts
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
) -> Nodes:
    """Lay nodes over the population, with more in its tails than chance would put."""
    half = qmc.Sobol(len(population.factor), seed=rng).random(_N_NEW_NODES // 2)
    u, log_proposal = heavy_tailed(np.vstack([half, 1 - half]))
    weights = np.exp(-np.sum(u**2, axis=1) / 2 - log_proposal)
    # Estimated variances give heavier tails: Student's law has this much more variance.
    # The least of it also smooths the gaps between nodes.
    surplus = 0.01 + 2 / max(n_subjects - 2, 1)
    covariance = covariance.copy()
    covariance[structure.random[:, None], structure.random] += (
        surplus * population.covariance
    )
    return Nodes(
        (u @ population.factor.T)[None], weights[None] / weights.sum(), covariance[None]
    )
