"""One grouping's levels, integrated by adaptive Gauss-Hermite quadrature.

Under a Gaussian q, a level's effects are linear in all the other effects, plus noise e
of their own. With a few binary or small-count rows a level, the true e is far from
normal. Here it keeps its place in q but takes the density that maximises the ELBO,

    r(e) = the prior times exp(sum of the rows' E[log p | e]),  normalised.

The rest of q is still the prior times a site for each row, with the slope and curvature
now averaged over r. So the bound only gets tighter, and where the other effects are
well known it is the marginal likelihood itself.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, roots_hermitenorm

from sk_tempered._storage import record
from sk_tempered._terms.group import Levels
from sk_tempered._typing import Array
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.design import MixedDesign, whole_groups
from sk_tempered.glm._engines.sparse.gaussian import Gaussian, RowTerms, with_offset
from sk_tempered.glm._engines.sparse.ordering import fixed_width_rows
from sk_tempered.glm._likelihoods.base import Expectations, ParameterTerms
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood

#: The numbers of nodes along an axis, for one and for two effects. Any further effects
#: of a level stay Gaussian.
_ORDERS = {
    1: np.array([5, 9, 15, 25, 40, 64, 150, 400, 1000]),
    2: np.array([5, 7, 9, 12]),
}

#: A link bends over about one unit of the predictor, and the nodes' spacing goes as the
#: sd over the root of their number. So that number is linear in the variance.
_LEAST_ORDER, _ORDER_PER_VARIANCE = 4.0, 7.0

_LAST_NODE = 12.0  # in sds
_BLOCK_ENTRIES = 2**15
_LEAST_KEPT = 0.05  # of q's information on b, against a rule's errors


@cache
def _rule(order: int, n_axes: int) -> tuple[Array, Array]:
    """Return a product rule without its corners: nodes, and log-weights for dx."""
    line = roots_hermitenorm(order)
    nodes, weights = (np.array(list(product(part, repeat=n_axes))) for part in line)
    kept = (nodes**2).sum(axis=1) <= min(nodes.max() ** 2 + 3.0, _LAST_NODE**2)
    nodes, weights = nodes[kept], weights[kept].prod(axis=1)
    weights /= weights.sum()
    nodes /= np.sqrt(weights @ nodes**2)  # so that a normal keeps its variance
    return nodes, np.log(weights) + 0.5 * (nodes**2).sum(axis=1)


class _Block(NamedTuple):
    """Some levels that share a rule, with their rows."""

    levels: Array
    rows: Array
    owners: Array  # each row's place among these levels
    total: sparse.csr_array  # sums over each level's rows
    nodes: Array  # (nodes, axes), in sds of the Gaussian e
    log_weights: Array


class Quadrature:
    """The grouping to integrate, and a rule for each of its levels.

    It is the grouping whose levels are furthest from normal under q. A level's squared
    skewness goes as its variance, times the square of the rows' share in its precision.
    """

    def __init__(
        self, design: MixedDesign, q: Gaussian, roots: Sequence[Array]
    ) -> None:
        weight, variances = q.sites.precision, []
        for term, root in zip(design.levels, roots, strict=True):
            covariances = _own_covariances(term, weight, root)[term.codes]
            z = term.values[:, : covariances.shape[1]]
            variances.append(np.einsum("ia,iab,ib->i", z, covariances, z))
        self.grouping = int(np.argmax(np.square(variances) @ weight))
        self.term = term = design.levels[self.grouping]
        self.positions = design.positions[self.grouping]
        self.n_axes = min(term.values.shape[1], max(_ORDERS))

        largest, orders = np.zeros(term.n_levels), _ORDERS[self.n_axes]
        np.maximum.at(largest, term.codes, variances[self.grouping] * (weight > 0))
        wanted = _LEAST_ORDER + _ORDER_PER_VARIANCE * largest
        self.orders = orders[np.searchsorted(orders[:-1], wanted)]

    def widened(self) -> "Quadrature":
        """Return a copy whose nodes reach further, as a level less a row needs."""
        wider = copy(self)
        wider.orders = np.maximum(self.orders, min(_ORDERS[self.n_axes][-1], 40))
        vars(wider).pop("blocks", None)
        return wider

    @cached_property
    def blocks(self) -> list[_Block]:
        """The rows, cut into blocks of whole levels."""
        blocks, codes = [], self.term.codes
        for order in np.unique(self.orders[codes]).tolist():
            rule = _rule(order, self.n_axes)
            alike = np.flatnonzero(self.orders[codes] == order)
            for part in whole_groups(codes[alike], _BLOCK_ENTRIES // len(rule[0])):
                rows = alike[part]
                levels, owners = np.unique(codes[rows], return_inverse=True)
                cells = owners, np.arange(len(rows))
                total = sparse.csr_array((np.ones(len(rows)), cells))
                blocks.append(_Block(levels, rows, owners, total, *rule))
        return blocks


def _own_covariances(term: Levels, weight: Array, root: Array) -> Array:
    """Return the covariance of each level's Gaussian e."""
    n_axes = min(len(root), max(_ORDERS))
    precisions = np.tile(_precision(root)[:n_axes, :n_axes], (term.n_levels, 1, 1))
    for a, b in product(range(n_axes), repeat=2):
        products = weight * term.values[:, a] * term.values[:, b]
        precisions[:, a, b] += np.bincount(term.codes, products, term.n_levels)
    return 1.0 / precisions if n_axes == 1 else np.linalg.inv(precisions)


