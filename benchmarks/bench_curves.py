"""Curves and pairs: accuracy and time against boosting, size, and coverage."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.curve_tables import Task, tasks
from benchmarks.harness import peak_memory, print_table
from sk_tempered import (
    TemperedVBGammaRegressor,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBOrdinalRegression,
    TemperedVBPoissonRegressor,
)
from sk_tempered.glm import Averages
from sk_tempered.plot._dependence import Dependence

BOTH = {"smooth": True, "interactions": "auto"}
#: Narrow, noisy tables, on which the explainable boosting machine takes under a minute.
QUICK = "Auto", "Wage", "cpus", "Sacramento", "biopsy", "Pima.te", "taxi"

#: A curve for each number that can bear one, and random effects for many levels, all
#: with shrinkage. mgcv finds no pairs, and needs complete rows.
_MGCV = """
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
train <- d[d$train == 1, ]
classes <- as.integer(arguments[2])
term <- function(name) {
  x <- train[[name]]
  k <- min(10, length(unique(x)) - 1)
  if (k == 0) "1"
  else if (nlevels(x) > 10) sprintf("s(%s, bs = 're')", name)
  else if (is.numeric(x) && k >= 3) sprintf("s(%s, k = %d)", name, k)
  else name
}
model <- reformulate(sapply(grep("^x", names(d), value = TRUE), term), "y")
family <- if (classes == 0) gaussian() else binomial()
seconds <- system.time(
  fit <- gam(
    model, family, train, method = "REML", select = TRUE, drop.unused.levels = FALSE
  )
)[["user.self"]]
cat(seconds, predict(fit, d[d$train == 0, ], type = "response"))
"""


def ours(task: Task, **settings: Any) -> Any:
    kind = (
        TemperedVBLogisticRegression if task.has_classes else TemperedVBLinearRegression
    )
    return kind(**settings)


def boosting(task: Task) -> Any:
    kinds = HistGradientBoostingRegressor, HistGradientBoostingClassifier
    return kinds[task.has_classes](early_stopping=True, random_state=0)


def loss(task: Task, rows: np.ndarray, predicted: np.ndarray) -> float:
    if task.has_classes:
        return log_loss(task.y[rows], predicted, labels=np.unique(task.y))
    return root_mean_squared_error(task.y[rows], predicted)


def held_out(task: Task, model: Any, n_splits: int = 4) -> np.ndarray:
    """Return the loss over all the held-out rows, and a fit's CPU seconds."""
    splits, predicted, seconds = task.splits()[:n_splits], [], []
    for train, test in splits:
        start = time.process_time()
        model.fit(task.X.iloc[train], task.y[train])
        seconds.append(time.process_time() - start)
        predict = model.predict_proba if task.has_classes else model.predict
        predicted.append(predict(task.X.iloc[test]))
    rows = np.concatenate([test for _, test in splits])
    return np.array([loss(task, rows, np.concatenate(predicted)), np.mean(seconds)])


def explainable_boosting(task: Task) -> Sequence[float] | None:
    if find_spec("interpret") is None:
        return None
    from interpret import glassbox

    kinds = (
        glassbox.ExplainableBoostingRegressor,
        glassbox.ExplainableBoostingClassifier,
    )
    return held_out(task, kinds[task.has_classes](n_jobs=1, random_state=0), 1).tolist()


