"""Matrix completion at size: growth of a sweep, threads, memory and Ctrl-C."""

import signal
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import peak_memory, print_table, race
from sk_tempered import VBMatrixCompletion
from sk_tempered._utils.threads import threads
from sk_tempered.completion._recommender import training
from sk_tempered.completion._solver import ascent

FULL = 70_000, 10_000, 10_000_000
TENTHS = {
    "a tenth of the cells, same density": (22_136, 3_162, 1_000_000),
    "a tenth of the rows, columns and cells": (7_000, 1_000, 1_000_000),
}


def simulate(m: int, p: int, n: int, rank: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Observe n distinct cells, with log-normal activity of rows and columns."""
    rng = np.random.default_rng(0)
    activity, popularity = rng.lognormal(0, 1, m), rng.lognormal(0, 1.5, p)
    seen, cells = np.zeros(m * p, bool), np.empty(0, int)
    while len(cells) < n:
        columns = np.repeat(
            np.arange(p), rng.multinomial(n // 2, popularity / popularity.sum())
        )
        rows = np.repeat(
            np.arange(m), rng.multinomial(n // 2, activity / activity.sum())
        )
        seen[rows * p + rng.permutation(columns)] = True
        cells = np.flatnonzero(seen)
    X = np.column_stack(np.divmod(rng.permutation(cells)[:n], p))
    u, v = rng.normal(size=(rank, m)), rng.normal(size=(rank, p))
    values = sum(
        u[k][X[:, 0]] * v[k][X[:, 1]] / np.sqrt(4 * k + 4) for k in range(rank)
    )
    return X, values + 0.7 * rng.normal(size=n)


def sweeper(X: np.ndarray, y: np.ndarray):
    """Return ``sweep(workers)``, which makes the next sweep of a default fit."""
    with (
        mock.patch.object(training, "solve", wraps=ascent.solve) as spy,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)
        VBMatrixCompletion(max_iter=1).fit(X, y)
    problem, regressions, start, settings, workers = spy.call_args.args
    solver = ascent._Solver(problem, regressions, settings, 22, workers)
    state, _ = solver.step(solver.first_state(start), learn_noise=False)

    def sweep(workers=workers):
        nonlocal state
        solver.workers = workers
        state, _ = solver.step(state, learn_noise=True)
        assert state.moments[0].width == 22  # or the sweeps would not be comparable

    return sweep


def time_sweeps(X: np.ndarray, y: np.ndarray) -> None:
    sweeps = {"10 million cells": sweeper(X, y)}
    sweeps |= {label: sweeper(*simulate(*size)) for label, size in TENTHS.items()}
    with threads(2) as two:
        sweeps["10 million cells, two threads"] = partial(
            sweeps["10 million cells"], two
        )
        seconds = race(sweeps, rounds=7, warm_up=False)
    rows = [[label, s, seconds["10 million cells"] / s] for label, s in seconds.items()]
    print_table(
        "One sweep at rank 20", ["Problem", "Seconds", "First row / this"], rows
    )


def fit_and_listen(file: Path) -> tuple[float, int, float]:
    """Fit, and measure the longest wait for a signal handler such as Ctrl-C's."""
    X, y = np.load(file).values()
    heard = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    VBMatrixCompletion().fit(X[:1000], y[:1000])  # loads the kernels
    heard[:] = [time.perf_counter()]
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    model = VBMatrixCompletion().fit(X, y)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return heard[-1] - heard[0], model.n_iter_, np.diff(heard).max()


def recommend_to_all(file: Path) -> float:
    model = joblib.load(file)
    start = time.perf_counter()
    model.recommend(model.row_ids_)
    return time.perf_counter() - start


def run(data: Path | None) -> None:
    X, y = simulate(*FULL)
    time_sweeps(X, y)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "ratings.npz"), X, y)
        figures, megabytes = peak_memory(fit_and_listen, file)
        header = ["Seconds", "Sweeps", "Longest wait for Ctrl-C (s)", "Peak MB"]
        print_table("A whole fit, 10 million cells", header, [[*figures, megabytes]])

        model = VBMatrixCompletion(tol=1.0).fit(*simulate(100_000, 10_000, 4_000_000))
        joblib.dump(model, file := Path(folder, "model.joblib"))
        shape = len(model.row_ids_), *model.column_factors_.shape
        header = ["Rows", "Columns", "Components", "Seconds", "Peak MB"]
        print_table(
            "Ten columns for every row",
            header,
            [[*shape, *peak_memory(recommend_to_all, file)]],
        )
