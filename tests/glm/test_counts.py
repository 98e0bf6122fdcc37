"""The negative binomial model, and the exposures that it shares with Poisson's."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import nbinom, norm
from sklearn.model_selection import cross_val_predict

from sk_tempered import TemperedVBNegativeBinomialRegressor, TemperedVBPoissonRegressor
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial
from tests.glm import oracles
from tests.glm.problems import FAMILIES, predictions, simulate

each_model = pytest.mark.parametrize(
    "make", [TemperedVBPoissonRegressor, TemperedVBNegativeBinomialRegressor]
)


def law(shape):
    return NegativeBinomial(parameters=np.log([shape]))


def log_pmf(y, shape, predictor):
    return nbinom.logpmf(y, shape, expit(np.log(shape) - predictor))


@pytest.mark.parametrize("variance", [1e-3, 0.5])
@pytest.mark.parametrize(
    ("y", "shape", "mean"), [(0, 0.3, 1), (4, 2, 1), (1, 1e5, -2), (10**7, 1.5, 16.5)]
)
def test_expectations_and_the_shapes_score_by_quadrature(y, shape, mean, variance):
    def expected(shape=shape, mean=mean, variance=variance):
        def integrand(z):
            return log_pmf(y, shape, mean + np.sqrt(variance) * z) * norm.pdf(z)

        return quad(integrand, -9, 9, epsabs=1e-9)[0]

    row, h = np.array([[y], [mean], [variance]], dtype=float), 0.02
    value, gradient, curvature = np.ravel(law(shape).expect(*row))
    ahead, behind = expected(mean=mean + h), expected(mean=mean - h)
    assert value == pytest.approx(expected(), abs=1e-6)
    assert gradient == pytest.approx((ahead - behind) / (2 * h), abs=1e-3)
    assert curvature == pytest.approx(
        (2 * expected() - ahead - behind) / h**2, abs=2e-3
    )
    by_shape = (expected(shape * np.exp(h)) - expected(shape / np.exp(h))) / (2 * h)
    assert law(shape).parameter_terms(*row).score == pytest.approx(by_shape, abs=1e-3)


@pytest.mark.parametrize("y", [0.0, 3, 5000])
@pytest.mark.parametrize(
    ("shape", "mean", "variance"),
    [(0.2, 1, 0.019), (2, -3, 2), (50, 8, 0.1), (1, -9, 30)],
)
def test_predictive_probability(y, shape, mean, variance):
    expected = oracles.log_normal_average(
        lambda t: log_pmf(y, shape, np.maximum(t, -30)), mean, variance
    )
    got = law(shape).log_predictive(*np.array([[y], [mean], [variance]]))
    assert got[0] == pytest.approx(expected, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "mean", "variance"),
    [(0.5, 1, 0.05), (3, 2, 0.6), (100, 0, 1), (1, -3, 2)],
)
def test_quantiles_and_moments_follow_from_the_probabilities(shape, mean, variance):
    counts, row = np.arange(3000.0), np.array([[mean], [variance]], dtype=float)
    pmf = np.exp(law(shape).log_predictive(counts, *row.repeat(3000, axis=1)))
    for level in 0.05, 0.5, 0.95:
        assert law(shape).quantile(level, *row) == np.searchsorted(pmf.cumsum(), level)
    first, second = pmf @ counts, pmf @ counts**2
    expected = [first, np.sqrt(second - first**2)]
    assert_allclose(law(shape).predictive_moments(*row)[0], expected, rtol=2e-3)


@pytest.mark.parametrize("n_rows", [2000, 6000])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_fit_is_maximum_likelihood_on_many_rows(family, n_rows):
    X, y = simulate("negative binomial", n_rows)
    hours = np.random.default_rng(1).uniform(0.5, 2, n_rows)
    model = TemperedVBNegativeBinomialRegressor(prior_scale="weak", family=family)
    model.fit(X, y, exposure=hours)
    peer = sm.NegativeBinomial(y, sm.add_constant(X), exposure=hours)
    peer = peer.fit(disp=0, maxiter=500)
    got = np.r_[model.posterior_.mean, 1 / model.shape_]
    assert (abs(got - peer.params) < 0.2 * peer.bse).all()
    if family == "full":  # by the expected information, as in R's glm.nb
        known = sm.families.NegativeBinomial(alpha=peer.params[-1])
        errors = sm.GLM(y, sm.add_constant(X), known, exposure=hours).fit().bse
        assert_allclose(model.posterior_.std, errors, rtol=0.01)


def test_poisson_counts_give_the_poisson_fit():
    X, y = simulate("poisson", 2000)
    ours, plain = (m().fit(X, y) for m in each_model.args[1][::-1])
    assert ours.shape_ > 15
    assert (abs(ours.coef_ - plain.coef_) < 0.3 * plain.coef_std_).all()


@pytest.mark.parametrize(
    "y", [np.zeros(50), np.full(50, 7.0), np.r_[np.zeros(49), 1e6]]
)
def test_degenerate_counts_give_finite_densities(y):
    X = simulate("poisson", 50)[0]
    model = TemperedVBNegativeBinomialRegressor().fit(X, y)
    assert np.isfinite(model.log_predictive_density(X, y)).all()
    assert np.isfinite(model.loo_lpd_).all()


def test_batches_and_sgd_learn_the_shape_of_one_fit():
    X, y = simulate("negative binomial", 1500)
    whole, stream = (TemperedVBNegativeBinomialRegressor() for _ in range(2))
    whole.fit(X, y)
    for rows in np.split(np.arange(1500), 5):
        stream.partial_fit(X[rows], y[rows])
    sgd = TemperedVBNegativeBinomialRegressor(solver="sgd", random_state=0).fit(X, y)
    for model in stream, sgd:
        assert model.shape_ == pytest.approx(whole.shape_, rel=0.1)  # its own error
        assert (abs(model.coef_ - whole.coef_) < 0.5 * whole.coef_std_).all()


@each_model
def test_an_exposure_column_is_the_exposure_argument(make):
    X, y = simulate("negative binomial")
    years = np.random.default_rng(1).uniform(0.1, 3, len(y))
    frame = pd.DataFrame(np.c_[X[:, :1], years, X[:, 1:]], columns=["a", "t", *"bcd"])
    plain = make(prior_scale={1: "weak"}).fit(X, y, exposure=years)
    for data, column, prior in (
        (frame, "t", "b"),
        (sparse.csr_array(frame.values), 1, 2),
    ):
        model = make(exposure_column=column, prior_scale={prior: "weak"}).fit(data, y)
        assert_allclose(
            model.predict(data), plain.predict(X, exposure=years), rtol=1e-6
        )
        assert_allclose(
            model.log_predictive_density(data, y),
            plain.log_predictive_density(X, y, exposure=years),
            rtol=1e-6,
        )
    assert model.summary().names[:5] == ["intercept", "x0", "x2", "x3", "x4"]
    assert model.feature_importances_[1] == model.feature_importances_.max()
    with pytest.raises(ValueError, match="not both"):
        model.predict(data, exposure=years)
    with pytest.raises(ValueError, match=r"exposure_column='t'.*negative"):
        make(exposure_column="t").fit(frame - frame.mean(), y)
    with pytest.raises(ValueError, match="'years', but X has the columns"):
        make(exposure_column="years").fit(frame, y)


@each_model
def test_an_exposure_that_is_left_behind_warns(make):
    X, y = simulate("poisson")
    with pytest.warns(UserWarning, match="fitted with an exposure"):
        cross_val_predict(make(), X, y, params={"exposure": np.full(80, 0.5)}, cv=2)
    with warnings.catch_warnings(action="error"):
        predictions(make().fit(X, y, exposure=2).fit(X, y), X)


@each_model
@pytest.mark.parametrize("prior", ["auto", "weak", "shared"])
def test_a_level_never_seen_is_on_the_scale_of_the_data(make, prior):
    level = np.arange(120) % 6
    y = np.random.default_rng(0).poisson(np.array([0, 3, 40, 500, 7, 2000])[level])
    model = make(prior_scale=prior).fit(np.eye(7)[level], y)
    assert model.predict(np.eye(7)).max() < 2 * y.max()


def test_poisson_intervals_for_overdispersed_counts_warn():
    X, y = simulate("poisson", 300)
    model = TemperedVBPoissonRegressor("auto")
    with warnings.catch_warnings(action="error"):
        model.fit(X, y).predict_interval(X)
    with pytest.warns(UserWarning, match="too narrow at any alpha"):
        model.fit(X, 10 * y).predict_interval(X)


def test_the_shape_converges_on_large_poisson_counts():
    rng = np.random.default_rng(0)
    for _ in range(15):  # a warning is an error
        X = rng.normal(size=(300, 3))
        y = rng.poisson(2000 * np.exp(0.5 * X[:, 0]))
        assert TemperedVBNegativeBinomialRegressor().fit(X, y).shape_ > 3000


@each_model
def test_mean_counts_stay_on_the_scale_of_the_data(make):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, 600)
    X, y = np.c_[x, x**2], rng.poisson(3 * np.exp(-2 * x) * rng.gamma(0.3, 1, 600))
    assert make().fit(X, y).predict(X).max() < y.max()


def test_a_new_level_beside_two_known_ones_is_predicted_near_them():
    X = pd.DataFrame({"wool": ["A", "B"] * 30})
    y = np.random.default_rng(0).poisson([31, 25] * 30)
    model = TemperedVBPoissonRegressor(random_effects=["wool"]).fit(X, y)
    assert 20 < model.predict(pd.DataFrame({"wool": ["C"]}))[0] < 50


def test_a_line_levels_off_only_where_the_training_rows_show_that_it_must():
    rng = np.random.default_rng(0)
    x, model = rng.lognormal(0, 1.3, (1000, 1)), TemperedVBNegativeBinomialRegressor()
    y = rng.poisson(np.minimum(x[:, 0], 6) ** 2 * rng.gamma(1, 1, 1000))
    assert model.fit(x, y).predict(x).max() < 2 * y.max()
    days = np.arange(30.0)[:, None]
    model.fit(days, rng.poisson(20 * np.exp(0.1 * days[:, 0])))
    assert model.predict([[70]])[0] == pytest.approx(20 * np.exp(7), rel=0.8)
