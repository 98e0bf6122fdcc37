"""Short runs of SAEM, which choose among the starts."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._engine.solver import Settings, solve
from sk_tempered.saem._nonlinear.covariates import FAR
from sk_tempered.saem._nonlinear.curve import Curve
from sk_tempered.saem._nonlinear.importance import Conditional
from sk_tempered.saem._nonlinear.model import MixedModel
from sk_tempered.saem._nonlinear.pooled import pooled_optima
from sk_tempered.saem._nonlinear.responses import Observed
from sk_tempered.saem._nonlinear.start import (
    first_draws,
    first_population,
    problem_at,
)
from sk_tempered.saem._nonlinear.structure import Structure

_PILOT_GAIN, _PILOT_ITERATIONS, _PILOT_DRAWS = 0.7, 30, 128
_DECISIVE = 10.0  # a difference in log-likelihood


class Mirror(NamedTuple):
    """Other typical parameters that give the same typical curve."""

    phi: Array
    advantage: float  # its log-likelihood less the estimate's, after the short runs

    @property
    def is_about_as_likely(self) -> bool:
        return abs(self.advantage) <= _DECISIVE

    @property
    def is_far_likelier(self) -> bool:
        return self.advantage > _DECISIVE

    def describe(self, structure: Structure) -> str:
        pairs = zip(structure.names, structure.natural(self.phi), strict=True)
        values = ", ".join(f"{name}={value:.2g}" for name, value in pairs)
        return (
            f"much the same curve has {values}, where the log-likelihood differs by "
            f"about {self.advantage:+.0f}"
        )


class Pilot(NamedTuple):
    """A model after a short run."""

    model: MixedModel
    sample: Conditional

    @property
    def log_likelihood(self) -> float:
        return self.sample.log_likelihood


class Pilots:
    """Short runs on one data set.

    Their step is tuned whatever the settings say: one that suits the end of a run need
    not suit its start.
    """

    def __init__(
        self,
        curve: Curve,
        y: Observed,
        alpha: float,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.curve, self.y, self.alpha, self.rng = curve, y, alpha, rng
        self.settings = replace(
            settings,
            kernel="mala",
            step_size="auto",
            gain=_PILOT_GAIN,
            max_iter=_PILOT_ITERATIONS,
            verbose=0,
        )

    def choose(self, point: Array, n_starts: int) -> tuple[Pilot, Mirror | None]:
        """Make a short run from each pooled optimum, and return the most likely.

        Between mirror images the user's guess decides, not the likelihood. They differ
        only in which parameters are taken to be normal and independent, and that is no
        ground for swapping what the parameters mean.
        """
        problem = problem_at(self.curve, self.y, self.alpha, point)
        tried, failures = [], []
        for nearest, *mirrors in pooled_optima(problem, point, n_starts, self.rng):
            try:
                tried.append((self._best_from(nearest), mirrors))
            except ValueError as error:  # another may stay in the curve's domain
                failures.append(error)
        if not tried:
            raise failures[0]
        best, mirrors = max(tried, key=lambda entry: entry[0].log_likelihood)
        for image in mirrors:
            with suppress(ValueError):
                other = self._best_from(image)
                phi = other.model.population.coefficients[: len(point)]
                advantage = other.log_likelihood - best.log_likelihood
                return best, Mirror(phi, advantage)
        return best, None

    def _best_from(self, point: Array) -> Pilot:
        """Start with no slopes, and also, if some cells are far, with better ones.

        A far cell holds its slope near zero, even where the likelihood is higher at a
        slope that takes its row to a flat part of the curve. A run with the far cells
        capped finds that slope.
        """
        structure = self.curve.structure
        flat = np.r_[point, np.zeros(len(structure.covariates))]
        pilots, capped = [self._run(self.curve, flat)], copy(self.curve)
        capped.design = structure.design(capped.table, cap=FAR)
        if not np.array_equal(capped.design, self.curve.design):
            with suppress(ValueError):  # the far rows may leave the curve's domain
                sloped = self._run(capped, flat).model.population.coefficients
                pilots.append(self._run(self.curve, sloped))
        return max(pilots, key=lambda pilot: pilot.log_likelihood)

    def _run(self, curve: Curve, coefficients: Array) -> Pilot:
        point, rng = coefficients[: len(curve.structure.names)], self.rng
        problem = problem_at(curve, self.y, self.alpha, point)
        population = first_population(problem, coefficients)
        draws = first_draws(problem, population, int(self.settings.n_chains), rng)
        model = MixedModel(problem, population, draws)
        population = model.unpack(solve(model, self.settings, rng).result.parameters)
        conditional = model.conditional(population, _PILOT_DRAWS, rng)
        return Pilot(model, conditional)
