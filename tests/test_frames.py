"""Every linear model takes a frame as it comes: text, categories, dates and holes."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.feature_selection import RFE

import sk_tempered as sk
from tests.zoo import outputs

SHORT = {"n_chains": 2, "n_draws": 300, "random_state": 0}
Linear, Logistic = sk.TemperedVBLinearRegression, sk.TemperedVBLogisticRegression
MODELS = {
    "linear": Linear(),
    "weak": Linear(prior_scale="weak"),
    "logistic": Logistic(),
    "softmax": Logistic(),
    "cv": sk.TemperedVBLogisticRegressionCV([1.0], cv=2),
    "poisson": sk.TemperedVBPoissonRegressor(),
    "negative_binomial": sk.TemperedVBNegativeBinomialRegressor(),
    "gibbs": sk.GibbsVBClassifier(),
    "ard": sk.ARDLogisticSAEM(**SHORT),
    "langevin": sk.LangevinLogisticRegression(**SHORT),
}
each_model = pytest.mark.parametrize("name", MODELS)


def frame(n=400, seed=0):
    """Return a table, and a predictor that depends on its labels and its holes."""
    rng = np.random.default_rng(seed)
    x, colour, region = (
        rng.normal(size=n),
        rng.integers(3, size=n),
        rng.integers(4, size=n),
    )
    x_missing, colour_missing = rng.random((2, n)) < 0.15
    X = pd.DataFrame(
        {
            "x": np.where(x_missing, np.nan, x),
            "colour": pd.Series(np.array(["red", "blue", "green"])[colour]).mask(
                colour_missing
            ),
            "z": rng.normal(size=n),
            "region": pd.Categorical(region),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(9, size=n), "D"),
        }
    )
    signal = np.where(x_missing, 1.5, x) + np.where(colour_missing, -2, colour - 1)
    return X, signal + np.array([1, -1, 1, -1])[region] + X["z"].to_numpy()


def target(name, signal, seed=1):
    rng = np.random.default_rng(seed)
    noisy = signal + 0.5 * rng.normal(size=len(signal))
    if name in ("poisson", "negative_binomial"):
        return rng.poisson(np.exp(0.5 * signal + 1))
    if name == "softmax":
        return np.digitize(noisy, [-1, 1])
    return noisy > 0 if is_classifier(MODELS[name]) else noisy


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    X, signal = frame()
    y = target(request.param, signal)
    return request.param, clone(MODELS[request.param]).fit(X, y), X, y


def test_labels_and_holes_are_learned_from(fitted):
    name, model, X, _ = fitted
    new, signal = frame(seed=5)
    assert model.score(new, target(name, signal)) > 0.65
    assert len(model.coef_names_) == model.coef_.shape[-1]
    assert {"x[<missing>]", "colour[<missing>]", "region[2]"} < set(model.coef_names_)
    if hasattr(model, "feature_importances_"):
        assert model.feature_importances_.argmin() == X.columns.get_loc("day")
        assert len(model.feature_importances_) == X.shape[1]


def test_libraries_orders_of_levels_and_pickles_agree(fitted):
    _, model, X, _ = fitted
    X = X[X["region"] != 1]
    expected, region = outputs(model, X), X["region"].astype(int)
    reordered = X.assign(region=pd.Categorical(region, [3, 0, 2]))
    plain = X.assign(region=region)
    restored = pickle.loads(pickle.dumps(model))
    for other in (
        reordered,
        pl.from_pandas(plain),
        pa.Table.from_pandas(X, preserve_index=False),
    ):
        assert_allclose(outputs(restored, other), expected, rtol=1e-9)


def test_the_summary_gives_levels_against_the_first(fitted):
    name, model, *_ = fitted
    names = model.summary().names
    assert not [row for row in names if "[blue]" in row or "[0]" in row]
    if name in ("linear", "weak"):
        rows = ["colour[green]", "colour[red]", "region[1]", "region[2]"]
        assert_allclose(
            model.summary().to_frame().loc[rows, "mean"], [1, -1, -2, 0], atol=0.35
        )


@pytest.mark.parametrize("cell", [{"region": 9}, {"region": None}, {"z": np.nan}])
def test_what_is_first_met_in_predict_widens_the_prediction(fitted, cell):
    name, model, X, _ = fitted
    known = X.dropna().assign(region=0, z=0.0)[:40]
    unknown = known.assign(**cell)
    if name == "gibbs":
        before, after = (
            model.decision_function(rows, True)[1] for rows in (known, unknown)
        )
    elif is_classifier(model):  # a wider posterior draws the extremes in
        sides = [known.assign(region=0, z=z, x=x) for z, x in [(0.0, 3), (0.0, -3)]]
        gaps = [
            np.subtract(*(model.decision_function(side.assign(**c)) for side in sides))
            for c in (cell, {})
        ]
        before, after = (np.abs(gap).mean() for gap in gaps)
    else:
        moments = [model.predict(rows, return_std=True) for rows in (known, unknown)]
        is_count = name in ("poisson", "negative_binomial")
        before, after = (
            (std**2 - is_count * mean) / (mean**2 if is_count else 1)
            for mean, std in moments
        )
    assert np.all(after > before)


def test_an_unknown_cell_is_a_draw_from_its_column():
    rng, effects = np.random.default_rng(0), np.linspace(-2, 2, 60)
    X = pd.DataFrame({"z": rng.normal(size=6000), "site": np.arange(6000) % 60})
    y = rng.normal(5 + X["z"] + effects[X["site"]], 0.5)
    model = Linear().fit(X.astype({"site": "category"}), y)
    mean, std = model.predict(X[:1].assign(site=99, z=np.nan), return_std=True)
    assert_allclose([mean, std], [[y.mean()], [y.std()]], rtol=0.03)


def test_a_stated_prior_gives_the_fit_to_columns_coded_by_hand():
    X, signal = frame()
    X = X.drop(columns="x")
    y = target("linear", signal)
    by_hand = pd.get_dummies(X, columns=["colour", "region"], dtype=float)
    by_hand["missing"] = X["colour"].isna() * 1.0
    by_hand["day"] = (X["day"] - pd.Timestamp("1970")).dt.days
    ours, theirs = (
        Linear(prior_scale=0.7).fit(x, y).predict(x, True) for x in (X, by_hand)
    )
    assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["linear", "ard"])
def test_a_categorys_levels_share_a_scale_and_a_useless_one_goes(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(25, size=(1000, 2)), columns=["a", "b"])
    y = target(name, 2 * np.sin(X["a"]))
    model = type(MODELS[name])(random_state=0).fit(X.astype("category"), y)
    std = model.prior_std_ if name == "linear" else model.precision_**-0.5
    assert_allclose(std, std[[0, 25]].repeat(25))
    assert std[25] < std[0] / 3


@pytest.mark.parametrize("name", ["linear", "logistic", "softmax", "ard"])
def test_a_column_of_names_does_no_harm(name):
    (X, signal), (new, _) = frame(), frame(seed=5)
    y = target(name, signal)
    named = X.assign(name=[f"person {chr(97 + i % 26)}{i}" for i in range(len(X))])
    plain = outputs(clone(MODELS[name]).fit(X, y), new)
    got = outputs(clone(MODELS[name]).fit(named, y), new.assign(name="someone else"))
    assert np.abs(got - plain).mean() < 0.02


@pytest.mark.parametrize("name", ["linear", "logistic", "softmax"])
def test_thousands_of_levels_cost_memory_in_proportion(name):
    rng = np.random.default_rng(0)
    codes = rng.integers(3000, size=18_000)
    X = pd.DataFrame({"x": rng.normal(size=len(codes)), "shop": pd.Categorical(codes)})
    X.loc[::100, "shop"] = np.nan
    signal = 2 * rng.normal(size=3000)[codes] + X["x"].to_numpy()
    model, y = clone(MODELS[name]), target(name, signal)
    model.fit(X[:6000], y[:6000]).predict(X[:2])  # compiles
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2
    assert model.score(X[:1500], target(name, signal, seed=2)[:1500]) > 0.7
    assert model.feature_importances_[1] > model.feature_importances_[0]


@each_model
def test_text_that_is_mostly_numbers_is_refused_by_name(name):
    X, signal = frame(60)
    X["income"] = [f"{20_000 + 371 * i:,}" for i in range(60)]
    with pytest.raises(ValueError, match=r"'income'.*\d,\d"):
        clone(MODELS[name]).fit(X, target(name, signal))


def test_holes_in_arrays_and_sparse_matrices_agree_with_a_frames():
    X, signal = frame()
    X, y = X[["x", "z"]], target("linear", signal)
    expected = Linear().fit(X, y).predict(X.assign(z=np.nan), return_std=True)
    for form in np.asarray, sparse.csr_array:
        model = Linear().fit(form(X.to_numpy()), y)
        got = model.predict(form(X.assign(z=np.nan).to_numpy()), return_std=True)
        assert_allclose(got, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="infinity, in the column 'z'"):
        Linear().fit(X.assign(z=np.inf), y)


def test_an_empty_column_is_ignored():
    X, signal = frame()
    y = target("linear", signal)
    model = Linear().fit(X.assign(a=np.nan, b=None), y)
    assert_allclose(
        model.predict(X.assign(a=5e4, b="text")), Linear().fit(X, y).predict(X)
    )


def test_dask_frames_give_the_fit_in_memory():
    X, signal = frame()
    X = X.rename(columns={"z": "dims"}).astype({"colour": "category"})
    y, lazy = target("logistic", signal), dd.from_pandas(X, npartitions=3)
    model, expected = Logistic().fit(lazy, y), Logistic().fit(X, y)
    assert_array_equal(model.coef_names_, expected.coef_names_)
    assert_allclose(
        model.predict_proba(lazy).compute(), expected.predict_proba(X), atol=1e-4
    )


def test_batches_keep_the_declared_levels_and_refuse_others():
    X, signal = frame()
    X, y, first = X[["z", "region"]], target("linear", signal), X["region"] != 3
    settings = {"prior_scale": 1.0, "noise_variance": 1.0, "fit_intercept": False}
    model = Linear(**settings).partial_fit(X[first], y[first])
    model.partial_fit(X[~first], y[~first])
    assert_allclose(model.coef_, Linear(**settings).fit(X, y).coef_, atol=1e-6)
    with pytest.raises(ValueError, match="'region' has the label 7"):
        model.partial_fit(X.assign(region=7), y)


def test_an_exposure_in_the_last_column_survives_a_selector():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(500, 5)), rng.uniform(0.5, 4, 500)]
    y = rng.poisson(X[:, -1] * np.exp(X[:, 2]))
    model = sk.TemperedVBPoissonRegressor(exposure_column=-1)
    selector = RFE(
        model, n_features_to_select=2, importance_getter="feature_importances_"
    )
    assert_array_equal(np.flatnonzero(selector.fit(X, y).support_), [2, 5])
