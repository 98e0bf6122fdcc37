"""Format 1 of the recommender, and of the solver's classes that the imputer shares."""

from typing import Any

import numpy as np

from sk_tempered._storage.migration.format1.registry import (
    State,
    private,
    public,
    renamed,
)
from sk_tempered._storage.records import tagged

for _path, _tag, _fields in [
    ("_cells.Cells", "cells", "indptr indices weight total n_columns"),
    ("_features.FeatureEncoder", "feature_encoder", "centre scale columns"),
    ("_moments.FullMoments", "full_moments", "mean second"),
    ("_moments.DiagonalMoments", "diagonal_moments", "mean second"),
    ("_prior.Prior", "prior", "coefficients variance"),
    ("_pattern.PatternEncoder", "pattern_encoder", "basis count_range centre scale"),
]:
    renamed(f"completion.{_path}", f"completion.{_tag}", *_fields.split())

renamed("completion._ids.IdIndex", "ids", "ids")
private("completion._model.Covariates")(dict)
private("completion._model.Side")(dict)


@private("completion._model.Model")
def _model(sides: Any, cells: State, noise: float, **old: Any) -> State:
    law = {name: old[name] for name in ("offset", "scale", "value_range")}
    nothing = {name: cells[name][:0] for name in ("indices", "weight", "total")}
    no_cells = {**cells, **nothing, "n_columns": 0}
    no_cells["indptr"] = np.zeros(cells["n_columns"] + 1, np.int64)
    return tagged(
        "completion.model",
        sides=(_side(sides[0], cells), _side(sides[1], no_cells)),
        law=tagged("completion.normal", variance=noise, **law),
        choices=None,
        alpha=old["alpha"],
        max_rank=old["max_rank"],
        typical_cell=float(np.mean(cells["total"] / cells["weight"])),
    )


def _side(old: State, cells: State) -> State:
    """Return one block of ids that all have the same noise."""
    size = len(old["index"]["ids"])
    table = tagged(
        "completion.table",
        positions=np.append(np.arange(size), -1),
        moments=old["moments"],
        precision=np.ones(size + 1),
        dof=np.full(size + 1, np.inf),
        features=old["features"],
        cells={**cells, "indptr": np.append(cells["indptr"], cells["indptr"][-1])},
    )
    prior = tagged(
        "completion.side_prior",
        **old["covariates"],
        vectors=old["prior"],
        inverse_gram=old["inverse_gram"],
        scale_dof=np.inf,
    )
    block = tagged("completion.block", index=old["index"], table=table)
    return tagged("completion.side", blocks=(block,), size=size, prior=prior)


def _estimator(state: State) -> State:
    """Keep the normal likelihood, and drop the attributes that are now computed."""
    kept = {k: v for k, v in state.items() if not k.startswith(("row_", "column_"))}
    fitted = {"outliers_": np.empty(0, np.intp)} if "_model" in state else {}
    return {**kept, **fitted, "likelihood": "normal"}


public("completion._estimator.VBMatrixCompletion", convert=_estimator)
