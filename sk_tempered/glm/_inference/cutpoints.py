"""The rows of a table for ordered classes, whose cutpoints replace the intercept."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sk_tempered._typing import Array
from sk_tempered.glm._estimates import Error
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.glm._likelihoods.ordinal import Ordinal
from sk_tempered.glm._result import Fit
from sk_tempered.posterior import Summary


def with_spread(fit: Fit, information: Array) -> Fit:
    """Tell a fit's likelihood how uncertain its gaps are, given its joint information.

    Wider gaps go with larger coefficients. A mixed fit's q has averaged over that. Any
    other holds the gaps still, so its predictors get a drift.
    """
    likelihood = fit.likelihood
    assert isinstance(likelihood, Ordinal)
    if fit.mixed is not None:
        root = _bounded(_slopes(fit.mixed))
        return replace(fit, likelihood=replace(likelihood, root=root))
    (mean,) = fit.posterior._location
    moves = np.array([np.arange(len(mean)) == len(mean) - 1, mean])
    of_prior = moves * fit.prior.precision() @ moves.T
    drift = -np.linalg.pinv(information[:2, :2] + of_prior, 1e-10) @ information[:2, 2:]
    precision = information[2:, 2:] + information[2:, :2] @ drift
    precision += np.diag(likelihood.log_hyperprior().curvature)
    root = _bounded(np.linalg.cholesky(np.linalg.inv(precision)))
    return replace(fit, likelihood=replace(likelihood, root=root, drift=drift))


def _bounded(root: Array) -> Array:
    """Limit sds to 1: the log of an empty class's gap has a long tail only downward."""
    return root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1.0)


def with_cutpoints(
    table: Tabulation, effects: Effects, classes: Array, exponentiate: bool
) -> Summary:
    """Tabulate the effects but the first, the intercept, and then each cut less it."""
    estimates, likelihood = table.estimates, table.fit.likelihood
    assert isinstance(likelihood, Ordinal)
    likelihood, n_effects = likelihood.at(estimates.parameters), len(effects.names) - 1
    width = table.fit.coordinates.width
    root, across = likelihood.root, np.zeros((likelihood.root.shape[1], width))
    if (mixed := estimates.mixed) is not None:
        root, across = _slopes(mixed), mixed.loadings[:width, width:].T
        likelihood = likelihood.at(mixed.at_scores(np.zeros(len(across)))[1])
    posterior = root @ np.hstack([across, root.T])
    names = [f"cutpoint({low} | {high})" for low, high in pairwise(classes.tolist())]
    shift = -effects.rows[[0]]
    rows = sparse.vstack([effects.rows[1:], *[shift] * len(names)], "csr")
    effects = effects._replace(names=effects.names[1:] + names, rows=rows)
    mean = effects.moments(estimates.model.coefficients)[0]
    mean[n_effects:] += likelihood.cuts()

    def of_gaps(error: Error) -> Array:
        """Return what they add to the rows' variances, to first order."""
        covariance = posterior if error.parameters is None else error.parameters
        shared, among = np.hsplit(likelihood.jacobian @ covariance, [width])
        shared = (shift @ table.fit.coordinates.to_user(shared).T)[0]
        added = 2.0 * shared + (among * likelihood.jacobian).sum(axis=1)
        return np.pad(added, (n_effects, 0))

    summary = table.of(effects, exponentiate, mean, of_gaps)
    return replace(summary, kinds=["effect"] * n_effects + ["intercept"] * len(names))


def _slopes(mixed: Any) -> Array:
    """Return those of the hyperparameters, in the normal scores that draw them."""
    axes = np.eye(len(mixed.variances.table))
    rises = [mixed.at_scores(axis)[1] - mixed.at_scores(-axis)[1] for axis in axes]
    return 0.5 * np.transpose(rises)
