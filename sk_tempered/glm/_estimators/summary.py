"""A fit's table of effects, and the warnings that its reader needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

from sk_tempered._typing import Array
from sk_tempered._utils.intervals import tail_levels
from sk_tempered.glm._fit import Fit
from sk_tempered.glm._gaussian.covariance import DiagonalCovariance
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.glm._inference.sandwich import MAX_DENSE_SIZE
from sk_tempered.posterior import Summary

_DOUBTFUL_RATIO = 1.5  # of a sandwich sd to the posterior's
_SCARCE_SHARE = 0.05  # a prior's share above which the rows say little of an effect
_NOTABLE_SHARE = 0.1
_ENOUGH_ROWS = 10  # for each parameter of a classifier
_NOTABLE_WEIGHT = 1.25  # the total weight over the rows' worth, or one over that


class Effects(NamedTuple):
    """The rows of a table, as linear combinations of a posterior's parameters."""

    names: list[str]
    rows: Any  # sparse: weights on one output's intercept and coefficients
    across: Array  # (m, K): each is applied to every one of those rows
    weights: Array | None = None  # (rows, all the parameters), in place of both

    def of(self, posterior: GaussianPosterior) -> tuple[Array, Array]:
        """Return their means and sds."""
        if self.weights is not None:
            posterior = posterior.contrast(self.weights)
            return posterior.mean, posterior.std
        mean, variance = posterior._combined(self.rows, self.across)
        return mean, np.sqrt(variance)

    def contrasted(self, contrasts: Mapping[str, Mapping[str, float]]) -> "Effects":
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


def class_effects(
    names: list[str], rows: Any, classes: Array | None, reference: Any
) -> tuple[Effects, list[str]]:
    """Return the effects that the likelihood identifies, and a note that says so."""
    labels = [] if classes is None else classes.tolist()
    if reference is not None and reference not in labels:
        known = f"one of the classes {labels}" if labels else "None for a regressor"
        raise ValueError(f"reference must be {known}; got {reference!r}.")
    if len(labels) <= 2:
        is_flipped = reference is not None and reference == labels[1]
        return Effects(names, rows, np.full((1, 1), -1.0 if is_flipped else 1.0)), []
    identity = np.eye(len(labels))
    if reference is None:
        across, against = identity - 1.0 / len(labels), "the mean over the classes"
    else:
        position = labels.index(reference)
        across = np.delete(identity - identity[position], position, axis=0)
        against = f"class {labels.pop(position)}"
    names = [f"{label}: {name}" for label in labels for name in names]
    return Effects(names, rows, across), [f"Effects are differences from {against}."]


@dataclass(frozen=True)
class Table:
    """The options of a summary."""

    level: float
    robust: bool
    exponentiate: bool

    def of(self, fit: Fit, effects: Effects, notes: list[str]) -> Summary:
        """Tabulate some effects."""
        mean, std = effects.of(fit.posterior)
        prior_share = np.minimum((std / effects.of(_prior_of(fit))[1]) ** 2, 1.0)
        law = stats.norm()
        if self.robust:
            # Rows that are separated, or all zero, have no scores to measure.
            least = std * (prior_share > _SCARCE_SHARE)
            std = np.maximum(effects.of(_robust_of(fit))[1], least)
            law = stats.t(fit.n_clusters - 1) if fit.n_clusters else law
        lower, upper = mean + std * law.ppf(tail_levels(self.level))[:, None]
        columns = {"mean": mean, "std": std, "lower": lower, "upper": upper}
        if self.exponentiate:
            with np.errstate(over="ignore"):
                columns = {name: np.exp(column) for name, column in columns.items()}
                columns["std"] = std * columns["mean"]
        columns["sign_probability"] = law.cdf(np.abs(mean) / std)
        columns["prior_share"] = prior_share
        notes = [*self._notes(fit, effects, std), *notes]
        if fit.prior.scales is None:
            notes += _notes_on_a_fixed_prior(fit, effects.names, prior_share)
        return Summary(
            effects.names, columns, self.level, tuple(notes), self.exponentiate
        )

    def _notes(self, fit: Fit, effects: Effects, std: Array) -> list[str]:
        notes, clusters = [], f"{fit.n_clusters} clusters"
        if self.exponentiate:
            notes.append(
                "Effects are ratios: mean is exp(effect), and std is to first order."
            )
        if self.robust:
            among = f"for {clusters}" if fit.n_clusters else "for independent rows"
            notes.append(f"Errors are sandwich estimates {among}.")
            return notes
        if not FAMILIES[fit.family].is_dense:
            notes.append(
                f'family="{fit.family}" understates the errors of correlated columns. '
                'For intervals use family="full".'
            )
        if fit.n_clusters:
            notes.append(
                f"Intervals for each effect among {clusters} need robust=True."
            )
        elif fit.robust is not None:
            ratios = effects.of(fit.robust)[1] / std
            if ratios.max() > _DOUBTFUL_RATIO:
                notes.append(
                    f"The sandwich error of {effects.names[ratios.argmax()]} is "
                    f"{ratios.max():.1f} times its std. Consider robust=True."
                )
        return notes


def _notes_on_a_fixed_prior(fit: Fit, names: list[str], shares: Array) -> list[str]:
    """Say if the prior does much, or too little for a classifier with few rows."""
    n_outputs, width = fit.posterior._location.shape
    rows_each = fit.columns.moments.weight / (max(n_outputs - 1, 1) * width)
    notes = []
    if shares.max() > _NOTABLE_SHARE:
        notes.append(
            f"The prior shapes {names[shares.argmax()]} and effects correlated with "
            "it. Look for a level with few rows or only one outcome, a full set of "
            "indicators, or products and powers of columns that are not centred."
        )
    is_weak = np.median(shares) < _NOTABLE_SHARE
    if fit.likelihood.saturates and is_weak and rows_each < _ENOUGH_ROWS:
        notes.append(
            f"With {rows_each:.2g} rows for each parameter, effects come out too far "
            'from zero. Keep "weak" for a few, as in prior_scale={"treated": "weak"}.'
        )
    return notes


def _prior_of(fit: Fit) -> GaussianPosterior:
    shape = fit.posterior._location.shape
    variances = DiagonalCovariance(np.broadcast_to(fit.prior.std() ** 2, shape))
    return GaussianPosterior(np.zeros(shape), variances, fit.coordinates)


def _robust_of(fit: Fit) -> GaussianPosterior:
    if fit.robust is None:
        raise ValueError(
            "This fit has no sandwich errors. They need a likelihood, one call of fit "
            'in release 0.3 or later, no partial_fit after it, and family="full" '
            f"beyond {MAX_DENSE_SIZE} parameters."
        )
    return fit.robust
