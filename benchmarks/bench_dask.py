"""A fit to data larger than a worker's memory, on a local cluster."""

import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client
from scipy.special import expit

from benchmarks.harness import peak_memory, print_table
from sk_tempered import TemperedVBLogisticRegression

N_ROWS, N_COLUMNS, CHUNK_ROWS, WORKER_MB = 1_600_000, 100, 40_000, 800


def write(folder):
    rng = np.random.default_rng(0)
    coef, labels = rng.normal(scale=0.2, size=N_COLUMNS), []
    for number in range(N_ROWS // CHUNK_ROWS):
        X = rng.normal(size=(CHUNK_ROWS, N_COLUMNS))
        np.save(folder / f"{number}.npy", X)
        labels.append(rng.random(CHUNK_ROWS) < expit(X @ coef))
    np.save(folder / "y.npy", np.concatenate(labels))


def load_chunk(folder, block_id):
    return np.load(folder / f"{block_id[0]}.npy")


def fit(X, folder):
    model, y = TemperedVBLogisticRegression(), np.load(folder / "y.npy")
    model.fit(X[: 2 * CHUNK_ROWS], y[: 2 * CHUNK_ROWS])  # which loads the code
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, model.coef_


def on_cluster(folder):
    chunks = (CHUNK_ROWS,) * (N_ROWS // CHUNK_ROWS), (N_COLUMNS,)
    X = da.map_blocks(load_chunk, folder, chunks=chunks, meta=np.empty((0, 0)))
    with Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=f"{WORKER_MB}MB",
        host="127.0.0.1",
        dashboard_address=None,
    ):
        return fit(X, folder)


def in_memory(folder):
    X = np.empty((N_ROWS, N_COLUMNS))
    for number, chunk in enumerate(np.split(X, N_ROWS // CHUNK_ROWS)):
        chunk[:] = load_chunk(folder, [number])
    return fit(X, folder)


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        (seconds, coef), megabytes = peak_memory(on_cluster, folder)
        (local_seconds, local_coef), local_megabytes = peak_memory(in_memory, folder)
    print_table(
        f"Logistic regression on {8e-6 * N_ROWS * N_COLUMNS:.0f} MB of X",
        ["Where", "Seconds", "Peak MB of the calling process"],
        [
            [f"Two workers of {WORKER_MB} MB", seconds, megabytes],
            ["In memory, one thread", local_seconds, local_megabytes],
        ],
    )
    print(f"\nLargest difference of a coefficient: {abs(coef - local_coef).max():.1g}")
