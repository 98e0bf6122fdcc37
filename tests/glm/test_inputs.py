"""Awkward inputs, for every variational linear model."""

import pickle
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
)
from tests.glm.problems import FAMILIES, MODELS, predictions, respond, simulate

each_family = pytest.mark.parametrize("family", FAMILIES)
each_model = pytest.mark.parametrize(
    ("kind", "make"),
    [*MODELS.items(), ("logistic", partial(TemperedVBLogisticRegressionCV, [0.5, 1]))],
    ids=[*MODELS, "cv"],
)
each_shape = pytest.mark.parametrize("shape", [(80, 4), (15, 25)], ids=["tall", "wide"])


def assert_same_fit(make, original, changed, y, atol=1e-6):
    expected = predictions(make().fit(original, y), original)
    got = predictions(make().fit(changed, y), changed)
    assert_allclose(got, expected, atol=atol, rtol=atol)


@each_family
@pytest.mark.parametrize("solver", ["newton", "sgd"])
def test_separable_classes(family, solver):
    X, y = np.c_[[-2, -1, 1, 2], np.ones((4, 2))], [0, 0, 1, 1]
    model = TemperedVBLogisticRegression(family=family, solver=solver, random_state=0)
    proba = model.fit(X, y).predict_proba(np.r_[X, 1e4 * X])
    assert np.isfinite(model.posterior_.covariance()).all()
    assert ((proba > 0) & (proba < 1)).all()
    assert_array_equal(model.predict(X), y)
    assert model.coef_[0, 1] == pytest.approx(model.coef_[0, 2])


@each_model
@each_shape
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shift", [2000, 1e9])
def test_a_year_or_timestamp_column(kind, make, shape, container, shift):
    X, y = simulate(kind, *shape)
    X = np.round(X * 1024) / 1024  # so that the shift loses no digits
    shifted = container(X + shift * (np.arange(shape[1]) == 0))
    assert_same_fit(partial(make, prior_scale=0.5), X, shifted, y, atol=1e-4)


@each_model
@each_family
@each_shape
def test_scales_a_million_apart_converge(kind, make, family, shape):
    X, y = simulate(kind, *shape)
    X[:, 0] *= 1e6
    assert np.isfinite(predictions(make(family=family).fit(X, y), X)).all()


def test_wide_form_keeps_small_columns_beside_a_huge_one():
    X, y = simulate("logistic", 15, 25)
    X[:, 0] *= 1e8
    wide = TemperedVBLogisticRegression(prior_scale=1.0, tol=1e-7).fit(X, y)
    tall = TemperedVBLogisticRegression(0.5, prior_scale=1.0, tol=1e-7)
    tall.fit(np.r_[X, X], np.r_[y, y])
    assert_allclose(wide.posterior_.std, tall.posterior_.std, rtol=1e-5)


@each_model
@each_family
@pytest.mark.parametrize("shape", ["padded", "rank one", "constant", "wide constant"])
def test_degenerate_columns(kind, make, family, shape):
    X, y = simulate(kind, 40)
    X = {
        "padded": np.c_[X, X[:, 0], np.zeros(40), np.full(40, 0.1)],
        "rank one": np.outer(X[:, 0], [1, 2, -3]),
        "constant": np.full((40, 2), 0.1),
        "wide constant": np.zeros((40, 41)),
    }[shape]
    model = make(family=family).fit(X, y)
    assert model.coef_.shape[-1] == X.shape[1]
    assert np.isfinite(model.coef_std_).all()
    assert np.isfinite(model.log_predictive_density(X, y)).all()


@each_model
def test_pure_noise_gives_the_intercept_only_model(kind, make):
    X = simulate(kind, 1000)[0]
    y = respond(kind, np.zeros((1000, 3)), np.random.default_rng(1))
    model, flat = make().fit(X, y), make().fit(0 * X, y)
    assert model.prior_scale_ > 0
    gain = model.log_predictive_density(X, y) - flat.log_predictive_density(0 * X, y)
    assert abs(gain.mean()) < 0.01


