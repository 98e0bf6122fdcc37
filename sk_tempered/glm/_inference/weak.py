"""The fit under ``prior_scale="weak"``: the Gaussian around Firth's estimate."""

from dataclasses import replace

import numpy as np

from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.estimate import Estimator
from sk_tempered.glm._inference.loo import BlockSites
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._result import Result, RowSites


def unshrunk(result: Result, estimator: Estimator) -> Result:
    """Put Jeffreys's prior in the place of a fit's wide normal one.

    That one stays in the directions that the rows don't determine, and altogether if
    there are no more rows than columns.
    """
    fit, rows = result.fit, estimator.rows
    if fit.subspace is not None or (rows is not None and not estimator.is_affordable):
        return result
    estimates = replace(estimator, keeps_holes=True).estimates()
    if estimates is None or not estimates.converged:
        return result
    found = estimates.model.coefficients
    (n_outputs, width), location = found._location.shape, found._location
    null = np.zeros((width, width))
    if estimates.undetermined is not None:
        null = estimates.undetermined._spread.matrix()[0, :, 0]
    if (
        width - null.trace() > (estimates.n_rows[0] or fit.columns.n_distinct) - 0.5
        or null.trace() > width - 0.5
    ):
        return result
    keep, prior = np.kron(np.eye(n_outputs), np.eye(width) - null), fit.prior.std() ** 2
    matrix = (
        keep @ found._spread.matrix().reshape(keep.shape) @ keep / estimates.unit_weight
    )
    common = np.full(
        (n_outputs,) * 2, (n_outputs > 1) / n_outputs
    )  # which y can't tell
    matrix += np.kron(np.eye(n_outputs) - common, null * prior @ null)
    matrix += np.kron(common, np.diag(prior))
    covariance = fit.posterior._spread
    if fit.family == "full":
        covariance = DenseCovariance(matrix.reshape(location.shape * 2))
    location = location - location @ null
    likelihood = fit.likelihood.at(estimates.parameters).with_dispersion(
        estimates.dispersion
    )
    posterior = GaussianPosterior(location, covariance, fit.coordinates)
    is_table = not estimator.layout.marks_holes.any()
    fit = replace(
        fit,
        likelihood=likelihood,
        posterior=posterior,
        estimates=estimates if is_table else None,
    )
    if rows is None or not isinstance(likelihood, ScalarLikelihood):
        return result._replace(fit=fit)
    exact = (0.0 * location, covariance) if fit.family == "full" else None
    sites = BlockSites(likelihood, estimator.alpha, location, covariance, exact)
    return result._replace(fit=fit, row_sites=RowSites(*rows.map(sites).T))
