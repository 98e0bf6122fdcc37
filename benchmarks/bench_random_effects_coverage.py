"""Coverage of the default 90% intervals with random effects."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import print_table
from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBPoissonRegressor,
)

MODELS = {
    "Linear": (
        TemperedVBLinearRegression,
        lambda rng, t: t + rng.standard_t(8, len(t)),
    ),
    "Logistic": (
        TemperedVBLogisticRegression,
        lambda rng, t: rng.binomial(1, expit(t)),
    ),
    "Poisson": (TemperedVBPoissonRegressor, lambda rng, t: rng.poisson(np.exp(t))),
}
TREATMENT, PER_DOLLAR = 0.5, 3e-5


class Study(NamedTuple):
    """A treatment between levels, and an income that varies within and between them."""

    model: str
    n_levels: int
    sd: float
    rows: tuple[int, int] = (5, 30)  # the fewest and most in a level
    slope_sd: float = 0.0  # of the income's effect per sd, which the model leaves out
    treated_sd: float = 1.0  # over the other levels'
    n_items: int = 0  # crossed with the levels, with intercepts and slopes like theirs
    is_sampled: bool = False  # with unequal chances, whose inverses are the weights

    def trial(self, seed: int) -> np.ndarray:
        """Return the truth, estimate, error and bounds of both effects and the sd."""
        rng, (estimator, draw) = np.random.default_rng(seed), MODELS[self.model]
        sizes = rng.integers(*self.rows, self.n_levels, endpoint=True)
        level = np.repeat(np.arange(self.n_levels), sizes)
        treated = level % (2 if self.treated_sd == 1 else 4) == 0
        x = rng.normal(0.3 * treated)
        X = pd.DataFrame(
            {"treated": treated * 1, "income": 4e4 + 1e4 * x, "level": level}
        )
        if self.n_items:
            X["item"] = rng.integers(self.n_items, size=len(X))
        predictor = TREATMENT * treated + PER_DOLLAR * 1e4 * x
        for name in X.columns[2:]:
            # The intercepts are skewed, which the model doesn't expect.
            intercepts = self.sd * (rng.gamma(9.0, size=len(X)) - 9.0) / 3.0
            predictor += intercepts[X[name]] * self.treated_sd**treated
            predictor += rng.normal(0.0, self.slope_sd, len(X))[X[name]] * x
        weights = 50.0 * rng.lognormal(0.0, 0.7, len(X)) if self.is_sampled else None
        model = estimator(random_effects=list(X.columns[2:]))
        table = model.fit(X, draw(rng, predictor), weights).summary().to_frame()
        rows = table.loc[["treated", "income", "sd(intercept | level)"]]
        truth = [TREATMENT, PER_DOLLAR, self.sd]
        return np.column_stack([truth, rows[["mean", "std", "lower", "upper"]]])

    @property
    def flaw(self) -> str:
        flaws = {
            f"crossed with {self.n_items} items": self.n_items,
            "slopes left out": self.slope_sd,
            "treated levels vary more": self.treated_sd != 1,
            "survey weights": self.is_sampled,
        }
        return ", ".join(name for name, holds in flaws.items() if holds).capitalize()


STUDIES = [
    Study("Linear", 6, 1.0),
    Study("Linear", 40, 0.5, slope_sd=0.5, treated_sd=3.0, is_sampled=True),
    Study("Poisson", 12, 0.5, slope_sd=0.3),
    Study("Logistic", 120, 3.0, rows=(2, 3)),
    Study("Linear", 24, 0.5, slope_sd=0.3, n_items=12),
]


def coverage(studies: list[Study], n_trials: int = 200) -> None:
    rows = []
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for study in studies:
            trials = pool.map(
                partial(Study.trial, study), range(n_trials), chunksize=10
            )
            truth, mean, std, lower, upper = np.transpose(list(trials))
            covered = ((lower < truth) & (truth < upper)).mean(axis=1)
            bias = ((mean - truth).mean(axis=1) / std.mean(axis=1))[:2]
            figures = *(f"{c:.3f}" for c in covered), f"{np.abs(bias).max():.2f}"
            rows.append(
                [*study[:3], "{} to {}".format(*study.rows), study.flaw, *figures]
            )
    header = [
        "Model",
        "Levels",
        "Sd",
        "Rows",
        "Also",
        "Between",
        "Within",
        "Sd",
        "Bias",
    ]
    print_table(f"90% intervals over {n_trials} trials", header, rows)


def run(folder: Path | None) -> None:
    coverage(STUDIES)
