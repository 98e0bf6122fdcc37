"""The export to ArviZ, against the models' own summaries and leave-one-out scores."""

import arviz
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

import sk_tempered as sk
from sk_tempered import to_arviz

Linear, Logistic = sk.TemperedVBLinearRegression, sk.TemperedVBLogisticRegression
Poisson = sk.TemperedVBPoissonRegressor
NegativeBinomial = sk.TemperedVBNegativeBinomialRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 3)), columns=["age", "dose", "noise"])
SIGNAL = X.to_numpy() @ [0.8, -0.5, 0.0]
YEARS = rng.uniform(0.5, 4, 120)
VALUES = SIGNAL + rng.normal(size=120)
LABELS = np.where(SIGNAL + rng.logistic(size=120) > 0, "yes", "no")
GRADES = np.array(["a", "b", "c"])[np.digitize(VALUES, [-0.6, 0.6])]
COUNTS = rng.poisson(YEARS * np.exp(SIGNAL))
SPREAD_COUNTS = rng.poisson(YEARS * np.exp(SIGNAL) * rng.gamma(2, 0.5, 120))
WEIGHTS = rng.integers(4, size=120)
WITH_YEARS = X.assign(years=YEARS)[["age", "years", "dose", "noise"]]


def export(*args, **kwargs):
    return to_arviz(*args, **kwargs, random_state=0)


def pointwise_loo(data):
    result = arviz.loo(data, pointwise=True)
    return np.asarray(result.elpd_i if hasattr(result, "elpd_i") else result.loo_i)


def assert_loo_is(expected, data, power=1.0):
    """Allow 5 Monte Carlo errors, and a tenth of what leaving a row out changes.

    The errors are those of the whole log-likelihood, which is exported times ``power``.
    """
    spread = data.log_likelihood["y"].std(["chain", "draw"]).to_numpy()
    allowed = 5 * spread / power / np.sqrt(4000) + 0.1 * spread**2 + 0.005
    # Importance sampling itself fails for a row of high leverage, and says so.
    is_sound = np.asarray(arviz.loo(data, pointwise=True).pareto_k) < 0.5
    assert is_sound.mean() > 0.95
    assert (np.abs(pointwise_loo(data) - expected) < allowed)[is_sound].all()


@pytest.mark.parametrize(
    ("model", "X", "y", "given"),
    [
        (Linear(), X, VALUES, {}),
        (Linear(fit_intercept=False), sparse.coo_array(X), VALUES, {}),
        (Linear(0.25), X, VALUES, {}),
        (Linear(), X, VALUES, {"sample_weight": WEIGHTS}),
        (Logistic(), X, LABELS, {}),
        (Logistic(0.5, class_weight={"yes": 3}), X, LABELS, {"sample_weight": WEIGHTS}),
        (sk.TemperedVBLogisticRegressionCV([0.3, 0.5]), X, LABELS, {}),
        (Poisson(), X, COUNTS, {"exposure": YEARS}),
        (Poisson(exposure_column="years"), WITH_YEARS, COUNTS + 0.5, {}),
        (Poisson(exposure_column=-3), sparse.csr_array(WITH_YEARS), COUNTS, {}),
        (NegativeBinomial(), X, SPREAD_COUNTS, {"exposure": YEARS}),
    ],
)
def test_loo_is_the_models_own(model, X, y, given):
    model = clone(model).fit(X, y, **given)
    repeats = given.get("sample_weight", 1)
    data = export(model, X, y, **given)
    alpha = model.alpha_ if hasattr(model, "alpha_") else model.alpha
    assert_loo_is(model.loo_lpd_.repeat(repeats), data, alpha)
    assert (data.observed_data["y"] == y[data.constant_data["row"]]).all()


def test_loo_of_a_tempered_fit_is_that_of_refits():
    model = Linear(0.2, prior_scale=1.0, noise_variance=1.0, fit_intercept=False)
    rows, y = X.to_numpy()[:60], VALUES[:60]
    refits = [
        clone(model).fit(rows[~out], y[~out]).log_predictive_density(rows[out], y[out])
        for out in np.eye(60, dtype=bool)
    ]
    found = pointwise_loo(export(model.fit(rows, y), rows, y, n_draws=4000))
    # Taking the rows for untempered ones would cost about 10.
    assert found.sum() == pytest.approx(np.sum(refits), abs=0.5)


def test_fractional_weights_export_each_row_once():
    model = Linear().fit(X, VALUES, WEIGHTS / 2)
    with pytest.warns(UserWarning, match="unweighted"):
        data = export(model, X, VALUES, WEIGHTS / 2)
    assert_loo_is(
        model.loo_lpd_[WEIGHTS > 0], data, (WEIGHTS[WEIGHTS > 0] / 2).clip(max=1)
    )


def test_the_log_likelihood_is_that_of_the_exported_draws():
    model = NegativeBinomial(exposure_column="years").fit(WITH_YEARS, SPREAD_COUNTS)
    data = export(model, WITH_YEARS, SPREAD_COUNTS, n_draws=10)
    coef = data.posterior["coef"].sel(feature=list(X)).to_numpy()
    intercept = data.posterior["intercept"].to_numpy()[..., None]
    mean = YEARS * np.exp(coef @ X.to_numpy().T + intercept)
    law = stats.nbinom(model.shape_, model.shape_ / (model.shape_ + mean))
    assert_allclose(data.log_likelihood["y"], law.logpmf(SPREAD_COUNTS))


