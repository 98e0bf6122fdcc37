"""Where pooled intervals are in doubt: very wide tables, and a wrong joint law."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from scipy.special import expit, ndtr, ndtri

from benchmarks.bench_imputation_coverage import (
    N_HOLED,
    Trial,
    has_mice,
    measure,
    mice,
    ours,
    regress,
)
from benchmarks.harness import print_table
from sk_tempered import VBMatrixImputer, pool

N_TRIALS = 200
SLOPES = np.array([1.0, -1.0, 1.0, -1.0, 1.0])


def wide(direct: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return 200 x 300 cells of rank 5 plus noise, and the last column's slopes.

    The response follows the factors, or if ``direct`` the first five columns.
    """
    loadings = np.random.default_rng(0).normal(size=(5, 300)) / np.sqrt(5)
    table = rng.normal(size=(200, 5)) @ loadings + rng.normal(size=(200, 300))
    if direct:
        table[:, -1] = table[:, :5] @ SLOPES + rng.normal(size=200)
        return table, SLOPES
    first = loadings[:, :5]
    return table, np.linalg.solve(
        first.T @ first + np.eye(5), first.T @ loadings[:, -1]
    )


def narrow(bend: Callable, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    X = np.sqrt(0.5) * (rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 5)))
    X[:, :3] = bend(X[:, :3], rng)
    return np.column_stack([X, X @ SLOPES + rng.normal(size=2000)]), SLOPES


def counts(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rates = np.exp([0, 1, 0] + z * [0.3, 0.7, 0.3])
    return np.column_stack([rng.poisson(rates[:, :2]), rng.exponential(rates[:, 2])])


def analysed(tables: np.ndarray) -> np.ndarray:
    return np.asarray(tables)[..., [0, 1, 2, 3, 4, -1]]


def trial(table: np.ndarray, slopes: np.ndarray, rng: np.random.Generator) -> Trial:
    y, (unholed, _) = table[:, -1], regress(analysed(table))
    chance = expit(-1 + (y - y.mean()) / y.std())[:, None]
    table[:, :N_HOLED][rng.random((len(y), N_HOLED)) < chance] = np.nan
    return Trial(table, slopes[:N_HOLED], unholed)


CASES = {
    "200 x 300, response from the factors": (wide, False),
    "200 x 300, response from five columns": (wide, True),
    "2000 x 6, three log-normal predictors": (narrow, lambda z, _: np.exp(z)),
    "2000 x 6, two counts and an exponential": (narrow, counts),
}


SHAPES = {
    "Log-normal": np.exp,
    "Two modes": lambda z: np.sign(z) + 0.35 * ndtri(2 * ndtr(abs(z)) - 1),
    "A heap at 0": lambda z: (z + 1).clip(0),
    "Seven brackets": lambda z: 3.0 ** np.round(1.3 * z).clip(-3, 3),
}

#: A name, the predictor's shape, the model, the slope, the intercept, and whether
#: the predictor enters by its logarithm.
RESPONSES = [
    ("Logistic", "Log-normal", sm.Logit, 0.7, -1.5, False),
    ("Logistic, 4% events", "Log-normal", sm.Logit, 0.3, -4.0, False),
    ("Logistic, on the logarithm", "Log-normal", sm.Logit, 0.7, -1.5, True),
    ("Poisson", "Log-normal", sm.Poisson, -0.4, 1.0, False),
    ("Logistic", "Two modes", sm.Logit, 3.0, 0.0, False),
    ("Logistic", "A heap at 0", sm.Logit, 2.5, -7.0, False),
    ("Logistic, on the logarithm", "Seven brackets", sm.Logit, 0.7, 0.0, True),
]


def discrete(
    shape: str, model: type, slope: float, intercept: float, by_log: bool
) -> list[float]:
    """Return the coverage of the holed predictor's slope, and the share found."""
    rng, results = np.random.default_rng(0), []

    def design(X: np.ndarray) -> np.ndarray:
        first = np.log(X[:, 0]) if by_log else X[:, 0]
        return np.column_stack([np.ones(len(X)), first, X[:, 1]])

    for seed in range(N_TRIALS):
        X = np.sqrt(0.5) * (rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 2)))
        X[:, 0] = SHAPES[shape](X[:, 0])
        eta = design(X) @ [intercept, slope, -0.5]
        y = (
            rng.binomial(1, expit(eta))
            if model is sm.Logit
            else rng.poisson(np.exp(eta))
        )
        table = np.column_stack([X, y])
        table[rng.random(len(X)) < 0.3, 0] = np.nan
        tables = VBMatrixImputer().fit(table).sample(table, 5, seed)
        fits = [model(y, design(drawn)).fit(disp=False) for drawn in tables]
        pooled = pool([f.params[1] for f in fits], [f.bse[1] for f in fits], level=0.95)
        covered = pooled["lower"][0] < slope < pooled["upper"][0]
        results.append([covered, pooled["mean"][0] / slope])
    return np.mean(results, axis=0).tolist()


def row(name: str, impute: Callable, n_trials: int) -> list:
    (simulate, option), rng = CASES[name], np.random.default_rng(0)
    trials = [trial(*simulate(option, rng), rng) for _ in range(n_trials)]
    coverage, bias = measure(
        lambda _: map(analysed, impute([k.table for k in trials])),
        [k._replace(table=analysed(k.table)) for k in trials],
    )
    biases = ", ".join(f"{b:+.2f}" for b in bias)
    return [name, impute.__name__, n_trials, f"{coverage.mean():.3f}", biases]


def run(data: Path | None) -> None:
    rows = [row(name, ours, N_TRIALS) for name in CASES]
    if has_mice():
        rows += [row(name, mice, 20) for name in CASES if CASES[name][0] is narrow]
    header = ["Table", "Imputer", "Trials", "Coverage", "Bias / SE"]
    print_table("Pooled 95% intervals, at the limits", header, rows)
    print_table(
        "A discrete response and a predictor that is far from normal",
        ["Regression", "Predictor", "Coverage", "Pooled slope / true"],
        [[name, case[0], *discrete(*case)] for name, *case in RESPONSES],
    )
