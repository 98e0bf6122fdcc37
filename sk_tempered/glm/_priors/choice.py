"""Reading ``prior_scale``, in all its forms."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._terms.base import Kind
from sk_tempered._terms.model import Terms
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_positive
from sk_tempered.glm._priors.base import Scales

PriorScale: TypeAlias = float | str | ArrayLike | Mapping[Any, float | str]

_NAMED = "auto", "weak", "shared"


class PriorChoice(NamedTuple):
    """Which prior each column has. One with no ``std`` that isn't weak is learned."""

    std: Array  # in the column's own terms, or NaN
    is_weak: Array
    #: Whether the prior is stated in robust units, with hyperpriors on what is learned.
    is_robust: bool
    groups: Array  # learned columns with one number here share an sd
    scales: Scales | None = None  # for those groups, in place of the usual ones
    kinds: Array | int = Kind.PLAIN  # each column's. Only plain ones follow the above

    @property
    def is_learned(self) -> Array:
        """Which columns have their sds learned."""
        return np.isnan(self.std) & ~self.is_weak

    @property
    def is_plain(self) -> Array:
        """Which columns belong to no curve's cosines and no surface."""
        return np.broadcast_to(self.kinds == Kind.PLAIN, len(self.std))


def _by_column(value: Any) -> Mapping[Any, Any] | None:
    """Return ``prior_scale`` if it names columns, as a Series does by its labels."""
    value = value.to_dict() if hasattr(value, "to_dict") else value
    return value if isinstance(value, Mapping) else None


def read_prior_scale(value: Any, terms: Terms) -> PriorChoice:
    """Check ``prior_scale``, for the coefficients of some terms."""
    choice, is_plain = _read(value, terms), ~terms.layout.is_penalised
    return choice._replace(
        std=np.where(is_plain, choice.std, np.nan),
        is_weak=choice.is_weak & is_plain,
        kinds=terms.layout.kind,
    )


def _read(value: Any, terms: Terms) -> PriorChoice:
    layout = terms.layout
    std, is_weak = np.full(terms.width, np.nan), np.zeros(terms.width, dtype=bool)
    if (mapping := _by_column(value)) is not None:
        for column, entry in mapping.items():
            check_positive(f"prior_scale[{column!r}]", entry, also=["weak"])
            own = layout.source == terms.header.find(column, "A key of prior_scale")
            if not own.any():
                raise ValueError(
                    f"prior_scale names {column!r}, which has no coefficient."
                )
            own &= layout.partner == layout.source
            own &= ~layout.marks_holes | (layout.reference >= 0)
            is_weak[own], std[own] = (
                (True, np.nan) if entry == "weak" else (False, entry)
            )
        return PriorChoice(std, is_weak, True, layout.scale)
    if np.ndim(value) == 0:
        check_positive("prior_scale", value, also=_NAMED)
        if isinstance(value, str):
            is_weak[:] = value == "weak"
            return PriorChoice(std, is_weak, value != "shared", layout.scale)
    elif np.shape(value) != std.shape:
        raise ValueError(
            f"prior_scale as an array needs one sd for each of the {terms.width} "
            f"coefficients; got shape {np.shape(value)}."
        )
    for entry in np.ravel(value).tolist():
        check_positive("Each of prior_scale", entry)
    std[:] = value
    return PriorChoice(std, is_weak, False, layout.scale)
