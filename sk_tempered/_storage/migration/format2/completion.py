"""Format 2 of the recommender."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import class_of, pack, rewrite, tag_of, unpack
from sk_tempered._utils.threads import Workers

_RENAMED = {
    "completion.model": {"law": "distribution"},
    "completion.side_prior": {"spread_limit": "std_limit"},
    "completion.feature_encoder": {"reach": "limit"},
}
_NO_LIMIT = 1e6  # scales, for features that were stored without one


@upgrades("VBMatrixCompletion")
def _estimator(state: State) -> State:
    if "_model" not in state:
        return state
    model = rewrite(state["_model"], _record)
    if model["choices"] is None:
        model["choices"] = pack(_choices(unpack(model)))
    return {**state, "_model": model}


def _record(item: Any, descend: Callable[[Any], Any]) -> Any:
    plain = descend(item)
    if type(plain) is not dict or (tag := tag_of(plain)) not in _RENAMED:
        return plain
    plain = {_RENAMED[tag].get(name, name): value for name, value in plain.items()}
    if tag == "completion.feature_encoder" and plain.get("limit") is None:
        plain["limit"] = _NO_LIMIT * plain["scale"]
    return plain


def _choices(model: Any) -> Any:
    """Fit the model of choices, which releases before 0.3.0 lacked."""
    rows, columns = model.sides
    table = rows.gather(class_of("ids")(rows.means[0]).keys).table
    cells = replace(table.cells, n_columns=columns.size).merged()
    both, rng = (cells, cells.transposed()), np.random.default_rng(0)
    directions = class_of("completion.pattern_encoder").directions(both, rng, Workers())
    return class_of("completion.choices").fit(both, directions, rng, Workers())
