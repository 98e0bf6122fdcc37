"""One test for each term, of the hypothesis that all of it is zero.

With its own prior divided out, a term has a score u and an information I, given all
else. The statistic is ``u' A u``: Wald's for ``A = inv(I)``, and for a curve or surface
one that favours smooth departures. Each of the table's errors gives u a covariance M,
and so the statistic a sum of chi-squares with the eigenvalues of ``A M`` for weights.
That is taken for the F with the same two moments, as Rao and Scott do.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import helmert, null_space
from scipy.optimize import brentq
from scipy.special import expit, fdtrc

from sk_tempered._terms.model import Terms
from sk_tempered._terms.pair import Surface
from sk_tempered._typing import Array
from sk_tempered._utils.validation import check_memory
from sk_tempered.glm._estimates import Error
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.summary import Effects, Tabulation
from sk_tempered.posterior import Summary

#: Penalised coefficients are tested under the penalty that leaves them so many degrees
#: of freedom. The learned one has seen y, and would make p-values too small.
_TESTED_DOF = 3.0
_NEGLIGIBLE = 1e-9
_NORMAL_DOF = 1e9


class _Result(NamedTuple):
    p_value: float = np.nan
    statistic: float = np.nan
    dof: float = 0.0
    residual_dof: float = np.nan
    edf: float = 0.0
    is_unreplicated: bool = False


@dataclass(frozen=True)
class JointTests:
    """Tests each term under each of a table's errors, and keeps the weakest result."""

    table: Tabulation
    terms: Terms

    def summary(self, with_holes: bool) -> Summary:
        """Tabulate them. Indicators of missing cells count only ``with_holes``."""
        size, layout = len(self._mean), self.terms.layout
        check_memory(
            f"Joint tests of {size:,} parameters", 64.0 * size**2, "Drop joint."
        )
        labels, results = [], []
        for term, span in self.terms.parts():
            own = np.arange(span.start, span.stop)
            own = own[with_holes | ~layout.marks_holes[span]]
            if len(own) > layout.is_reference[span].any():
                labels.append(term.label(self.terms.header.names))
                results.append(self._test(*self._hypothesis(own)))
        p_value, statistic, dof, residual_dof, edf, lone = np.reshape(
            results, (-1, 6)
        ).T
        names = np.array(labels, object)
        notes = self.table.notes(names[dof == 0], names[lone > 0])
        if any(
            isinstance(term, Surface) and term.was_found for term in self.terms.fixed
        ):
            notes.append(
                "These rows chose the pairs, whose p-values are thus too small."
            )
        return Summary(
            labels,
            {"edf": edf, "dof": dof, "statistic": statistic, "p_value": p_value},
            self.table.level,
            tuple(notes),
            dof=residual_dof,
        )

    def _hypothesis(self, own: Array) -> tuple[Array, Array]:
        """Return a term's parameters, and rows of weights for what y tells of them."""
        posterior = self.table.fit.posterior
        n_outputs, width = posterior._location.shape
        has_reference = self.terms.layout.is_reference[own].any()
        weights = np.kron(
            helmert(n_outputs) if n_outputs > 1 else np.ones((1, 1)),
            helmert(len(own)) if has_reference else np.eye(len(own)),
        )
        at = np.add.outer(width * np.arange(n_outputs), own + posterior.has_intercept)
        at = at.ravel()
        if self._undetermined is not None:
            scaled = weights * self._units[at]
            null = scaled @ self._undetermined[np.ix_(at, at)] @ scaled.T
            if null.any():
                values, vectors = np.linalg.eigh(null)
                kept = null_space(vectors[:, values > _NEGLIGIBLE].T).T
                weights = kept @ scaled if len(kept) < len(weights) else weights
        return at, weights

    def _test(self, at: Array, weights: Array) -> _Result:
        if not len(weights):
            return _Result()

        def restricted(covariance: Array) -> Array:
            return weights @ covariance[np.ix_(at, at)] @ weights.T

        table, is_penalised = self.table, self._is_penalised[at]
        mean, own = weights @ self._mean[at], restricted(self._own)
        inverse, back = np.linalg.inv(own), np.linalg.pinv(weights)
        prior = back.T * (self._precision[at] * is_penalised.any()) @ back
        penalty = back.T * is_penalised @ back
        score, information = inverse @ mean, inverse - prior
        form = _form(information, penalty) if is_penalised.any() else own
        is_lone = self._unreplicated is not None and bool(
            np.vdot(restricted(self._unreplicated), inverse) > _NEGLIGIBLE
        )
        placed = sparse.eye_array(len(self._mean), format="csr")[at]
        effects = Effects([""] * len(mean), None, np.empty(0), weights @ placed)
        results = []
        for error, covariance in self._errors:
            covariance = restricted(covariance) + is_lone * np.outer(mean, mean)
            spread = form @ (inverse @ covariance @ inverse - prior)
            is_own = error is table.estimates.model
            total = max(spread.trace() * (table.widening if is_own else 1.0), 1e-300)
            dof = max(spread.trace() ** 2 / (np.vdot(spread, spread.T) + 1e-300), 1.0)
            rest = effects.dof(error).mean() * (1.0 if is_own else dof)
            statistic = score @ form @ score / total
            p_value = fdtrc(dof, np.clip(rest, 1e-3, _NORMAL_DOF), statistic)
            results.append((p_value, statistic, dof, rest))
        edf = self._edf[at].sum() if is_penalised.any() else len(weights)
        weakest = max(results, key=lambda result: (result[0], -result[1]))
        return _Result(*weakest, edf, is_lone)

    def _by_parameter(self, values: Array) -> Array:
        """Repeat the coefficients' values for each output, with 0 for intercepts."""
        posterior = self.table.fit.posterior
        padded = np.pad(values[: self.terms.width], (int(posterior.has_intercept), 0))
        return np.tile(padded, len(posterior._location))

    @cached_property
    def _mean(self) -> Array:
        return self.table.estimates.model.coefficients.mean.ravel()

    @cached_property
    def _own(self) -> Array:
        return self.table.estimates.model.coefficients.covariance()

    @cached_property
    def _errors(self) -> list[tuple[Error, Array]]:
        errors = self.table.estimates.errors(self.table.robust)
        return [(error, error.coefficients.covariance()) for error in errors]

    @cached_property
    def _undetermined(self) -> Array | None:
        return _covariance(self.table.estimates.undetermined)

    @cached_property
    def _unreplicated(self) -> Array | None:
        return _covariance(
            self.table.estimates.unreplicated if self.table.robust else None
        )

    @cached_property
    def _units(self) -> Array:
        return self._by_parameter(self.table.fit.coordinates.unit)

    @cached_property
    def _is_penalised(self) -> Array:
        return self._by_parameter(self.terms.layout.is_penalised)

    @cached_property
    def _precision(self) -> Array:
        """That of the prior which the table's estimate has."""
        std = self.table.estimates.prior_std
        std = self.table.fit.prior.std() if std is None else std
        return self._by_parameter(std**-2.0) * self._units**2

    @cached_property
    def _edf(self) -> Array:
        """Each parameter's degrees of freedom in the posterior that predicts."""
        fit = self.table.fit
        precision = self._by_parameter(fit.prior.precision()) * self._units**2
        return np.maximum(1.0 - precision * fit.posterior.std.ravel() ** 2, 0.0)


def _covariance(part: GaussianPosterior | None) -> Array | None:
    return None if part is None else part.covariance()


def _form(information: Array, penalty: Array) -> Array:
    """Invert the information, with the multiple of the penalty that a test assumes."""
    size = np.vdot(np.abs(information), np.abs(penalty)) + 1e-300
    base = information + size * penalty
    # Both are diagonal in one basis, where this is the penalty's share of their sum.
    shares = np.linalg.eigvals(np.linalg.solve(base, size * penalty)).real
    shares = np.sort(shares)[-np.linalg.matrix_rank(penalty) :].clip(1e-12, 1 - 1e-12)
    odds = np.log(1.0 / shares - 1.0)
    wanted = min(_TESTED_DOF, 0.75 * len(odds))
    factor = brentq(lambda t: expit(odds - t).sum() - wanted, -40.0, 40.0)
    return np.linalg.inv(information + np.exp(max(factor, -15.0)) * size * penalty)
