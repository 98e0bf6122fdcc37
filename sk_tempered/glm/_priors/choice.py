"""Reading ``prior_scale``, in all its forms."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._data.reading import column_position

PriorScale: TypeAlias = float | str | ArrayLike | Mapping[Any, float | str]

_NAMED = "auto", "weak", "shared"


class PriorChoice(NamedTuple):
    """Which prior each column has. One with no ``std`` that isn't weak is learned."""

    std: Array  # in the column's own terms, or NaN
    is_weak: Array
    #: Whether the prior is stated in robust units, with hyperpriors on what is learned.
    is_robust: bool

    @property
    def is_learned(self) -> Array:
        """Which columns have their sds learned."""
        return np.isnan(self.std) & ~self.is_weak


def by_column(value: Any) -> Mapping[Any, Any] | None:
    """Return ``prior_scale`` if it names columns, as a Series does by its labels."""
    value = value.to_dict() if hasattr(value, "to_dict") else value
    return value if isinstance(value, Mapping) else None


def read_prior_scale(
    value: Any, n_features: int, names: Array | None, columns: Array
) -> PriorChoice:
    """Check ``prior_scale``, for those ``columns`` of X that have coefficients."""
    if (mapping := by_column(value)) is not None:
        return _read_mapping(mapping, n_features, names, columns)
    if np.ndim(value) == 0:
        check_positive("prior_scale", value, also=_NAMED)
        if isinstance(value, str):
            is_weak = np.full(len(columns), value == "weak")
            return PriorChoice(
                np.full(len(columns), np.nan), is_weak, value != "shared"
            )
    elif np.shape(value) != columns.shape:
        raise ValueError(
            f"prior_scale as an array needs one sd for each of the {len(columns)} "
            f"coefficients; got shape {np.shape(value)}."
        )
    for entry in np.ravel(value).tolist():
        check_positive("Each of prior_scale", entry)
    std = np.full(len(columns), value, dtype=np.float64)
    return PriorChoice(std, np.zeros(len(columns), dtype=bool), False)


def _read_mapping(
    value: Mapping[Any, Any], n_features: int, names: Array | None, columns: Array
) -> PriorChoice:
    std, is_weak = np.full(n_features, np.nan), np.zeros(n_features, dtype=bool)
    for column, entry in value.items():
        check_positive(f"prior_scale[{column!r}]", entry, also=["weak"])
        j = column_position("prior_scale", column, n_features, names)
        if j not in columns:
            raise ValueError(f"prior_scale names {column!r}, which has no coefficient.")
        is_weak[j], std[j] = (True, np.nan) if entry == "weak" else (False, entry)
    return PriorChoice(std[columns], is_weak[columns], True)
