"""Format 2 of the imputer."""

from numbers import Real

from sk_tempered._storage.migration.format2.registry import State, upgrades
from sk_tempered._storage.records import tagged


@upgrades("VBMatrixImputer")
def _imputer(state: State) -> State:
    state = dict(state)
    if "_model" not in state:
        return state
    names, indicator = state.get("feature_names_in_"), state.pop("indicator_")
    labels = (x for c in state["_model"]["columns"] for x in c.get("labels") or ())
    return {
        **state,
        "_header": tagged(
            "header",
            width=state["n_features_in_"],
            labels=None if names is None else tuple(names),
        ),
        "_marked": None if indicator is None else indicator.features_,
        "_returns_floats": all(isinstance(label, Real) for label in labels),
    }
