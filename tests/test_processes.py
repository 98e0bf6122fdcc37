"""Threads, processes, interrupts, and the state of numba's cache."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from sk_tempered.glm._engines.sparse.factor import one_blas_thread
from sk_tempered.glm._estimators import base
from tests import zoo

EIGHT = (zoo.MAIN * 3)[:8]

FIT_IN_THREADS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from numba.core import event
from tests import zoo

with event.install_recorder("numba:compile") as recorder, ThreadPoolExecutor(8) as pool:
    results = [each.tolist() for each in pool.map(zoo.fit_and_predict, sys.argv[1:])]
print(json.dumps([len(recorder.buffer), results]))
"""


def fit_in_new_process(names, preamble="", **environment):
    """Check the results against this process's; return whether anything compiled."""
    done = subprocess.run(
        [sys.executable, "-c", preamble + FIT_IN_THREADS, *names],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    compilations, results = json.loads(done.stdout)
    for name, result in zip(names, results, strict=True):
        assert_allclose(result, zoo.fit_and_predict(name), rtol=1e-9)
    return compilations > 0


def test_an_empty_cache_is_filled_once(tmp_path):
    assert fit_in_new_process(EIGHT, NUMBA_CACHE_DIR=str(tmp_path))
    assert not fit_in_new_process(EIGHT, NUMBA_CACHE_DIR=str(tmp_path))


def test_no_writable_cache_folder():
    # Permissions don't bind root, so the probe that numba makes is denied instead.
    deny = """
import tempfile
def deny(*args, **kwargs): raise PermissionError
tempfile.TemporaryFile = deny
"""
    zoo.fit("logistic")  # with a cache, the new process would compile nothing
    assert fit_in_new_process(["logistic"] * 8, deny)


def in_threads(function, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def in_forks(function, items):
    with multiprocessing.get_context("fork").Pool(8) as pool:
        return pool.map(function, items)


def in_loky(function, items):
    return joblib.Parallel(2, backend="loky")(map(joblib.delayed(function), items))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("run", [in_threads, in_forks, in_loky])
def test_concurrent_fits_equal_serial_ones(run):
    names = EIGHT if run is in_loky else list(zoo.CASES)
    serial = [zoo.fit_and_predict(name) for name in names]
    for got, expected in zip(run(zoo.fit_and_predict, names), serial, strict=True):
        assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize("name", zoo.CASES)
def test_fits_repeat_and_leave_inputs_and_global_state_alone(name):
    def fingerprint():
        return joblib.hash([np.random.get_state(), zoo.CASES[name]])  # noqa: NPY002

    first, before = zoo.fit_and_predict(name), fingerprint()
    assert_array_equal(zoo.fit_and_predict(name), first)
    assert fingerprint() == before


def test_an_interrupt_leaves_the_last_fit(monkeypatch):
    model, (_, X, y) = zoo.fit("logistic"), zoo.CASES["logistic"]
    before = model.predict_proba(X)
    monkeypatch.setattr(base, "solve", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :1], np.array(["a", "b"])[y])
    assert_array_equal(model.predict_proba(X), before)
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", zoo.MAIN)
def test_another_thread_can_predict_at_every_line_of_a_refit(name, fails):
    model, (_, X, y) = zoo.fit(name), zoo.CASES[name]
    old, seen = zoo.outputs(model, X[:2]), {}

    def predict_meanwhile(frame, event, _):
        # Only code that holds the estimator itself could leave it half changed.
        if not any(value is model for value in frame.f_locals.values()):
            return None
        line = frame.f_code, frame.f_lineno, event
        seen[line] = pool.submit(zoo.outputs, model, X[:2]).result()
        return predict_meanwhile

    outcome = (
        pytest.raises(ValueError, match="inconsistent") if fails else nullcontext()
    )
    with ThreadPoolExecutor(1) as pool, outcome:
        tracer = sys.gettrace()
        sys.settrace(predict_meanwhile)
        try:
            model.fit(X, y[1:] if fails else y[::-1])
        finally:
            sys.settrace(tracer)
    new = zoo.outputs(model, X[:2])
    assert np.array_equal(old, new) == fails
    assert len(seen) > 3
    assert all(np.array_equal(s, old) or np.array_equal(s, new) for s in seen.values())


def test_overlapping_limits_leave_blas_its_threads():
    def counts():
        return [p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        assert set(counts()) <= {1}
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == before


def test_the_first_sobol_points_are_right_in_every_thread():
    script = """
from concurrent.futures import ThreadPoolExecutor
from scipy.stats import qmc
import sk_tempered

def total(_): return qmc.Sobol(30, scramble=False).random_base2(6).sum()
assert set(ThreadPoolExecutor(4).map(total, range(4))) == {30 * 63 / 2}
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True
    )
