"""Coverage of 90% intervals with random effects, and the bias with few binary rows."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import print_table
from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBNegativeBinomialRegressor,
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
    "Negative binomial": (
        TemperedVBNegativeBinomialRegressor,
        lambda rng, t: rng.poisson(np.exp(t) * rng.gamma(2.0, 0.5, len(t))),
    ),
}


def trial(
    name: str, sizes: np.ndarray, effects: np.ndarray, effect: float, rng: Any
) -> pd.DataFrame:
    """Treat every other group, and return the summary's rows for that and the sd."""
    estimator, draw = MODELS[name]
    group = np.repeat(np.arange(len(sizes)), sizes)
    income = rng.normal(40_000, 10_000, len(group))
    X = pd.DataFrame({"treated": group % 2, "income": income, "group": group})
    y = draw(rng, effect * X["treated"] + 3e-5 * (income - 45_000) + effects[group])
    model = estimator(prior_scale="weak", random_effects=["group"]).fit(X, y)
    return model.summary().to_frame().loc[["treated", "sd(intercept | group)"]]


def outcomes(
    tables: list[pd.DataFrame], effect: float, sd: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage and the mean estimate, of the effect and of the sd."""
    mean, lower, upper = np.transpose([t[["mean", "lower", "upper"]] for t in tables])
    truth = np.array([[effect], [sd]])
    return ((lower < truth) & (truth < upper)).mean(axis=1), mean.mean(axis=1)


def coverage(n_trials: int = 400) -> None:
    rows, rng = [], np.random.default_rng(0)
    for name in MODELS:
        for n_groups, sd, most in (8, 0.3, 40), (8, 1.0, 40), (100, 0.5, 15):
            tables = []
            for _ in range(n_trials):
                # Skewed effects and uneven groups, which the model doesn't expect.
                effects = sd * (rng.gamma(9.0, size=n_groups) - 9.0) / 3.0
                tables.append(
                    trial(name, rng.integers(5, most, n_groups), effects, 0.5, rng)
                )
            covered, _ = outcomes(tables, 0.5, sd)
            rows.append([name, n_groups, sd, *(f"{c:.3f}" for c in covered)])
    header = ["Model", "Groups", "True sd", "Effect covered", "Sd covered"]
    print_table(f"90% intervals over {n_trials} trials", header, rows)


def small_binary_groups(n_trials: int = 100, n_groups: int = 500) -> None:
    rows, rng = [], np.random.default_rng(0)
    for size in 2, 3, 4:
        for sd in 1.0, 2.0, 3.0:
            sizes, draws = (
                np.full(n_groups, size),
                rng.normal(0, sd, (n_trials, n_groups)),
            )
            covered, mean = outcomes(
                [trial("Logistic", sizes, u, 2.0, rng) for u in draws], 2.0, sd
            )
            bias = mean / [2.0, sd] - 1.0
            rows.append([size, sd, *(f"{b:+.0%}" for b in bias), *covered])
    header = [
        "Rows",
        "True sd",
        "Effect's bias",
        "Sd's",
        "Effect covered",
        "Sd covered",
    ]
    print_table(f"{n_groups} groups of binary rows, {n_trials} trials", header, rows)


def omitted_slope(n_trials: int = 200) -> None:
    """Fit intercepts alone, where the groups' slopes differ by an sd."""
    rows, rng = [], np.random.default_rng(0)
    for name, n_groups, sd in product(["Linear", "Poisson"], [8, 40], [0.0, 0.3, 0.7]):
        (estimator, draw), results = MODELS[name], []
        model = estimator(prior_scale="weak", random_effects=[0])
        for _ in range(n_trials):
            group = np.repeat(np.arange(n_groups), rng.integers(5, 30, n_groups))
            x, effects = rng.normal(size=len(group)), rng.normal(size=(2, n_groups))
            y = draw(rng, 0.5 * effects[0, group] + (0.3 + sd * effects[1, group]) * x)
            table = model.fit(np.c_[group, 100 * x, group % 2], y).summary()
            is_noted = any("varies between" in note for note in table.notes)
            is_held = table["lower"][1] < 0.003 < table["upper"][1]
            results.append([is_held, is_noted, not (is_held or is_noted)])
        rows.append([name, n_groups, sd, *np.mean(results, axis=0)])
    header = ["Model", "Groups", "Slopes' sd", "Covered", "Noted", "Neither"]
    print_table(f"A slope left out, {n_trials} trials", header, rows)


def unequal_spread(n_trials: int = 200) -> None:
    """Treat a fifth of the groups, whose effects vary more than the others' do."""
    rows, rng = [], np.random.default_rng(0)
    for n_groups, ratio in product([30, 100], [1, 4]):
        group, results = np.arange(8 * n_groups) // 8, []
        treated = group < n_groups / 5
        for _ in range(n_trials):
            effects = 0.7 * rng.normal(size=n_groups)[group] * ratio**treated
            y = 0.5 * treated + effects + rng.normal(size=len(group))
            plain, sloped = (
                MODELS["Linear"][0](prior_scale="weak", random_effects={0: slopes})
                .fit(np.c_[group, treated], y)
                .summary()
                for slopes in ([], [1])
            )
            held = [t["lower"][1] < 0.5 < t["upper"][1] for t in (plain, sloped)]
            results.append([*held, any("varies between" in n for n in plain.notes)])
        rows.append([n_groups, ratio, *np.mean(results, axis=0)])
    header = ["Groups", "Ratio of sds", "Covered", "With the slope", "Noted"]
    print_table(f"Arms of unequal spread, {n_trials} trials", header, rows)


def run(folder: Path | None) -> None:
    coverage()
    small_binary_groups()
    omitted_slope()
    unequal_spread()
