"""From observations with ids to a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sk_tempered._table.ids import IdIndex, distinct
from sk_tempered._typing import Array
from sk_tempered._utils.threads import Workers
from sk_tempered.completion._data.cells import Cells
from sk_tempered.completion._data.entries import Entries
from sk_tempered.completion._data.features import FeatureEncoder, Features
from sk_tempered.completion._data.observations import Observations
from sk_tempered.completion._recommender.choices import Choices
from sk_tempered.completion._recommender.cold_start import with_cold_start
from sk_tempered.completion._recommender.folding import folded
from sk_tempered.completion._recommender.likelihoods import (
    NormalSetup,
    OrdinalSetup,
    Outcome,
    RobustSetup,
    Setup,
)
from sk_tempered.completion._recommender.model import Model
from sk_tempered.completion._recommender.pattern import (
    PatternEncoder,
    informative_pattern,
)
from sk_tempered.completion._recommender.resuming import can_resume, resume
from sk_tempered.completion._recommender.side import (
    Block,
    IdTable,
    Side,
    SidePrior,
    covariates,
)
from sk_tempered.completion._solver.ascent import Settings, Solution, State, solve
from sk_tempered.completion._solver.moments import FACTORS
from sk_tempered.completion._solver.prior import Regression
from sk_tempered.completion._solver.problem import Problem
from sk_tempered.completion._solver.scales import Scales
from sk_tempered.completion._solver.start import DOMINATED, Start, cold_start, top_up
from sk_tempered.completion._solver.stretch import stretches

LIKELIHOODS = "robust", "normal", "ordinal"

# The prior variance of a group of covariates' effect, relative to what it leaves
# unexplained. Learning it from the ELBO switches useful covariates off.
_COVARIATE_VARIANCE = 1 / 3
_MAX_REFITS = 2
_BYTES_PER_OBSERVATION = 130


@dataclass(frozen=True)
class Structure:
    """What the model consists of. ``noise_variance`` is None if it is to be learned."""

    likelihood: str
    alpha: float
    max_rank: int
    fit_bias: bool
    use_pattern: bool
    noise_variance: float | None


class Training(NamedTuple):
    """A model, and what there is to report of its fit, in the units of y."""

    model: Model
    solution: Solution
    noise_variance: float
    outliers: Array  # positions in X


def train(
    data: Observations,
    features: Sequence[Features | None],
    structure: Structure,
    settings: Settings,
    previous: Model | None,
    rng: np.random.Generator,
    workers: Workers,
) -> Training:
    """Fit, from ``previous`` if there is one."""
    indexes = [IdIndex.of(distinct(ids)) for ids in data.ids]
    rank = min(structure.max_rank, *map(len, indexes))
    advice = 'Lower max_rank; family="diagonal" needs the least. Or fit on fewer rows.'
    besides = _BYTES_PER_OBSERVATION * len(data.values)
    settings.family.check_memory(sum(map(len, indexes)), rank, advice, besides)
    rows, columns = map(IdIndex.find, indexes, data.ids)
    entries = Entries.collect(rows, columns, data.values, data.powers(structure.alpha))
    del rows, columns
    entries.warn_of_copies(len(data.values), structure.alpha)
    run = _Run(entries, indexes, features, replace(structure, max_rank=rank), settings)
    model, solution, outcome = run.fit(None, previous, rng, workers)
    for _ in range(_MAX_REFITS):
        if outcome.set_aside is not None:
            del model, solution
            model, solution, outcome = run.fit(outcome.set_aside, None, rng, workers)
    if any(features):
        model = folded(model, Observations.none(), features, 0, workers)
    outliers = _positions(outcome.discounted, entries, data, indexes)
    return Training(model, solution, outcome.noise_variance, outliers)


class _Run(NamedTuple):
    """What stays the same when a fit is made again without its outliers."""

    entries: Entries
    indexes: Sequence[IdIndex]
    features: Sequence[Features | None]
    structure: Structure
    settings: Settings

    def fit(
        self,
        set_aside: Array | None,
        previous: Model | None,
        rng: np.random.Generator,
        workers: Workers,
    ) -> tuple[Model, Solution, Outcome]:
        entries, indexes, features, structure, settings = self
        setup, rank = self.setup(set_aside), structure.max_rank
        problem, settings = setup.problem, replace(settings, noise=setup.noise)
        if previous is not None and can_resume(previous, setup):
            start, noise = resume(previous, setup, indexes, rank, rng, workers)
            settings = replace(settings, noise=noise, held_sweeps=0)
        else:
            start = cold_start(problem, rank, setup.start_noise, rng, workers)
        if structure.noise_variance is not None:
            settings = replace(settings, held_sweeps=0)
        directions = PatternEncoder.directions(problem.cells, rng, workers)
        patterns: Sequence[PatternEncoder | None] = [None, None]
        if structure.use_pattern:
            patterns = informative_pattern(problem.cells, directions, start.means)
        choices = Choices.fit(problem.cells, directions, rng, workers)
        drafts = [
            _Draft.prepare(setup, s, indexes[s], patterns[s], features[s])
            for s in (0, 1)
        ]
        regressions = [draft.regression for draft in drafts]
        del problem  # which the next line may replace
        setup = setup.started()
        problem = setup.problem
        solution = _solve_fully(setup, regressions, start, rank, settings, rng, workers)
        solution = solution.rescaled(problem, np.array(setup.scale))
        # The noise's weights for each observation are large, and no longer needed.
        state = solution.state._replace(noise=solution.state.noise[:2])
        solution = solution._replace(state=state)
        outcome = setup.conclude(state, workers)
        encoded = outcome.distribution.encode(entries.values)
        typical = float(outcome.distribution.typical_cells(encoded).mean())
        cells = entries.cells(0, entries.weights, entries.weights * encoded)
        sides = (
            drafts[0].finish(state, outcome.scales, problem, cells),
            drafts[1].finish(
                state, outcome.scales, problem, Cells.empty(entries.shape[1], 0)
            ),
        )
        model = Model(
            sides, outcome.distribution, choices, structure.alpha, rank, typical
        )
        return model, solution, outcome

    def setup(self, set_aside: Array | None) -> Setup:
        entries, structure = self.entries, self.structure
        if structure.likelihood == "robust":
            return RobustSetup.filtered(entries, structure.fit_bias, set_aside)
        if structure.likelihood == "ordinal":
            return OrdinalSetup.of(entries, structure.fit_bias)
        return NormalSetup.of(entries, structure.fit_bias, structure.noise_variance)


def _solve_fully(
    setup: Setup,
    regressions: Sequence[Regression],
    start: Start,
    rank: int,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> Solution:
    """Solve, and where nearly all is explained, search what is left once more.

    Beside a dominant component the weaker ones pass for noise, and are dropped.
    """
    problem, before = setup.problem, start.noise[0] / setup.start_noise
    solution = solve(problem, regressions, start, settings, workers)
    while (left := setup.variance(solution.state)) < DOMINATED * before:
        moments = solution.state.moments
        if moments[0].width == FACTORS.start + rank or not solution.converged:
            break
        start = top_up(problem, moments, rank, setup.start_noise, rng, workers)
        again, before = solve(problem, regressions, start, settings, workers), left
        if again.rank <= solution.rank or again.state.elbo <= solution.state.elbo:
            break
        solution = again
    return solution


@dataclass(frozen=True, eq=False)
class _Draft:
    """All of a side that is settled before the sweeps."""

    index: IdIndex
    features: Array  # with the extra entry of an unknown id
    encoder: FeatureEncoder
    pattern: PatternEncoder | None
    std_limit: float
    regression: Regression

    @classmethod
    def prepare(
        cls,
        setup: Setup,
        side: int,
        index: IdIndex,
        pattern: PatternEncoder | None,
        features: Features | None,
    ) -> Self:
        encoder = FeatureEncoder.fit(features, index)
        blank = np.zeros((len(index) + 1, len(encoder.centre)))
        table = encoder.with_features(features, index, blank)
        cells, has_bias = setup.problem.cells[side], setup.problem.has_bias[side]
        x, limit = covariates(pattern, cells, table[:-1]), setup.std_limit(side)
        scale = np.full(x.shape[1], np.sqrt(_COVARIATE_VARIANCE))
        scale[0] = has_bias or len(scale) > 1  # the plain model's prior means are zero
        regression = Regression.on(x, scale, stretches(cells, limit), side, has_bias)
        return cls(index, table, encoder, pattern, limit, regression)

    def finish(
        self, state: State, scales: Scales, problem: Problem, cells: Cells
    ) -> Side:
        s, size = self.regression.side, len(self.index)
        precision, dof = scales.factors[s], scales.dofs[s]
        prior = SidePrior(
            self.pattern,
            self.encoder,
            state.priors[s],
            self.regression.inverse_gram,
            dof,
            self.std_limit,
        )
        if self.pattern:
            prior = with_cold_start(prior, s, self.features[:-1], state, problem)
        moments = state.moments[s]
        table = IdTable(
            np.append(np.arange(size), -1),
            moments.followed_by(prior.unobserved(self.features[-1:], type(moments))),
            np.append(precision, 1.0),
            dof + np.append(problem.weights[s], 0.0),
            self.features,
            replace(cells, indptr=np.append(cells.indptr, cells.indptr[-1])),
        )
        return Side((Block(self.index, table),), size, prior)


def _positions(
    chosen: Array, entries: Entries, data: Observations, indexes: Sequence[IdIndex]
) -> Array:
    """Return the positions in X of the observations behind the chosen entries."""
    parts = (part[chosen].tolist() for part in (*entries.codes, entries.values))
    order = {key: rank for rank, key in enumerate(zip(*parts, strict=True))}
    suspects = np.flatnonzero(np.isin(data.values, entries.values[chosen]))
    codes = [
        index.find(ids[suspects]) for index, ids in zip(indexes, data.ids, strict=True)
    ]
    near = np.isin(codes[0], entries.rows[chosen]) & np.isin(
        codes[1], entries.columns[chosen]
    )
    parts = (part[near].tolist() for part in (*codes, data.values[suspects]))
    ranks = np.array([order.get(key, -1) for key in zip(*parts, strict=True)], np.intp)
    found = suspects[near][ranks >= 0][np.argsort(ranks[ranks >= 0], kind="stable")]
    return found if data.kept is None else data.kept[found]