@pytest.mark.parametrize(
    ("kind", "value"),
    [("linear", 0), ("linear", -3.7), ("linear", 1e9), ("poisson", 50)],
)
def test_constant_target(kind, value):
    X, y = simulate(kind)[0], np.full(80, value)
    model = MODELS[kind]().fit(X, y)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, value, rtol=1e-3, atol=1e-9)
    assert (std > 0).all()
    assert (std < (8 if kind == "poisson" else 1e-3 * max(abs(value), 1))).all()
    assert np.isfinite(model.log_predictive_density(X, y)).all()


@pytest.mark.parametrize("factor", [1e-6, 660, 1e9])
def test_linear_target_in_any_unit(factor):
    X, y = simulate("linear")
    expected = predictions(TemperedVBLinearRegression().fit(X, y + 3), X)
    decimals = [Decimal(value) for value in factor * (y + 3)]
    got = predictions(TemperedVBLinearRegression().fit(X, decimals), X)
    assert_allclose(got / factor, expected, atol=0.01)


@pytest.mark.parametrize("kind", ["linear", "poisson"])
def test_one_row(kind):
    assert np.isfinite(predictions(MODELS[kind]().fit([[1, 2]], [3]), [[0, 1]])).all()


@each_model
def test_bad_data_is_named_and_leaves_the_last_fit(kind, make):
    X, y = simulate(kind)
    model, hole = make().fit(X, y), np.arange(80) == 3
    before = predictions(model, X)
    cases = [
        ("sample_weight is all zero", X[:, :2], y, np.zeros(80)),
        ("negative", X, y, np.where(hole, -1, 1)),
        ("X contains infinity", np.where(hole[:, None], np.inf, X), y, None),
        ("y contains NaN", X, np.where(hole, np.nan, y), None),
        ("y contains infinity", X, np.where(hole, np.inf, y), None),
        ("0 sample", X[:0], y[:0], None),
        ("inconsistent numbers", X[1:], y, None),
        ("overflow", 1e200 * X, y, None),
    ]
    if hasattr(model, "classes_"):
        cases += [("one class", X, 0 * y, None), ("one class", X, y, y == 0)]
    if kind == "poisson":
        cases += [("negative count", X, y - 1, None)]
    for message, *data in cases:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    assert_array_equal(predictions(model, X), before)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [("alpha", value, "> 0") for value in (0, -1, np.nan, np.inf, "1")]
    + [
        ("family", "dense", "'full', 'diagonal', 'isotropic'"),
        ("solver", "lbfgs", "'newton', 'sgd'"),
        ("prior_scale", None, "'auto' or"),
        ("max_iter", 0, "integer >= 1"),
    ],
)
def test_bad_settings_list_what_is_allowed(kind, name, value, allowed):
    with pytest.raises(ValueError, match=f"{name} must be .*{allowed}"):
        MODELS[kind](**{name: value}).fit(*simulate(kind))


@each_model
def test_reaching_max_iter_warns(kind, make):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        make(max_iter=1, tol=1e-8).fit(*simulate(kind))


@each_model
def test_full_family_too_large_is_refused(kind, make):
    X = sparse.eye_array(400_000, format="csr")
    with pytest.raises(ValueError, match='Use family="diagonal"'):
        make(family="full").fit(X, np.arange(400_000) % (3 if kind == "softmax" else 2))


@pytest.mark.parametrize(
    "rename",
    [
        lambda y: np.array(["no", "yes"])[y],
        lambda y: y == 1,
        lambda y: 2 * y - 1,
        lambda y: pd.Categorical.from_codes(y, ["a", "b"]),
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(y == 1, dtype="boolean"),
        lambda y: pd.Series(y, dtype="string"),
        lambda y: pl.Series(y).cast(pl.String),
    ],
)
@pytest.mark.parametrize("make", [MODELS["logistic"], TemperedVBLogisticRegressionCV])
def test_label_types(make, rename):
    X, y = simulate("logistic")
    plain, named = make().fit(X, y), make().fit(X, rename(y))
    assert_array_equal(
        named.log_predictive_density(X, rename(y)), plain.log_predictive_density(X, y)
    )
    assert list(named.predict(X)) == list(rename(plain.predict(X)))


