"""The three main estimators beside scikit-learn's own, on data that ships with it."""

import argparse
import time
import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sk_tempered import (
    ARDLogisticSAEM,
    TemperedVBLogisticRegression,
    VBMatrixCompletion,
    lpd_scorer,
)


def classify(X, y, folds):
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=0
    )
    searches = [
        (TemperedVBLogisticRegression(), {"alpha": [0.25, 0.5, 1.0]}),
        (ARDLogisticSAEM(random_state=0), {"step_size": [0.02, 0.05, 0.1]}),
        (LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000), {}),
    ]
    print("Breast cancer, held-out rows. LPD is the log-predictive density: 0 is best.")
    print(f"{'':30}{'accuracy':>9}{'LPD':>8}  chosen")
    for model, grid in searches:
        name = type(model).__name__
        pipeline = make_pipeline(StandardScaler(), model)
        prefixed = {f"{name.lower()}__{key}": values for key, values in grid.items()}
        search = GridSearchCV(pipeline, prefixed, scoring=lpd_scorer, cv=folds)
        best = search.fit(X_train, y_train).best_estimator_
        chosen = ", ".join(f"{key}={getattr(best[-1], key)}" for key in grid)
        accuracy = np.mean(best.predict(X_test) == y_test)
        print(f"{name:30}{accuracy:9.3f}{search.score(X_test, y_test):8.3f}  {chosen}")


def complete(table):
    hidden = np.random.default_rng(0).random(table.shape) < 0.3
    model = VBMatrixCompletion().fit(np.argwhere(~hidden), table[~hidden])
    cells, truth = np.argwhere(hidden), table[hidden]
    guesses = {"VBMatrixCompletion": model.predict(cells)}
    for imputer in KNNImputer(), SimpleImputer():
        filled = imputer.fit_transform(np.where(hidden, np.nan, table))
        guesses[type(imputer).__name__] = filled[hidden]

    print(f"\nIts table, standardised, with 30% of the cells hidden.\n{'RMSE':>39}")
    for name, guess in guesses.items():
        print(f"{name:30}{root_mean_squared_error(truth, guess):9.3f}")
    lower, upper = model.predict_interval(cells, level=0.9).T
    covered = np.mean((lower < truth) & (truth < upper))
    print(f"It found rank {model.rank_}, and its 90% intervals cover {covered:.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use two folds, not five")
    options, start = parser.parse_args(), time.perf_counter()
    # LogisticRegressionCV announces changes to defaults that don't matter here.
    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    X, y = load_breast_cancer(return_X_y=True)
    classify(X, y, folds=2 if options.quick else 5)
    complete(scale(X))
    print(f"\n{time.perf_counter() - start:.0f} s. Only a first run compiles kernels.")


if __name__ == "__main__":
    main()
