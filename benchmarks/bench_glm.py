"""The variational linear models beside scikit-learn's point estimates."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from benchmarks.harness import datasets, peak_memory, print_table, race, split
from sk_tempered import TemperedVBLogisticRegression, lpd_scorer

FIXED = {"prior_scale": 1.0}  # the prior of LogisticRegression's C=1
HEADER = ["Data", "Ours, s", "Peer, s", "Ratio", "Our LPD", "Peer's LPD"]


def simulate_dense(n_rows, n_columns=100):
    rng = np.random.default_rng(0)
    coef = rng.normal(scale=2 / np.sqrt(n_columns), size=n_columns)
    X = rng.normal(size=(n_rows, n_columns))
    return X, rng.random(n_rows) < expit(X @ coef)


def simulate_sparse(n_rows=100_000, n_columns=50_000, per_row=50, held_out=20_000):
    rng, total = np.random.default_rng(0), n_rows + held_out
    columns = rng.integers(n_columns, size=total * per_row, dtype=np.int32)
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), (total, n_columns))
    X.sum_duplicates()
    y = rng.random(total) < expit(X @ rng.normal(scale=0.5, size=n_columns))
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def compare(name, ours, peer, data, rounds=5):
    X, X_test, y, y_test = data
    seconds = race(
        {"ours": partial(ours.fit, X, y), "peer": partial(peer.fit, X, y)}, rounds
    )
    scores = [lpd_scorer(model, X_test, y_test) for model in (ours, peer)]
    return [name, *seconds.values(), seconds["ours"] / seconds["peer"], *scores]


def fit_sparse():
    X, _, y, _ = simulate_sparse()
    TemperedVBLogisticRegression(family="diagonal", **FIXED).fit(X, y)


def run(data: Path | None) -> None:
    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    names = "breast_cancer", "phishing_onehot", "german_onehot"
    binary = {name: split(X, y) for name, X, y in datasets(names, data)}
    binary["100,000 x 100"] = split(*simulate_dense(125_000))
    ours, newton = (
        TemperedVBLogisticRegression,
        LogisticRegression(solver="newton-cholesky"),
    )
    print_table(
        "Full family, fixed prior, against newton-cholesky",
        HEADER,
        [compare(name, ours(**FIXED), newton, d) for name, d in binary.items()],
    )
    every = binary | {
        name: split(X, y) for name, X, y in datasets(["wine", "digits"], None)
    }
    print_table(
        "Defaults, against LogisticRegressionCV",
        HEADER,
        [
            compare(name, ours(), LogisticRegressionCV(), d, 3)
            for name, d in every.items()
        ],
    )

    # At its default tol of 1e-4 per row, lbfgs stops well short on data of this size.
    diagonal, wide = ours(family="diagonal", **FIXED), simulate_sparse()
    peers = {
        f"tol={tol:g}": LogisticRegression(tol=tol, max_iter=5000)
        for tol in (1e-4, 1e-6)
    }
    rows = [compare(name, diagonal, peer, wide, 2) for name, peer in peers.items()]
    title = "Diagonal family, sparse 100,000 x 50,000, against lbfgs"
    print_table(title, ["lbfgs", *HEADER[1:]], rows)
    print(
        f"\nPeak memory of a process that fits it: {peak_memory(fit_sparse)[1]:.0f} MB"
    )

    fits = {
        n: partial(ours(**FIXED).fit, *simulate_dense(n)) for n in (10**4, 10**5, 10**6)
    }
    seconds = race(fits, rounds=3)
    print_table(
        "Full family, 100 columns, against the number of rows",
        ["Rows", "Seconds", "Against a tenth of the rows"],
        [
            [f"{n:,}", t, t / seconds[n // 10] if n // 10 in seconds else ""]
            for n, t in seconds.items()
        ],
    )
