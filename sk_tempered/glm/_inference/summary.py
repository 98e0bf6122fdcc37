"""From estimates to a table of effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import stdtr, stdtrit

from sk_tempered._typing import Array
from sk_tempered._utils.intervals import tail_levels
from sk_tempered.glm._estimates import Error, Estimates
from sk_tempered.glm._gaussian.covariance import DiagonalCovariance
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._likelihoods.base import Likelihood
from sk_tempered.glm._result import Fit
from sk_tempered.posterior import Summary

_NEGLIGIBLE = 1e-8  # an effect's squared part in a subspace, that may be rounding
_NORMAL_DOF = 1e12


class Effects(NamedTuple):
    """The rows of a table, as linear combinations of a posterior's parameters."""

    names: list[str]
    rows: Any  # sparse: weights on one output's intercept and coefficients
    across: Array  # (m, K): each is applied to every one of those rows
    weights: Array | None = None  # (rows, all the parameters), in place of both
    notes: tuple[str, ...] = ()

    @classmethod
    def of_classes(
        cls, names: list[str], rows: Any, classes: Array | None, reference: Any
    ) -> Self:
        """Return the effects that the likelihood identifies."""
        labels = [] if classes is None else classes.tolist()
        if reference is not None and reference not in labels:
            known = f"one of the classes {labels}" if labels else "None for a regressor"
            raise ValueError(f"reference must be {known}; got {reference!r}.")
        if len(labels) <= 2:
            is_flipped = reference is not None and reference == labels[1]
            return cls(names, rows, np.full((1, 1), -1.0 if is_flipped else 1.0))
        identity = np.eye(len(labels))
        if reference is None:
            across, against = identity - 1.0 / len(labels), "the mean over the classes"
        else:
            position = labels.index(reference)
            across = np.delete(identity - identity[position], position, axis=0)
            against = f"class {labels.pop(position)}"
        names = [f"{label}: {name}" for label in labels for name in names]
        return cls(
            names, rows, across, None, (f"Effects are differences from {against}.",)
        )

    def moments(self, posterior: GaussianPosterior) -> tuple[Array, Array]:
        """Return their means and variances."""
        if self.weights is None:
            return posterior._combined(self.rows, self.across)
        posterior = posterior.contrast(self.weights)
        return posterior.mean, np.maximum(posterior.covariance().diagonal(), 0.0)

    def dof(self, error: Error) -> Array:
        """Mix the coefficients' degrees of freedom, by their parts in each variance."""
        if not np.ndim(error.dof):
            return np.full(len(self.names), error.dof)
        variances = np.atleast_2d(error.coefficients.std) ** 2 + 1e-300
        each = np.array([variances, variances / np.maximum(error.dof, 1e-3)])
        if self.weights is None:
            squares = self.rows**2
            total, spent = ((squares @ (self.across**2 @ a).T).T.ravel() for a in each)
        else:
            total, spent = each.reshape(2, -1) @ self.weights.T**2
        return total / np.maximum(spent, total / _NORMAL_DOF + 1e-300)

    def contrasted(self, contrasts: Mapping[str, Mapping[str, float]]) -> Self:
        """Return named combinations of these rows."""
        is_nested = isinstance(contrasts, Mapping) and all(
            isinstance(terms, Mapping) for terms in contrasts.values()
        )
        if not (is_nested and contrasts):
            raise ValueError(
                "contrasts must map each contrast's name to its weights, as in "
                f'{{"b - a": {{"b": 1, "a": -1}}}}; got {contrasts!r}.'
            )
        weights = np.zeros((len(contrasts), len(self.names)))
        for row, terms in zip(weights, contrasts.values(), strict=True):
            for name, weight in terms.items():
                if name not in self.names:
                    raise ValueError(
                        f"contrasts names {name!r}, which is not a row of summary(): "
                        f"{self.names[:30]}."
                    )
                row[self.names.index(name)] = weight
        weights = weights @ sparse.kron(self.across, self.rows, format="csr")
        return self._replace(names=[str(name) for name in contrasts], weights=weights)


