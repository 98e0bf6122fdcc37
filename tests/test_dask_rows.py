"""Dask input, without a cluster: above all, that rows meet their own targets."""

import inspect
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import sk_tempered as sk
from tests.glm.problems import MODELS, simulate

Linear = sk.TemperedVBLinearRegression

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(120, 2)), columns=["a", "b"]).assign(
    y=lambda frame: rng.poisson(np.exp(frame["a"])),
    label=lambda frame: frame["y"] > 0,
    weight=rng.uniform(0.5, 2, 120),
    years=rng.uniform(1, 2, 120),
    key=rng.integers(20, size=120),
)
SHUFFLED = FRAME.sample(100, random_state=0)
KEYS = dd.from_pandas(pd.DataFrame({"key": range(20), "other": 1.0}), 3)
AB = ["a", "b"]
REORDERINGS = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge": lambda frame: frame.merge(KEYS, on="key", broadcast=False),
    "set_index": lambda frame: frame.set_index("key", drop=False),
    "sort_values": lambda frame: frame.sort_values("key"),
}


@pytest.fixture(autouse=True)
def shuffles_differ_at_every_run(monkeypatch):
    """On so few rows, Dask's own shuffle would mostly repeat its order by luck."""
    import partd

    def in_any_order(self, keys, **options):
        return [
            part.sample(frac=1, random_state=rng) for part in get(self, keys, **options)
        ]

    get = partd.Encode._get
    monkeypatch.setattr(partd.Encode, "_get", in_any_order)
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "disk"}):
        yield


def linear_coef(X, y, **given):
    return Linear(prior_scale=1.0).fit(X, y, **given).coef_


def test_shuffles_do_differ():
    lazy = dd.from_pandas(FRAME, 3).shuffle("key")
    assert not lazy.compute().index.equals(lazy.compute().index)


@pytest.mark.parametrize("how", REORDERINGS)
def test_a_reordered_frame_is_refused_until_it_is_persisted(how):
    lazy = REORDERINGS[how](dd.from_pandas(FRAME, 3))
    with pytest.raises(ValueError, match=r"frame\.persist\(\)"):
        linear_coef(lazy[AB], lazy["y"])
    kept = lazy.persist()
    found = linear_coef(kept[AB], kept["y"], sample_weight=kept["weight"])
    expected = linear_coef(FRAME[AB], FRAME["y"], sample_weight=FRAME["weight"])
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (Linear(), "y"),
        (sk.TemperedVBPoissonRegressor(), "y"),
        (sk.TemperedVBLogisticRegression(), "label"),
        (sk.TemperedVBLogisticRegressionCV([1.0]), "label"),
        (sk.GibbsVBClassifier(), "label"),
    ],
)
def test_every_method_checks_every_argument(model, target):
    model = clone(model).fit(FRAME[AB], FRAME[target])
    lazy = dd.from_pandas(FRAME, 2)
    methods = "fit partial_fit score log_predictive_density predict predict_interval"
    calls = [getattr(model, name) for name in methods.split() if hasattr(model, name)]
    for call in [*calls, partial(sk.lpd_scorer, model)]:
        takes = inspect.signature(call).parameters
        for name in {"y", "sample_weight", "exposure", "clusters"}.intersection(takes):
            given = {"y": FRAME[target]} if "y" in takes else {}
            with pytest.raises(ValueError, match=f"X and {name} have the same index"):
                call(lazy[AB], **given | {name: FRAME[target][::-1]})


@pytest.mark.parametrize("how", ["shuffle", "merge"])
@pytest.mark.parametrize(
    "select",
    [
        lambda frame: (frame[AB].persist(), frame["y"]),
        lambda frame: (frame[AB], frame["y"].compute()),
        lambda frame: (frame[AB].compute(), frame["y"]),
        lambda frame: (frame[AB].to_dask_array(), frame["y"].to_dask_array()),
    ],
)
def test_columns_from_two_runs_of_a_shuffle_are_refused(how, select):
    with pytest.raises(ValueError, match=r"frame\.persist\(\)"):
        linear_coef(*select(REORDERINGS[how](dd.from_pandas(FRAME, 3))))


def test_columns_persisted_apart_are_told_by_their_index():
    lazy = dd.from_pandas(FRAME, 3).shuffle("key")
    with pytest.raises(ValueError, match="same index in different orders"):
        linear_coef(lazy[AB].persist(), lazy["y"].persist())


@pytest.mark.parametrize(
    "y",
    [
        SHUFFLED["y"],
        SHUFFLED["y"].to_numpy(),
        SHUFFLED["y"].reset_index(drop=True),
        da.from_array(SHUFFLED["y"].to_numpy()),
        dd.from_pandas(SHUFFLED["y"].reset_index(drop=True), 2),
    ],
)
def test_from_pandas_sorts_unless_told_not_to(y):
    with pytest.raises(ValueError, match=r"from_pandas.*sort"):
        linear_coef(dd.from_pandas(SHUFFLED, 3)[AB], y)
    found = linear_coef(dd.from_pandas(SHUFFLED, 3, sort=False)[AB], y)
    assert_allclose(found, linear_coef(SHUFFLED[AB], SHUFFLED["y"]), atol=1e-6)


