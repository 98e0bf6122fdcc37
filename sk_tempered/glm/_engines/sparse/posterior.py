"""The fitted posterior of fixed effects, random effects and variances together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from sk_tempered._storage import record
from sk_tempered._table.inputs import check_no_overflow
from sk_tempered._terms.group import Grouping, Levels
from sk_tempered._terms.model import Design
from sk_tempered._typing import Array
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.threads import spans
from sk_tempered.glm._data.coordinates import Coordinates, take_rows
from sk_tempered.glm._engines.sparse.components import Component, split
from sk_tempered.glm._engines.sparse.design import dense_rows
from sk_tempered.glm._engines.sparse.effects import RandomEffects
from sk_tempered.glm._engines.sparse.factor import Factor
from sk_tempered.glm._engines.sparse.ordering import fixed_width_rows
from sk_tempered.glm._engines.sparse.quadrature import LevelShapes
from sk_tempered.glm._engines.sparse.uncertainty import VariancePosterior

_BATCH_ENTRIES = 2**20


@record("glm.mixed.posterior")
@dataclass(frozen=True, eq=False)
class MixedPosterior:
    """``(b, u) = mean + loadings @ scores + (0, e)``.

    The scores are standard normal: the first draw b, and the rest the variances. The
    precision of e is the factor's. Integrated levels have skewed ``shapes``, with one
    tail longer than e's. That tail lies where the link is flat, so predictions keep e.
    """

    groupings: list[Grouping]
    components: list[Component]
    positions: list[Array]
    covariances: list[Array]  # between levels: their posterior means
    variances: VariancePosterior
    mean: Array
    loadings: Array
    factor: Factor
    own_covariances: list[Array]  # of e, for each level
    parameter_names: Sequence[str] = ()  # of the likelihood's that were learned
    shapes: LevelShapes | None = None
    weightless: Sequence[Array] = ()  # each grouping's levels whose rows had no weight

    @property
    def n_fixed(self) -> int:
        return len(self.mean) - len(self.factor.pattern.diagonal)

    @cached_property
    def central_covariances(self) -> list[Array]:
        """Those between levels, at the posterior medians of their parameters."""
        return self.at_scores(np.zeros(len(self.variances.table)))[0]

    def unseen(self, levels: Sequence[Levels]) -> list[Levels]:
        """Code the levels of which the fit learned nothing as new."""
        out = list(levels)
        for k, weightless in enumerate(self.weightless):
            codes = np.where(np.isin(out[k].codes, weightless), -1, out[k].codes)
            out[k] = out[k]._replace(codes=codes)
        return out

    def at_scores(self, scores: Array) -> tuple[list[Array], Array]:
        """Return those covariances and the likelihood's parameters, at one draw."""
        *own, of_likelihood = split(self.components, self.variances.at(scores[None])[0])
        return list(map(Component.covariance, self.components, own)), of_likelihood

    def predictors(
        self, design: Design, coordinates: Coordinates, per_row: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield batches of rows, with their predictors' means and covariances."""
        X = design.X
        size = _BATCH_ENTRIES // max(per_row, self.loadings.shape[1])
        for rows in spans(X.shape[0], size):
            batch = [levels.take(rows) for levels in design.levels]
            with np.errstate(over="ignore", invalid="ignore"):
                fixed = dense_rows(coordinates, take_rows(X, rows))
                mean, variance = self._moments(fixed, batch)
            check_no_overflow(variance)
            yield rows, mean[None], variance[None, None]

    def _moments(self, X: Array, terms: Sequence[Levels]) -> tuple[Array, Array]:
        positions, z = self._known(terms)
        Z, p = (
            fixed_width_rows(z, positions, len(self.mean) - self.n_fixed),
            self.n_fixed,
        )
        loadings = X @ self.loadings[:p] + Z @ self.loadings[p:]
        variance = np.einsum("ij,ij->i", loadings, loadings)
        variance += self.factor.quadratic_forms(positions, z)
        variance += new_level_variance(terms, self.covariances)
        return X @ self.mean[:p] + Z @ self.mean[p:], variance

    def sample(
        self,
        n: int,
        rng: np.random.Generator,
        coordinates: Coordinates,
        design: Design | None,
    ) -> Bunch:
        """Draw everything jointly, with any design's predictors, less its offset."""
        scores = rng.standard_normal((n, self.loadings.shape[1]))
        fixed, u = np.hsplit(self.mean + scores @ self.loadings.T, [self.n_fixed])
        noise = self.factor.colour(rng.standard_normal(u.T.shape)).T
        if self.shapes is not None:
            k = self.shapes.grouping
            at = self.positions[k]
            noise[:, at] = self.shapes.reshape(noise[:, at], self.own_covariances[k])
        u += noise
        variances = self.variances.at(scores[:, self.n_fixed :])
        predictor = None
        if design is not None:
            predictor = fixed @ dense_rows(coordinates, design.X).T
        effects, (*own, _) = {}, split(self.components, variances)
        for k, (grouping, at) in enumerate(
            zip(self.groupings, self.positions, strict=True)
        ):
            effects[grouping.key] = u[:, at] @ grouping.to_user_units().T
            if design is not None:
                root = self.components[k].root(own[k])
                predictor += _sampled_term(design.levels[k], u[:, at], root, rng)
        return Bunch(
            parameters=coordinates.to_user(fixed),
            random_effects=effects,
            spreads=self._named_components(variances),
            predictor=predictor,
        )

    def random_effects(self) -> dict[Any, RandomEffects]:
        """Describe each grouping in the user's units, under the key that named it."""
        out, own_covariances = {}, list(self.own_covariances)
        if self.shapes is not None:
            own_covariances[self.shapes.grouping] = self.shapes.covariances
        for grouping, at, own, covariance in zip(
            self.groupings,
            self.positions,
            own_covariances,
            self.covariances,
            strict=True,
        ):
            change = grouping.to_user_units()
            variance = np.einsum("ea,lab,eb->le", change, own, change)
            variance += np.square(change @ self.loadings[self.n_fixed + at]).sum(axis=2)
            out[grouping.key] = RandomEffects(
                grouping.levels.copy(),
                list(grouping.effect_names),
                self.mean[self.n_fixed + at] @ change.T,
                np.sqrt(variance),
                change @ covariance @ change.T,
            )
        return out

    def tabulate_variances(self, level: float) -> tuple[list[str], dict[str, Array]]:
        """Return the names and columns of a summary's rows."""
        parameters, rng = self.variances.even_draws(), np.random.default_rng(0)
        named = self._named_components(parameters)
        from_prior = [c.sample_prior(len(parameters), rng) for c in self.components]
        of_prior = self._named_components(np.hstack(from_prior))
        # A likelihood's parameter has a prior of infinite variance.
        prior_variance = [of_prior[k].var() if k in of_prior else np.inf for k in named]
        draws = np.array(list(named.values()))
        mean, (lower, upper) = (
            draws.mean(axis=1),
            np.quantile(draws, tail_levels(level), 1),
        )
        return list(named), {
            "mean": mean,
            "std": draws.std(axis=1),
            "lower": lower,
            "upper": upper,
            "sign_probability": (draws * mean[:, None] > 0).mean(axis=1),
            "prior_share": np.minimum(draws.var(axis=1) / prior_variance, 1.0),
        }

    def _named_components(self, parameters: Array) -> dict[str, Array]:
        """Name the sds and correlations, in the user's units, for some draws."""
        *own, of_likelihood = split(self.components, parameters)
        out = {}
        for grouping, component, part in zip(
            self.groupings, self.components, own, strict=True
        ):
            root = grouping.to_user_units() @ component.root(part)
            sds, names = np.linalg.norm(root, axis=2), grouping.effect_names
            for a, name in enumerate(names):
                out[f"sd({name} | {grouping.name})"] = sds[:, a]
            for a, b in combinations(range(len(names)), 2):
                label = f"corr({names[a]}, {names[b]} | {grouping.name})"
                out[label] = (root[:, a] * root[:, b]).sum(1) / (sds[:, a] * sds[:, b])
        return out | dict(
            zip(self.parameter_names, np.exp(of_likelihood.T), strict=False)
        )

    def _known(self, terms: Sequence[Levels]) -> tuple[Array, Array]:
        """Return rows' positions and values in Z, with zeros for new levels."""
        pairs = zip(self.positions, terms, strict=True)
        return (
            np.hstack([at[np.maximum(term.codes, 0)] for at, term in pairs]),
            np.hstack([term.values * (term.codes[:, None] >= 0) for term in terms]),
        )


def new_level_variance(levels: Sequence[Levels], covariances: Sequence[Array]) -> Any:
    """Return what rows' new levels add to their predictors' variances."""
    return sum(
        (codes < 0) * np.einsum("ia,ab,ib->i", values, covariance, values)
        for (codes, values, _), covariance in zip(levels, covariances, strict=True)
    )


def _sampled_term(
    levels: Levels, effects: Array, root: Array, rng: np.random.Generator
) -> Array:
    """Return a grouping's (draws, rows) part of the predictors, drawing new levels."""
    n_new = max(-levels.codes.min(), 0)  # they come last, where their codes point
    noise = rng.standard_normal((len(root), n_new, len(root[0])))
    effects = np.hstack([effects, noise @ root.swapaxes(1, 2)])
    return np.einsum("dra,ra->dr", effects[:, levels.codes], levels.values)
