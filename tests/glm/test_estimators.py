"""What the estimators offer on top of a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
    TemperedVBPoissonRegressor,
    lpd_scorer,
)
from tests.glm.problems import FAMILIES, MODELS, predictions, simulate

N_DRAWS = 40_000


@pytest.mark.parametrize("shape", [(60, 3), (8, 12)])
@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize("kind", ["logistic", "softmax"])
def test_draws_agree_with_the_posterior_and_its_predictions(kind, family, shape):
    X, y = simulate(kind, *shape)
    y[:3] = [0, 1, 2 * (kind == "softmax")]  # a few rows may lack a class
    model = MODELS[kind](family=family, prior_scale=0.5).fit(X, y)
    posterior, error = model.posterior_, 5 / np.sqrt(N_DRAWS)
    draws = posterior.sample(N_DRAWS, random_state=0)
    standard = ((draws - posterior.mean) / posterior.std).reshape(N_DRAWS, -1)
    correlation = posterior.covariance() / np.outer(posterior.std, posterior.std)
    assert_allclose(standard.mean(axis=0), 0, atol=error)
    assert_allclose(np.cov(standard.T), correlation, atol=1.5 * error)
    agreeing = (np.sign(draws) == np.sign(posterior.mean)).mean(axis=0)
    assert_allclose(posterior.sign_probability(), agreeing, atol=error / 2)

    new = X[:4] + 0.5
    logits = draws @ np.c_[np.ones(4), new].T
    proba = expit(logits) if kind == "logistic" else softmax(logits, 1).swapaxes(1, 2)
    predicted = model.predict_proba(new)[:, 1 if kind == "logistic" else slice(None)]
    assert_allclose(predicted, proba.mean(axis=0), atol=error / 2)
    lower, upper = np.moveaxis(model.predict_proba_interval(new, 0.8), -1, 0)
    assert_allclose((proba < lower).mean(axis=0), 0.1, atol=error / 2)
    assert_allclose((proba > upper).mean(axis=0), 0.1, atol=error / 2)


@pytest.mark.parametrize("kind", ["linear", "poisson"])
def test_regressors_predictive_law_matches_simulation(kind):
    X, y = simulate(kind, 40)  # enough that no mean count is capped
    model, rng = MODELS[kind](prior_scale=1.0).fit(X, y), np.random.default_rng(0)
    predictors = model.posterior_.sample(N_DRAWS, rng) @ np.c_[np.ones(4), X[:4]].T
    if kind == "linear":
        new = rng.normal(predictors, np.sqrt(model.noise_variance_))
    else:
        new = rng.poisson(np.exp(predictors))
        seen = (new == y[:4]).mean(axis=0)
        assert_allclose(
            np.exp(model.log_predictive_density(X[:4], y[:4])), seen, atol=0.01
        )
    mean, std = model.predict(X[:4], return_std=True)
    for moment, draws in (mean, new), (std**2, (new - mean) ** 2):
        assert (abs(moment - draws.mean(0)) < 4 * draws.std(0) / np.sqrt(N_DRAWS)).all()
    lower, upper = model.predict_interval(X[:4], 0.8).T
    slack = 4 * np.sqrt(0.09 / N_DRAWS)
    for outside in new < lower, new > upper:
        assert (outside.mean(axis=0) < 0.1 + slack).all()
    for touching in new <= lower, new >= upper:
        assert (touching.mean(axis=0) > 0.1 - slack).all()


def test_summary_goes_by_feature_name():
    X, y = simulate("softmax", n_columns=2)
    X = pd.DataFrame(X, columns=["age", "dose"])
    model = TemperedVBLogisticRegression().fit(X, y == 1)
    frame = model.summary(0.8, shrunk=True).to_frame()
    assert list(frame.index) == ["intercept", "age", "dose"]
    assert_array_equal(frame["mean"], np.r_[model.intercept_, model.coef_[0]])
    assert_allclose((frame["upper"] - frame["mean"]) / frame["std"], 1.2815516)
    lines = str(model.summary(0.8)).splitlines()
    assert len({len(line) for line in lines[:4]}) == 1
    assert "80%" in lines[4]

    model.set_params(fit_intercept=False).fit(X, np.array(list("abc"))[y])
    assert model.summary(shrunk=True).to_frame().loc[
        "b: dose", "mean"
    ] == pytest.approx(model.coef_[1, 1] - model.coef_[:, 1].mean())
    assert not hasattr(model, "loo_lpd_")


@pytest.mark.parametrize("prior_scale", ["auto", 1.0])
def test_ten_batches_predict_as_well_as_one_fit(prior_scale):
    X, y = load_breast_cancer(return_X_y=True)
    X, gaps = scale(X), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        whole = TemperedVBLogisticRegression(prior_scale=prior_scale)
        stream = TemperedVBLogisticRegression(prior_scale=prior_scale)
        for rows in np.array_split(np.random.default_rng(0).permutation(train), 10):
            stream.partial_fit(X[rows], y[rows], classes=[0, 1])
        whole.fit(X[train], y[train])
        gaps.append(
            np.subtract(*(lpd_scorer(m, X[test], y[test]) for m in (whole, stream)))
        )
    assert abs(np.mean(gaps)) < 0.01


def test_linear_batches_also_learn_the_scales_of_one_fit(normal_noise):
    X, y = simulate("linear")
    stream = TemperedVBLinearRegression(prior_scale="shared", tol=1e-8)
    for rows in np.split(np.arange(80), [1, 3, 40]):
        stream.partial_fit(X[rows], y[rows])
    whole = TemperedVBLinearRegression(prior_scale="shared", tol=1e-8).fit(X, y)
    assert_allclose(predictions(stream, X), predictions(whole, X), atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", MODELS)
def test_batches_end_near_one_fit(kind, family):
    X, y = simulate(kind, 600)
    stream, whole = MODELS[kind](family=family), MODELS[kind]().fit(X, y)
    for rows in np.split(np.arange(600), 3):
        stream.partial_fit(X[rows], y[rows])
    # A narrow family forgets how a batch's errors correlate, which adds half an sd.
    sds = 0.75 if family == "full" else 2.5
    assert (np.abs(stream.coef_ - whole.coef_) < sds * whole.coef_std_).all()


def test_partial_fit_guards_its_history():
    X, y = simulate("logistic")
    model = TemperedVBLogisticRegression().partial_fit(X[y == 0], y[y == 0], [0, 1])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="can't go on"):
        model.set_params(family="diagonal").partial_fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("shape", [(80, 4), (20, 30)])
@pytest.mark.parametrize("kind", MODELS)
def test_warm_start_finds_the_same_optimum_sooner(kind, shape):
    X, y = simulate(kind, *shape)
    cold = MODELS[kind](0.9, prior_scale=0.5, tol=1e-6).fit(X, y)
    warm = MODELS[kind](prior_scale=0.5, tol=1e-6, warm_start=True).fit(X, y)
    warm.set_params(alpha=0.9).fit(X, y)
    assert_allclose(predictions(warm, X), predictions(cold, X), rtol=1e-3, atol=1e-4)
    if kind != "linear":  # whose q is exact from any start
        assert warm.set_params(tol=1e-4).fit(X, y).n_iter_ < cold.n_iter_
    else:
        assert warm.set_params(tol=1e-4).fit(X, y).n_iter_ == 1 < cold.n_iter_


def test_class_weights_are_sample_weights():
    X, y = simulate("logistic")
    balanced = len(y) / (2 * np.bincount(y))
    for class_weight, factors in ({1: 3}, np.array([1, 3])), ("balanced", balanced):
        by_class = TemperedVBLogisticRegression(class_weight=class_weight).fit(X, y)
        by_row = TemperedVBLogisticRegression().fit(X, y, factors[y])
        assert_allclose(by_class.coef_, by_row.coef_)


def test_cv_by_leave_one_out_keeps_the_curve_and_refits():
    X, y = simulate("logistic")
    alphas = [0.1, 1.0, 0.5]
    model = TemperedVBLogisticRegressionCV(alphas).fit(sparse.csr_array(X), y)
    fits = [TemperedVBLogisticRegression(alpha).fit(X, y) for alpha in alphas]
    assert_allclose(model.lpd_path_, [fit.loo_lpd_.mean() for fit in fits], atol=1e-4)
    best = fits[model.lpd_path_.argmax()]
    assert model.alpha_ == best.alpha
    assert_allclose(model.predict_proba(X), best.predict_proba(X))


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
def test_cv_by_folds_matches_a_grid_search(kind):
    (X, y), groups, alphas = simulate(kind), np.arange(80) % 4, [0.5, 1.0]
    model = TemperedVBLogisticRegressionCV(alphas, cv=GroupKFold(4))
    search = GridSearchCV(
        TemperedVBLogisticRegression(),
        {"alpha": alphas},
        scoring=lpd_scorer,
        cv=model.cv,
    )
    expected = search.fit(X, y, groups=groups).cv_results_["mean_test_score"]
    assert_allclose(model.fit(X, y, groups=groups).lpd_path_, expected, atol=1e-3)


def test_exposure_and_return_std_are_routed():
    X, y = simulate("poisson")
    exposure = np.random.default_rng(1).uniform(0.5, 2, len(y))
    pipeline = make_pipeline(StandardScaler(), TemperedVBPoissonRegressor())
    train, test = np.arange(60), np.arange(60, 80)
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            pipeline,
            X,
            y,
            scoring=lpd_scorer,
            cv=[(train, test)],
            params={"exposure": exposure},
        )
        pipeline.fit(X[train], y[train], exposure=exposure[train])
        assert len(pipeline.predict(X, return_std=True, exposure=exposure)) == 2
    densities = pipeline[1].log_predictive_density(
        pipeline[0].transform(X[test]), y[test], exposure=exposure[test]
    )
    assert result["test_score"][0] == pytest.approx(densities.mean())


@pytest.mark.parametrize("solver", ["newton", "sgd"])
def test_verbose_shows_a_bar(solver, capsys):
    model = TemperedVBLogisticRegression(solver=solver, max_iter=500, random_state=0)
    model.fit(*simulate("logistic"))
    assert not capsys.readouterr().err
    model.set_params(verbose=1).fit(*simulate("logistic"))
    assert "it/s" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(60, 4), (6, 15)], ids=["tall", "wide"])
@pytest.mark.parametrize("family", ["full", "diagonal", "isotropic"])
@pytest.mark.parametrize("kind", ["linear", "softmax"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_entropy_is_that_of_the_covariance(kind, family, shape, fit_intercept):
    X, y = simulate(kind, *shape)
    if kind == "softmax":
        y[:3] = range(3)
    model = MODELS[kind](family=family, prior_scale=0.7, fit_intercept=fit_intercept)
    posterior = model.fit(X + 1, y).posterior_
    expected = np.linalg.slogdet(2 * np.pi * np.e * posterior.covariance())[1] / 2
    assert posterior.entropy() == pytest.approx(expected, abs=1e-6)
    assert posterior.has_intercept == fit_intercept


def test_wide_rows_that_come_again_leave_a_sensible_fit():
    rng = np.random.default_rng(0)
    for _ in range(4):
        X, model = rng.normal(size=(60, 100)), TemperedVBLinearRegression()
        y = X[:, :5].sum(axis=1) + rng.normal(size=60)
        for _ in range(3):
            model.partial_fit(X, y)
        assert np.abs(model.coef_).max() < 2
