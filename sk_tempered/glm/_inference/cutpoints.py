"""The rows of a table for ordered classes, whose cutpoints replace the intercept."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.glm._estimates import Error
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.glm._likelihoods.ordinal import Ordinal
from sk_tempered.glm._result import Fit
from sk_tempered.posterior import Summary


def with_spread(fit: Fit) -> Fit:
    """Tell a fit's likelihood how uncertain its gaps are."""
    likelihood = fit.likelihood
    assert isinstance(likelihood, Ordinal)
    if fit.mixed is not None:
        draws = fit.mixed.variances.even_draws()
        draws = draws[:, draws.shape[1] - len(likelihood.parameters) :]
        root = np.linalg.qr(draws - draws.mean(axis=0), "r").T / len(draws) ** 0.5
    else:
        assert fit.sites is not None
        information = fit.sites.sums.information + likelihood.log_hyperprior().curvature
        root = np.diag(information**-0.5)
    # The logarithm of an empty class's gap has a long tail, but only downward.
    root = root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1.0)
    return replace(fit, likelihood=replace(likelihood, root=root))


def with_cutpoints(
    summary: Summary, table: Tabulation, effects: Effects, classes: Array
) -> Summary:
    """Drop the first row, the intercept, and add each cut less it."""
    estimates, likelihood = table.estimates, table.fit.likelihood
    assert isinstance(likelihood, Ordinal)
    likelihood, errors = (
        likelihood.at(estimates.parameters),
        estimates.errors(table.robust),
    )
    intercept = effects._replace(names=effects.names[:1], rows=effects.rows[[0]])
    mean = likelihood.cuts() - intercept.moments(estimates.model.coefficients)[0]
    std, dof = table.widest(
        [_variances(likelihood, intercept, error) for error in errors],
        [intercept.dof(error).repeat(len(mean)) for error in errors],
    )
    if np.isnan(summary["mean"][0]):
        mean, std = np.full((2, len(mean)), np.nan)
    columns = table.columns(mean, std, dof, summary.is_ratio)
    columns["prior_share"] = summary["prior_share"][:1].repeat(len(mean))
    names = [f"cutpoint({low} | {high})" for low, high in pairwise(classes.tolist())]
    whole = summary.extended(names, columns, ["intercept"] * len(names), dof=dof)
    rest = {
        k: v[1:]
        for k in ("names", "dof", "kinds")
        if (v := getattr(whole, k)) is not None
    }
    return replace(whole, columns={k: v[1:] for k, v in whole.columns.items()}, **rest)


def _variances(likelihood: Ordinal, intercept: Effects, error: Error) -> Array:
    """Return those of the cuts less an intercept, to first order."""
    own, jacobian = intercept.moments(error.coefficients)[1], likelihood.jacobian
    if error.parameters is None or not error.parameters.size:
        return own + ((jacobian @ likelihood.root) ** 2).sum(axis=1)
    coordinates = error.coefficients._coordinates
    shared, among = np.hsplit(jacobian @ error.parameters, [coordinates.width])
    shared = (intercept.rows @ coordinates.to_user(shared).T)[0]
    return own - 2.0 * shared + (among * jacobian).sum(axis=1)