def test_a_confidently_wrong_point():
    X, y = simulate("logistic", 200, 1)
    model = TemperedVBLogisticRegression(1e6, prior_scale=10.0).fit(X, y)
    z = np.r_[1, (800 - model.intercept_) / model.coef_[0]]
    variance = z @ model.posterior_.covariance() @ z
    density = model.log_predictive_density([z[1:]], [0])
    assert density[0] == pytest.approx(-800 + variance / 2, abs=1e-6)


def scrambled_csr(X):
    """Unsorted, with every entry split in two, and 64-bit indices."""
    columns = np.tile(np.arange(X.shape[1])[::-1], 2 * len(X))
    starts = np.arange(len(X) + 1) * 2 * X.shape[1]
    matrix = sparse.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), columns, starts))
    matrix.indices, matrix.indptr = columns.astype(np.int64), starts.astype(np.int64)
    return matrix


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@each_model
@each_shape
@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_containers_and_types(kind, make, shape, family):
    X, y = simulate(kind, *shape)
    X = np.maximum(np.round(2 * X), 0)
    make = partial(make, family=family, prior_scale=0.3)
    expected = predictions(make().fit(X, y), X)
    for changed in [
        X.astype(np.float32),
        X.astype(np.uint8),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        read_only(X),
        pd.DataFrame(X).astype("Int64"),
        pl.DataFrame(X),
        sparse.csr_matrix(X.astype(np.float32)),
        sparse.csc_array(X),
        sparse.coo_array(X.astype(int)),
        scrambled := scrambled_csr(X),
    ]:
        assert_allclose(
            predictions(make().fit(changed, y), changed), expected, atol=1e-6
        )
    assert_array_equal(scrambled.indices, scrambled_csr(X).indices)


def test_blocks_of_rows_add_up(monkeypatch):
    X, y = simulate("softmax", 300)
    expected = TemperedVBLogisticRegression().fit(X, y).predict_proba(X)
    monkeypatch.setattr("sk_tempered.glm._data.coordinates._PER_ROW_ENTRIES", 700)
    monkeypatch.setattr("sk_tempered.glm._data.rows.CACHED_ENTRIES", 0)
    for each in X, sparse.csr_array(X):
        model = TemperedVBLogisticRegression().fit(each, y)
        assert_allclose(model.predict_proba(each), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "density", "family"),
    [
        (40_000, 100, None, "full"),
        (3000, 5000, 2e-3, "diagonal"),
        (150, 100_000, 1e-3, "full"),
    ],
)
def test_x_is_neither_copied_nor_densified(n_rows, n_columns, density, family):
    rng = np.random.default_rng(0)
    if density is None:
        X = rng.normal(size=(n_rows, n_columns))
    else:
        X = sparse.random(n_rows, n_columns, density, "csr", random_state=rng)
    y = rng.integers(2, size=n_rows)
    model = TemperedVBLogisticRegression(family=family, prior_scale=1.0).fit(
        X[:20], y[:20]
    )
    tracemalloc.start()
    model.fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * n_rows * n_columns


@each_model
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 1000),
    family=st.sampled_from(FAMILIES),
    shift=st.floats(-1e4, 1e4),
    names=st.permutations(["ant", "bee", "cat"]),
)
def test_order_names_shifts_and_pickling_change_nothing(
    kind, make, seed, family, shift, names
):
    X, y = simulate(kind, seed=seed)
    if isinstance(make(), TemperedVBLogisticRegressionCV):
        family = "full"  # the others use folds, which go by position
    original = make(family=family).fit(X, y)
    renamed = np.array(names)[y] if hasattr(original, "classes_") else y
    order = np.random.default_rng(seed).permutation(len(y))
    changed = make(family=family).fit(X[order] + shift, renamed[order])
    assert_allclose(
        pickle.loads(pickle.dumps(changed)).log_predictive_density(X + shift, renamed),
        original.log_predictive_density(X, y),
        atol=1e-4,
    )
