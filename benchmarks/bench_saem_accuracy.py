"""Accuracy of ARD beside the lasso, and of Langevin draws beside a long NUTS run."""

import json
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks.harness import datasets, print_table, split
from benchmarks.l1_baseline import l1_logistic_cv
from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression, lpd_scorer

KERNELS = ["ula", "mala"]
N_SPLITS = 8


def six_of_150():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 150))
    return X, (X[:, :6] @ np.tile([1.5, -1.5], 3) + rng.logistic(size=500) > 0) * 1


def lasso_scores(X, y):
    for seed in range(N_SPLITS):
        X_train, X_test, y_train, y_test = split(X, y, seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            lasso = l1_logistic_cv().fit(X_train, y_train)
        yield lpd_scorer(lasso, X_test, y_test)


def ard_scores(X, y, kernel):
    for seed in range(N_SPLITS):
        X_train, X_test, y_train, y_test = split(X, y, seed)
        ard = ARDLogisticSAEM(kernel=kernel, random_state=seed).fit(X_train, y_train)
        yield lpd_scorer(ard, X_test, y_test)


def held_out_row(name, X, y):
    scores = [lasso_scores(X, y), *(ard_scores(X, y, kernel) for kernel in KERNELS)]
    return name, *(f"{np.mean(list(column)):.4f}" for column in scores)


def ranking_row(kernel):
    hits = 0
    for seed in range(N_SPLITS):
        X, _, y, _ = split(*six_of_150(), seed)
        ard = ARDLogisticSAEM(kernel=kernel, random_state=seed).fit(X, y)
        hits += ard.feature_importances_[:6].min() > ard.feature_importances_[6:].max()
    return kernel, f"{hits} of {N_SPLITS}"


def agreement_row(reference, alpha):
    """Return the worst errors over all parameters and over ten seeds."""
    X, y = load_breast_cancer(return_X_y=True)
    mean, std = (np.array(reference[f"alpha={alpha}"][key]) for key in ("mean", "sd"))
    model = LangevinLogisticRegression(alpha=alpha, intercept_scale=10**0.5)
    errors = []
    for seed in range(10):
        posterior = model.set_params(random_state=seed).fit(scale(X), y).posterior_
        errors.append([(posterior.mean - mean) / std, posterior.std / std - 1])
    return alpha, *np.abs(errors).max(axis=(0, 2))


def automatic_step_row(name, X, y, estimator):
    """Return held-out LPD by kernel, standardised and raw, starred if it warned."""
    raw = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    cells = []
    for X_train, X_test, y_train, y_test in (split(X, y), raw):
        for kernel in KERNELS:
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = estimator(kernel=kernel, random_state=0).fit(X_train, y_train)
            cells.append(f"{lpd_scorer(model, X_test, y_test):.3f}{'*' * bool(caught)}")
    return name, estimator.__name__, *cells


def run(data: Path | None) -> None:
    names = ["breast_cancer", "german_onehot", "sonar", "ionosphere"]
    sets = [*datasets(names, data), ("6 of 150 matter", *six_of_150())]
    print_table(
        f"Mean held-out LPD over {N_SPLITS} splits",
        ["data", "L1 LogisticRegressionCV", "ARD, ULA", "ARD, MALA"],
        [held_out_row(*entry) for entry in sets],
    )
    print_table(
        "Splits with the 6 true features ranked first",
        ["kernel", "splits"],
        map(ranking_row, KERNELS),
    )
    if data and (path := data / "nuts_breast_cancer.json").exists():
        print_table(
            "LangevinLogisticRegression against NUTS, worst case",
            ["alpha", "error of a mean, in sds", "relative error of an sd"],
            [
                agreement_row(json.loads(path.read_text()), alpha)
                for alpha in (1.0, 0.5)
            ],
        )
    print_table(
        'Held-out LPD with step_size="auto" (*: with a warning)',
        ["data", "estimator", "ULA", "MALA", "ULA, raw", "MALA, raw"],
        [
            automatic_step_row(*entry, estimator)
            for entry in datasets(
                [*names, "german", "phishing_onehot", "caravan"], data
            )
            for estimator in (ARDLogisticSAEM, LangevinLogisticRegression)
        ],
    )
