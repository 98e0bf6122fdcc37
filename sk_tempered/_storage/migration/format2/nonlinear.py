"""The nonlinear mixed model, whose noise was normal and whose covariates were numbers."""

import numpy as np

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import tagged


@upgrades("NonlinearMixedSAEM")
def _nonlinear(state: State) -> State:
    state = {"censored_below": None, "censored_above": None} | state
    if "_predictive" not in state:
        return state
    structure = dict(state["_predictive"]["structure"])
    structure["response"] = tagged("nonlinear.normal", terms=structure.pop("noise_terms"))
    structure["covariates"] = [
        tagged("nonlinear.covariate", key=key) for key in structure["covariates"]
    ]
    # The columns are in units near their sds. 0.3.0 kept their own axes.
    structure["scatter"] = np.eye(len(structure["owners"]))
    structure.setdefault("axes", structure["scatter"])
    predictive = state["_predictive"] | {"structure": structure}
    return state | {"_predictive": predictive, "noise_power_": None}
