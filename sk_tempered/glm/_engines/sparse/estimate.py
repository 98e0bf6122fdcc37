"""The table of a model with random effects, from a fit that shrinks no fixed effect.

As without groupings, stated priors stay and the rest give way to Jeffreys's, on the
complete rows and with each category's first level at zero.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sk_tempered._storage import Deferred
from sk_tempered._terms.group import Levels
from sk_tempered._terms.model import Terms
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._engines.sparse.engine import SparseEngine
from sk_tempered.glm._estimates import Error, Estimates
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.estimate import UNDERSMOOTHING
from sk_tempered.glm._inference.scores import independent_columns
from sk_tempered.glm._priors.base import Prior
from sk_tempered.glm._priors.plan import WEAK_STD
from sk_tempered.glm._result import Fit, Result
from sk_tempered.glm._setup import Settings, Setup

_HELD = 1e-7  # the prior sd of a coefficient that stays at zero, over a weak one's


@dataclass(frozen=True)
class MixedEstimator:
    """Makes the estimates of one fit with groupings."""

    rows: LocalRows
    levels: Sequence[Levels]
    terms: Terms
    setup: Setup
    settings: Settings  # with the alpha that the fit ended at

    def result(self, engine: SparseEngine) -> Result:
        """Return a solved engine's result, with its estimates now or on first use."""
        is_stated, is_weak = self._is_stated, self.settings.prior.is_weak
        if len(is_stated) and is_stated.all():
            result = engine.result()
            return _with(result, _estimates(engine, result.fit))
        found = None
        if len(is_weak) and is_weak.all():
            is_free = np.ones(self.setup.coordinates.width, bool)
            found = self._unshrunk(copy(engine), is_free)
        if found and not self.terms.layout.marks_holes.any():
            return found
        result = found or engine.result()
        targets = Targets._make(a if a is None else a.copy() for a in self.rows.targets)
        rows = replace(
            self.rows, X=self.rows.X.copy(), targets=targets, workers=Workers()
        )
        refit = partial(replace(self, rows=rows)._refit, result.fit.prior)
        return _with(result, Deferred(refit))

    @property
    def _is_stated(self) -> Array:
        return ~np.isnan(self.settings.prior.std)

    def _refit(self, prior: Prior) -> Estimates | None:
        """Fit the complete rows afresh, given the prior that the first fit learned."""
        targets, holes = (
            self.rows.targets,
            np.flatnonzero(self.terms.layout.marks_holes),
        )
        is_complete = np.ravel((self.rows.X[:, holes] > 0).sum(axis=1) == 0)
        if not (weight := targets.weight * is_complete).any():
            return None
        start, is_free = self._starting_prior(prior)
        rows = replace(self.rows, targets=targets._replace(weight=weight))
        setup, settings = (
            self.setup._replace(prior=start),
            self.settings._replace(verbose=0),
        )
        engine = SparseEngine(rows, setup, settings, self.terms.groupings, self.levels)
        result = replace(self, rows=rows, setup=setup)._unshrunk(engine, is_free)
        if result is None:
            return None
        estimates, left_out = result.fit.table(), (targets.weight > 0) & ~is_complete
        n_rows = estimates.n_rows[0], round(float(targets.copies @ left_out))
        return replace(estimates, n_rows=n_rows)

    def _starting_prior(self, learned: Prior) -> tuple[Prior, Array]:
        """Return a prior with nothing to learn, and which of its sds to free."""
        layout, (likelihood, _, coordinates, columns, _) = self.terms.layout, self.setup
        is_kept = self._is_stated | layout.is_penalised
        is_held = layout.marks_holes | (
            layout.references(coordinates.has_intercept) & ~is_kept
        )
        sizes = np.where(columns.unit > 0, columns.unit / coordinates.unit, 1.0)
        std, of_intercept = np.split(learned.std(), [len(sizes)])
        std = np.where(is_kept, std, WEAK_STD * likelihood.predictor_unit / sizes)
        std *= np.select([is_held, layout.is_penalised], [_HELD, UNDERSMOOTHING], 1.0)
        is_free = np.append(~(is_kept | is_held), of_intercept > 0)
        return Prior(learned.mean, np.append(std, of_intercept)), is_free

    def _unshrunk(self, engine: SparseEngine, is_free: Array) -> Result | None:
        """Free the coefficients that the rows determine, if rows are left over."""
        targets, (_, prior, coordinates, columns, _) = self.rows.targets, self.setup
        n_rows, free = (
            float(targets.copies @ (targets.weight > 0)),
            np.flatnonzero(is_free),
        )
        gram = self.rows.with_coordinates(coordinates, 1).sum(_gram)
        kept, null = free, np.empty((len(free), 0))
        if len(free):
            kept, null = independent_columns(gram[np.ix_(free, free)])
        if len(kept) >= min(n_rows, columns.n_distinct):
            return None
        try:
            has_settled = engine.unshrink(np.isin(np.arange(len(gram)), free[kept]))
        except np.linalg.LinAlgError:
            return None
        result, projector = engine.result(), np.zeros(gram.shape)
        projector[np.ix_(free, free)] = null @ null.T
        is_shrunk = np.append(self._is_stated | self.terms.layout.is_penalised, False)
        estimates = replace(
            _estimates(engine, result.fit),
            source="jeffreys",
            undetermined=_gaussian(result.fit, projector) if null.size else None,
            prior_std=np.where(is_shrunk[: len(gram)], prior.fixed_std, np.inf),
            n_rows=(round(n_rows), 0),
            converged=has_settled and result.failure is None,
        )
        return _with(result._replace(fit=replace(result.fit, prior=prior)), estimates)


def _with(result: Result, estimates: Estimates | Deferred[Estimates | None]) -> Result:
    return result._replace(fit=replace(result.fit, estimates=estimates))


def _estimates(engine: SparseEngine, fit: Fit) -> Estimates:
    """Return the posterior as it is, with its sandwiches."""
    errors = [Error(_gaussian(fit, matrix), dof) for matrix, dof in engine.sandwiches()]
    return Estimates("stated", Error(fit.posterior), errors, mixed=fit.mixed)


def _gaussian(fit: Fit, covariance: Array) -> GaussianPosterior:
    dense = DenseCovariance(covariance[None, :, None])
    return GaussianPosterior(fit.posterior._location, dense, fit.coordinates)


def _gram(block: Block, targets: Targets) -> Array:
    return block.gram(targets.weight)
