"""Random intercepts in a chain. The groups are a table with a chain of its own.

That table's columns are the constants, then an intercept for each response of the rows.
No group has those, but its rows' residuals measure them.
"""

import numpy as np
from scipy.sparse import csr_array

from sk_tempered._typing import Array
from sk_tempered.imputation._chain import Chain
from sk_tempered.imputation._groups import Grouping, mismatch
from sk_tempered.imputation._ties import Ties

_CANDIDATES = 16  # groups that a row without an id may move to, at each step


class Level:
    """The ``groups`` of some ``rows``. Row i is in the group ``codes[i]``."""

    def __init__(
        self, rows: Chain, groups: Chain, grouping: Grouping, codes: Array, table: Array
    ) -> None:
        self.rows, self.groups, self.ties = rows, groups, Ties(groups)
        self.grouping, self.codes = grouping, codes
        self.n_constants = len(groups.nodes) - len(rows.responses)
        first = len(groups.responses) - len(rows.responses)
        self.intercepts = groups.responses[first:]
        is_missing = np.isnan(table[:, grouping.column])
        self.strays, self.values = np.flatnonzero(is_missing), grouping.values_in(table)
        self.known = table[np.ix_(self.strays, grouping.constants)]
        self.donors = np.repeat(np.arange(len(grouping.ids)), grouping.counts)

    def offsets(self) -> Array:
        """Return the intercept of each response and row."""
        return self.intercepts[:, self.codes]

    def start(self, offsets: Array | float) -> None:
        """Start at the slopes within groups, which a chain would be slow to find."""
        rows, terms, model = self.rows, self.rows.terms.copy(), self.rows.model
        rows.terms[1:] -= self._means(terms[1:])[:, self.codes]
        means = self._means(rows.responses - offsets)
        rows.draw_parameters(offsets + means[:, self.codes])
        rows.terms[:] = terms
        shape = len(model.variance), len(terms)
        slopes = csr_array((model.slopes, model.parents, model.starts), shape)
        residuals = rows.responses - offsets - slopes @ terms
        for k, means in enumerate(self._means(residuals), self.n_constants):
            self.groups.put(k, self.groups.nodes[k].holes, means[None])
        self.groups.draw_parameters()
        self.groups.draw_latents()

    def step(self) -> None:
        """Draw the groups' table, then the missing ids."""
        rows, groups, before = self.rows, self.groups, self.intercepts.copy()
        groups.draw_parameters()
        counts, measured = np.bincount(self.codes), before + self._means(rows.residuals)
        for k, variance in enumerate(rows.model.variance):
            groups.draw_given(self.n_constants + k, measured[k], counts / variance)
        groups.draw_holes(self.n_constants)
        self.ties.step()
        groups.draw_latents()
        rows.residuals += (before - self.intercepts)[:, self.codes]
        if len(self.strays):
            self._move_strays()

    def _move_strays(self) -> None:
        """Let each row choose among its group and those of some random fitted rows."""
        rows, strays, rng = self.rows, self.strays, self.rows.rng
        candidates = rng.choice(self.donors, (len(strays), _CANDIDATES))
        candidates[:, 0] = self.codes[strays]
        free = rows.residuals[:, strays] + self.intercepts[:, candidates[:, 0]]
        scores = rng.gumbel(size=candidates.shape)
        scores -= mismatch(self.known, self.values, candidates)
        for own, theirs, variance in zip(
            free, self.intercepts, rows.model.variance, strict=True
        ):
            scores -= (own[:, None] - theirs[candidates]) ** 2 / (2 * variance)
        self.codes[strays] = candidates[np.arange(len(strays)), scores.argmax(axis=1)]
        rows.residuals[:, strays] = free - self.intercepts[:, self.codes[strays]]

    def _means(self, rows: Array) -> Array:
        counts = np.bincount(self.codes)
        sums = [np.bincount(self.codes, row) for row in rows]
        return np.reshape(sums, (-1, len(counts))) / counts
