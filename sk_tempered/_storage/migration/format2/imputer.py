"""Format 2 of the imputer."""

from numbers import Real

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import tag_of, tagged


@upgrades("VBMatrixImputer")
def _imputer(state: State) -> State:
    state = {**state, "random_effects": None}
    if "_model" not in state:
        return state
    names, indicator = state.get("feature_names_in_"), state.pop("indicator_")
    labels = (x for c in state["_model"]["columns"] for x in c.get("labels") or ())
    return {
        **state,
        "_model": _model(state["_model"]),
        "_header": tagged(
            "header",
            width=state["n_features_in_"],
            labels=None if names is None else tuple(names),
        ),
        "_marked": None if indicator is None else indicator.features_,
        "_returns_floats": all(isinstance(label, Real) for label in labels),
    }


def _model(model: State) -> State:
    """Drop the groups of ordered values, and the table if its rows may be in groups.

    Such a model has no random intercepts, so its draws must come from a new fit.
    """
    columns = [
        {k: v for k, v in c.items() if (tag_of(c), k) != ("imputer.ordered", "groups")}
        for c in model["columns"]
    ]
    is_grouped = any(
        len(c.get("groups", ())) > 10 and c["counts"].max() > 1 for c in columns
    )
    return {
        **model,
        "columns": columns,
        "table": None if is_grouped else model.get("table"),
    }
