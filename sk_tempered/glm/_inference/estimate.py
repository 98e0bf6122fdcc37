"""From a fit and its rows to the estimates of its table.

The prior that predicts is set aside. Stated priors stay, and the rest give way to
Jeffreys's, on the complete rows and with each category's first level at zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from sk_tempered._storage import Deferred
from sk_tempered._terms.base import Layout
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.glm._data.blocks import Block
from sk_tempered.glm._data.rows import LocalRows, Rows, Targets
from sk_tempered.glm._estimates import Error, Estimates
from sk_tempered.glm._gaussian.covariance import DenseCovariance
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.firth import Firth, Penalty, Solution
from sk_tempered.glm._inference.sandwich import cluster_sandwich
from sk_tempered.glm._inference.scores import Parametrisation, independent_columns
from sk_tempered.glm._inference.tall import solve_tall
from sk_tempered.glm._result import Fit

_MAX_SIZE = 2500  # parameters
#: Rows times the square of the parameters, beyond which dense passes would cost far
#: more than did a fit of sparse rows, or in a narrow family of over 256 parameters.
_MAX_SPARSE_WORK, _MAX_NARROW_WORK, _SMALL = 5e10, 2e9, 256
_COPIED_ENTRIES = _TALL_ENTRIES = 2**21
#: A factor on the prior sds of curves and surfaces. What a penalty takes from a
#: confounder's curve goes to the effects beside it, as a bias.
UNDERSMOOTHING = 2.0


@dataclass(frozen=True)
class Estimator:
    """Makes the estimates of one fit."""

    fit: Fit
    rows: Rows | None  # in the fit's coordinates; None if it has only their sums
    layout: Layout
    is_stated: Array  # for each coefficient, whether its prior is the user's
    alpha: float
    keeps_holes: bool = False  # whether incomplete rows and their indicators are in

    def now_or_later(self) -> Estimates | Deferred[Estimates | None] | None:
        """Put the work off while a copy of the rows is small: searches never ask."""
        rows = self.rows
        if rows is None or not self.is_affordable:
            return Deferred(replace(self, rows=None).estimates)
        if not isinstance(rows, LocalRows):
            return self.estimates()
        is_small = rows.X.size <= max(_COPIED_ENTRIES, 50 * self._size**2)
        if not (is_small or sparse.issparse(rows.X)):
            return self.estimates()
        targets = Targets(*(None if a is None else a.copy() for a in rows.targets))  # type: ignore[arg-type]
        own = replace(rows, X=rows.X.copy(), targets=targets, workers=Workers())
        return Deferred(replace(self, rows=own).estimates)

    @property
    def is_affordable(self) -> bool:
        """Whether the passes over the rows cost about what the fit did, or little."""
        assert self.rows is not None
        work = len(self.rows.targets.y) * self._size**2
        if not FAMILIES[self.fit.family].is_dense:
            is_cheap = self._size <= _SMALL or work <= _MAX_NARROW_WORK
        else:
            is_sparse = isinstance(self.rows, LocalRows) and sparse.issparse(
                self.rows.X
            )
            is_cheap = not is_sparse or work <= _MAX_SPARSE_WORK
        return is_cheap and self._size <= _MAX_SIZE

    def estimates(self) -> Estimates | None:
        """Return them, or None if the posterior that predicts is all there is."""
        try:
            with np.errstate(all="ignore"):
                if self.rows is not None:
                    return self._from_rows()
                return self._from_sums()
        except np.linalg.LinAlgError:
            return None

    def _from_rows(self) -> Estimates:
        """Solve, and measure all the errors."""
        assert self.rows is not None
        fit, model, targets = self.fit, self._model, self.rows.targets
        per_row = (model.n_contrasts + fit.likelihood.n_estimated) * self._size // 8 + 2
        rows = self.rows.with_coordinates(fit.coordinates, per_row)
        has_sums = self._curvature is not None and not len(model.holes)
        gram = self._summed_gram() if has_sums else rows.sum(partial(_gram, model))
        model, x, null = self._on_independent_columns(model, gram)
        if not len(model.basis):
            raise np.linalg.LinAlgError("The rows determine nothing.")
        has_free_scale = fit.likelihood.has_free_scale(targets.y)
        origin = self._origin[model.basis]
        firth = Firth(rows, model, self._penalty(model), has_free_scale, origin)
        if self._is_all_stated:
            solution = firth.measure(x)
        else:
            start = self._swapped(model, x) if has_sums else None
            quick = None
            if start and len(targets.y) * len(x) > _TALL_ENTRIES:
                quick = solve_tall(replace(firth, rows=self.rows), *start)
            solution = quick or firth.solve(*(start or firth.start(x)), bool(start))
            model = replace(model, adjustment_scale=solution.dispersion)
        return self._assembled(firth, model, solution, null)

    def _from_sums(self) -> Estimates | None:
        """Swap the prior under the rows' Gaussian sites, which needs no pass."""
        if self._curvature is None or self._is_all_stated:
            return None
        fit, sites = self.fit, self.fit.sites
        assert sites is not None
        model = replace(self, keeps_holes=True)._model
        model, x, null = self._on_independent_columns(model, self._summed_gram())
        x, information = self._swapped(model, x, however_far=True) or (x, np.empty(0))
        first, dispersion, dof = model.n_coefficients, 1.0, np.inf
        precision = information + np.diag(self._penalty(model).precision)
        bread = np.zeros(precision.shape)
        bread[:first, :first] = np.linalg.inv(precision[:first, :first])
        if fit.likelihood.is_quadratic and np.less(*fit.likelihood.bounds).any():
            mean = (model.expansion @ x).reshape(sites.mean.shape)
            sums = sites.expected(FAMILIES["full"], fit.likelihood, mean, 0.0)
            shrunk = bread.diagonal() @ self._penalty(model).precision
            dof = max(fit.columns.moments.weight - first + shrunk, 0.0)
            dispersion = (
                max(sums.score[0] + sums.weight, 1e-100) / self._fit_alpha / (dof or 1)
            )
        error = Error(self._gaussian(model, x, bread * dispersion / self.alpha), dof)
        return Estimates(
            "summed",
            error,
            undetermined=self._undetermined(null, dof),
            prior_std=self._prior_std,
            dispersion=dispersion,
        )

    @property
    def _size(self) -> int:
        return self.fit.posterior._location.size

    @property
    def _is_all_stated(self) -> bool:
        return bool(len(self.is_stated) and self.is_stated.all())

    @property
    def _fit_alpha(self) -> float:
        assert self.fit.sites is not None
        return self.fit.sites.sums.weight / self.fit.columns.moments.weight

    @cached_property
    def _prior_std(self) -> Array:
        intercept = [self._is_all_stated] * self.fit.coordinates.has_intercept
        is_stated = np.append(self.is_stated, intercept).astype(bool)
        factor = np.where(is_stated, 1.0, np.inf)
        factor[np.flatnonzero(self.layout.is_penalised)] = UNDERSMOOTHING
        return factor * self.fit.prior.std()

    @cached_property
    def _origin(self) -> Array:
        coordinates = self.fit.coordinates
        return coordinates.from_user(np.eye(1, coordinates.width)[0])

    @cached_property
    def _model(self) -> Parametrisation:
        fit, layout, is_free = self.fit, self.layout, ~self.is_stated
        is_hole = layout.marks_holes & (not (self.keeps_holes or self._is_all_stated))
        is_held = is_hole | (is_free & layout.references(fit.coordinates.has_intercept))
        basis = np.flatnonzero(np.append(~is_held, [1] * fit.coordinates.has_intercept))
        are_counts, unit = True, 1.0
        if self.rows is not None:
            targets = self.rows.targets
            are_counts = targets.are_counts
            if not (self._is_all_stated or fit.likelihood.has_known_noise):
                counted = targets.weight > 0
                n_rows = targets.copies[counted].sum() if are_counts else counted.sum()
                unit = targets.weight.sum() / n_rows
        holes = np.flatnonzero(is_hole)
        return Parametrisation(
            fit.likelihood, fit.coordinates.width, basis, holes, are_counts, unit
        )

    @cached_property
    def _curvature(self) -> Array | None:
        """The fit's own information, untempered, if it is whole."""
        fit = self.fit
        if fit.sites is None or fit.subspace is not None or fit.family != "full":
            return None
        return fit.sites.sums.curvature / self._fit_alpha

    def _summed_gram(self) -> Array:
        assert self._curvature is not None
        shape = self.fit.posterior._location.shape
        return np.einsum("kdke->de", self._curvature.reshape(shape * 2))

    def _on_independent_columns(
        self, model: Parametrisation, gram: Array
    ) -> tuple[Parametrisation, Array, Array]:
        """Drop aliased columns. Return the fit's x on the rest, and the null space."""
        is_free = np.isinf(self._prior_std[model.basis])
        free = model.basis[is_free]
        kept, null = independent_columns(gram[np.ix_(free, free)])
        whole = np.zeros((model.width, null.shape[1]))
        whole[free] = null
        location = self.fit.posterior._location
        start = location * np.isfinite(self._prior_std)
        rest = gram[free[kept]] @ (location - start).T
        start[:, free[kept]] = np.linalg.solve(
            gram[np.ix_(free[kept], free[kept])], rest
        ).T
        model = replace(model, basis=np.union1d(model.basis[~is_free], free[kept]))
        x = (model.contrasts.T @ start[:, model.basis]).ravel()
        estimated = self.fit.likelihood.parameters[: self.fit.likelihood.n_estimated]
        return model, np.append(x, estimated), whole

    def _penalty(self, model: Parametrisation) -> Penalty:
        def of_x(values: Array) -> Array:
            repeated = np.tile(values[model.basis], model.n_contrasts)
            return np.pad(repeated, (0, model.likelihood.n_estimated))

        return Penalty(
            of_x(self.fit.prior.mean), of_x(self._prior_std**-2.0 / self.alpha)
        )

    def _swapped(
        self, model: Parametrisation, x: Array, however_far: bool = False
    ) -> tuple[Array, Array] | None:
        """Return the sites' optimum and information, if the rows are many enough."""
        sites, first, expansion = self.fit.sites, model.n_coefficients, model.expansion
        assert sites is not None
        assert self._curvature is not None
        is_tall = self.rows is not None and len(self.rows.targets.y) > 100 * self._size
        if not (however_far or (is_tall and first == len(x))):
            return None
        information = expansion.T @ self._curvature @ expansion / model.unit_weight
        away = self._curvature @ (expansion @ x - sites.mean.ravel())
        slope = (sites.sums.gradient.ravel() / self._fit_alpha - away) @ expansion
        mean, precision = self._penalty(model)
        slope = (slope / model.unit_weight - precision * (x - mean))[:first]
        step = np.linalg.solve(
            (information + np.diag(precision))[:first, :first], slope
        )
        is_near = (
            however_far or model.likelihood.is_quadratic or np.abs(step).max() < 0.5
        )
        return (x + np.pad(step, (0, len(x) - first)), information) if is_near else None

    def _assembled(
        self, firth: Firth, model: Parametrisation, solution: Solution, null: Array
    ) -> Estimates:
        x, bread, dispersion, dof, n_rows, of_rows, adjustment, converged = solution
        error, scale = partial(self._error, model, x), dispersion / self.alpha
        # A stated prior is as uncertain under any variance of the rows.
        of_prior = bread * (dispersion * scale * firth.penalty.precision) @ bread
        own, targets, unreplicated = error(bread * scale, dof), firth.rows.targets, None
        row_dof = np.minimum(of_rows.dof, max(dof, 1.0))
        # A long tail costs a sandwich degrees of freedom. Of counts, only the share of
        # the variance beyond the model's can have one.
        excess = of_rows.excess(dispersion) * model.likelihood.has_log_link
        if model.likelihood.may_understate_tail:
            own, excess = self._long_tailed(model, solution), 1.0
        fewer = row_dof * of_rows.efficiency**excess
        row_dof = np.maximum(fewer, row_dof.clip(max=4.0))
        if self._is_all_stated:
            own = own._replace(coefficients=self.fit.posterior)
        if targets.cluster is None:
            covariance = bread @ of_rows.meat @ bread + of_prior
            sandwiches = [error(covariance, row_dof)]
        else:
            ways = [
                cluster_sandwich(firth.rows, model, x, bread, firth.origin, way)
                for way in range(targets.cluster.shape[1])
            ]
            sandwiches = [error(way.covariance + of_prior, way.dof) for way in ways[:2]]
            if len(ways) > 1:
                one, other, both = ways
                covariance = one.covariance + other.covariance - both.covariance
                sandwiches.append(
                    error(covariance + of_prior, np.minimum(one.dof, other.dof))
                )
            lone = np.vstack([way.unreplicated for way in ways[:2]])
            if len(lone):
                unreplicated = self._gaussian(model, x, lone.T @ lone)
        unseen = None
        if np.ndim(of_rows.unseen):
            unseen = error(bread @ of_rows.unseen @ bread * dispersion, dof)
        counted = targets.weight > 0
        total = targets.copies[counted].sum() if model.are_counts else counted.sum()
        moved = bread @ adjustment * model.adjustment_scale
        return Estimates(
            "stated" if self._is_all_stated else "jeffreys",
            own,
            sandwiches,
            unseen,
            x[model.n_coefficients :],
            self._undetermined(null, dof),
            unreplicated,
            self._prior_std,
            (round(n_rows), round(total - n_rows)),
            converged,
            dispersion,
            model.unit_weight,
            correction=np.append(
                model.expansion @ moved, moved[model.n_coefficients :]
            ),
        )

    def _long_tailed(self, model: Parametrisation, solution: Solution) -> Error:
        """Return the model's error, at Pearson's dispersion if that is the larger.

        Most samples from a long tail show too little of it, so sandwiches fall short.
        """
        of_rows, first = solution.sandwich, model.n_coefficients
        dof = max(solution.n_rows - first, 1.0)
        covariance = solution.bread / self.alpha
        covariance[:first, :first] *= max(of_rows.moments[1] / dof, 1.0)
        return self._error(model, solution.x, covariance, dof * of_rows.efficiency)

    def _error(
        self, model: Parametrisation, x: Array, covariance: Array, dof: Array | float
    ) -> Error:
        """Move a covariance of x, and its degrees of freedom, to all of Z's columns."""
        first, n_columns = model.n_coefficients, len(self.layout.source)
        each = np.broadcast_to(dof, 1 + len(model.basis) + len(x) - first)
        by_column = np.full(model.width, each[0])
        by_column[model.basis] = each[1 : 1 + len(model.basis)]
        intercept = [each[0]] * self.fit.coordinates.has_intercept
        of_parameters = covariance[first:]
        return Error(
            self._gaussian(model, x, covariance),
            np.append(intercept, by_column[:n_columns]),
            np.hstack([of_parameters @ model.expansion.T, of_parameters[:, first:]]),
            each[1 + len(model.basis) :].copy(),
        )

    def _gaussian(
        self, model: Parametrisation, x: Array, covariance: Array
    ) -> GaussianPosterior:
        shape, expansion = self.fit.posterior._location.shape, model.expansion
        location = (expansion @ x).reshape(shape)
        if self._is_all_stated:
            location = self.fit.posterior._location
        matrix = (expansion @ covariance @ expansion.T).reshape(shape * 2)
        return GaussianPosterior(
            location, DenseCovariance(matrix), self.fit.coordinates
        )

    def _undetermined(self, null: Array, dof: float) -> GaussianPosterior | None:
        """Without a residual to measure the noise by, no effect is determined."""
        if dof and not null.size:
            return None
        projector = null @ null.T if dof else np.eye(len(null))
        shape = self.fit.posterior._location.shape
        matrix = np.kron(np.eye(shape[0]), projector).reshape(shape * 2)
        return GaussianPosterior(
            np.zeros(shape), DenseCovariance(matrix), self.fit.coordinates
        )


def _gram(model: Parametrisation, block: Block, targets: Targets) -> Array:
    copies, own = model.weights(block, targets)
    return block.gram(copies * own)
