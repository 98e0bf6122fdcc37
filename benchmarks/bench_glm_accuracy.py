"""Held-out density of the variational classifier, and its distance from NUTS."""

import json
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import scale

from benchmarks.harness import datasets, print_table, split
from sk_tempered import TemperedVBLogisticRegression, lpd_scorer

NAMES = "breast_cancer", "german_onehot", "sonar", "ionosphere", "wine", "digits"


def held_out(name, X, y):
    models = (
        TemperedVBLogisticRegression(),
        LogisticRegressionCV(scoring="accuracy", max_iter=1000),
        LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000),
    )
    scores = [
        [lpd_scorer(model.fit(X_train, y_train), X_test, y_test) for model in models]
        for X_train, X_test, y_train, y_test in (split(X, y, seed) for seed in range(8))
    ]
    return name, *np.mean(scores, axis=0).tolist()


def against_nuts(reference, alpha):
    X, y = load_breast_cancer(return_X_y=True)
    model = TemperedVBLogisticRegression(
        alpha, prior_scale=1.0, intercept_scale=10**0.5
    )
    q, nuts = model.fit(scale(X), y).posterior_, reference[f"alpha={alpha}"]
    shift, ratio = np.abs(q.mean - nuts["mean"]) / nuts["sd"], q.std / nuts["sd"]
    return alpha, float(shift.max()), float(ratio.min()), float(ratio.max())


def run(data: Path | None) -> None:
    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    print_table(
        "Mean held-out LPD over 8 splits",
        ["Data", "Ours", "LogisticRegressionCV, by accuracy", "By log loss"],
        [held_out(*entry) for entry in datasets(NAMES, data)],
    )
    if data is None or not (data / "nuts_breast_cancer.json").exists():
        print("Skipping the long NUTS run: no nuts_breast_cancer.json in --data.")
        return
    reference = json.loads((data / "nuts_breast_cancer.json").read_text())
    print_table(
        "Against 100,000 NUTS draws on breast cancer",
        ["alpha", "Largest error of a mean, in sds", "Least sd ratio", "Greatest"],
        [against_nuts(reference, alpha) for alpha in (1.0, 0.5)],
    )
