"""From ``random_effects`` and the columns of X to coded levels and slope values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sk_tempered._storage import record
from sk_tempered._table.ids import IdIndex, distinct, natural_array, warn_of_other_type
from sk_tempered._table.units import column_units
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.design import Term, densify

GroupingsLike: TypeAlias = Sequence[Any] | Mapping[Any, Sequence[Any]] | None
_LARGEST_RESCALING = 1.25  # of the rows' number, by weights that are not counts


class Request(NamedTuple):
    """One entry of ``random_effects``, with its columns as positions in X."""

    key: Any
    columns: tuple[int, ...]
    slopes: tuple[int, ...]


def read_requests(random_effects: Any, locate: Callable[[Any], int]) -> list[Request]:
    """Check the setting. ``locate`` finds a column by name or position, or raises."""
    if isinstance(random_effects, tuple) and len(random_effects) > 1:
        raise ValueError(
            f"random_effects={random_effects!r} is ambiguous. Write "
            f"{list(random_effects)!r} for separate groupings, or {[random_effects]!r} "
            "for one whose levels are the combinations."
        )
    entries = (
        random_effects.items()
        if isinstance(random_effects, Mapping)
        else [(key, None) for key in _listed(random_effects)]
    )
    if any(isinstance(key, list | Mapping) for key, _ in entries):
        raise ValueError(
            "Each grouping in random_effects is a column, or a tuple of columns for "
            "their combinations. For slopes, make all of random_effects one mapping; "
            f"got {random_effects!r}."
        )
    requests = [
        Request(
            key,
            tuple(map(locate, key if isinstance(key, tuple) else [key])),
            tuple(map(locate, _listed(slopes))),
        )
        for key, slopes in entries
    ]
    for key, columns, slopes in requests:
        if not columns or len({*columns, *slopes}) < len(columns) + len(slopes):
            raise ValueError(
                f"random_effects must name distinct columns for the grouping {key!r} "
                "and its slopes."
            )
    for one, other in combinations(requests, 2):
        if set(one.columns) == set(other.columns):
            raise ValueError(f"random_effects names the grouping {other.key!r} twice.")
    return requests


def _listed(columns: Any) -> list[Any]:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(columns)
    return [] if columns is None else [columns]


@record("glm.mixed.grouping")
@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping's levels, and how its slope columns are centred and scaled."""

    key: Any
    name: str
    columns: tuple[int, ...]  # in X
    levels: Array
    effect_names: list[str]
    slopes: Array  # among the columns of coef_
    centre: Array
    unit: Array

    @classmethod
    def fit(
        cls,
        request: Request,
        names: Sequence[str],
        ordinary: Array,
        ids: Mapping[int, Array],
        X: Any,
        weights: Array,
    ) -> "Grouping":
        """Measure the training rows. X holds only the ``ordinary`` columns."""
        for slope in set(request.slopes).difference(ordinary.tolist()):
            raise ValueError(
                f"Column {names[slope]!r} can't be a slope of {request.key!r}: it "
                "already holds a grouping or the exposure."
            )
        slopes = np.searchsorted(ordinary, request.slopes)
        centre, unit = np.zeros((2, 0))
        if len(slopes):
            centre, unit, *_ = column_units(densify(X[:, slopes]), weights)
        return cls(
            request.key,
            ":".join(names[column] for column in request.columns),
            request.columns,
            _levels(_joined(request.columns, ids)),
            ["intercept", *(names[slope] for slope in request.slopes)],
            slopes,
            centre,
            np.where(unit > 0, unit, np.maximum(np.abs(centre), 1.0)),
        )

    def term(self, ids: Mapping[int, Array], X: Any) -> Term:
        """Code rows, given their id columns by position and their ordinary columns."""
        codes = self._index.find(_joined(self.columns, ids))
        if (codes < 0).all():
            self._warn_of_other_types(ids)
        values = np.ones((len(codes), len(self.effect_names)))
        values[:, 1:] = (densify(X[:, self.slopes]) - self.centre) / self.unit
        return Term(codes, values, len(self.levels))

    def code_new(self, ids: Mapping[int, Array], is_new: Array) -> Array:
        """Code the new levels of some rows among themselves."""
        new = _joined(self.columns, ids)[is_new]
        return IdIndex(_levels(new)).find(new)

    def to_user_units(self) -> Array:
        """Return the matrix from effects on a term's values to those on X's columns."""
        matrix = np.diag(np.append(1.0, 1.0 / self.unit))
        matrix[0, 1:] = -self.centre / self.unit
        return matrix

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.levels)

    def _warn_of_other_types(self, ids: Mapping[int, Array]) -> None:
        where = f"grouping {self.key!r}"
        if len(self.columns) == 1:
            warn_of_other_type(self._index, ids[self.columns[0]], where)
            return
        for column, seen in zip(
            self.columns, zip(*self.levels, strict=True), strict=True
        ):
            warn_of_other_type(
                IdIndex(natural_array(list(dict.fromkeys(seen)))), ids[column], where
            )


