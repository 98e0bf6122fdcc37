"""Class labels: coding, weighting, and looking up their log-probabilities."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets

from sk_tempered._table.inputs import (
    check_same_length,
    check_sample_weight,
    read_vector,
)
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_option, check_positive
from sk_tempered._utils.warnings import warn

#: The score of a label that a model gives no probability: log(2**-52), about -36.04.
LOG_PROBABILITY_FLOOR = math.log(np.finfo(np.float64).eps)
_MAX_GRADES = 101  # as on a scale from 0 to 100


def read_labels(y: Any) -> Array:
    """Return labels as a 1-D array of their natural NumPy type, none missing."""
    if y is None:
        raise ValueError(
            "A classifier requires y to be passed, but the target y is None."
        )
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuUS":
        return y
    if isinstance(y, list | tuple) and set(map(type, y)) == {str}:
        return np.array(y)
    column = read_vector(y, "y")
    if column.is_missing().any():
        raise ValueError("y contains NaN, None or NA: a missing label.")
    labels = column.present
    if labels.dtype == object and not any(isinstance(each, str) for each in labels):
        labels = np.array(labels.tolist())
    assert_all_finite(labels, input_name="y")
    return labels


def encode_classes(
    labels: Array,
    sample_weight: ArrayLike | None,
    class_weight: Any,
    classes: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Return the classes, each row's index among them, and each row's total weight.

    With ``classes`` given, as in ``partial_fit``, the rows need not hold them all.
    """
    if labels.dtype.kind not in "biu":
        check_classification_targets(labels)
    weights = check_sample_weight(sample_weight, len(labels))
    declared = classes is not None
    if classes is None:
        classes, codes = np.unique(labels, return_inverse=True)
    else:
        codes = known_indices(classes := np.unique(classes), labels)
    return (
        classes,
        codes,
        weigh_classes(codes, weights, class_weight, classes, declared),
    )


def read_grades(y: Any, are_listed: bool = False) -> Array:
    """Return ordered classes, lowest first. Text that ``are_listed`` is in order."""
    labels, column = read_labels(y), read_vector(y, "y")
    grades, first = np.unique(labels, return_index=True)
    if column.is_ordered and column.declared_levels is not None:
        grades = read_labels(column.declared_levels)
    elif labels.dtype.kind in "OUS" and are_listed:
        grades = labels[np.sort(first)]
    elif labels.dtype.kind in "OUS" and len(grades) > 2:
        raise ValueError(
            f"The labels of y have no order: {grades[:10].tolist()}. List them from "
            "lowest to highest, as in pandas.Categorical(y, [...], ordered=True) or "
            "polars.Enum([...]), or give numbers."
        )
    elif labels.dtype.kind == "f" and 2 * len(grades) > len(labels) and not are_listed:
        check_classification_targets(labels)  # fractions are grades only if they repeat
    if len(grades) > _MAX_GRADES:
        raise ValueError(
            f"y has {len(grades):,} levels, and ordinal regression takes up to "
            f"{_MAX_GRADES}. Merge levels or, if y is continuous, use a regressor."
        )
    return grades


def weigh_classes(
    codes: Array, weights: Array, class_weight: Any, classes: Array, declared: bool
) -> Array:
    """Return each row's total weight. Two classes must have some, or be declared."""
    totals = np.bincount(codes, weights, minlength=len(classes))
    factors = _class_factors(class_weight, classes, totals)
    present = classes if declared else classes[totals * factors > 0]
    if len(present) < 2:
        raise ValueError(
            "A classifier needs at least two classes of positive weight, but y has "
            f"only one class or none: {present.tolist()}."
        )
    return weights * factors[codes]


def _class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    if isinstance(class_weight, dict):
        for label, factor in class_weight.items():
            check_positive(f"class_weight[{label!r}]", factor, zero=True)
        labels = classes.tolist()
        strays = [label for label in class_weight if label not in labels]
        # A fold may lack a class, but a stray key beside a class without one is a slip.
        if strays and (unweighted := [c for c in labels if c not in class_weight]):
            raise ValueError(
                f"The classes, {unweighted}, are not in class_weight, which has "
                f"{strays} instead."
            )
        return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    check_option("class_weight, unless a dict,", class_weight, ["balanced", None])
    if class_weight is None:
        return np.ones(len(classes))
    share = totals.sum() / np.count_nonzero(totals)
    return share / np.where(totals > 0, totals, np.inf)


def _indices(classes: Array, labels: Array) -> Array:
    """Return each label's position in ``classes``, or -1."""
    position = {label: index for index, label in enumerate(classes.tolist())}
    distinct, inverse = np.unique(labels, return_inverse=True)
    return np.array([position.get(label, -1) for label in distinct.tolist()])[inverse]


def known_indices(classes: Array, labels: Array) -> Array:
    """Return each label's position in ``classes``, which must hold them all."""
    codes = _indices(classes, labels)
    if (codes < 0).any():
        raise ValueError(
            f"y has the label {labels[codes < 0].tolist()[0]!r}, which is not among "
            f"the classes {classes.tolist()}."
        )
    return codes


def check_binary(classes: Array) -> None:
    """Refuse more than two classes, in the words that scikit-learn's checks expect."""
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes: "
            "wrap the estimator in sklearn.multiclass.OneVsRestClassifier."
        )


def log_probability_of(y: ArrayLike, log_proba: Array, classes: Array) -> Array:
    """Pick each row's label out of ``log_proba``, whose columns follow ``classes``."""
    labels = read_labels(y)
    check_same_length(len(log_proba), len(labels))
    codes = _indices(classes, labels)
    unseen = codes < 0
    if unseen.any():
        warn(
            f"y has labels that the model was not trained on: "
            f"{np.unique(labels[unseen]).tolist()}. Their {unseen.sum()} rows score "
            f"the floor of {LOG_PROBABILITY_FLOOR:.2f}."
        )
    picked = log_proba[np.arange(len(codes)), codes]
    return np.where(unseen, LOG_PROBABILITY_FLOOR, picked)
