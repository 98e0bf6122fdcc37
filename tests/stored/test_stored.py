import copy
import inspect
import io
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import sk_tempered
from tests import zoo
from tests.stored import uses
from tests.stored.interface import MODULES, describe

STORED = sorted(Path(__file__).parent.glob("*/*.pickle"))
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
#: The manual has only ever shown these at the top of the package.
MOVED = "sk_tempered.completion.VBMatrixImputer", "sk_tempered.completion.pool"
each_stored = pytest.mark.parametrize(
    "path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def load(path):
    return pickle.loads(path.read_bytes())


def test_every_released_estimator_has_a_stored_model():
    interfaces = Path(__file__).parent.glob("*/interface.json")
    released = {name for path in interfaces for name in json.loads(path.read_bytes())}
    public = [
        getattr(sk_tempered, name)
        for name in sk_tempered.__all__
        if f"sk_tempered.{name}" in released
    ]
    estimators = {
        c for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)
    }
    assert {type(load(path)["model"]) for path in STORED} == estimators


@each_stored
def test_released_models_open_whole(path):
    model, X, y, expected = load(path).values()
    # Since 0.5.0, a softmax model sums its shares in single precision.
    is_single = path.stem == "softmax" and path.parent.name >= "0.5"
    assert_allclose(zoo.outputs(model, X), expected, 1e-5 if is_single else 1e-7, 1e-9)
    assert set(vars(model)) >= set(vars(clone(model).fit(X, y)))
    if getattr(model, "smooth", False) or getattr(model, "formula", None):
        # More rows let a curve bend more, so its posterior need not narrow.
        again = zoo.outputs(model.partial_fit(X, y), X)
        assert 0 < np.median(abs(again[0] - expected[0]) / expected[1]) < 0.25
    elif hasattr(model, "partial_fit") and not model.random_effects:
        before = np.linalg.det(model.posterior_.covariance())
        model.set_params(prior_scale=model.prior_scale_).partial_fit(X, y)
        assert np.linalg.det(model.posterior_.covariance()) < before


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parent.glob("*/uses/*.pickle")),
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)
def test_released_models_do_what_they_did(path):
    model, X, y, results = load(path)
    for name, expected in results.items():
        tolerance = 1e-4 if name in uses.REFITS else 1e-7
        got = getattr(uses, name)(copy.deepcopy(model), X, y)
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    "release", sorted({path.parent for path in STORED}), ids=lambda path: path.name
)
def test_released_calls_still_bind(release):
    current = describe()
    for name, old in json.loads((release / "interface.json").read_bytes()).items():
        if name.startswith(MOVED):
            name = name.replace(".completion.", ".")
        positional, defaults = current[name]["positional"], current[name]["defaults"]
        assert positional[: len(old["positional"])] == old["positional"], name
        for parameter, default in old["defaults"].items():
            if default is not None and defaults[parameter] != default:
                step = f"{parameter}={default}".replace("'", '"')
                assert step in CHANGELOG, f"{name} has a new default, and no step back"
        added = defaults.keys() - old["defaults"] - set(current[name]["variadic"])
        assert all(defaults[new] for new in added), name


class Inspector(pickle.Unpickler):
    def find_class(self, module, name):
        is_public = module.startswith("sk_tempered") and "._" not in module
        is_public |= module == zoo.decay.__module__  # a user's curve goes by its name
        assert is_public or module.startswith(("builtins", "numpy"))
        return super().find_class(module, name)


@pytest.mark.parametrize("name", zoo.CASES)
def test_pickles_are_plain_versioned_and_can_be_memory_mapped(name, tmp_path):
    model, X = zoo.fit(name), zoo.CASES[name][1]
    expected = zoo.outputs(model, X)
    assert model.__getstate__()["_sk_tempered_version"] == sk_tempered.__version__
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for restored in mapped, Inspector(io.BytesIO(pickle.dumps(model))).load():
        assert_allclose(zoo.outputs(restored, X), expected, rtol=1e-12)
    assert_array_equal(zoo.outputs(model, X), expected)


def test_the_source_of_public_classes_can_be_shown():
    for module in MODULES:
        for name in module.__all__:
            if isinstance(member := getattr(module, name), type):
                assert f"class {member.__name__}" in inspect.getsource(member)
