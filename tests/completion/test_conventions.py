"""scikit-learn's conventions, invariances and storage, for both estimators."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

from sk_tempered import (
    VBMatrixCompletion,
    VBMatrixImputer,
    lpd_scorer,
    matrix_to_observations,
)
from tests.completion.data import holed_table, simulate, small_ratings

RATINGS, (_, TABLE) = small_ratings(), holed_table()

both = pytest.mark.parametrize("kind", [VBMatrixCompletion, VBMatrixImputer])
quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)


def fit(estimator):
    data = [TABLE] if isinstance(estimator, VBMatrixImputer) else RATINGS[:2]
    return estimator.fit(*data)


def answer(estimator):
    if isinstance(estimator, VBMatrixImputer):
        return estimator.transform(TABLE, return_std=True)
    return estimator.predict(RATINGS.X_test, return_std=True)


class AnyWidthCompletion(VBMatrixCompletion):
    """Reads the first and last columns as ids, since the checks pass any number."""

    def _read_ids(self, X, reset):
        ids = check_array(X, dtype=None)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return ids[:, 0], ids[:, -1]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = False  # or the checks round X to a few values
        return tags


@parametrize_with_checks([AnyWidthCompletion(), VBMatrixImputer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_splits_the_observations():
    features = pd.DataFrame({"parity": np.arange(80) % 2})
    search = GridSearchCV(
        VBMatrixCompletion(),
        {"max_rank": [0, 4]},
        scoring=lpd_scorer,
        cv=KFold(3, shuffle=True, random_state=0),
    )
    search.fit(RATINGS.X, RATINGS.y, column_features=features)
    assert search.best_params_ == {"max_rank": 4}


def test_return_std_passes_a_pipeline_with_routing_on():
    with sklearn.config_context(enable_metadata_routing=True):
        routed = answer(fit(make_pipeline(VBMatrixCompletion())))
    assert_array_equal(routed, answer(fit(VBMatrixCompletion())))


@both
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("alpha", 0, "> 0"),
        ("alpha", -1.0, "> 0"),
        ("alpha", np.nan, "> 0"),
        ("max_rank", 2.5, "integer >= 0"),
        ("prior_shape", 0, "> 0"),
        ("prior_rate", np.inf, "finite"),
        ("max_iter", 0, "integer >= 1"),
        ("tol", -1, ">= 0"),
        ("n_jobs", 0, "non-zero"),
    ],
)
def test_bad_settings(kind, name, value, message):
    with pytest.raises(ValueError, match=f"{name} must be .*{message}"):
        fit(kind(**{name: value}))


@pytest.mark.parametrize(
    "name", ["family", "noise_variance", "handle_unknown", "fit_bias", "clip"]
)
def test_bad_completion_settings(name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        fit(VBMatrixCompletion(**{name: "yes"}))


def test_covariances_beyond_memory_are_refused_before_allocating():
    ids = np.arange(50_000)
    with pytest.raises(ValueError, match='family="diagonal"'):
        VBMatrixCompletion(max_rank=10_000).fit(np.column_stack([ids, ids]), ids)


@both
def test_dask_is_refused(kind):
    X = da.from_array(RATINGS.X)
    with pytest.raises(TypeError, match="Dask"):
        kind().fit(X, RATINGS.y)
    fitted = fit(kind())
    with pytest.raises(TypeError, match="Dask"):
        (fitted.predict if hasattr(fitted, "predict") else fitted.transform)(X)
    with pytest.raises(TypeError, match="Dask"):
        matrix_to_observations(X)


@both
@pytest.mark.parametrize("random_state", [None, 1])
def test_global_random_state_is_untouched(kind, random_state):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    answer(fit(kind(random_state=random_state)))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@both
def test_same_seed_gives_the_same_fit_even_in_threads(kind):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: answer(fit(kind(random_state=3))), range(8)))
    assert_array_equal(results, [answer(fit(kind(random_state=3)))] * 8)


@both
def test_an_interrupt_leaves_the_earlier_fit(kind, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    estimator = fit(kind())
    before = answer(estimator)
    monkeypatch.setattr(
        "sk_tempered.completion._solver.half_sweep.solve_blocks", interrupt
    )
    with pytest.raises(KeyboardInterrupt):
        fit(estimator.set_params(n_jobs=2))
    monkeypatch.undo()
    assert_array_equal(answer(estimator), before)


@pytest.mark.parametrize(
    "estimator",
    [VBMatrixCompletion(), VBMatrixCompletion(family="diagonal"), VBMatrixImputer()],
    ids=str,
)
def test_works_from_read_only_memmaps(estimator, tmp_path):
    estimator = fit(clone(estimator))
    joblib.dump(estimator, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert not loaded.elbo_path_.flags.writeable
    assert_array_equal(answer(loaded), answer(estimator))
    if isinstance(estimator, VBMatrixCompletion):
        first, second = (
            model.fold_in([[99, 1], [0, 1]], [2.0, 3.0]).recommend([99, 0])
            for model in (loaded, estimator)
        )
        assert_array_equal(first, second)
        assert_array_equal(
            *(answer(fit(m.set_params(warm_start=True))) for m in (loaded, estimator))
        )


@quick
@given(seeds, st.sampled_from([0.0, 1.0]), st.booleans())
def test_order_names_and_pickling_change_no_prediction(seed, preference, whole):
    X, y, X_test, _ = simulate(
        (70, 60), 2, 900, seed=seed, tail=1, preference=preference
    )
    y = y.round() if whole else y
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(y)), rng.permutation(70).astype(str)
    other = VBMatrixCompletion().fit(names[X[order]], y[order])
    assert_allclose(
        pickle.loads(pickle.dumps(other)).predict(names[X_test], return_std=True),
        VBMatrixCompletion().fit(X, y).predict(X_test, return_std=True),
        atol=1e-5,
    )


@quick
@given(seeds, st.sampled_from([0, 2000, 1e9]), st.sampled_from([5, 40]))
def test_order_units_and_pickling_change_no_imputation(seed, shift, width):
    _, table = holed_table(60, width, seed)
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(60), rng.permutation(width)
    unit = 10 ** rng.uniform(0, 6, width)
    moved = (table * unit + shift)[:, columns]
    other = pickle.loads(pickle.dumps(VBMatrixImputer().fit(moved[rows])))
    restored = (other.transform(moved)[:, np.argsort(columns)] - shift) / unit
    difference = restored - VBMatrixImputer().fit_transform(table)
    # A shift can make a column positive, and then a skewed one keeps near its range.
    inside = (np.nanmin(table, axis=0) < restored) & (
        restored < np.nanmax(table, axis=0)
    )
    assert inside[np.isnan(table)].mean() > 0.8
    assert np.abs(difference / np.nanstd(table, axis=0))[inside].max() < 1e-3
