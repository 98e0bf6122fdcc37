"""The log-posterior of the hyperparameters, with the ELBO in place of the evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.components import Component, differentiate, split
from sk_tempered.glm._engines.sparse.conditional import Conditional, Iterate
from sk_tempered.glm._engines.sparse.design import MixedDesign
from sk_tempered.glm._engines.sparse.gaussian import Gaussian
from sk_tempered.glm._engines.sparse.quadrature import Quadrature
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._priors.base import Prior


class Point(NamedTuple):
    """Hyperparameters, with the best q there."""

    parameters: Array
    fit: Iterate
    log_density: float


@dataclass(frozen=True, eq=False)
class Evidence:
    """A function of the groupings' parameters, the likelihood's, and then the prior's.

    The prior's mean must be in the targets' offset. Without the groupings'
    ``hyperprior``, and with a flat prior, the linear model's maximum is REML.
    """

    design: MixedDesign
    targets: Targets
    components: list[Component]
    likelihood: ScalarLikelihood
    prior: Prior
    hyperprior: bool = True
    tilt: Array | float = 0.0
    quadrature: Quadrature | None = None

    @cached_property
    def bounds(self) -> Array:
        own = [component.bounds() for component in self.components]
        return np.hstack([*own, self.likelihood.bounds, self.prior.bounds])

    def parts(self, parameters: Array) -> tuple[list[Array], ScalarLikelihood, Prior]:
        """Return each grouping's parameters, and the likelihood and prior at theirs."""
        *own, rest = split(self.components, parameters)
        n = len(self.likelihood.parameters)
        return own, self.likelihood.at(rest[:n]), self.prior.at(rest[n:])

    def start(self, baseline: float) -> Point:
        """Fit roughly at the starting values, from a constant predictor."""
        starts = [component.start() for component in self.components]
        at = np.concatenate(
            [*starts, self.likelihood.parameters, self.prior.parameters]
        )
        zeros = np.zeros(len(self.targets.y))
        return self._point(at, self.conditional(at).fit(zeros + baseline, zeros, 1.0))

    def move(self, point: Point, to: Array, tolerance: float) -> Point | None:
        """Refit at other parameters. Return None if rounding leaves no q there."""
        to = np.clip(to, *self.bounds)
        try:
            return self._point(to, self.conditional(to).refit(point.fit.q, tolerance))
        except np.linalg.LinAlgError:
            return None

    def conditional(self, parameters: Array) -> Conditional:
        own, likelihood, prior = self.parts(parameters)
        roots = list(map(Component.root, self.components, own))
        return Conditional(
            self.design,
            self.targets,
            likelihood,
            roots,
            prior.precision(),
            self.tilt,
            self.quadrature,
        )

    def derivatives(self, point: Point) -> tuple[Array, Array]:
        """Return the gradient, and a rough but positive definite negated Hessian.

        At the best q, the gradient is that of the ELBO with q held still.
        """
        q, (own, likelihood, prior) = point.fit.q, self.parts(point.parameters)
        moments = zip(
            self.components, own, q.scatters, q.level_covariances, strict=True
        )
        blocks = []
        for component, at, *arguments in moments:
            score, information = component.score_and_information(at, *arguments)
            score += self.hyperprior * differentiate(component.log_prior, at)
            blocks.append((score, information + 0.5 * np.eye(len(at))))
        for part, (score, information) in (
            (likelihood, self._of_likelihood(point)),
            (prior, _of_prior(prior, q)),
        ):
            _, slope, curvature = part.log_hyperprior()
            floor = (curvature + 1e-3) * np.eye(len(score))
            blocks.append((score + slope, information + floor))
        scores, informations = zip(*blocks, strict=True)
        return np.concatenate(scores), block_diag(*informations)

    def relaxed(self, point: Point) -> Self | None:
        """Return a copy with wider bounds, if the likelihood calls for them here."""
        q, likelihood = point.fit.q, self.parts(point.parameters)[1]
        score = self._of_likelihood(point)[0]
        explained = float(q.sites.precision @ q.predictor_variance)
        wider = likelihood.relaxed(score, self.targets.weight.sum(), explained)
        return None if wider is None else replace(self, likelihood=wider)

    def _of_likelihood(self, point: Point) -> tuple[Array, Array]:
        model, weight = self.conditional(point.parameters), self.targets.weight
        score, information = model.parameter_terms(point.fit.q)
        return score @ weight, np.diag(information @ weight)

    def _point(self, parameters: Array, fit: Iterate) -> Point:
        own, likelihood, prior = self.parts(parameters)
        of_groupings = sum(map(Component.log_prior, self.components, own))
        log_prior = likelihood.log_hyperprior().value + prior.log_hyperprior().value
        log_prior += self.hyperprior * float(of_groupings)
        return Point(parameters, fit, fit.elbo + log_prior)


def _of_prior(prior: Prior, q: Gaussian) -> tuple[Array, Array]:
    """Return the score, and the mean of the expected and the average information."""
    if not len(prior.parameters):
        return np.empty(0), np.empty((0, 0))
    mean, root = q.fixed_mean / prior.std(), q.fixed_root / prior.std()[:, None]
    identity = np.eye(len(mean))
    learned = identity - root @ root.T
    jacobian = np.array([prior.pull_back(row[None]) for row in identity])
    information = learned * (learned + np.outer(mean, mean))
    return (
        mean**2 - learned.diagonal()
    ) @ jacobian, jacobian.T @ information @ jacobian