def test_weights_and_sorted_targets_are_checked_too():
    lazy = dd.from_pandas(SHUFFLED, 3)
    with pytest.raises(ValueError, match="X and sample_weight have the same index"):
        linear_coef(lazy[AB], lazy["y"], sample_weight=SHUFFLED["weight"])
    with pytest.raises(ValueError, match="from_pandas has sorted"):
        linear_coef(SHUFFLED[AB].to_numpy(), lazy["y"])


def test_rows_in_one_order_are_accepted(tmp_path):
    expected, lazy = (
        linear_coef(SHUFFLED[AB], SHUFFLED["y"]),
        dd.from_pandas(SHUFFLED, 3),
    )
    lazy.to_csv(tmp_path / "*.csv")
    read = dd.read_csv(tmp_path / "*.csv")  # its index starts again in each file
    lookup = pd.DataFrame({"key": range(20)}).sample(frac=1, random_state=0)
    for X, y in [
        (lazy[AB], lazy["y"]),
        (lazy[AB], lazy["y"].to_dask_array()),
        (lazy[AB], SHUFFLED["y"].sort_index()),
        (read[AB], read["y"]),
        (read[AB], pd.Series(read["y"].compute().to_numpy())),
        (read.merge(lookup)[AB], read.merge(lookup)["y"].compute().to_numpy()),
    ]:
        assert_allclose(linear_coef(X, y), expected, atol=1e-6)


def test_rows_that_change_during_a_fit_are_refused():
    X = da.from_array(FRAME[AB].to_numpy() + np.array([1e9, 0]), chunks=(40, 2))
    with pytest.raises(ValueError, match="changed between two passes"):
        linear_coef(X.map_blocks(lambda chunk: rng.permutation(chunk)), FRAME["y"])


@pytest.mark.parametrize(
    "visit",
    [
        ["first", "second"] * 60,
        pd.Categorical(["first", "second"] * 60),
        pd.date_range("2020-01-01", periods=120),
        pd.date_range("2020-01-01", periods=120, tz="UTC"),
        pd.to_timedelta(np.arange(120), "D"),
    ],
)
def test_text_and_date_columns_give_the_fit_in_memory(visit):
    X = FRAME[AB].assign(visit=visit)
    found = linear_coef(dd.from_pandas(X, 3), FRAME["y"])
    assert_allclose(found, linear_coef(X, FRAME["y"]), atol=1e-6)


def test_so_do_nullable_numbers_with_holes_and_categories_of_numbers():
    key = FRAME["key"]
    holed = key.astype("Int64").mask(key == 0)
    X = FRAME[AB].assign(c=holed, d=(key % 3).astype("category"))
    found = linear_coef(dd.from_pandas(X, 3), FRAME["y"])
    assert_allclose(found, linear_coef(X, FRAME["y"]), atol=1e-6)


def test_xarray_on_dask():
    X, y = xarray.DataArray(FRAME[AB].to_numpy()), xarray.DataArray(FRAME["y"])
    assert_allclose(linear_coef(X.chunk(50), y.chunk(70)), linear_coef(X, y), atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_default_prior_measures_awkward_columns_as_in_memory(container):
    X, y = simulate("logistic", 200)
    X = np.c_[X * [1e-4, 1, 1e4, 1], np.arange(len(y)) < 5, np.ones(len(y))]
    X[100, 1], y[100] = 99999, 1
    lazy = da.from_array(X, chunks=((70, 0, 130), -1)).map_blocks(container)
    # The far cell makes the path long, and rounding parts the two fits' paths.
    local = sk.TemperedVBLogisticRegression(tol=1e-7).fit(X, y)
    model = clone(local).fit(lazy, y)
    assert_allclose(model.prior_std_, local.prior_std_, rtol=1e-4)
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", ["logistic", "linear", "poisson"])
def test_clusters_choose_alpha_and_robust_errors_as_in_memory(kind):
    X, y = simulate(kind, 50)
    X, y, clusters = np.tile(X, (4, 1)), np.tile(y, 4), np.arange(200) % 50
    local = MODELS[kind]("auto", prior_scale="weak").fit(X, y, clusters=clusters)
    lazy_clusters = da.from_array(clusters, 64)
    model = clone(local).fit(da.from_array(X, (120, -1)), y, clusters=lazy_clusters)
    assert local.alpha_ < 0.5
    assert model.alpha_ == pytest.approx(local.alpha_, rel=1e-5)
    errors = [each.summary(robust=True)["std"] for each in (model, local)]
    assert_allclose(*errors, rtol=1e-5)
