"""The cost of compiling, and how soon a fit answers Ctrl-C."""

import _thread
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import sk_tempered
from benchmarks.harness import print_table

NAMES = "TemperedVBLogisticRegression", "ARDLogisticSAEM", "VBMatrixCompletion"


def problem(name, n_rows):
    rng = np.random.default_rng(0)
    if name == "VBMatrixCompletion":
        cells = rng.integers(int(n_rows**0.7), size=(20 * n_rows, 2))
        return cells, np.cos(cells).prod(axis=1) + rng.normal(0, 0.3, len(cells))
    X = rng.normal(size=(n_rows, 100))
    return X, X[:, 0] > rng.logistic(size=n_rows)


def time_fit(name):
    data, start = problem(name, 500), time.perf_counter()
    getattr(sk_tempered, name)().fit(*data)
    print(time.perf_counter() - start)


def in_new_process(name, cache):
    code = f"from {__name__} import time_fit; time_fit({name!r})"
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def longest_wait(name):
    """Interrupt a large fit at several moments; return the slowest response."""
    model, data, waits = getattr(sk_tempered, name)(), problem(name, 500_000), []
    model.fit(*problem(name, 500))
    for delay in 0.2, 0.7, 1.5, 2.5:
        timer, start = (
            threading.Timer(delay, _thread.interrupt_main),
            time.perf_counter(),
        )
        timer.start()
        try:
            model.fit(*data)
            timer.cancel()
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - start - delay)
    return max(waits)


def row(name):
    with tempfile.TemporaryDirectory() as cache:
        return (
            name,
            in_new_process(name, cache),
            in_new_process(name, cache),
            longest_wait(name),
        )


def run(data: Path | None) -> None:
    header = "Estimator", "Empty cache, s", "Second process, s", "Ctrl-C answered in, s"
    print_table("First fits", header, map(row, NAMES))
