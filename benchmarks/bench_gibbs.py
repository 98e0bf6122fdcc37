"""GibbsVBClassifier against LinearSVC, and its certificates against the real error."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold, cross_validate, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.harness import datasets, print_table
from sk_tempered import GibbsVBClassifier, TemperedVBLogisticRegression
from sk_tempered.datasets import make_sparse_logistic
from sk_tempered.theory import randomized_error, risk_certificate

NAMES = [
    "breast_cancer",
    "sonar",
    "ionosphere",
    "german",
    "german_onehot",
    "caravan",
    "phishing_onehot",
]
CERTIFIED = GibbsVBClassifier, TemperedVBLogisticRegression


def accuracy(X: np.ndarray, y: np.ndarray) -> list[float]:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    runs = [
        cross_validate(make_pipeline(StandardScaler(), model), X, y, cv=folds)
        for model in (GibbsVBClassifier(), LinearSVC(random_state=0))
    ]
    ours, theirs = (run["test_score"].mean() for run in runs)
    milliseconds = [round(1000 * np.median(run["fit_time"])) for run in runs]
    return [ours, theirs, round(ours - theirs, 4), *milliseconds]


def certificates(X: np.ndarray, y: np.ndarray) -> Iterator[float]:
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    X, aside, y, _ = train_test_split(X, y, test_size=0.125, random_state=0)
    scaler = FrozenEstimator(StandardScaler().fit(aside))
    yield len(y)
    for make in CERTIFIED:
        model = make_pipeline(scaler, make()).fit(X, y)
        yield round(risk_certificate(model, X, y), 3)
        yield round(randomized_error(model, X_test, y_test), 3)


def coverage(make: type, n_sets: int = 200) -> list:
    table = []
    for seed in range(n_sets):
        rng = np.random.default_rng(seed)
        X, y, truth = make_sparse_logistic(500, 10, signal=4.0, random_state=rng)
        model = make().fit(X, y)
        error = randomized_error(model, *truth.sample(20_000, rng))
        table.append([risk_certificate(model, X, y), error])
    bounds, errors = np.transpose(table)
    failures = f"{np.sum(bounds < errors)} of {n_sets}"
    return [make.__name__, failures, bounds.mean(), errors.mean()]


def run(data: Path | None) -> None:
    problems = list(datasets(NAMES, data))
    print_table(
        "Five-fold accuracy",
        ["Data", "Gibbs", "LinearSVC", "Difference", "Gibbs (ms)", "LinearSVC (ms)"],
        ([name, *accuracy(X, y)] for name, X, y in problems),
    )
    print_table(
        "Certificates beside the held-out randomised error",
        ["Data", "Rows", "Gibbs", "Held out", "Logistic", "Held out"],
        ([name, *certificates(X, y)] for name, X, y in problems),
    )
    print_table(
        "Coverage at delta = 0.05",
        ["Model", "Below the true error", "Mean certificate", "Mean true error"],
        map(coverage, CERTIFIED),
    )
