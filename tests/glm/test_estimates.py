"""The default table against least squares, Jeffreys's mode and its invariances."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import log_softmax, softmax

import sk_tempered as sk
from sk_tempered.glm._inference import estimate
from tests.glm.problems import EVERY_MODEL, simulate

Linear, Logistic = sk.TemperedVBLinearRegression, sk.TemperedVBLogisticRegression
each_kind = pytest.mark.parametrize("kind", EVERY_MODEL)
each_prior = pytest.mark.parametrize("prior", ["auto", "weak"])


def table(model, **options):
    return model.summary(**options).to_frame()[["mean", "std", "lower", "upper"]]


@each_prior
def test_the_linear_table_is_least_squares_with_students_intervals(prior):
    rng = np.random.default_rng(0)
    before = rng.normal(100, 15, 12)
    X = np.c_[before, before + 0.3 * rng.normal(size=12), 1e6 * rng.normal(size=12)]
    y = (X[:, 1] - before) / 0.3 + 0.5 * rng.normal(size=12)
    model, peer = Linear(prior_scale=prior).fit(X, y), sm.OLS(y, sm.add_constant(X))
    own, robust = peer.fit(), peer.fit(cov_type="HC2")
    expected = np.c_[own.params, own.bse, own.conf_int(0.1)]
    assert_allclose(table(model, robust=False), expected, rtol=1e-6)
    assert (model.summary(robust=True)["std"] > robust.bse * (1 - 1e-6)).all()
    if prior == "weak":
        assert_allclose(
            np.c_[model.coef_, model.coef_std_], expected[1:, :2], rtol=1e-6
        )
        assert model.noise_variance_ == pytest.approx(own.scale)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("separated", [False, True])
def test_the_estimate_is_the_mode_under_jeffreyss_prior(n_classes, separated):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    noisy = X[:, 0] + (not separated) * rng.logistic(size=30)
    y, Z = stats.rankdata(noisy).astype(int) * n_classes // 31, sm.add_constant(X)

    def loss(b):
        logits = Z @ np.c_[np.zeros(3), b.reshape(-1, 3).T]
        p = softmax(logits, axis=1)[:, 1:]
        weights = p[:, :, None] * (np.eye(n_classes - 1) - p[:, None])
        information = np.einsum("njk,nd,ne->jdke", weights, Z, Z).reshape(len(b), -1)
        fit = log_softmax(logits, axis=1)[np.arange(30), y].sum()
        return -fit - 0.5 * np.linalg.slogdet(information)[1]

    summary = Logistic().fit(X, y).summary(reference=0)
    best = optimize.minimize(loss, 0.9 * summary["mean"], tol=1e-9).x
    assert_allclose((summary["mean"] - best) / summary["std"], 0, atol=1e-3)
    weak = Logistic(prior_scale="weak").fit(X, y)
    assert_allclose(weak.summary()["mean"].reshape(-1, 3)[:, 1:], weak.coef_, atol=1e-4)


def test_a_poisson_level_gains_half_an_event():
    X = pd.DataFrame({"arm": np.repeat(["a", "b", "c"], 10)})
    y = np.r_[np.arange(10), np.zeros(10), np.ones(10)]
    ratios = sk.TemperedVBPoissonRegressor().fit(X, y).summary(exponentiate=True)
    assert_allclose(ratios["mean"], [4.55, 0.5 / 45.5, 10.5 / 45.5], rtol=1e-5)


def test_the_negative_binomials_table_has_its_shape():
    X, y = simulate("negative binomial", 3000)
    peer = sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=0)
    summary = sk.TemperedVBNegativeBinomialRegressor().fit(X, y).summary(robust=False)
    alpha, error = peer.params[-1], peer.bse[-1]
    assert (summary.names[-1], summary.kinds[-1]) == ("shape", "scale")
    assert_allclose(summary["std"], np.r_[peer.bse[:-1], error / alpha**2], rtol=0.02)
    gap = summary["mean"] - np.r_[peer.params[:-1], 1 / alpha]
    assert (np.abs(gap) < 0.2 * summary["std"]).all()


@each_kind
def test_the_coding_of_other_columns_changes_no_row(kind):
    X, y = simulate(kind, 150, 3)
    site = pd.Categorical(np.arange(150) % 4)
    one = pd.DataFrame({"x": X[:, 0], "a": X[:, 1], "b": X[:, 2], "site": site})
    other = one.assign(
        a=one.a + 50 * one.b + 2000, site=site.reorder_categories([2, 0, 3, 1])
    )
    tables = [table(EVERY_MODEL[kind]().fit(frame, y)) for frame in (one, other)]
    assert_allclose(
        *(t[t.index.str.endswith("x")] for t in tables), rtol=1e-4, atol=1e-5
    )


@each_prior
def test_what_the_rows_cannot_determine_is_marked(prior):
    X, y = simulate("logistic", 200, 3)
    model = Logistic(prior_scale=prior).fit(np.c_[X, X[:, 2], np.ones(200)], y)
    expected = table(Logistic().fit(X, y))
    found = table(model)
    assert found.isna().all(axis=1).tolist() == [True, False, False, True, True, True]
    assert_allclose(found[1:3], expected[1:3], rtol=1e-4)
    both = table(model, contrasts={"both": {"x2": 1, "x3": 1}})
    assert_allclose(both[["mean", "std"]], expected[3:][["mean", "std"]], rtol=1e-4)
    assert "can't determine intercept, x2, x3, x4" in str(model.summary())
    assert model.coef_[0, 2] == pytest.approx(model.coef_[0, 3])
    wide = Linear(prior_scale=prior).fit(*simulate("linear", 10, 20))
    assert np.isfinite(wide.coef_).all()
    assert np.isnan(wide.summary()["mean"]).all()


@each_prior
def test_the_table_uses_the_complete_rows(prior):
    X, y = simulate("logistic", 200, 2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(
        arm=["x", "y", "z", "x", None] * 40
    )
    frame.loc[::7, "a"] = np.nan
    model, whole = Logistic(prior_scale=prior).fit(frame, y), frame.dropna()
    assert_allclose(
        table(model), table(Logistic().fit(whole, y[whole.index])), atol=1e-4
    )
    assert f"uses {len(whole)} complete rows" in str(model.summary())


def test_a_stated_prior_is_kept_and_the_others_are_freed():
    X, y = simulate("linear", 40, 3)
    model, Z = (
        Linear(prior_scale={1: 0.05}, noise_variance=2.0).fit(X, y),
        sm.add_constant(X),
    )
    covariance = np.linalg.inv(Z.T @ Z / 2 + np.diag([0, 0, 0.05**-2, 0]))
    expected = np.c_[covariance @ Z.T @ y / 2, covariance.diagonal() ** 0.5]
    assert_allclose(table(model, robust=False)[["mean", "std"]], expected, rtol=1e-6)


@each_kind
def test_fractional_weights_give_one_table_at_any_scale(kind):
    X, y = simulate(kind, 200, 2)
    weights = np.random.default_rng(0).uniform(0.2, 3, 200)
    tables = [table(EVERY_MODEL[kind]().fit(X, y, c * weights)) for c in (0.3, 40)]
    assert_allclose(*tables, rtol=1e-4, atol=1e-5)
    if kind == "linear":
        peer = sm.WLS(y, sm.add_constant(X), weights).fit(cov_type="HC2")
        assert_allclose(
            Linear().fit(X, y, weights).summary(robust=True)["std"], peer.bse
        )


def test_a_poisson_target_gives_one_table_in_any_unit():
    X, y = simulate("negative binomial", 300, 2)
    tables = [
        table(sk.TemperedVBPoissonRegressor().fit(X, c * y)) for c in (1e-4, 0.37)
    ]
    assert_allclose(tables[0][1:], tables[1][1:], rtol=1e-4, atol=1e-5)


def test_clusters_may_be_one_column_or_two():
    rng, n = np.random.default_rng(0), 3600
    firm, year = np.divmod(np.arange(n), 60)
    x, y = (
        rng.normal(size=60)[firm] + rng.normal(size=60)[year] + rng.normal(size=n)
        for _ in "xy"
    )
    X = pd.DataFrame({"x": x, "firm": firm, "year": year})
    named = Linear().fit(X[["x", "firm"]], y, clusters="firm")
    assert_allclose(table(named), table(Linear().fit(X[["x"]], y, clusters=firm)))
    both = Linear().fit(X, y, clusters=["firm", "year"])
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.c_[firm, year]}}
    peer = sm.OLS(y, sm.add_constant(x)).fit(**options)
    assert_allclose(both.summary()["std"], peer.bse, rtol=0.08)
    assert both.predict(X).shape == (n,)


@each_kind
def test_the_table_is_the_same_at_once_later_and_from_dask(kind, monkeypatch):
    X, y = simulate(kind, 4000, 2)
    later = EVERY_MODEL[kind]().fit(changed := X.copy(), y)
    changed[:] = 0.0
    stored = pickle.dumps(later)
    assert not any(cell.tobytes() in stored for cell in X[:20, 0])
    expected = table(pickle.loads(stored))
    monkeypatch.setattr(estimate, "_COPIED_ENTRIES", 0)
    for rows in [X, da.from_array(X, chunks=2000)][: 1 + (kind == "logistic")]:
        assert_allclose(table(EVERY_MODEL[kind]().fit(rows, y)), expected, atol=1e-4)


def test_batches_give_least_squares_too():
    X, y = simulate("linear", 60)
    model = Linear().partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert_allclose(table(model), table(Linear().fit(X, y), robust=False), rtol=1e-6)


def test_alpha_widens_the_table_unless_it_was_chosen_for_predicting():
    X, y = simulate("logistic", 200)
    plain = Logistic().fit(X, y).summary(robust=False)["std"]
    assert_allclose(
        Logistic(0.25).fit(X, y).summary(robust=False)["std"], 2 * plain, 1e-4
    )
    searched = sk.TemperedVBLogisticRegressionCV([0.25]).fit(X, y)
    assert_allclose(searched.summary(robust=False)["std"], plain, 1e-4)


def test_an_exact_fit_converges():
    X = np.random.default_rng(0).normal(size=(500, 6)).round(2)
    summary = Linear().fit(X, X[:, 0] - X[:, 1]).summary()
    assert_allclose(summary["mean"], [0, 1, -1, 0, 0, 0, 0], atol=1e-9)
    assert len(summary.notes) == 1


@each_kind
def test_a_level_of_one_row_widens_no_other_error(kind):
    X, y = simulate(kind, 300, 2)
    site = np.where(np.arange(300) == 0, "z", np.where(X[:, 1] > 0, "a", "b"))
    X = pd.DataFrame({"x": X[:, 0], "site": site})
    model, without = (EVERY_MODEL[kind]().fit(X[k:], y[k:]) for k in (0, 1))
    assert model.summary()["std"].max() < 5
    errors = (sk.average_effect(each, X, "x")["std"] for each in (model, without))
    assert_allclose(*errors, rtol=0.2)
