"""The forms of ``prior_scale``."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import quad
from sklearn.feature_selection import RFE, SelectFromModel

from sk_tempered import (
    GibbsVBClassifier,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
)
from sk_tempered.glm._hyperparameters import half_cauchy
from tests.glm import oracles
from tests.glm.problems import EVERY_MODEL, FAMILIES, predictions, respond, simulate

each_kind = pytest.mark.parametrize("kind", EVERY_MODEL)
each_family = pytest.mark.parametrize("family", FAMILIES)
each_shape = pytest.mark.parametrize("shape", [(80, 4), (15, 25)], ids=["tall", "wide"])


def units(X):
    """Return the unit and spread of continuous columns without far cells."""
    squares = (X - np.median(X, axis=0)) ** 2
    return np.sqrt(squares.sum(axis=0) / (squares > 0).sum(axis=0)), X.std(axis=0)


@pytest.mark.parametrize("power", [1.0, 2.0, 4.0])
def test_the_hyperprior_is_a_density_with_its_stated_slope(power):
    mass = quad(lambda t: np.exp(half_cauchy(t, 3.0, power).value), -40, 40)[0]
    assert mass == pytest.approx(1)
    for t in -5.0, 1.0, 700.0:
        ahead, behind = (half_cauchy(t + h, 3.0, power).value for h in (1e-5, -1e-5))
        slope = half_cauchy(t, 3.0, power).gradient
        assert slope == pytest.approx((ahead - behind) / 2e-5, abs=1e-6)


@each_family
@each_kind
def test_auto_is_the_fixed_point_of_its_equations(kind, family):
    X, y = simulate(kind, 200)
    X *= [1, 1e3, 1e-3, 7]
    model, (unit, spread) = (
        EVERY_MODEL[kind](family=family, tol=1e-8).fit(X, y),
        units(X),
    )
    moments = np.atleast_2d(model.coef_**2 + model.coef_std_**2) * unit**2
    v, tau = (np.atleast_2d(model.prior_std_)[0] * unit) ** 2, model.prior_scale_
    power, nu = (4, 1.5) if kind == "softmax" else (2, 3)
    assert_allclose(v, (moments.sum(axis=0) + nu * tau**2) / (len(moments) + nu), 1e-5)
    typical = 0.7 * (y.std() if kind == "linear" else 1) / np.linalg.norm(spread / unit)
    pull = power - (power + 1) * tau**2 / (tau**2 + typical**2)
    assert nu * np.sum(tau**2 / v - 1) == pytest.approx(pull, abs=1e-4)


@each_shape
@pytest.mark.parametrize("prior", ["auto", {1: "weak", 2: 0.3}], ids=str)
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_q_is_optimal_under_the_prior_that_is_reported(kind, prior, shape, monkeypatch):
    monkeypatch.setattr("sk_tempered.glm._fit.needs_sharpening", lambda *_: False)
    X, y = simulate(kind, *shape)
    model = EVERY_MODEL[kind](0.7, prior_scale=prior, tol=1e-8).fit(X, y)
    Z, m, S = oracles.centred_view(model, X)
    _, g, h = oracles.expected_derivatives(kind, y, Z @ m, np.sum(Z @ S * Z, axis=1))
    P = np.diag(np.r_[10.0, model.prior_std_.ravel()] ** -2)
    assert_allclose(P @ m, 0.7 * Z.T @ g, atol=1e-5)
    assert_allclose(np.linalg.inv(S), P + 0.7 * Z.T * h @ Z, atol=1e-5, rtol=1e-5)
    if isinstance(prior, dict):
        assert model.prior_std_.ravel()[1] == pytest.approx(2.5 / units(X)[0][1])
        assert model.prior_std_.ravel()[2] == pytest.approx(0.3)


@each_shape
@each_family
@each_kind
def test_units_change_no_prediction(kind, family, shape):
    X, y = simulate(kind, *shape)
    X[:, 1] = X[:, 1] > np.quantile(X[:, 1], 0.7)
    factors = np.resize([1e9, -3.0, 1e-7, 1.0], shape[1])
    expected = EVERY_MODEL[kind](family=family).fit(X, y)
    changed = sparse.csr_array(X * factors)
    got = EVERY_MODEL[kind](family=family).fit(changed, y)
    assert_allclose(predictions(got, changed), predictions(expected, X), 2e-3, 1e-3)
    assert_allclose(got.feature_importances_, expected.feature_importances_, atol=1e-3)


@each_shape
@each_kind
def test_an_array_is_a_number_on_rescaled_columns(kind, shape):
    X, y = simulate(kind, *shape)
    stds = np.resize([0.2, 0.5, 0.01], shape[1])
    array = EVERY_MODEL[kind](prior_scale=stds, tol=1e-7).fit(X, y)
    number = EVERY_MODEL[kind](prior_scale=1.0, tol=1e-7).fit(X * stds, y)
    assert_allclose(predictions(array, X), predictions(number, X * stds), atol=1e-4)
    assert_allclose(array.prior_std_, np.broadcast_to(stds, array.coef_.shape))


def test_weak_is_in_half_gaps_and_in_sds_of_y():
    treated = np.r_[np.ones(3), np.zeros(97)]
    y = np.random.default_rng(0).normal(5, 40, 100)
    model = TemperedVBLinearRegression(prior_scale="weak").fit(4 * treated[:, None], y)
    assert model.prior_std_[0] == pytest.approx(2.5 * y.std() / 2)


@pytest.mark.parametrize(
    "make", [TemperedVBLogisticRegression, TemperedVBLogisticRegressionCV]
)
def test_a_mapping_goes_by_name_or_position(make):
    X, y = simulate("logistic")
    frame = pd.DataFrame(X, columns=list("abcd"))
    by_name = make(prior_scale={"d": "weak", "a": 0.1}).fit(frame, y)
    assert_allclose(
        by_name.coef_, make(prior_scale={-1: "weak", 0: 0.1}).fit(X, y).coef_
    )


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"dose": "weak"}, "without names"),
        ({7: "weak"}, "X has 4 columns"),
        ({0: "flat"}, r"prior_scale\[0\] must be 'weak' or"),
        ([1.0, 2.0], "each of the 4"),
        ([1, 1, 0, 1], "Each of prior_scale"),
    ],
)
def test_bad_priors_are_named(prior, message):
    with pytest.raises(ValueError, match=message):
        TemperedVBLogisticRegression(prior_scale=prior).fit(*simulate("logistic"))


def test_the_gibbs_classifier_keeps_one_shared_scale():
    X, y = simulate("logistic")
    model = GibbsVBClassifier().fit(X * [1, 2, 3, 4], y)
    assert_allclose(model.prior_std_, model.prior_scale_)
    with pytest.raises(ValueError, match="'auto' or 'shared'"):
        GibbsVBClassifier(prior_scale="weak").fit(X, y)


@each_kind
def test_pure_noise_leaves_error_bars_and_less_data_is_not_surer(kind):
    X, rng = simulate(kind, 300, 8)[0], np.random.default_rng(1)
    y = respond(kind, np.zeros((300, 3)), rng)
    weak = EVERY_MODEL[kind](prior_scale="weak").fit(X, y).summary()["std"]
    stds = [
        EVERY_MODEL[kind](alpha).fit(X, y).summary()["std"] for alpha in (1, 0.5, 0.1)
    ]
    assert (stds[0] > 0.25 * weak).all()
    assert (np.diff(np.log(stds), axis=0) > -1e-4).all()  # a sandwich may be the wider
    assert (stds[2] > 1.5 * stds[0]).all()


@pytest.mark.parametrize("prior", ["auto", "shared"])
@pytest.mark.parametrize("kind", ["logistic", "linear", "poisson"])
def test_a_year_and_its_square_are_not_silenced(kind, prior):
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2021, 8000).astype(float)
    X, bend = np.c_[year, year**2], 3 * ((year - 2005) / 15) ** 2 - 1
    X, y = X / X.std(axis=0), respond(kind, bend[:, None], rng)
    model = EVERY_MODEL[kind](prior_scale=prior).fit(X, y)
    assert np.corrcoef(model.posterior_.linear_predictor(X)[0], bend)[0, 1] > 0.9


@pytest.mark.parametrize("far", [99999.0, 1e12])
@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_a_far_cell_that_agrees_changes_little(family, far):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = X @ [3, 1, 0] + rng.logistic(size=400) > 0
    clean = TemperedVBLogisticRegression(family=family).fit(X[1:], y[1:])
    X[0, 0], y[0] = far, True
    with warnings.catch_warnings(action="error"):
        model = TemperedVBLogisticRegression(family=family).fit(X, y)
    assert (abs(model.coef_ - clean.coef_) < 0.25 * clean.coef_std_).all()


@each_kind
def test_a_far_cell_that_overrules_the_rest_is_named(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["age", "dose"])
    y = respond(kind, np.outer(X["dose"], [1.5, 0, -1.5]), rng)
    X.loc[0, "dose"], y[0] = 99999, 2 if kind == "softmax" else 0
    with pytest.warns(UserWarning, match=r"outliers in the columns \['dose'\]"):
        EVERY_MODEL[kind]().fit(X, y)


@pytest.mark.parametrize("prior", ["auto", "weak", "shared", 1.0])
def test_shifting_y_shifts_the_predictions_at_any_total_weight(prior):
    X, y = simulate("linear")
    model, w = TemperedVBLinearRegression(prior_scale=prior), np.full(80, 1 / 80)
    near, far = (model.fit(X, y + shift, w).predict(X) - shift for shift in (1e3, 1e6))
    assert_allclose(near, far, atol=1e-3)
    assert near.mean() == pytest.approx(y.mean(), abs=1e-3)


@pytest.mark.parametrize("prior", ["auto", "shared", 1.0])
def test_exact_wide_fits_converge_in_any_row_order(prior):
    model = TemperedVBLinearRegression(prior_scale=prior)
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X, y, w = (
            rng.random((15, 30)),
            rng.integers(3, size=15),
            rng.integers(5, size=15),
        )
        mean, std = model.fit(sparse.csr_array(X), y, w).predict(X, return_std=True)
        repeated = rng.permutation(np.arange(15).repeat(w))
        got = model.fit(X[repeated], y[repeated]).predict(X, return_std=True)
        assert_allclose(got, [mean, std], rtol=1e-3, atol=1e-3)
        assert_allclose(mean[w > 0], y[w > 0], atol=1e-3)


def test_selectors_see_effects_and_not_units():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 5))
    X, y = Z * [1e4, 1e-4, 1e4, 1e-4, 1], Z[:, 0] - Z[:, 2] + rng.logistic(size=400) > 0
    model, by = (
        TemperedVBLogisticRegression(),
        {"importance_getter": "feature_importances_"},
    )
    for selector in (
        RFE(model, n_features_to_select=2, **by),
        SelectFromModel(model, **by),
    ):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [0, 2]


def test_batches_pool_their_units():
    X, y = simulate("linear", 400)
    X *= [1, 1e4, 1e-4, 1]
    X[:, 3] = np.arange(400) >= 300  # constant within each batch
    stream, whole = TemperedVBLinearRegression(), TemperedVBLinearRegression().fit(X, y)
    for rows in np.split(np.arange(400), [1, 3, 300]):
        stream.partial_fit(X[rows], y[rows])
    assert (abs(stream.coef_ - whole.coef_) < 0.1 * whole.coef_std_).all()
    assert_allclose(stream.coef_std_, whole.coef_std_, rtol=0.05)


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
def test_batches_sorted_by_label_warn(kind):
    X, y = simulate(kind, 300)

    def stream(order):
        model = TemperedVBLogisticRegression()
        for rows in np.split(order, 6):
            model.partial_fit(X[rows], y[rows], classes=np.unique(y))

    with warnings.catch_warnings(action="error"):
        stream(np.arange(300))
    with pytest.warns(UserWarning, match="sorted by label"):
        stream(np.argsort(y))
