"""The order of the regressions, and in a wide table the partners of each column."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers, spans
from sk_tempered.imputation._links import Curve, Link, Steps, shape_gain
from sk_tempered.imputation._normal import Normal, run_em

_ROWS, _STEPS, _TOL = 2000, 12, 0.05  # of the EM behind the order
_EVIDENCE = 2.0  # nats beyond Akaike's penalty, to leave the usual order
_MOST_PARTNERS = 15
_NEWTON_STEPS, _RIDGE = 6, 0.1


def usual_order(links: list[Link], holes: Array) -> list[int]:
    """Put complete columns first, then labels, steps, curves and lines."""
    counts = holes.sum(axis=0)
    return np.lexsort((counts, [-link.shape for link in links], counts > 0)).tolist()


def choose_order(
    links: list[Link], lines: list[Link | None], table: Array, holes: Array
) -> tuple[list[int], list[Link]]:
    """Order the columns by their joint likelihood, and settle each one's link.

    If every relation were linear in the bent values, any order would do. So the last
    column is the one that gains most from the others' plain values, or from being left
    unbent, as a curve or as its ``line``. Then comes the last but one, while any gains.
    """
    order, links, last = usual_order(links, holes), list(links), list[int]()
    if not any(map(_has_two_terms, links)):
        return order, links
    gains = _Gains(links, lines, table, holes)
    while order:
        j, is_bent = gains.best(order)
        if j is None:
            break
        if isinstance(link := links[j], Curve):
            links[j] = replace(link, is_bent=is_bent, heeds_values=True)
        elif not is_bent:
            links[j] = lines[j] or link
        order.remove(j)
        last.insert(0, j)
    return order + last, links


class _Gains:
    """What each column's likelihood gains by coming last, less Akaike's penalty."""

    def __init__(
        self, links: list[Link], lines: list[Link | None], table: Array, holes: Array
    ) -> None:
        step = -(-len(table) // _ROWS)
        blocks = [link.terms(table[::step, j]) for j, link in enumerate(links)]
        self.owner = np.repeat(np.arange(len(links)), list(map(len, blocks)))
        self.is_pair = np.array(list(map(_has_two_terms, links)))
        self.is_plain = self.is_pair[self.owner] & (np.diff(self.owner, prepend=-1) > 0)
        self.seen = ~holes[::step]
        rows = np.vstack(blocks).T
        self.covariance, self.terms = _moments(rows, ~self.seen[:, self.owner])
        self.is_discrete = np.array([line is None for line in lines])
        self.tested = np.full(len(links), np.inf)
        # What a column's log-density loses by the change of variable, if it is unbent.
        self.jacobian = np.full(len(links), np.inf)
        for k in np.flatnonzero(self.is_plain & ~self.is_discrete[self.owner]):
            j = self.owner[k]
            if isinstance(link := links[j], Curve):
                self.jacobian[j] = link.bend.log_slope(self.terms[:, k + 1])
            else:
                self.jacobian[j] = shape_gain(np.sort(self.terms[self.seen[:, j], k]))
        # The tests ask what a value adds to its bent self, which a hole does not tell.
        for k in np.flatnonzero(self.is_plain):
            seen, (value, bent) = self.seen[:, self.owner[k]], self.terms.T[k : k + 2]
            line = np.linalg.lstsq(np.vander(bent[seen], 2), value[seen], rcond=None)[0]
            self.terms[:, k] = seen * (value - np.polyval(line, bent))

    def best(self, columns: list[int]) -> tuple[int | None, bool]:
        """Return the best of some columns, if it gains, and whether it stays bent."""
        left, is_plain = np.isin(self.owner, columns), self.is_plain
        usual = self._log_std(left & ~is_plain, ~is_plain)
        bent = self._log_std(left, ~is_plain)
        unbent = self._log_std(left, is_plain) + self.jacobian
        n, n_responses = self.seen.sum(axis=0), np.bincount(self.owner, ~is_plain)
        extra = (np.sum(left & is_plain) - self.is_pair) * n_responses
        penalty = _EVIDENCE + extra * n / np.maximum(n - left.sum(), 1)
        # A discrete column's test is slow, so its last result stands until it leads.
        is_fresh = ~self.is_discrete
        gains = np.where(is_fresh, n * (usual - np.minimum(bent, unbent)), self.tested)
        while not is_fresh[j := columns[np.argmax((gains - penalty)[columns])]]:
            gains[j] = self.tested[j] = self._score_test(j, left)
            is_fresh[j] = True
        return j if gains[j] > penalty[j] else None, bent[j] <= unbent[j]

    def _log_std(self, given: Array, of: Array) -> Array:
        """Return that of each column's terms ``of``, given the other columns' terms."""
        owner, of = self.owner[given], of[given]
        precision = np.linalg.inv(self.covariance[given][:, given])
        own = np.linalg.inv(precision * (owner == owner[:, None]))
        root = np.linalg.cholesky(own[of][:, of])
        return np.bincount(owner[of], np.log(root.diagonal()), len(self.is_pair))

    def _score_test(self, j: int, left: Array) -> float:
        """Return what plain values add to logistic regressions of a discrete column.

        A linear one would mistake the sigmoid for their effect.
        """
        terms, others = self.terms[self.seen[:, j]], left & (self.owner != j)
        if len(terms) <= left.sum() or not (others & self.is_plain).any():
            return 0.0
        own = terms[:, (self.owner == j) & (self.is_plain == self.is_pair[j])]
        own = (own - own.min(axis=0)) / (np.ptp(own, axis=0) + 1e-12)
        X = np.column_stack([np.ones(len(terms)), terms[:, others]])
        null = np.append(True, ~self.is_plain[others])
        # Each of several labels is set against the commonest alone.
        rivals = own.sum(axis=1) - own.T > 0.5
        return sum(
            _logistic_gain(X[~out], y[~out], null)
            for y, out in zip(own.T, rivals, strict=True)
        )


def _logistic_gain(X: Array, y: Array, null: Array) -> float:
    """Return half the score statistic of the columns outside ``null``."""
    kept, ridge = X[:, null], _RIDGE * np.eye(X.shape[1])
    slopes, chances = np.zeros(null.sum()), np.full(len(y), 0.5)
    for _ in range(_NEWTON_STEPS):
        hessian = kept.T * (chances * (1 - chances)) @ kept + ridge[null][:, null]
        slopes += np.linalg.solve(hessian, (y - chances) @ kept - _RIDGE * slopes)
        chances = expit(kept @ slopes)
    weights, score = chances * (1 - chances), (y - chances) @ X * ~null
    dispersion = (np.sum((y - chances) ** 2) + 1) / (weights.sum() + 1)
    return score @ np.linalg.solve(X.T * weights @ X + ridge, score) / (2 * dispersion)


def _has_two_terms(link: Link) -> bool:
    return isinstance(link, Curve) or (isinstance(link, Steps) and not link.is_straight)


def _moments(terms: Array, hidden: Array) -> tuple[Array, Array]:
    """Return the covariance of terms, some of them hidden, and their expectations."""
    identity, workers = np.eye(terms.shape[1]), Workers()
    start = np.cov(terms.T, ddof=0) + 0.01 * identity
    normal = Normal(terms.mean(axis=0), start, identity, 0.1, np.empty(0))
    rows = np.where(hidden, np.nan, terms)
    normal, _ = run_em(normal, rows, 1.0, _STEPS, _TOL, workers)
    return normal.covariance, normal.mean + normal.conditional(rows, workers)[0]


def direct_partners(residuals: Array, owner: Array) -> dict[int, set[int]]:
    """Return the columns that each column is tied to, apart from through the factors.

    The ``residuals`` are what the factors leave of each feature, or 0 in a hole.
    Forward selection finds each feature's predictors. They and it are then all tied to
    each other, so that its regression holds wherever it comes in the order.
    """
    n, width = residuals.shape
    units = (residuals / (np.linalg.norm(residuals, axis=0) + 1e-150)).T
    threshold = -np.expm1(-2 * np.log(width + 1) / n)  # the largest r² of mere chance
    partners: dict[int, set[int]] = {}
    for span in spans(width, 2**22 // width):
        strongest = np.abs(units[span] @ units.T)
        strongest[owner[span, None] == owner] = 0
        for k in span.start + np.flatnonzero(strongest.max(axis=1) ** 2 > threshold):
            others = np.flatnonzero(owner != owner[k])
            chosen = _forward_selection(units[k], units[others], threshold)
            clique = {*owner[others[chosen]].tolist(), int(owner[k])}
            for j in clique:
                partners.setdefault(j, set()).update(clique)
    return partners


def _forward_selection(target: Array, candidates: Array, threshold: float) -> list[int]:
    """Add the best of some unit vectors while its partial r² is high."""
    chosen: list[int] = []
    basis, left = np.empty((0, len(target))), np.ones(len(candidates))
    while len(chosen) < _MOST_PARTNERS:
        gains = (candidates @ target) ** 2 / left.clip(1e-6)
        best = int(gains.argmax())
        if gains[best] <= threshold * (target @ target) + 1e-12:
            break
        axis = candidates[best] - basis @ candidates[best] @ basis
        axis /= np.linalg.norm(axis)
        target = target - (axis @ target) * axis
        basis, left = np.vstack([basis, axis]), left - (candidates @ axis) ** 2
        chosen.append(best)
    return chosen
