"""Random intercepts in a chain. The groups are a table with a chain of its own.

That table's columns are the constants, then an intercept for each response of the rows.
No group has those, but its rows' residuals measure them.
"""

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans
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
        rows, terms = self.rows, self.rows.terms.copy()
        rows.terms[1:] -= self._means(terms[1:])[:, self.codes]
        means = self._means(rows.responses - offsets)
        rows.draw_parameters(offsets + means[:, self.codes])
        rows.terms[:] = terms
        residuals = rows.responses - offsets - rows.slopes() @ terms
        for k, means in enumerate(self._means(residuals), self.n_constants):
            self.groups.put(k, self.groups.nodes[k].holes, means[None])
        self.groups.draw_parameters()
        self.groups.draw_latents()

    def step(self) -> None:
        """Draw the groups' table, then the missing ids."""
        self.groups.draw_parameters()
        if len(self.intercepts):
            self._draw_intercepts()
        if self.n_constants:
            self.groups.draw_holes(self.n_constants)
            self.ties.step()
            self.groups.draw_latents()
        if len(self.strays):
            self._move_strays()

    def _draw_intercepts(self) -> None:
        """Draw all of a group's at once, given its constants and its rows' residuals.

        In units of the rows' noise, every group's precision has the same axes.
        """
        rows, groups, size = self.rows, self.groups, len(self.intercepts)
        unit = np.sqrt(rows.model.variance)[:, None]
        spread = np.sqrt(groups.model.variance[-size:, None])
        effects = np.eye(size) - groups.slopes()[-size:, -size:]  # on their residuals
        root, counts = effects / spread * unit.T, np.bincount(self.codes)
        prior, axes = np.linalg.eigh(root.T @ root)
        pull = counts * self._means(rows.residuals) / unit
        pull -= root.T @ (groups.residuals[-size:] / spread)
        precision = prior.clip(0)[:, None] + counts
        noise = rows.rng.standard_normal(pull.shape) * np.sqrt(precision)
        change = unit * (axes @ ((axes.T @ pull + noise) / precision))
        self.intercepts += change
        groups.terms[-size:] = self.intercepts
        groups.residuals[-size:] += effects @ change
        rows.residuals -= change[:, self.codes]

    def _move_strays(self) -> None:
        """Let each row choose among its group and those of some random fitted rows."""
        rows, strays, rng = self.rows, self.strays, self.rows.rng
        picks = rng.integers(len(self.donors), size=(len(strays), _CANDIDATES))
        candidates = self.donors[picks]
        candidates[:, 0] = self.codes[strays]
        free = rows.residuals[:, strays] + self.intercepts[:, candidates[:, 0]]
        scores = rng.gumbel(size=candidates.shape)
        scores -= mismatch(self.known, self.values, candidates)
        unit = np.sqrt(2 * rows.model.variance)
        own, theirs = free.T / unit, self.intercepts.T / unit
        for span in spans(len(strays), 1024):
            gaps = own[span, None] - theirs[candidates[span]]
            scores[span] -= np.einsum("ijk,ijk->ij", gaps, gaps)
        self.codes[strays] = candidates[np.arange(len(strays)), scores.argmax(axis=1)]
        rows.residuals[:, strays] = free - self.intercepts[:, self.codes[strays]]

    def _means(self, rows: Array) -> Array:
        counts = np.bincount(self.codes)
        cells = self.codes + len(counts) * np.arange(len(rows))[:, None]
        sums = np.bincount(cells.ravel(), rows.ravel())
        return sums.reshape(-1, len(counts)) / counts