def _precision(root: Array) -> Array:
    whitener = np.linalg.inv(root)
    return whitener.T @ whitener


class _Nodes(NamedTuple):
    """A block's rows and levels, with a column for each node."""

    block: _Block
    arguments: list[Array]  # y, and the predictor's mean and variance given e, flat
    expected: Expectations  # without the rows' weights
    mass: Array  # of r
    log_mass: Array  # before it is normalised
    log_normaliser: Array

    def average(self, of_rows: Array) -> Array:
        """Average (..., rows, nodes) values over r."""
        return np.einsum("...ik,ik->...i", of_rows, self.mass[self.block.owners])


@record("glm.mixed.level_shapes")
class LevelShapes(NamedTuple):
    """The true moments of an integrated grouping's effects, given the fixed ones."""

    grouping: int
    covariances: Array  # (levels, effects, effects)
    skewness: Array  # (levels, effects): along the covariances' Cholesky axes

    def reshape(self, draws: Array, covariances: Array) -> Array:
        """Turn normal draws of these covariances into shifted lognormal ones."""
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
        normal = np.einsum("lab,dlb->dla", whiteners, draws)
        # A lognormal whose sd is v times its mean has the skewness 3 v + v^3.
        v = 2.0 * np.sinh(np.arcsinh(0.5 * self.skewness) / 3.0)
        v = np.where(np.abs(v) < 1e-8, 1e-8, v)
        sd = np.sign(v) * np.sqrt(np.log1p(v**2))
        skewed = np.expm1(sd * normal - 0.5 * sd**2) / v
        return np.einsum("lab,dlb->dla", np.linalg.cholesky(self.covariances), skewed)