@dataclass(frozen=True)
class Tabulation:
    """A fit's estimates, with the options of a summary."""

    estimates: Estimates
    level: float
    robust: bool | str
    fit: Fit
    widening: float = 1.0  # a factor on the model's own variances
    is_shrunk: bool = False  # at the user's wish

    def of(
        self,
        effects: Effects,
        exponentiate: bool = False,
        estimate: Array | None = None,
        added_variance: Callable[[Error], Any] = lambda _: 0.0,
    ) -> Summary:
        """Tabulate some effects, or an ``estimate`` of which they are the gradient."""
        estimates, errors = self.estimates, self.estimates.errors(self.robust)
        mean, own = effects.moments(estimates.model.coefficients)
        mean = mean if estimate is None else estimate
        variances = [
            effects.moments(e.coefficients)[1] + added_variance(e) for e in errors
        ]
        std, dof = self._widest(variances, list(map(effects.dof, errors)))
        unknown = self._has_part(effects, estimates.undetermined, self._spherical(1.0))
        lone = np.zeros(len(mean), bool)
        if self.robust:
            lone = self._has_part(
                effects, estimates.unreplicated, estimates.model.coefficients
            )
        std = np.where(lone, np.maximum(std, np.abs(mean)), std)
        mean, std = np.where(unknown, np.nan, [mean, std])
        columns = self._columns(mean, std, dof, exponentiate)
        columns["prior_share"] = np.where(unknown, 1.0, self._prior_share(effects, own))
        names = np.array(effects.names, object)
        notes = [*self.notes(names[unknown], names[lone & ~unknown]), *effects.notes]
        if exponentiate:
            notes.append(
                "Effects are ratios: exp(estimate), with its std to first order."
            )
        kinds = np.full(len(names), "effect", object)
        if effects.weights is None and self.fit.posterior.has_intercept:
            kinds[:: effects.rows.shape[0]] = "intercept"
        return Summary(
            effects.names,
            columns,
            self.level,
            tuple(notes),
            exponentiate,
            dof,
            kinds.tolist(),
        )

    def with_parameters(self, summary: Summary, likelihood: Likelihood) -> Summary:
        """Add a row for each of the likelihood's hyperparameters, such as a shape."""
        logs, errors = self.estimates.parameters, self.estimates.errors(self.robust)
        if not len(logs) or not likelihood.parameter_names:
            return summary
        variances = [
            np.diag(e.parameters[:, -len(logs) :])
            for e in errors
            if e.parameters is not None
        ]
        dofs = [np.broadcast_to(error.parameter_dof, len(logs)) for error in errors]
        std, dof = self._widest(variances, dofs)
        columns = self._columns(logs, std, dof, exponentiate=True)
        columns |= {
            "sign_probability": np.ones(len(logs)),
            "prior_share": np.zeros(len(logs)),
        }
        names = list(likelihood.parameter_names)
        return summary.extended(names, columns, ["scale"] * len(names), dof=dof)

    def _widest(self, variances: list[Array], dofs: list[Array]) -> tuple[Array, Array]:
        """Return the sd and degrees of freedom of each row's widest interval."""
        if self.robust is not True:
            variances = [self.widening * variances[0], *variances[1:]]
        std, dof = np.sqrt(np.maximum(variances, 0.0)), np.clip(dofs, 1e-3, _NORMAL_DOF)
        widest = np.argmax(std * stdtrit(dof, tail_levels(self.level)[1]), axis=0)
        std, dof = (a[widest, np.arange(len(widest))] for a in (std, dof))
        return std, np.where(dof < _NORMAL_DOF, dof, np.inf)

    def _columns(
        self, mean: Array, std: Array, dof: Array, exponentiate: bool
    ) -> dict[str, Array]:
        dof = np.minimum(dof, _NORMAL_DOF)
        lower, upper = mean + std * stdtrit(dof, tail_levels(self.level)[:, None])
        columns = {"mean": mean, "std": std, "lower": lower, "upper": upper}
        if exponentiate:
            with np.errstate(over="ignore", invalid="ignore"):
                columns = {name: np.exp(column) for name, column in columns.items()}
                columns["std"] = std * columns["mean"]
        return columns | {"sign_probability": stdtr(dof, np.abs(mean) / (std + 1e-150))}

    def _spherical(self, variance: Array | float) -> GaussianPosterior:
        """Return independent normals on Z's coefficients."""
        shape = self.fit.posterior._location.shape
        covariance = DiagonalCovariance(np.broadcast_to(variance, shape))
        return GaussianPosterior(np.zeros(shape), covariance, self.fit.coordinates)

    def _has_part(
        self, effects: Effects, part: GaussianPosterior | None, whole: GaussianPosterior
    ) -> Array:
        if part is None:
            return np.zeros(len(effects.names), bool)
        return effects.moments(part)[1] > _NEGLIGIBLE * effects.moments(whole)[1]

    def _prior_share(self, effects: Effects, variance: Array) -> Array:
        """Return the variance over the prior's, which is 0 under a flat one."""
        std = self.estimates.prior_std
        std = self.fit.prior.std() if std is None else std
        if np.isinf(std).all():
            return np.zeros(len(variance))
        prior = effects.moments(self._spherical(np.minimum(std, 1e100) ** 2))[1]
        return np.where(
            prior > 1e150, 0.0, np.minimum(variance / (prior + 1e-300), 1.0)
        )

    def notes(self, undetermined: Array, unreplicated: Array) -> list[str]:
        """Say what the table shows, and name the rows that it can't."""
        estimates, notes = self.estimates, [self._source()]
        if estimates.n_rows[1]:
            used, left_out = estimates.n_rows
            notes.append(
                f"It uses {used:,} complete rows, and leaves out {left_out:,} with "
                "missing cells. To use those, pool over VBMatrixImputer's draws."
            )
        if len(undetermined):
            notes.append(
                f"The rows can't determine {_listed(undetermined)}: columns repeat "
                "each other, or are too many. Drop some, or see summary(shrunk=True)."
            )
        if len(unreplicated):
            notes.append(
                f"One cluster alone determines {_listed(unreplicated)}. No such error "
                "can be measured, so it is given as the effect's own size."
            )
        if not estimates.converged:
            notes.append("These estimates did not converge, and may be far off.")
        return notes

    def _source(self) -> str:
        """Say in one line which prior and which errors the table shows."""
        estimates, fit = self.estimates, self.fit
        is_posterior = estimates.source in ("stated", "learned")
        if not is_posterior:
            prior = "Unshrunk estimates under Jeffreys's prior"
            if (
                estimates.prior_std is not None
                and np.isfinite(estimates.prior_std).any()
            ):
                prior += ", but for curves and stated priors"
            if estimates.source == "summed":
                prior += ", from the rows' sums"
        elif estimates.source == "stated":
            prior = "The posterior under the stated prior"
        else:
            prior = "The posterior that predicts, shrunk by the learned prior"
            prior += " (this fit has no unshrunk table)" * (not self.is_shrunk)
        errors = estimates.errors(self.robust)
        sandwich = (
            f"sandwich errors for {fit.n_clusters} clusters"
            if fit.n_clusters
            else "sandwich errors"
        )
        if self.robust is True:
            return f"{prior}, with {sandwich}."
        if len(errors) > 1:
            return f"{prior}, with the larger of the model's and {sandwich}."
        if is_posterior and not FAMILIES[fit.family].is_dense:
            return f"{prior}, whose {fit.family} family understates errors."
        return f"{prior}, with the model's own errors."


def _listed(names: Array) -> str:
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return ", ".join(names[:5]) + more
