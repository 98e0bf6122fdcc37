"""Awkward inputs across the linear models, where no family's own tests hold them."""

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

import sk_tempered as sk
from tests import zoo
from tests.glm.problems import simulate

Linear, Logistic = sk.TemperedVBLinearRegression, sk.TemperedVBLogisticRegression
NegativeBinomial = sk.TemperedVBNegativeBinomialRegressor

MODELS = {
    "linear": ("linear", Linear()),
    "logistic": ("logistic", Logistic()),
    "negative_binomial": ("poisson", NegativeBinomial()),
    "gibbs": ("logistic", sk.GibbsVBClassifier()),
    "ard": ("logistic", zoo.CASES["ard"][0]),
    "mixed_linear": ("linear", Linear(random_effects=[0])),
    "mixed_logistic": ("logistic", Logistic(random_effects=[0])),
    "mixed_counts": ("poisson", NegativeBinomial(random_effects=[0])),
}
NEWER = ["negative_binomial", "mixed_linear", "mixed_logistic", "mixed_counts"]


def problem(name):
    """Whole numbers, which every type holds exactly. The first column is a grouping."""
    kind, model = MODELS[name]
    X, y = simulate(kind, 60, 2)
    return clone(model), np.c_[np.arange(60) % 6, np.round(2 * X)], y


def fit_and_predict(model, X, y):
    return zoo.outputs(clone(model).fit(X, y), X)


def frame(X):
    return pd.DataFrame(X, columns=["a", "b", "c"])


def each_table(X, values):
    """Yield pandas, polars and pyarrow tables with one more column, "visit"."""
    columns = {**{k: v.to_numpy() for k, v in frame(X).items()}, "visit": values}
    yield from (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns))


@pytest.mark.parametrize("name", MODELS)
def test_tables_give_the_result_of_their_values(name):
    model, X, y = problem(name)
    expected = fit_and_predict(model, X, y)
    for table, target in [
        (xarray.DataArray(X), xarray.DataArray(y)),
        (pa.table(frame(X)), pa.chunked_array([y[:7], y[7:]])),
        (pl.DataFrame(X).cast(pl.Int8), pl.Series(y)),
        (frame(X).astype({"a": "Int64", "b": "Int8", "c": "double[pyarrow]"}), y),
        (frame(X).map(Decimal), y.tolist()),
        (X.astype(object), y),
    ]:
        assert_allclose(fit_and_predict(model, table, target), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["linear", "ard", "mixed_counts"])
def test_missing_cells_of_any_kind_are_alike(name):
    model, X, y = problem(name)
    holed = np.where(np.arange(X.size).reshape(X.shape) % 12 == 4, np.nan, X)
    expected, nullable = fit_and_predict(model, holed, y), frame(holed).astype("Int64")
    for table in [
        nullable,
        nullable.astype(object),
        nullable.to_numpy(object),
        pl.from_pandas(nullable),
        pa.table(nullable),
        np.ma.array(X, mask=np.isnan(holed)),
    ]:
        assert_allclose(fit_and_predict(model, table, y), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("values", "plain"),
    [
        ([dt.date(1970, 1, 3), dt.date(1970, 1, 9)], [2.0, 8.0]),
        ([dt.datetime(1970, 1, d, 12, tzinfo=dt.UTC) for d in (3, 9)], [2.5, 8.5]),
        ([dt.timedelta(2), dt.timedelta(8)], [2.0, 8.0]),
        ([False, True], ["no", "yes"]),
    ],
)
def test_dates_are_days_and_booleans_with_holes_are_labels(values, plain):
    model, X, y = problem("linear")
    expected = clone(model).fit(frame(X).assign(visit=[None, *plain] * 20), y).coef_
    for table in each_table(X, [None, *values] * 20):
        assert_allclose(model.fit(table, y).coef_, expected)


@pytest.mark.parametrize("name", ["linear", "ard"])
def test_nested_values_are_refused_by_name(name):
    model, X, y = problem(name)
    for table in each_table(X, [None] + [[1, 2]] * 59):
        with pytest.raises(ValueError, match="'visit' has nested"):
            model.fit(table, y)