class LevelDensities:
    """The densities r that go with a Gaussian q."""

    def __init__(
        self,
        quadrature: Quadrature,
        q: Gaussian,
        targets: Targets,
        likelihood: ScalarLikelihood,
        roots: Sequence[Array],
    ) -> None:
        self.quadrature, self._q = quadrature, q
        self._targets, self._likelihood = targets, likelihood
        term, n_axes = quadrature.term, quadrature.n_axes
        root = roots[quadrature.grouping]
        self._prior = _precision(root)[:, :n_axes]
        self._means = q.effect_mean[quadrature.positions]
        # e is its level's root times a node, and so are the next three's axes.
        own = _own_covariances(term, q.sites.precision, root)
        self._roots = np.sqrt(own) if n_axes == 1 else np.linalg.cholesky(own)
        self._loadings = np.einsum(
            "ia,iab->ib", term.values[:, :n_axes], self._roots[term.codes]
        )
        self._pull = np.einsum("la,lab->lb", self._means @ self._prior, self._roots)
        self._stiffness = (
            self._roots.swapaxes(1, 2) @ self._prior[:n_axes] @ self._roots
        )
        rest = q.predictor_variance - np.square(self._loadings).sum(axis=1)
        self._rest = np.maximum(rest, 0.0)

    def integrate(self) -> tuple[Gaussian, RowTerms]:
        """Return q with the levels' second moments under r, and the rows' terms.

        The terms' value also holds what r changes in the divergence from the prior.
        """
        q, weight, identity = self._q, self._targets.weight, np.eye(len(self._pull.T))
        gradient, curvature = np.empty((2, len(weight)))
        first, second = np.zeros_like(self._pull), np.zeros_like(self._stiffness)
        values, imbalance = np.zeros(len(first)), np.zeros_like(first)
        for at in self._at_nodes():
            levels, rows, _, total, nodes, _ = at.block
            gradient[rows] = weight[rows] * at.average(at.expected.gradient)
            curvature[rows] = weight[rows] * at.average(at.expected.curvature)
            first[levels] = at.mass @ nodes
            second[levels] = np.tensordot(at.mass, _outer(nodes, nodes), 1) - identity
            excess = np.einsum("laa->l", self._stiffness[levels]) - len(identity)
            values[levels] = at.log_normaliser + 0.5 * excess
            # The slope of log r averages zero, so what is left is the rule's error.
            imbalance[levels] = total @ (gradient[rows, None] * self._loadings[rows])
            imbalance[levels] -= self._prior_slope(levels, first[levels, None])[:, 0]
        shift = np.einsum("ia,ia->i", self._loadings, first[self.quadrature.term.codes])
        rounding = np.abs(imbalance).sum() + 1e-12 * np.abs(values).sum()
        terms = RowTerms(
            q.predictor_mean + shift, gradient, curvature, values.sum(), rounding
        )

        roots, k = self._padded_roots, self.quadrature.grouping
        change = roots @ second @ roots.swapaxes(1, 2)
        cross = self._means.T @ np.einsum("lab,lb->la", roots, first)
        scatters, covariances = list(q.scatters), list(q.level_covariances)
        scatters[k] = scatters[k] + change.sum(axis=0) + cross + cross.T
        covariances[k] = covariances[k] + change
        return q._replace(scatters=scatters, level_covariances=covariances), terms

    def parameter_terms(self) -> ParameterTerms:
        """Return the likelihood's terms for each row, averaged over r."""
        out = np.zeros((2, len(self._likelihood.parameters), len(self._rest)))
        for at in self._at_nodes() if out.size else ():
            terms = np.array(self._likelihood.parameter_terms(*at.arguments))
            shape = *out.shape[:2], *at.expected.value.shape
            out[..., at.block.rows] = at.average(terms.reshape(shape))
        return ParameterTerms(*out)

    def respond(self, design: MixedDesign) -> tuple[Array, LevelShapes]:
        """Return q's loadings, had r changed its shape as b moves, and r's moments.

        q only lets r shift. What that misses of a level's score for b is
        ``t = R' gradient + B' P e``, and the information falls by the covariance of t
        under r. That is Louis's identity, for a single grouping.
        """
        q, positions, roots = self._q, self.quadrature.positions, self._padded_roots
        regression = q.inversion.solution[:, :-1]
        lost, shifts = np.zeros((design.n_fixed,) * 2), np.zeros_like(regression)
        covariances = q.inversion.level_covariances[self.quadrature.grouping].copy()
        skewness = np.zeros(covariances.shape[:2])
        for at in self._at_nodes():
            levels, rows, owners, _, nodes, _ = at.block
            gradient = self._targets.weight[rows, None] * at.expected.gradient
            gradient -= at.average(gradient)[:, None]
            noise = nodes - (at.mass @ nodes)[:, None]
            pulls = (
                regression[positions[levels]].swapaxes(1, 2)
                @ self._prior
                @ self._roots[levels]
            )
            places = owners[:, None] * len(nodes) + np.arange(len(nodes))
            by_node = fixed_width_rows(gradient, places, at.mass.size).T
            scores = by_node @ design.residual_rows(rows, regression)
            scores = scores.reshape(*at.mass.shape, -1) + noise @ pulls.swapaxes(1, 2)
            weighted = (at.mass[..., None] * scores).swapaxes(1, 2)
            lost += np.tensordot(weighted, scores, ((0, 2), (0, 1)))
            noise = noise @ roots[levels].swapaxes(1, 2)
            shifts[positions[levels]] = (weighted @ noise).swapaxes(1, 2)
            covariances[levels] += np.einsum("lk,lka,lkb->lab", at.mass, noise, noise)
            covariances[levels] -= roots[levels] @ roots[levels].swapaxes(1, 2)
            whiteners = np.linalg.inv(np.linalg.cholesky(covariances[levels]))
            white = noise @ whiteners.swapaxes(1, 2)
            skewness[levels] = np.einsum("lk,lka->la", at.mass, white * white * white)

        shares, axes = np.linalg.eigh(q.fixed_root.T @ lost @ q.fixed_root)
        root = q.fixed_root @ axes / np.sqrt(np.maximum(1.0 - shares, _LEAST_KEPT))
        shapes = LevelShapes(self.quadrature.grouping, covariances, skewness)
        return np.vstack([root, (shifts - regression) @ root]), shapes

    def loo_correction(self) -> Array:
        """Return what r adds to each row's leave-one-out log-density under q.

        Both densities are taken on the same nodes, so that their errors cancel where
        the nodes span too little.
        """
        q, share = self._q, 1.0 / self._targets.copies
        out = np.zeros(len(share))
        precision, shift = share * np.array(q.sites)
        slope, weight = shift - precision * q.predictor_mean, self._targets.weight
        for at in self._at_nodes(self.quadrature.widened()):
            _, rows, owners, _, nodes, log_weights = at.block
            log_density, moves = at.expected.value, self._loadings[rows] @ nodes.T
            log_site = moves * (slope[rows, None] - 0.5 * precision[rows, None] * moves)
            exact = at.log_mass[owners] - (share * weight)[rows, None] * log_density
            normal = log_weights - 0.5 * np.square(nodes).sum(axis=1) - log_site
            for sign, cavity in (1.0, exact), (-1.0, normal):
                joint, alone = logsumexp([cavity + log_density, cavity], axis=2)
                out[rows] += sign * (joint - alone)
        return out * (weight > 0)

    @property
    def _padded_roots(self) -> Array:
        """The roots, with zeros for the effects that stay Gaussian."""
        n_effects, n_axes = self._prior.shape
        return np.pad(self._roots, ((0, 0), (0, n_effects - n_axes), (0, 0)))

    def _prior_slope(self, levels: Array, at: Array) -> Array:
        """Return the negated slope of the log-prior at (..., nodes, axes) points."""
        return self._pull[levels, None] + at @ self._stiffness[levels]

    def _at_nodes(self, quadrature: Quadrature | None = None) -> Iterator[_Nodes]:
        y, weight = self._targets.y, self._targets.weight
        mean, variance = with_offset(self._targets, self._q.predictor_mean, self._rest)
        for block in (quadrature or self.quadrature).blocks:
            levels, rows, _, total, nodes, log_weights = block
            means = mean[rows, None] + self._loadings[rows] @ nodes.T
            arguments = [
                np.repeat(y[rows], len(nodes)),
                means.ravel(),
                np.repeat(variance[rows], len(nodes)),
            ]
            flat = self._likelihood.expect(*arguments)
            expected = Expectations(*(part.reshape(means.shape) for part in flat))
            log_mass = total @ (weight[rows, None] * expected.value) + log_weights
            log_mass -= self._pull[levels] @ nodes.T
            log_mass -= 0.5 * np.tensordot(
                self._stiffness[levels], _outer(nodes, nodes).T
            )
            peak = log_mass.max(axis=1, keepdims=True)
            mass = np.exp(log_mass - peak)
            normaliser = mass.sum(axis=1, keepdims=True)
            yield _Nodes(
                block,
                arguments,
                expected,
                mass / normaliser,
                log_mass,
                (peak + np.log(normaliser))[:, 0],
            )


def _outer(one: Array, other: Array) -> Array:
    return one[..., :, None] * other[..., None, :]
