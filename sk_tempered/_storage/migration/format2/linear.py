"""Format 2 of the linear models: numeric columns, with no record of their terms.

The estimator kept the positions of its groupings and its exposure, and a fit with
groupings kept their posterior apart.
"""

from typing import Any

import numpy as np

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import tagged

_KEPT = (
    "likelihood prior family posterior columns target sites subspace n_clusters "
    "dispersion"
)


@upgrades("TemperedVBLogisticRegression", "TemperedVBLogisticRegressionCV")
def _logistic(state: State) -> State:
    return _variational({"_runs": None} | state if "_state" in state else state)


@upgrades(
    "GibbsVBClassifier",
    "TemperedVBLinearRegression",
    "TemperedVBNegativeBinomialRegressor",
    "TemperedVBPoissonRegressor",
)
def _variational(state: State) -> State:
    state = {"formula": None, "smooth": False, "interactions": None} | state
    if "_state" not in state:
        return state
    state = {"_had_exposure": False} | state
    mixed, exposure = state.pop("_mixed", None), state.pop("_exposure_position", None)
    ids = state.pop("_id_columns", ())
    state.pop("noise_variance_", None)
    state["_terms"] = _terms(state, [*ids, exposure]) | {
        "groupings": mixed["groupings"] if mixed else (),
        "offsets": ()
        if exposure is None
        else [tagged("terms.exposure", column=exposure)],
    }
    if mixed is not None:
        name = (mixed := dict(mixed)).pop("likelihood_parameter", None)
        mixed.pop("missing_slopes", None)
        mixed["parameter_names"] = (name,) if name else ()
    fit = {name: state["_state"].get(name) for name in _KEPT.split()}
    estimates = _estimates(fit, state["_state"].get("robust"))
    state["_state"] = tagged("glm.fit", **fit, mixed=mixed, estimates=estimates)
    return state


def _estimates(fit: State, robust: Any) -> State | None:
    """Keep the table that the fit gave: its posterior, and a sandwich if asked."""
    if robust is None:
        return None
    dof = fit["n_clusters"] - 1.0 if fit["n_clusters"] else np.inf
    return tagged(
        "glm.estimates",
        source="stated" if fit["prior"]["scales"] is None else "learned",
        model=tagged("glm.error", coefficients=fit["posterior"]),
        sandwiches=[tagged("glm.error", coefficients=robust, dof=dof)],
        prefers_sandwich=False,
    )


@upgrades("ARDLogisticSAEM", "LangevinLogisticRegression")
def _sampled(state: State) -> State:
    if "posterior_" not in state:
        return state
    unknown = np.full(state["n_features_in_"], np.nan)
    return state | {"_terms": _terms(state, []), "_moments": (unknown, unknown)}


def _terms(state: State, others: list[Any]) -> State:
    """Return a slope for each column but the ``others``."""
    width, names = state["n_features_in_"], state.get("feature_names_in_")
    columns = np.array([j for j in range(width) if j not in others], dtype=np.intp)
    return tagged(
        "terms",
        header=tagged(
            "header", width=width, labels=None if names is None else tuple(names)
        ),
        fixed=[tagged("terms.numbers", columns=columns)] if len(columns) else [],
    )
