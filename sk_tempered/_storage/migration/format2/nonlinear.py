"""The nonlinear mixed model, which had normal noise and numeric covariates."""

import numpy as np

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import tagged


@upgrades("NonlinearMixedSAEM")
def _nonlinear(state: State) -> State:
    state = {"censored_below": None, "censored_above": None} | state
    if "_predictive" not in state:
        return state
    structure = dict(state["_predictive"]["structure"])
    structure["response"] = tagged(
        "nonlinear.normal", terms=structure.pop("noise_terms")
    )
    structure["covariates"] = [
        tagged("nonlinear.covariate", key=key) for key in structure["covariates"]
    ]
    identity = np.eye(len(structure["owners"]))
    structure["scatter"] = identity  # the columns' units are near their sds
    structure.setdefault("axes", identity)  # 0.3.0 had none
    predictive = state["_predictive"] | {"structure": structure}
    return state | {"_predictive": predictive, "noise_power_": None}
