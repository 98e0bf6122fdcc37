"""Fitted linear models, as their public names and attributes show them."""

from typing import Any

from sk_tempered._linear import design_of, terms_of
from sk_tempered._terms.numeric import Numbers
from sk_tempered._typing import MatrixLike
from sk_tempered.glm import TemperedVBLogisticRegression, TemperedVBLogisticRegressionCV

LOGISTIC_MODELS = TemperedVBLogisticRegression, TemperedVBLogisticRegressionCV


def read_rows(caller: str, model: Any, X: MatrixLike) -> Any:
    """Return the columns of ``coef_``, if the model takes rows as independent."""
    if len(classes := getattr(model, "classes_", [0, 1])) != 2:
        raise ValueError(f"{caller} needs two classes; got {len(classes)}.")
    if getattr(model, "random_effects_", None):
        raise ValueError(
            f"{caller} needs independent rows, and random_effects says that the rows "
            "of a group depend on each other. Score the model on held-out groups."
        )
    terms = terms_of(model).fixed
    if not all(isinstance(term, Numbers) and term.fill is None for term in terms):
        raise ValueError(
            f"{caller} needs a prior that owes nothing to the rows, but this fit took "
            "its columns from them, as from their labels or missing cells. Fit to "
            "numbers that were coded beforehand."
        )
    if (design := design_of(model, X)).unknown is not None:
        raise ValueError(f"X contains NaN, which {caller} can't take.")
    return design.X
