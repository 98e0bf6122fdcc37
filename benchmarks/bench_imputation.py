"""VBMatrixImputer beside scikit-learn's imputers, with 30% of the cells hidden."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import norm
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.preprocessing import scale

from benchmarks.harness import print_table, race
from sk_tempered import VBMatrixImputer


def compare(name: str) -> list:
    table = scale(getattr(datasets, f"load_{name}")().data)
    hidden = np.random.default_rng(0).random(table.shape) < 0.3
    holed, filled = np.where(hidden, np.nan, table), {}
    imputers = {
        "ours": VBMatrixImputer(),
        "iterative": IterativeImputer(),
        "knn": KNNImputer(),
    }

    def fill(label: str) -> None:
        filled[label] = imputers[label].fit_transform(holed)

    rounds = 1 if name == "digits" else 5
    seconds = race({label: partial(fill, label) for label in imputers}, rounds)
    errors = [np.sqrt(np.mean((f - table)[hidden] ** 2)) for f in filled.values()]
    mean, std = imputers["ours"].transform(holed, return_std=True)
    coverage = np.mean((np.abs(mean - table) <= norm.ppf(0.95) * std)[hidden])
    return [
        name,
        *errors,
        coverage,
        seconds["ours"],
        seconds["iterative"] / seconds["ours"],
    ]


def run(data: Path | None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".IterativeImputer", ConvergenceWarning)
        rows = [
            compare(name) for name in ("breast_cancer", "wine", "diabetes", "digits")
        ]
    header = ["Table", "Our RMSE", "IterativeImputer", "KNNImputer", "Our 90% coverage"]
    print_table(
        "Imputation", [*header, "Our time (s)", "IterativeImputer / ours"], rows
    )
