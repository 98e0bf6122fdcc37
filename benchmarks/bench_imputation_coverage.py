"""Coverage and bias of slopes pooled over imputed tables, beside peers.

One design at a time: ``python -m benchmarks.bench_imputation_coverage --help``.
"""

import argparse
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from benchmarks.harness import print_table
from sk_tempered import VBMatrixImputer, pool

N_TABLES = 5
N_HOLED = 3  # the first predictors, which each lose 30% of their cells


class Design(NamedTuple):
    n_rows: int
    n_predictors: int
    missing: str  # "MCAR", or "MAR" given the response
    predictors: str  # "normal", or "mixed": the first is binary, the second log-normal


DESIGNS = [
    Design(n_rows, n_predictors, missing, predictors)
    for predictors in ("normal", "mixed")
    for n_rows in (200, 5000)
    for n_predictors in (5, 30)
    for missing in ("MCAR", "MAR")
]


class Trial(NamedTuple):
    table: np.ndarray  # in mixed units, with the response last
    truth: np.ndarray  # the slopes of the holed predictors
    unholed: np.ndarray  # their estimates before any cell was lost


def simulate(design: Design, rng: np.random.Generator) -> Trial:
    n, p = design.n_rows, design.n_predictors
    X = np.sqrt(0.5) * (rng.normal(size=(n, 1)) + rng.normal(size=(n, p)))
    if design.predictors == "mixed":
        X[:, 0], X[:, 1] = X[:, 0] > 0.5, np.exp(X[:, 1])
    slopes = np.resize([1.0, -1.0], p)
    y = X @ slopes + rng.normal(size=n)
    chance = np.full(n, 0.3)
    if design.missing == "MAR":
        chance = expit(-1 + (y - y.mean()) / y.std())
    units = np.resize([1.0, 100.0, 0.01], p)
    table = np.column_stack([X * units, y])
    unholed, _ = regress(table)
    table[:, :N_HOLED][rng.random((n, N_HOLED)) < chance[:, None]] = np.nan
    return Trial(table, (slopes / units)[:N_HOLED], unholed)


def regress(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares slopes of the last column, with standard errors."""
    X, y = np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]
    inverse = np.linalg.inv(X.T @ X)
    slopes = inverse @ (X.T @ y)
    variance = np.sum((y - X @ slopes) ** 2) / (len(X) - X.shape[1])
    return slopes[:N_HOLED], np.sqrt(variance * np.diag(inverse))[:N_HOLED]


def ours(tables: Sequence[np.ndarray], m: int = N_TABLES):
    for seed, table in enumerate(tables):
        yield VBMatrixImputer().fit(table).sample(table, m, seed)


def iterative(tables: Sequence[np.ndarray], m: int = N_TABLES):
    """Run IterativeImputer on scaled columns, since its ridge penalty is shared."""
    for trial, table in enumerate(tables):
        std = np.nanstd(table, axis=0)
        imputers = [
            IterativeImputer(
                sample_posterior=True, skip_complete=True, random_state=seed
            )
            for seed in range(m * trial, m * trial + m)
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            yield [std * imputer.fit_transform(table / std) for imputer in imputers]


MICE = """
a <- commandArgs(TRUE)
n <- as.integer(a[2]); p <- as.integer(a[3]); m <- as.integer(a[5])
input <- file(file.path(a[1], "in"), "rb")
output <- file(file.path(a[1], "out"), "wb")
for (trial in seq_len(as.integer(a[4]))) {
  x <- as.data.frame(matrix(readBin(input, "double", n * p), n, p, byrow = TRUE))
  x[] <- lapply(x, function(v) {
    v[is.nan(v)] <- NA
    if (all(v %in% c(0, 1, NA))) factor(v) else v
  })
  fit <- mice::mice(x, m = m, seed = trial, printFlag = FALSE)
  for (k in seq_len(m)) {
    filled <- sapply(mice::complete(fit, k), function(v) as.numeric(v) - is.factor(v))
    writeBin(as.vector(t(filled)), output)
  }
}
close(output)
"""


def has_mice() -> bool:
    command = ["Rscript", "-e", "library(mice)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def mice(tables: Sequence[np.ndarray], m: int = N_TABLES):
    """Run mice at its defaults, with columns of 0 and 1 as factors."""
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (*tables[0].shape, len(tables), m)
        np.array(tables).tofile(folder / "in")
        (folder / "mice.R").write_text(MICE)
        command = ["Rscript", folder / "mice.R", folder, *map(str, sizes)]
        subprocess.run(command, check=True, capture_output=True)
        yield from np.fromfile(folder / "out").reshape(-1, m, *tables[0].shape)


IMPUTERS = {
    "ours": ours,
    "ours, 20 tables": partial(ours, m=20),
    "IterativeImputer": iterative,
    "mice": mice,
}


def measure(impute: Callable, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """Return each holed predictor's coverage, and its bias in standard errors.

    The unholed estimates have no bias, and as a control variate they cut its noise.
    """
    tables, rows = [trial.table for trial in trials], []
    for (table, truth, unholed), filled in zip(trials, impute(tables), strict=True):
        estimates, errors = zip(*map(regress, filled), strict=True)
        pooled = pool(estimates, errors, df=len(table) - table.shape[1], level=0.95)
        covered = (pooled["lower"] < truth) & (truth < pooled["upper"])
        rows.append([covered, pooled["mean"] - unholed, pooled["std"]])
    coverage, bias, std = np.mean(rows, axis=0)
    return coverage, bias / std


def row(number: int, imputer: str, n_trials: int) -> list:
    design, rng = DESIGNS[number], np.random.default_rng(number)
    trials = [simulate(design, rng) for _ in range(n_trials)]
    coverage, bias = measure(IMPUTERS[imputer], trials)
    return [
        *design,
        imputer,
        n_trials,
        f"{coverage.mean():.3f}",
        ", ".join(f"{c:.2f}" for c in coverage),
        ", ".join(f"{b:+.2f}" for b in bias),
    ]


def report(rows: list) -> None:
    header = ["Rows", "Predictors", "Missing", "Kinds", "Imputer", "Trials", "Coverage"]
    print_table("Pooled 95% intervals", [*header, "By slope", "Bias / SE"], rows)


def default_trials(design: Design, imputer: str) -> int:
    """Give the peers, which are slow, a few trials of the harder designs."""
    if imputer == "ours":
        return 200
    if imputer.startswith("ours"):
        return 200 if design == DESIGNS[9] else 0
    return 0 if design.missing == "MCAR" else 20 if design.n_rows == 200 else 10


def run(data: Path | None, designs=None, imputers=None, n_trials=None) -> None:
    imputers = imputers or [name for name in IMPUTERS if name != "mice" or has_mice()]
    report(
        [
            row(number, name, count)
            for number in designs or range(len(DESIGNS))
            for name in imputers
            if (count := n_trials or default_trials(DESIGNS[number], name))
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, nargs="+", help="from 0 to 15")
    parser.add_argument("--imputers", nargs="+", choices=IMPUTERS)
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    run(None, options.designs, options.imputers, options.trials)