@pytest.mark.parametrize("name", NEWER)
def test_origins_units_and_sparsity_change_nothing(name):
    model, X, y = problem(name)
    expected = fit_and_predict(model, X, y)
    for changed in [
        X + np.array([0, 2000, 1e9]),
        X * [1, 1e-3, 1e3],
        np.c_[X, np.zeros(60), np.full(60, 0.1)],
        np.asfortranarray(X, np.float32),
        sparse.coo_array(X),
    ]:
        assert_allclose(fit_and_predict(model, changed, y), expected, 2e-3, 2e-3)


@pytest.mark.parametrize("name", NEWER)
def test_failed_and_unfinished_fits_say_why(name):
    model, X, y = problem(name)
    before, hole = zoo.outputs(model.fit(X, y), X), np.arange(60) == 3
    for message, *data in [
        ("all zero", X, y, np.zeros(60)),
        ("negative", X, y, np.where(hole, -1, 1)),
        ("infinity", np.where(hole[:, None], [0, np.inf, 0], X), y),
        ("y contains NaN", X, np.where(hole, np.nan, y)),
        ("0 sample|at least one row", X[:0], y[:0]),
        ("inconsistent numbers", X[1:], y),
        *[("one class", X, 0 * y)] * is_classifier(model),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    assert_array_equal(zoo.outputs(model, X), before)
    with pytest.raises(ValueError, match="alpha must be"):
        clone(model).set_params(alpha=np.nan).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.set_params(max_iter=1, tol=1e-10).fit(X, y)


@pytest.mark.parametrize("name", ["negative_binomial", "mixed_linear", "mixed_counts"])
def test_a_constant_target_is_predicted(name):
    model, X, _ = problem(name)
    y = np.full(60, 50)
    mean, std = fit_and_predict(model, X, y)
    assert_allclose(mean, 50, rtol=0.01)
    assert ((std > 0) & (std < 10)).all()


@pytest.mark.parametrize("name", ["mixed_linear", "mixed_logistic"])
def test_large_ids_in_a_pyarrow_table_stay_distinct(name):
    model, X, y = problem(name)
    table = pa.table(frame(X).assign(a=X[:, 0].astype(int) + 2**60))
    found = fit_and_predict(model, table, y)
    assert_allclose(found, fit_and_predict(model, X, y), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("linear", Linear(prior_scale={1: "weak"})),
        ("linear", Linear(prior_scale=pd.Series({1: 0.5}))),
        ("poisson", NegativeBinomial(exposure_column=1)),
        ("logistic", sk.TemperedVBLogisticRegressionCV(prior_scale={1: 1})),
    ],
)
def test_an_integer_is_a_label_first_and_then_a_position(kind, model):
    X, y = simulate(kind, 60, 3)
    labelled = clone(model).fit(pd.DataFrame(np.exp(X), columns=[1, 2, 3]), y)
    by_position = clone(model).fit(np.exp(X)[:, [1, 0, 2]], y)
    assert_allclose(np.sort(labelled.coef_), np.sort(by_position.coef_), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("argument", ["y", "sample_weight", "exposure", "clusters"])
def test_a_series_in_another_order_than_x_warns(argument):
    model, X, y = problem("negative_binomial")
    X, given = frame(X), {"y": y, argument: pd.Series(y + 1)}
    model.fit(X, **given)
    model.fit(X.set_axis(X.index + 7), **given)
    with pytest.warns(UserWarning, match=f"X and {argument} have the same index"):
        model.fit(X.sort_values("b"), **given)


@pytest.mark.parametrize(
    "name", ["ard", "langevin", "nonlinear", "logistic_cv", "completion"]
)
def test_every_family_notices_a_y_in_another_order(name):
    model, X, y = zoo.CASES[name]
    warnings.filterwarnings("error", "X and y have the same index")
    with pytest.raises(UserWarning):
        clone(model).fit(pd.DataFrame(X), pd.Series(y)[::-1])