def test_softmax_is_exported_as_departures_from_the_mean():
    model = Logistic(prior_scale=10.0).fit(X, GRADES)
    data, table = export(model, X, GRADES), model.summary(shrunk=True).to_frame()
    for label in "abc":
        draws = data.posterior["coef"].sel({"class": label, "feature": "dose"})
        mean, std = table.loc[f"{label}: dose", ["mean", "std"]]
        assert std < 0.5
        assert float(draws.mean()) == pytest.approx(mean, abs=5 * std / 4000**0.5)
        assert float(draws.std()) == pytest.approx(std, rel=5 / 8000**0.5)
    likelihoods = np.exp(data.log_likelihood["y"]).mean(["chain", "draw"])
    expected = np.exp(model.log_predictive_density(X, GRADES))
    assert_allclose(likelihoods, expected, atol=0.015)


@pytest.mark.parametrize("sampler", [sk.ARDLogisticSAEM, sk.LangevinLogisticRegression])
def test_a_sampled_posterior_keeps_its_chains(sampler):
    model = sampler(n_chains=2, n_draws=300, random_state=0).fit(X, LABELS)
    data = export(model, X, LABELS)
    assert_allclose(data.posterior["coef"], model.posterior_.draws[..., 1:])
    average = special.logsumexp(data.log_likelihood["y"], axis=(0, 1)) - np.log(600)
    assert_allclose(average, model.log_predictive_density(X, LABELS), rtol=1e-5)


def test_summary_and_compare_take_the_export():
    fits = {
        name: export(Logistic().fit(X[columns], LABELS), X[columns], LABELS)
        for name, columns in {"noise": ["noise"], "signal": ["age", "dose"]}.items()
    }
    table = arviz.summary(fits["signal"])
    assert set(table.index) == {"intercept", "coef[age]", "coef[dose]"}
    assert list(arviz.compare(fits).index) == ["signal", "noise"]


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (PolynomialFeatures(include_bias=False), ["age", "dose", "noise", "age^2"]),
        (FunctionTransformer(np.asarray), ["x0", "x1", "x2"]),
        (RFE(Linear(), n_features_to_select=2), ["age", "dose"]),
    ],
)
def test_names_come_through_pipelines_and_searches(step, names):
    pipeline = make_pipeline(step, Linear())
    grid = {"temperedvblinearregression__alpha": [0.5, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, VALUES)
    data = export(search, X, VALUES)
    assert data.posterior["feature"].to_numpy().tolist()[:4] == names
    assert_loo_is(
        search.best_estimator_[-1].loo_lpd_, data, *search.best_params_.values()
    )


def test_the_gibbs_classifier_has_a_posterior_and_no_likelihood():
    model = sk.GibbsVBClassifier().fit(X, LABELS)
    assert export(model).posterior["coef"].shape == (4, 1000, 3)
    with pytest.raises(TypeError, match="no likelihood"):
        export(model, X, LABELS)


def test_mistakes_are_named():
    model = Poisson().fit(X, COUNTS, exposure=YEARS)
    with pytest.warns(UserWarning, match="fitted with an exposure"):
        export(model, X, COUNTS, n_draws=5)
    with pytest.raises(ValueError, match="both X and y"):
        export(model, X)
    with pytest.raises(ValueError, match="feature names"):
        export(model, X[["dose", "age", "noise"]], COUNTS, exposure=YEARS)
    with pytest.raises(ValueError, match="Lower n_draws"):
        export(model, X, COUNTS, exposure=YEARS, n_draws=10**12)
    with pytest.raises(NotFittedError):
        export(Linear())
    with pytest.raises(TypeError, match="got LogisticRegression"):
        export(LogisticRegression().fit(X, LABELS))


def test_random_effects_are_drawn_with_the_fixed_ones():
    clinic, ward = np.arange(120) % 6, np.arange(120) // 60
    table = WITH_YEARS.assign(clinic=np.array(list("uvwxyz"))[clinic], ward=ward)
    y = np.random.default_rng(1).poisson(YEARS * np.exp(SIGNAL + clinic / 2))
    groupings = {"clinic": ["dose"], ("clinic", "ward"): []}
    model = Poisson(exposure_column="years", random_effects=groupings).fit(table, y)
    data = export(model, table, y)
    draws = data.posterior
    own = draws["clinic_effect"].sel(clinic_level="u")
    terms = {
        term: own.sel(clinic_term=term).to_numpy() for term in ("intercept", "dose")
    }
    log_mean = (
        draws["intercept"].to_numpy()
        + draws["coef"].sel(feature=list(X)).to_numpy() @ X.iloc[0].to_numpy()
        + terms["intercept"]
        + terms["dose"] * X["dose"][0]
        + draws["clinic:ward_effect"].loc[:, :, "u:0", "intercept"].to_numpy()
    )
    expected = stats.poisson.logpmf(y[0], YEARS[0] * np.exp(log_mean))
    assert_allclose(data.log_likelihood["y"][..., 0], expected, atol=1e-8)
    assert "sd(dose | clinic)" in arviz.summary(data, kind="stats").index
    # With six clinics both are rough, and refitting gives a value between them.
    fitted = model.log_predictive_density(table, y).mean()
    costs = fitted - pointwise_loo(data).mean(), fitted - model.loo_lpd_.mean()
    assert costs[1] < costs[0] < 2 * costs[1]
