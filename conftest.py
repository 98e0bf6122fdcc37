"""Settings for the tests and the docstring examples, and the option --seed-shift."""

import ast
import functools
import numbers
import os
import re
import sys
from pathlib import Path

# Tests run in several processes; BLAS threads on top of those only contend.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "agg"

import numpy as np  # noqa: E402
import pytest  # noqa: E402

# Far enough that a loop over seeds shares none with its shifted self.
STRIDE = 100_003
OURS = {"sk_tempered", "tests", "examples", "benchmarks"}
SEEDED = re.compile(r"rng|random|seed|sample\b|^make_", re.IGNORECASE)
# Their seeds belong to a stored result, a printed value or scikit-learn's own checks,
# or they test plumbing that no seed reaches.
UNSHIFTED = re.compile(
    r"^sk_tempered/|stored|test_(documentation|processes|imports|memory|dask)"
    r"|estimator_checks|test_study|test_shift_option"
)


def pytest_addoption(parser, pluginmanager):
    """Add --seed-shift, and apply it."""
    parser.addoption(
        "--seed-shift",
        type=int,
        default=0,
        metavar="N",
        help="run the tests that draw random numbers, under the Nth other set of seeds",
    )
    # Now, since the other conftest files may make data before pytest is configured.
    arguments = pluginmanager.get_plugin("pytestconfig").invocation_params.args
    added = os.environ.get("PYTEST_ADDOPTS", "").split()
    if shift := parser.parse_known_args([*added, *arguments]).seed_shift:
        shift_seeds(shift * STRIDE)


def pytest_collection_modifyitems(config, items):
    """Under a shift, keep only the tests that it can change."""
    if config.getoption("seed_shift"):
        config.hook.pytest_deselected(items=[i for i in items if not is_seeded(i)])
        items[:] = filter(is_seeded, items)


def shift_seeds(offset):
    """Add ``offset`` to the seeds from which NumPy makes generators."""
    default_rng, legacy = np.random.default_rng, np.random.RandomState

    def shifted(seed):
        if isinstance(seed, list | tuple):
            return [shifted(part) for part in seed]
        if isinstance(seed, numbers.Integral) and seed >= 0 and not is_internal():
            return (int(seed) + offset) % 2**32
        return seed

    class Shifting(type):
        def __call__(cls, seed=None):
            return legacy(shifted(seed))

        def __instancecheck__(cls, instance):
            return isinstance(instance, legacy)

    np.random.default_rng = lambda seed=None: default_rng(shifted(seed))
    np.random.RandomState = Shifting("RandomState", (legacy,), {})


def is_internal():
    """Tell whether the package chose the seed in hand, and not a ``random_state``."""
    frame = sys._getframe()
    while frame:
        if (top := frame.f_globals.get("__name__", "").split(".")[0]) in OURS:
            return top == "sk_tempered" and frame.f_code.co_name != "make_generator"
        frame = frame.f_back
    return True


def is_seeded(item):
    """Tell whether a seed may reach a test. In doubt, it may."""
    if UNSHIFTED.search(item.nodeid) or not isinstance(item, pytest.Function):
        return False
    shared = (seeded_names(p) for d in item.path.parents for p in shared_fixtures(d))
    seeded = seeded_names(item.path).union(*shared)
    return bool(item.cls or seeded & {item.originalname, *item.fixturenames})


@functools.cache
def shared_fixtures(folder):
    """Return the conftest file of a folder of tests, if it has one."""
    inside = Path(__file__).parent in folder.parents
    return list(folder.glob("conftest.py")) if inside else []


@functools.cache
def seeded_names(path):
    """Return a file's top-level names that lead to a seed, or to a helper's file."""
    seeded, statements = set(), []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            if (node.module or "tests").split(".")[0] in OURS - {"sk_tempered"}:
                seeded |= {alias.asname or alias.name for alias in node.names}
        elif not isinstance(node, ast.Import):
            words = set(re.findall(r"\w+", ast.unparse(node)))
            # An assignment may bind or alter any name in it.
            used = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} - {"np"}
            statements.append(({node.name} if hasattr(node, "name") else used, words))
    while True:
        before = len(seeded)
        for names, words in statements:
            if words & seeded or any(map(SEEDED.search, words)):
                seeded |= names
        if len(seeded) == before:
            return seeded
