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


def with_spread(fit: Fit) -> Fit:
    """Tell a fit's likelihood how uncertain its gaps are."""
    likelihood = fit.likelihood
    assert isinstance(likelihood, Ordinal)
    if fit.mixed is not None:
        draws = fit.mixed.variances.even_draws()
        draws = draws[:, draws.shape[1] - len(likelihood.parameters) :]
        root = np.linalg.qr(draws - draws.mean(axis=0)).R.T / len(draws) ** 0.5
    else:
        assert fit.sites is not None
        information = fit.sites.sums.information + likelihood.log_hyperprior().curvature
        root = np.diag(information**-0.5)
    # The logarithm of an empty class's gap has a long tail, but only downward.
    root = root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1.0)
    return replace(fit, likelihood=replace(likelihood, root=root))


def with_cutpoints(
    table: Tabulation, effects: Effects, classes: Array, exponentiate: bool
) -> Summary:
    """Tabulate the effects but the first, the intercept, and then each cut less it."""
    estimates, likelihood = table.estimates, table.fit.likelihood
    assert isinstance(likelihood, Ordinal)
    likelihood, n_effects = likelihood.at(estimates.parameters), len(effects.names) - 1
    names = [f"cutpoint({low} | {high})" for low, high in pairwise(classes.tolist())]
    shift = -effects.rows[[0]]
    rows = sparse.vstack([effects.rows[1:], *[shift] * len(names)], "csr")
    effects = effects._replace(names=effects.names[1:] + names, rows=rows)
    mean = effects.moments(estimates.model.coefficients)[0]
    mean[n_effects:] += likelihood.cuts()
    summary = table.of(
        effects,
        exponentiate,
        mean,
        lambda error: np.pad(_of_gaps(likelihood, shift, error), (n_effects, 0)),
    )
    return replace(summary, kinds=["effect"] * n_effects + ["intercept"] * len(names))


def _of_gaps(likelihood: Ordinal, shift: Any, error: Error) -> Array:
    """Return what the gaps add to the variances of the shifted cuts, to first order."""
    jacobian, coordinates = likelihood.jacobian, error.coefficients._coordinates
    if error.parameters is None or not error.parameters.size:
        return ((jacobian @ likelihood.root) ** 2).sum(axis=1)
    shared, among = np.hsplit(jacobian @ error.parameters, [coordinates.width])
    shared = (shift @ coordinates.to_user(shared).T)[0]
    return 2.0 * shared + (among * jacobian).sum(axis=1)