def mgcv(task: Task) -> Sequence[float] | None:
    n_classes = task.has_classes * len(set(task.y))
    if shutil.which("Rscript") is None or n_classes > 2:
        return None
    train, test = task.splits()[0]
    frame = task.X.fillna(task.X.iloc[train].median(numeric_only=True))
    frame = frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)
    frame = frame.assign(y=task.y, train=np.isin(np.arange(len(frame)), train) * 1)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(data := Path(folder, "data.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(_MGCV)
        command = ["Rscript", script, data, str(n_classes)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    seconds, *predicted = map(float, done.stdout.split())
    return [loss(task, test, np.array(predicted)), seconds]


def remembered(peer: Callable[[Task], Any], task: Task, folder: Path | None) -> Any:
    """Run a slow peer, unless the folder has its result."""
    if folder is None:
        return peer(task)
    path = folder / f"{peer.__name__}-{task.name}.json"
    if not path.exists() and (result := peer(task)) is not None:
        path.write_text(json.dumps(result))
    return json.loads(path.read_text()) if path.exists() else None


def warm_up() -> None:
    rng = np.random.default_rng(0)
    for n_rows, n_classes in (300, 0), (300, 2), (300, 3), (9000, 2):
        X, y = rng.random((n_rows, 4)), rng.integers(n_classes or 9, size=n_rows)
        task = Task("", pd.DataFrame(X), y, bool(n_classes))
        ours(task, **BOTH).fit(X, y)
        boosting(task).fit(X, y)


def against_boosting() -> None:
    warm_up()
    names, rows = [], []
    for task in tasks():
        models = ours(task, **BOTH), boosting(task), ours(task)
        both, boosted, lines = (held_out(task, model) for model in models)
        names.append((task.name, len(task.y)))
        rows.append(
            [both[0] / boosted[0], both[0] / lines[0], both[1] / boosted[1], both[1]]
        )
    header = (
        "Table",
        "Rows",
        "Loss / boosting",
        "Loss / lines",
        "Time / boosting",
        "Seconds",
    )
    table = [[*name, *np.round(row, 3)] for name, row in zip(names, rows, strict=True)]
    table.append(["Geometric mean", "", *gmean(rows).round(3)])
    print_table("Against HistGradientBoosting", header, table)
    print(f"\nAhead on {sum(row[0] < 1 for row in rows)} of {len(rows)}.")


def against_additive_models(folder: Path | None) -> None:
    warm_up()
    names, rows = [], []
    for task in (task for task in tasks() if task.name in QUICK):
        own = held_out(task, ours(task, **BOTH), 1)
        peers = (
            remembered(peer, task, folder) for peer in (explainable_boosting, mgcv)
        )
        names.append(task.name)
        rows.append(np.concatenate([own / (peer or np.nan) for peer in peers]))
    rows.append(np.exp(np.nanmean(np.log(rows), axis=0)))
    header = "Table", "Loss / EBM", "Time / EBM", "Loss / mgcv", "Time / mgcv"
    table = [
        [name, *row] for name, row in zip([*names, "Geometric mean"], rows, strict=True)
    ]
    print_table("Against other additive models", header, table)


def _classes(f: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.gumbel(np.outer(f, [-1, 0, 1])).argmax(axis=1)


def _grades(f: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.digitize(rng.logistic(f), [-1.0, 0.0, 1.5])


#: For each kind of target, its model, and a draw given the predictor.
TARGETS = {
    "normal": (TemperedVBLinearRegression, lambda f, rng: rng.normal(f)),
    "binary": (TemperedVBLogisticRegression, lambda f, rng: rng.logistic(f) > 0),
    "counts": (TemperedVBPoissonRegressor, lambda f, rng: rng.poisson(np.exp(f))),
    "amounts": (TemperedVBGammaRegressor, lambda f, rng: rng.gamma(2.0, np.exp(f))),
    "grades": (TemperedVBOrdinalRegression, _grades),
    "three classes": (TemperedVBLogisticRegression, _classes),
}


def _fit_many_rows(kind: str, n_rows: int) -> float:
    def seconds(n: int) -> float:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n, 20))
        f = np.sin(2 * X[:, :5]).sum(axis=1) / 2 + X[:, 5] * X[:, 6] / 2
        y = TARGETS[kind][1](f + np.abs(X[:, 7]) * np.tanh(X[:, 8]) + X[:, 9] / 2, rng)
        start = time.process_time()
        TARGETS[kind][0](**BOTH).fit(X, y)
        return time.process_time() - start

    seconds(200)
    return seconds(n_rows)


def size() -> None:
    rows = [
        [kind, n_rows, *peak_memory(_fit_many_rows, kind, n_rows)]
        for kind in ("normal", "binary")
        for n_rows in (10_000, 100_000)
    ]
    print_table("Twenty columns", ["Target", "Rows", "Seconds", "Peak MB"], rows)


#: The simulated curves: a wave in a confounder, and a bend in a skewed column.
CURVES = {"age": lambda x: np.sin(x / 8), "dose": lambda x: 0.6 * np.log1p(x)}
#: Each study's target, rows, and levels with random intercepts.
STUDIES = [
    ("normal", 300, 0),
    ("binary", 600, 0),
    ("counts", 300, 0),
    ("amounts", 300, 0),
    ("grades", 400, 0),
    ("three classes", 400, 0),
    ("normal", 300, 30),
]


def _trial(kind: str, n: int, n_levels: int, seed: int) -> list[float]:
    """Simulate a study with the curves, a treatment, two idle columns and no pair."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(20, 80, n), "dose": rng.lognormal(size=n)})
    X["idle"], X["site"] = rng.normal(X.age, 20.0), rng.choice(list("abcd"), n)
    X["treated"] = 1.0 * (rng.logistic(1.5 * CURVES["age"](X.age)) > 0)
    f = sum(curve(X[name]) for name, curve in CURVES.items()) + 0.5 * X.treated - 0.7
    make, draw = TARGETS[kind]
    model = make(**BOTH)
    if n_levels:
        X["clinic"] = rng.integers(n_levels, size=n)
        f += rng.normal(0.0, 0.7, n_levels)[X.clinic]
        model.set_params(random_effects=["clinic"])
    model.fit(X, draw(f.to_numpy(), rng))

    # These are the bands that EffectDisplay draws.
    bands, covered = Dependence(Averages(model, X, 0.9, "auto", False), True), []
    for name, curve in CURVES.items():
        band = bands.on((X.columns.get_loc(name),))
        truth = curve(band.grids[0]) - curve(X[name]).mean()
        covered.append(np.mean((band.lower[-1] < truth) & (truth < band.upper[-1])))
    effect = model.summary().to_frame().filter(like="treated", axis=0).iloc[-1]
    p_values = model.summary(joint=True).to_frame().p_value
    return [
        *covered,
        effect.lower < 0.5 < effect.upper,
        *(p_values[["s(idle)", "site"]] < 0.05),
        p_values.index.str.contains(":").any(),
    ]


def coverage(n_trials: int = 150) -> None:
    rows = []
    for study in STUDIES:
        trials = [_trial(*study, seed) for seed in range(n_trials)]
        rows.append([*study, *np.mean(trials, axis=0).round(3)])
    header = "Target", "Rows", "Levels", "Band: wave", "Band: skewed", "Treatment"
    header += "Idle curve rejected", "Idle category rejected", "Any pair found"
    print_table(f"90% intervals and 5% tests, in {n_trials} trials", header, rows)


def run(data: Path | None) -> None:
    against_boosting()
    against_additive_models(data)
    size()
    coverage()
