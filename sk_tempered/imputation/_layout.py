"""The joint law that draws come from: three tiers, each regressed on those before.

1. Discrete columns. A skewed one is *bent*: it has its logarithm as a second term.
2. Jointly normal ones. A *curved* column enters by z, its power or logarithm, and a
   *straight* one as it is.
3. Straight columns that also follow the curved ones' plain values v.

A discrete column that follows v is an *outcome*, and comes right after the z. So any
response may be linear in a skewed predictor or in its logarithm. A row is a vector of
*terms*: 1, the first tier's features, the z, the outcomes' features, the rest of the
second tier, the values v, the third tier.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from sk_tempered._kernels.augmentation import Terms
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.imputation._bends import Bend, choose_bends
from sk_tempered.imputation._model import Model
from sk_tempered.imputation._outcomes import choose_outcomes
from sk_tempered.imputation._tiers import CURVATURE, Curve, choose_tiers
from sk_tempered.imputation._variables import Continuous, Ordered, feature_spans


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each column's terms lie in a row."""

    discrete: dict[int, slice]  # by column, outcomes included
    outcomes: list[int]
    continuous: list[int]  # the columns that ``terms`` describes
    curves: dict[int, Curve]
    bends: dict[int, Bend]
    terms: Terms
    sources: Array  # for each term after the 1, its standardised feature
    ends: list[int]  # of the first two tiers, of v and of the third

    @classmethod
    def choose(
        cls, model: Model, table: Array, rows: Array, bounds: Array, workers: Workers
    ) -> Self:
        """Lay out a model, given its cleaned table and that table's features."""
        scaling, columns = model.scaling, model.columns
        place = np.cumsum(scaling.varying) - 1
        own = {
            j: place[span]
            for j, span in enumerate(feature_spans(columns))
            if columns[j].width and scaling.varying[span].all()
        }
        curves, outcomes, last = _roles(model, own, table, rows, workers)
        bends = choose_bends(model.columns, own, table)
        own |= {j: np.repeat(own[j], 2) for j in bends}
        continuous = [j for j in own if isinstance(columns[j], Continuous)]
        first = [j for j in own if j not in continuous and j not in outcomes]
        straight = [j for j in continuous if j not in curves and j not in last]
        parts = first, [*curves, *outcomes, *straight], [*curves], last
        sources: list[int] = []
        z: dict[int, int] = {}  # a column's first term, and its last
        v: dict[int, int] = {}
        ends = []
        for part in parts:
            for j in part:
                v[j] = 1 + len(sources)
                z.setdefault(j, v[j])
                sources.extend(own[j])
            ends.append(1 + len(sources))
        discrete = {j: slice(z[j], z[j] + len(own[j])) for j in first + outcomes}
        order = [*curves, *straight, *last]
        terms = Terms(
            *(np.array([at[j] for j in order], np.intp) for at in (z, v)),
            *_shapes(model, order, curves, bounds),
        )
        features = np.array(sources, np.intp)
        return cls(discrete, outcomes, order, curves, bends, terms, features, ends)

    def covariance(self, of_features: Array) -> Array:
        """Return a rough covariance of the terms, with zeros for the 1."""
        covariance = np.pad(of_features[np.ix_(self.sources, self.sources)], (1, 0))
        seconds = [self.discrete[j].stop - 1 for j in self.bends]
        seconds.extend(range(self.ends[1], self.ends[2]))
        covariance[seconds, seconds] += CURVATURE
        return covariance

    def terms_of(self, table: Array, rows: Array) -> Array:
        """Return the terms of a table whose features are ``rows``."""
        u = np.column_stack([np.ones(len(rows)), rows.take(self.sources, axis=1)])
        for j, z in zip(self.curves, self.terms.z, strict=False):
            u[:, z] = self.curves[j].forward(table[:, j])
        for j, bend in self.bends.items():
            u[:, self.discrete[j].stop - 1] = bend.forward(table[:, j])
        return u


def _roles(
    model: Model, own: dict[int, Array], table: Array, rows: Array, workers: Workers
) -> tuple[dict[int, Curve], list[int], list[int]]:
    """Return the curves, the outcomes and the third tier, given ``own`` features."""
    assert model.normal is not None
    scale = model.scaling.scale[model.scaling.varying]
    discrete = {j: c for j in own if isinstance(c := model.columns[j], Ordered)}
    curves = {
        j: Curve.of(column, scale[own[j][0]])
        for j in own
        if isinstance(column := model.columns[j], Continuous) and column.power < 1
    }
    if not curves:
        return {}, [], []
    skewed = np.array([own[j][0] for j in curves])
    powers = np.column_stack([c.forward(table[:, j]) for j, c in curves.items()])
    upstream = np.array([k for j in discrete for k in own[j]], np.intp)
    curved, followers = choose_tiers(
        model.normal, rows, powers, list(curves.values()), skewed, upstream, workers
    )
    return (
        dict(compress(curves.items(), curved)),
        choose_outcomes(discrete, table, powers[:, curved], rows[:, skewed[curved]]),
        [j for j in own if own[j][0] in followers],
    )


def _shapes(
    model: Model, order: list[int], curves: dict[int, Curve], bounds: Array
) -> Array:
    """Return the fields of :class:`Terms` from ``power`` on, for these columns."""
    spans, entries = feature_spans(model.columns), []
    for j in order:
        column, k = model.columns[j], spans[j].start
        assert isinstance(column, Continuous)
        offset, scale = model.scaling.offset[k], model.scaling.scale[k]
        limits = np.array(column.draw_bounds(*bounds[:, j]))
        if curve := curves.get(j):
            zero = (curve.shift + offset) / scale
            entries.append([*curve[2:], zero, *curve.forward(limits)])
        else:
            entries.append([1.0, 0.0, 1.0, 0.0, *(limits - offset) / scale])
    return np.reshape(entries, (-1, 6)).T.copy()
