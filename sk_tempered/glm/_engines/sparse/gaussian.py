"""The Gaussian q(b, u) that is the product of the priors and of one site per row.

With W the sites' precisions and P the prior precision of u, let ``H = Z' W Z + P`` and
``B = inv(H) Z' W X``. Then

    u | b ~ N(u0 - B b, inv(H))            u0 = inv(H) Z' shift
    precision of b = R' W R + B' P B + the prior's,   R = X - Z B

The second line is the Schur complement, written so that nothing cancels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._data.blocks import signed_gram
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.design import MixedDesign
from sk_tempered.glm._engines.sparse.precision import Inversion


class Sites(NamedTuple):
    """Factors ``exp(shift * predictor - precision * predictor**2 / 2)``, one a row."""

    precision: Array
    shift: Array


class RowTerms(NamedTuple):
    """The weighted expected log-likelihood at some predictor means."""

    mean: Array
    gradient: Array
    curvature: Array
    value: float
    rounding: float  # how much of the value may be rounding error

    def sites(self, step: float = 1.0) -> Sites:
        """Return sites of this curvature, with a share of the pull away from here."""
        return Sites(self.curvature, self.curvature * self.mean + step * self.gradient)


def with_offset(targets: Targets, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Add the offset, and keep rows without weight from overflowing."""
    counted = targets.weight > 0
    return (mean + targets.offset) * counted, variance * counted


class Gaussian(NamedTuple):
    """q, with the moments of it that the ELBO needs. Predictors have no offset."""

    sites: Sites
    fixed_mean: Array
    fixed_root: Array  # times its transpose, the covariance of b
    effect_mean: Array
    inversion: Inversion  # whose solution is B, with u0 as a last column
    level_covariances: list[Array]  # (levels, effects, effects) for each grouping
    scatters: list[Array]  # each grouping's sum over levels of E[u u']
    predictor_mean: Array
    predictor_variance: Array
    divergence: float  # from the prior

    @property
    def mean(self) -> Array:
        return np.concatenate([self.fixed_mean, self.effect_mean])

    def loadings(self) -> Array:
        """Return how (b, u) moves with standard normal noise that draws b."""
        regression = self.inversion.solution[:, :-1]
        return np.vstack([self.fixed_root, -regression @ self.fixed_root])


def multiply_sites(
    design: MixedDesign,
    sites: Sites,
    roots: Sequence[Array],
    fixed_precision: Array,
    tilt: Array | float,
    last: Inversion | None,
    tolerance: float,
) -> Gaussian:
    """Return q, given Cholesky ``roots`` of the groupings' covariances.

    Both priors have mean zero, until b's is multiplied by ``exp(tilt @ b)``. ``last``
    and ``tolerance`` serve iterative solvers.
    Raises LinAlgError if rounding leaves no valid q.
    """
    whiteners = [np.linalg.inv(root) for root in roots]
    precisions = [whitener.T @ whitener for whitener in whiteners]
    cross = design.cross_products(*sites)
    inversion = design.precision.invert(
        sites.precision, precisions, cross, last, tolerance
    )
    regression, at_zero = inversion.solution[:, :-1].copy(), inversion.solution[:, -1]

    precision, shift = _fixed_site(design, sites, whiteners, regression)
    root = np.linalg.inv(np.linalg.cholesky(precision + np.diag(fixed_precision)).T)
    mean = root @ ((shift + tilt) @ root)
    effects = at_zero - regression @ mean
    predictor, variance = design.Z @ at_zero, inversion.row_variances.copy()
    for rows, residual in design.residual_columns(regression):
        predictor[rows] += residual @ mean
        loadings = residual @ root
        variance[rows] += np.einsum("ij,ij->i", loadings, loadings)

    loadings, covariances, scatters = regression @ root, [], []
    second_moments = mean**2 + np.einsum("ij,ij->i", root, root)
    twice_divergence = (
        fixed_precision @ second_moments
        - np.log(fixed_precision * root.diagonal() ** 2).sum()
        - len(mean)
        - 2.0 * np.sum(tilt * mean)
        + inversion.log_determinant
        - sites.precision @ inversion.row_variances  # tr(P inv(H)), less the size of u
    )
    for at, given_fixed, precision, whitener in zip(
        design.positions,
        inversion.level_covariances,
        precisions,
        whiteners,
        strict=True,
    ):
        shared = np.einsum("lap,lbp->lab", loadings[at], loadings[at])
        scatter = effects[at].T @ effects[at] + shared.sum(axis=0)
        covariances.append(given_fixed + shared)
        scatters.append(scatter + given_fixed.sum(axis=0))
        twice_divergence += np.vdot(precision, scatter)
        twice_divergence -= 2.0 * len(at) * np.log(whitener.diagonal()).sum()
    return Gaussian(
        sites,
        mean,
        root,
        effects,
        inversion,
        covariances,
        scatters,
        predictor,
        np.maximum(variance, 0.0),
        0.5 * twice_divergence,
    )


def _fixed_site(
    design: MixedDesign, sites: Sites, whiteners: list[Array], regression: Array
) -> tuple[Array, Array]:
    """Return the precision and shift that the rows give b, with u integrated out."""
    precision, shift = np.zeros((design.n_fixed,) * 2), np.zeros(design.n_fixed)
    for at, whitener in zip(design.positions, whiteners, strict=True):
        white = np.tensordot(whitener, regression[at.T], 1).reshape(at.size, len(shift))
        precision += white.T @ white
    for rows, residual in design.residual_columns(regression):
        shift += sites.shift[rows] @ residual
        residual *= np.sqrt(np.abs(sites.precision[rows, None]))
        precision += signed_gram(residual, sites.precision[rows])
    return precision, shift
