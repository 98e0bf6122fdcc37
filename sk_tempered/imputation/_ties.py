"""Joint moves of two holes that one regression ties together.

Single cells creep where a row lacks both of two twins, or two parts of a known total.
So one takes a random step, the other offsets it, and a Metropolis test judges the pair.
"""

import numpy as np

from sk_tempered._kernels.sequential import CURVE
from sk_tempered._typing import Array
from sk_tempered.imputation._chain import Chain
from sk_tempered.imputation._links import Steps

_TIGHT = 1.5  # a slope on a standardised term, over its regression's deviation


class Ties:
    """The nodes of a chain that have both holes and cells."""

    def __init__(self, chain: Chain) -> None:
        self.chain, nodes, model = chain, chain.nodes, chain.model
        self.holes = np.zeros((len(nodes) + 1, chain.terms.shape[1]), bool)
        for marks, node in zip(self.holes, nodes, strict=False):
            marks[node.holes] = len(node.holes) < len(marks)
        self.is_holed = np.asarray(self.holes.any(axis=1))
        # The node behind each slope (-1 for an intercept), and behind each response.
        firsts = [site.term for site in chain.sites]
        self.parents = np.searchsorted(firsts, model.parents, "right") - 1
        sizes = [node.link.n_responses for node in nodes]
        self.children = np.repeat(np.arange(len(nodes)), sizes)

    def step(self) -> None:
        """Move each tightly held parent, with another member of its regression."""
        chain, rng = self.chain, self.chain.rng
        pulls = chain.model.slopes**2 / chain.model.variance[chain.regressions]
        tight = np.flatnonzero((pulls > _TIGHT**2) & self.is_holed[self.parents])
        moved = set()
        for place in rng.permutation(tight).tolist():
            if (k := self.parents[place]) in moved:
                continue
            moved.add(k)
            response = chain.regressions[place]
            fellows = tight[chain.regressions[tight] == response]
            other = fellows[rng.integers(len(fellows))]
            partner = self.parents[other]
            if is_child := partner == k or isinstance(chain.nodes[partner].link, Steps):
                partner = self.children[response]
            if len(rows := np.flatnonzero(self.holes[k] & self.holes[partner])):
                self._move(k, partner, rows, response, None if is_child else other)

    def _move(
        self, k: int, partner: int, rows: Array, response: int, place: int | None
    ) -> None:
        """Step node k. Its partner is the response, or has the slope at ``place``."""
        chain, rng, variance = self.chain, self.chain.rng, self.chain.model.variance
        own, theirs = (chain.span(j) for j in (k, partner))
        old, before = chain.responses[:, rows], chain.residuals[:, rows]
        new = old[own] + rng.normal(size=old[own].shape) * np.sqrt(variance[own, None])
        is_valid = self._put(k, rows, new)
        change, gain = chain.residuals[:, rows] - before, np.zeros(len(rows))
        if place is None:
            new = old[theirs] - change[theirs]
        else:
            term, site = chain.model.parents[place], chain.sites[partner]
            old_term = chain.terms[term, rows]
            ends = old_term, old_term + change[response] / chain.model.slopes[place]
            new = ends[1][None]
            if site.shape == CURVE:  # the response is a broken line in the term
                along, knots = site.table[:, term - site.term], site.knots[0]
                new = np.interp(new, along, knots, -np.inf, np.inf)
                slopes = np.diff(knots) / np.diff(along)
                gain = np.log(np.divide(*slopes[along[1:-1].searchsorted(ends[::-1])]))
        is_valid &= self._put(partner, rows, new)
        gain += (0.5 / variance) @ (before**2 - chain.residuals[:, rows] ** 2)
        undone = ~is_valid | (gain < -rng.standard_exponential(len(rows)))
        for j, span in (k, own), (partner, theirs):
            chain.put(j, rows[undone], old[span].compress(undone, axis=1))

    def _put(self, k: int, rows: Array, new: Array) -> Array:
        """Put the responses that are within the node's limits, and mark them."""
        lower, upper = self.chain.nodes[k].link.limits(self.chain.sites[k].knots)
        is_valid = (lower < new[0]) & (new[0] < upper)
        self.chain.put(k, rows[is_valid], new.compress(is_valid, axis=1))
        return is_valid
