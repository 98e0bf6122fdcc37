"""Groupings that leave the variance components undetermined."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sk_tempered._terms.group import Grouping, Levels
from sk_tempered._typing import Array
from sk_tempered._utils.warnings import warn
from sk_tempered.glm._data.rows import Targets
from sk_tempered.glm._engines.sparse.design import is_nested
from sk_tempered.glm._likelihoods.base import Likelihood


def check_levels(
    groupings: Sequence[Grouping],
    levels: Sequence[Levels],
    targets: Targets,
    likelihood: Likelihood,
) -> None:
    """Refuse or warn of groupings whose variance the rows can't tell."""
    seen: list[tuple[Any, Array, int]] = []
    counted = targets.weight > 0
    are_single = (targets.copies[counted] == 1).all()
    learns_noise = likelihood.is_quadratic and np.less(*likelihood.bounds).any()
    for grouping, coded in zip(groupings, levels, strict=True):
        if grouping.is_implied:
            continue
        codes, key = coded.codes[counted], grouping.key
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
        if n_levels == len(codes) and likelihood.saturates and are_single:
            warn(
                f"The grouping {key!r} has one binary outcome per level, which says "
                "nothing of its sd. The coefficients' scale then rests on the prior."
            )
        for earlier, their_codes, their_count in seen:
            if their_count == n_levels and is_nested(codes, their_codes):
                warn(
                    f"The groupings {earlier!r} and {key!r} split the rows alike, so "
                    "only the sum of their variances is known. Drop one."
                )
        seen.append((key, codes, n_levels))
