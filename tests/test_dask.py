"""Fits and searches on a real cluster of two worker processes."""

import itertools
import os

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate

from sk_tempered import (
    ARDLogisticSAEM,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
    TemperedVBNegativeBinomialRegressor,
    TemperedVBPoissonRegressor,
    VBMatrixCompletion,
    lpd_scorer,
)
from sk_tempered.glm._data.dask import DaskRows
from tests.glm.problems import MODELS, simulate

CHUNKS = (0, 7, 90, 0, 1, 102, 0)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        yield client


def sorted_problem(kind):
    """Sorted by y, so that some chunks hold one class."""
    X, y = simulate(kind, sum(CHUNKS))
    return X[np.argsort(y)] + 2000, np.sort(y)


def only_on_workers(X):
    def check(chunk, client_process=os.getpid()):  # noqa: B008
        assert os.getpid() != client_process
        return chunk

    return da.from_array(X, chunks=(CHUNKS, (3, 1))).map_blocks(check, meta=X[:0])


def assert_same_posterior(got, expected):
    assert_allclose(got.coef_, expected.coef_, atol=1e-6, rtol=0)
    assert_allclose(got.coef_std_, expected.coef_std_, atol=1e-6, rtol=0)
    assert got.elbo_ == pytest.approx(expected.elbo_, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "family"), [*itertools.product(MODELS, ["full"]), ("logistic", "diagonal")]
)
def test_array_fit_equals_the_fit_in_memory(client, kind, family):
    X, y = sorted_problem(kind)
    weights = np.where(np.arange(len(y)) < 7, 0, np.linspace(0.5, 2, len(y)))
    local = MODELS[kind](family=family).fit(X, y, weights)
    lazy = only_on_workers(X)
    model = clone(local).fit(lazy, da.from_array(y, 64), da.from_array(weights, 50))
    assert_same_posterior(model, local)
    for method in (
        "predict",
        "predict_proba",
        "predict_proba_interval",
        "predict_interval",
    ):
        if hasattr(model, method):
            result = getattr(model, method)(lazy)
            assert isinstance(result, da.Array)
            assert_allclose(result.compute(), getattr(local, method)(X), atol=1e-6)
    assert lpd_scorer(model, lazy, y) == pytest.approx(lpd_scorer(local, X, y))
    assert model.score(lazy[lazy[:, 0] > 0], y) == pytest.approx(local.score(X, y))
    if kind != "softmax":
        assert_allclose(model.loo_lpd_, local.loo_lpd_, atol=1e-6)


def test_tall_data(client):
    X, y = simulate("logistic", 40_000)
    lazy = da.from_array(X, chunks=((0, 15_000, 1, 24_999), 4))
    model = TemperedVBLogisticRegression()
    assert_same_posterior(clone(model).fit(lazy, y), model.fit(X, y))


@pytest.mark.parametrize(
    "regressor", [TemperedVBPoissonRegressor, TemperedVBNegativeBinomialRegressor]
)
def test_counts_with_an_exposure_column_after_a_shuffle(client, regressor):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"years": rng.uniform(1, 9, 200), "dose": rng.normal(size=200)})
    y = rng.poisson(X["years"] * np.exp(X["dose"]) * rng.gamma(2, 0.5, 200))
    lazy = dd.from_pandas(X.assign(y=y, key=np.arange(200) % 7), 3).shuffle("key")
    local = regressor(exposure_column="years", prior_scale=1.0).fit(X, y)
    with pytest.raises(ValueError, match="persist"):
        clone(local).fit(lazy[list(X)], lazy["y"])
    kept = lazy.persist()
    model = clone(local).fit(kept[list(X)], kept["y"])
    assert_same_posterior(model, local)
    assert model.dispersion_ == pytest.approx(local.dispersion_)
    assert getattr(model, "shape_", 0) == pytest.approx(getattr(local, "shape_", 0))
    predicted = model.predict(lazy[list(X)]).compute()
    assert_allclose(np.sort(predicted), np.sort(local.predict(X)), rtol=1e-5)


def test_frame_with_unknown_lengths_and_string_labels(client):
    X, y = sorted_problem("logistic")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=np.array(["no", "yes"])[y])
    lazy = dd.from_pandas(frame.reset_index(), npartitions=4)
    lazy, frame = lazy[lazy["index"] >= 60], frame[60:]  # empties the first partition
    features, labels = lazy[list("abcd")], lazy["y"]
    local = TemperedVBLogisticRegressionCV([0.5, 1]).fit(
        frame[list("abcd")], frame["y"]
    )
    model = clone(local).fit(features, labels)
    assert_same_posterior(model, local)
    assert model.summary().names == ["intercept", *"abcd"]
    assert_array_equal(
        model.predict(features).compute(), local.predict(frame[list("abcd")])
    )
    assert model.score(features, labels) == local.score(frame[list("abcd")], frame["y"])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(features[list("dcba")])


def test_bad_input_is_named(client):
    X, y = sorted_problem("logistic")
    model, lazy = TemperedVBLogisticRegression(), only_on_workers(X)
    with pytest.raises(ValueError, match="X contains infinity"):
        model.fit(lazy * np.inf, y)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(lazy, y[1:])
    with pytest.raises(ValueError, match='needs solver="newton"'):
        model.set_params(solver="sgd").fit(lazy, y)


@pytest.mark.parametrize(
    "model",
    [
        TemperedVBLogisticRegression(),
        ARDLogisticSAEM(random_state=0),
        VBMatrixCompletion(max_rank=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_searches_run_on_the_joblib_back_end(client, model):
    X, y = simulate("logistic", 200)
    if isinstance(model, VBMatrixCompletion):
        X, y = np.random.default_rng(0).integers(12, size=(200, 2)), X[:, 0]
    search = GridSearchCV(model, {"alpha": [0.5, 1.0]}, scoring=lpd_scorer, cv=2)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    scoring = {"lpd": lpd_scorer, "process": lambda *_: os.getpid()}
    with joblib.parallel_config(backend="dask"):
        search.set_params(n_jobs=2).fit(X, y)
        result = cross_validate(model, X, y, scoring=scoring, cv=2, n_jobs=2)
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert result["test_lpd"].mean() == pytest.approx(expected[1])
    assert set(result["test_process"]) <= set(client.run(os.getpid).values())


def test_fit_survives_the_loss_of_a_worker(client, monkeypatch):
    X, y = sorted_problem("logistic")
    passes, original = itertools.count(), DaskRows.sum
    before = set(client.run(os.getpid).values())

    def sum_with_a_loss(rows, function):
        if next(passes) == 3:  # the worker that holds the most, with no hand-over
            held = client.has_what()
            client.restart_workers([max(held, key=lambda worker: len(held[worker]))])
        return original(rows, function)

    monkeypatch.setattr(DaskRows, "sum", sum_with_a_loss)
    model = TemperedVBLogisticRegression().fit(only_on_workers(X).persist(), y)
    assert set(client.run(os.getpid).values()) != before
    assert_same_posterior(model, TemperedVBLogisticRegression().fit(X, y))
