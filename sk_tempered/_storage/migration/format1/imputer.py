"""Format 1 of the imputer: the low-rank form, of continuous columns, with no screen."""

from typing import Any

import numpy as np

from sk_tempered._storage.migration.format1.registry import State, private, public
from sk_tempered._storage.records import tagged


@private("completion._table.TableModel")
def _model(
    offset: Any,
    scale: Any,
    varying: Any,
    columns: State,
    row_prior: State,
    noise: Any,
    alpha: float,
) -> State:
    return tagged(
        "imputer.model",
        columns=[tagged("imputer.continuous") for _ in offset],
        scaling=tagged("imputer.scaling", offset=offset, scale=scale, varying=varying),
        factors=tagged(
            "imputer.factors",
            loadings=columns,
            row_prior=row_prior,
            noise=noise,
            alpha=alpha,
        ),
    )


def _imputer(state: State) -> State:
    state = {"covariance": "auto", "column_types": None, **state}
    if "_model" in state:
        state["column_types_"] = ["continuous"] * state["n_features_in_"]
        state["covariance_"] = "low_rank"
        state["outliers_"] = np.empty((0, 2), np.intp)
    return state


public("completion._imputer.VBMatrixImputer", convert=_imputer)