def _joined(columns: tuple[int, ...], ids: Mapping[int, Array]) -> Array:
    """Return one column's ids, or tuples of several columns'."""
    if len(columns) == 1:
        return ids[columns[0]]
    return natural_array(list(zip(*(ids[j].tolist() for j in columns), strict=True)))


def _levels(ids: Array) -> Array:
    return natural_array(distinct(ids))


def check_levels(
    groupings: Sequence[Grouping],
    terms: Sequence[Term],
    targets: Targets,
    learns_noise: bool,
    is_binary: bool,
) -> None:
    """Refuse or warn of groupings whose variance the rows can't tell."""
    seen: list[tuple[Any, Array, int]] = []
    counted = targets.weight > 0
    are_single = targets.copies is None or (targets.copies[counted] == 1).all()
    for grouping, term in zip(groupings, terms, strict=True):
        codes, key = term.codes[counted], grouping.key
        n_levels = int(np.count_nonzero(np.bincount(codes)))
        if n_levels == 1:
            level = grouping.levels[codes[:1]].tolist()[0]
            raise ValueError(
                f"The grouping {key!r} has only one level, {level!r}, so nothing "
                "varies between levels. Drop it from random_effects and from X."
            )
        if n_levels == len(codes) and learns_noise:
            raise ValueError(
                f"The grouping {key!r} has one row per level, so its effects can't be "
                "told from the noise. Drop it, or give a known noise_variance."
            )
        if learns_noise and np.bincount(codes).max() <= len(grouping.effect_names):
            warn(
                f"No level of {key!r} has more rows than effects, so the noise can "
                "hardly be told from them, and their sds rest on the prior. Drop a "
                "slope, or give a known noise_variance."
            )
        if n_levels == len(codes) and is_binary and are_single:
            warn(
                f"The grouping {key!r} has one binary outcome per level, which says "
                "nothing of its sd. The coefficients' scale then rests on the prior."
            )
        for earlier, their_codes, their_count in seen:
            if their_count == n_levels and _determines(codes, their_codes):
                warn(
                    f"The groupings {earlier!r} and {key!r} split the rows alike, so "
                    "only the sum of their variances is known. Drop one."
                )
        seen.append((key, codes, n_levels))


def check_weights(weights: Array) -> None:
    """Warn of weights on an arbitrary scale, which the levels' variances depend on."""
    mean = weights[weights > 0].mean()
    are_counts = np.allclose(weights, weights.round(), rtol=1e-6, atol=0.0)
    if not are_counts and max(mean, 1.0 / mean) > _LARGEST_RESCALING:
        warn(
            f"The weights average {mean:.3g} and are not whole numbers. They count "
            "rows, so their scale changes the sds between levels and not only the "
            "intervals. If they are precisions or survey weights, divide them by "
            "their mean."
        )


def _determines(codes: Array, others: Array) -> bool:
    image = np.empty(codes.max() + 1, others.dtype)
    image[codes] = others
    return np.array_equal(image[codes], others)
