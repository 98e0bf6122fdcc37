"""Format 1 of the variational linear models.

Their learned prior was what is now called ``"shared"``, in the columns' own units. A
fit kept the logarithms of its prior and noise sds in one pair, and a linear model kept
its sums at unit noise, without their constant.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from sk_tempered._storage.migration.format1.registry import (
    State,
    private,
    public,
    renamed,
)
from sk_tempered._storage.records import tag_of, tagged
from sk_tempered._typing import Array

renamed("glm._blocks.DenseBlock", "glm.dense_block", "values")
renamed("glm._covariance.DenseCovariance", "glm.dense_covariance", "values")
renamed("glm._covariance.DiagonalCovariance", "glm.diagonal_covariance", "values")
renamed("glm._likelihoods.Hinge", "glm.hinge")
renamed("glm._likelihoods.Logistic", "glm.logistic")
renamed("glm._likelihoods.Normal", "glm.normal")
renamed("glm._likelihoods.Poisson", "glm.poisson")
renamed("glm._softmax.Softmax", "glm.softmax", "n_outputs")
renamed("glm._rows.Moments", "glm.moments", "weight", "mean", "variance")
renamed("glm._subspace.Subspace", "glm.subspace", "rows", "mixing", "kept")
renamed(
    "glm._subspace.SubspaceCovariance",
    "glm.subspace_covariance",
    *("subspace", "inner", "prior_variance"),
)
for _path in "glm._fit.State", "glm._sums.Memory", "glm._sums.Sums":
    private(_path)(dict)  # `_fit` reads these, with the estimator's settings at hand


@private("glm._blocks.SparseBlock")
def _sparse_block(values: Any, offset: Array) -> State:
    return tagged("glm.sparse_block", values=values, column_shift=offset)


@private("glm._blocks.Coordinates")
def _coordinates(centre: Array, has_intercept: bool) -> State:
    unit = np.ones(len(centre))
    return tagged(
        "glm.coordinates", centre=centre, unit=unit, has_intercept=has_intercept
    )


def _estimator(
    state: State,
    settings: State | None = None,
    fitted: State | None = None,
    learned: str = "shared",
) -> State:
    """Add the new settings and attributes, and name the prior that a fit had."""
    state = {"n_jobs": None} | (settings or {}) | state
    if "_state" not in state:
        return state
    if is_learned := isinstance(state["prior_scale"], str):
        state["prior_scale"] = learned
    state["_state"] = _fit(state, is_learned)
    return {"alpha_": state.get("alpha")} | (fitted or {}) | state


def _without_groupings(state: State, **fitted: Any) -> State:
    return _estimator(state, {"random_effects": None}, {"_id_columns": (), **fitted})


def _fit(estimator: State, is_learned: bool) -> State:
    old = estimator["_state"]
    columns, likelihood = old["columns"], old["likelihood"]
    log_prior_scale, log_noise = np.split(old["log_scales"], 2)
    if is_normal := tag_of(likelihood) == "glm.normal":
        likelihood = likelihood | _fixed(log_noise)
    fixed_std = np.full(len(columns["mean"]), estimator["prior_scale_"])
    if is_learned:
        fixed_std[:] = np.nan
    if old["posterior"].has_intercept:
        fixed_std = np.append(fixed_std, _intercept_std(estimator, old["target"]))
    scales = (
        tagged("glm.shared_scale", **_fixed(log_prior_scale)) if is_learned else None
    )
    return tagged(
        "glm.fit",
        likelihood=likelihood,
        prior=tagged(
            "glm.prior",
            mean=np.zeros(len(fixed_std)),
            fixed_std=fixed_std,
            scales=scales,
        ),
        family=old["family"],
        posterior=old["posterior"],
        sites=_sites(old["memory"], is_normal),
        subspace=old["subspace"],
        columns=tagged(
            "glm.columns",
            moments=columns,
            unit=np.sqrt(columns["variance"]),
            n_distinct=int(columns["weight"]),
        ),
        target=old["target"]
        or tagged("glm.moments", weight=0.0, mean=0.0, variance=0.0),
    )


def _fixed(parameters: Array) -> State:
    return {"parameters": parameters, "bounds": np.array([parameters, parameters])}


def _intercept_std(estimator: State, target: State) -> float:
    if estimator["intercept_scale"] != "auto":
        return estimator["intercept_scale"]
    return max(10.0, math.sqrt(target["mean"] ** 2 + target["variance"]))


def _sites(memory: State, is_normal: bool) -> State:
    sums, terms = memory["sums"], np.empty((2, 0))
    if is_normal:
        squares, weight = -2.0 * sums["value"], sums["weight"]
        terms = np.array([[squares - weight], [squares + weight]])
        sums = sums | {"value": -0.5 * (squares + weight * math.log(2.0 * math.pi))}
    return tagged(
        "glm.quadratic",
        mean=memory["mean"],
        parameters=np.zeros(int(is_normal)),
        sums=tagged(
            "glm.sums", **sums, trace=0.0, score=terms[0], information=terms[1]
        ),
    )


public("glm._posterior.GaussianPosterior")
public("glm._gibbs.GibbsVBClassifier", convert=partial(_estimator, learned="auto"))
public("glm._logistic_cv.TemperedVBLogisticRegressionCV", convert=_estimator)
public("glm._linear.TemperedVBLinearRegression", convert=_without_groupings)
public(
    "glm._logistic.TemperedVBLogisticRegression",
    convert=partial(_without_groupings, _runs=None),
)
public(
    "glm._poisson.TemperedVBPoissonRegressor",
    convert=lambda state: _without_groupings(
        {"exposure_column": None} | state, _exposure_position=None, _had_exposure=False
    ),
)
