"""Data loading, timing and reporting for the benchmark suites."""

import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

BUNDLED = {
    "breast_cancer": load_breast_cancer,
    "digits": load_digits,
    "wine": load_wine,
}


def datasets(
    names: Iterable[str], folder: Path | None
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield ``(name, X, y)`` from scikit-learn or ``folder``, naming what is absent."""
    for name in names:
        if name in BUNDLED:
            yield name, *BUNDLED[name](return_X_y=True)
        elif folder is not None and (folder / f"{name}.csv").exists():
            table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
            yield name, table[:, :-1], table[:, -1].astype(int)
        else:
            print(f"Skipping {name}: no {name}.csv in the --data folder.")


def split(X: np.ndarray, y: np.ndarray, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Split 80/20, stratified, and standardise by the training rows."""
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.2, stratify=y, random_state=seed
    )
    scaler = StandardScaler().fit(X_train)
    return scaler.transform(X_train), scaler.transform(X_test), y_train, y_test


def race(
    contenders: dict[str, Callable[[], Any]], rounds: int = 5, warm_up: bool = True
) -> dict[str, float]:
    """Return median seconds. Contenders take turns, so drift hits them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def peak_memory(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Call in a new process; return the result and its peak resident MB (Linux)."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_and_measure, function, *args).result()


def _call_and_measure(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    result = function(*args)
    # getrusage would report the parent's peak, which survives fork and exec.
    status = Path("/proc/self/status").read_text()
    return result, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence]) -> None:
    """Print Markdown, ready for the docs. Floats get four significant digits."""
    lines = [
        " | ".join(
            f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row
        )
        for row in [header, ["---"] * len(header), *rows]
    ]
    print(f"\n### {title}\n", *(f"| {line} |" for line in lines), sep="\n", flush=True)


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    found = (
        re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    )
    packages = ("numpy", "scipy", "numba", "scikit-learn")
    return (
        f"{found[1] if found else platform.processor()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )
