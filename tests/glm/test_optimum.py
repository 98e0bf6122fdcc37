"""The deterministic solver's result, against the mathematics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal, multivariate_t
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBPoissonRegressor,
)
from sk_tempered.glm._engines.dense import updates
from tests.glm import oracles
from tests.glm.problems import FAMILIES, MODELS, predictions, respond, simulate

SCALAR = ["logistic", "linear", "poisson"]


@pytest.mark.parametrize("shape", [(80, 4), (25, 60)])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", SCALAR)
def test_stationarity_and_elbo_by_quadrature(kind, family, shape):
    X, y = simulate(kind, *shape)
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    known = {"noise_variance": 1.0} if kind == "linear" else {}
    model = MODELS[kind](0.7, family=family, prior_scale=0.8, tol=1e-8, **known)
    Z, m, S = oracles.centred_view(model.fit(X, y, w), X, w)
    value, g, h = oracles.expected_derivatives(
        kind, y, Z @ m, np.sum(Z @ S * Z, axis=1)
    )
    P = np.diag(np.r_[10.0, np.full(X.shape[1], 0.8)] ** -2)

    assert_allclose(P @ m, 0.7 * Z.T @ (w * g), atol=1e-5)
    precision = P + 0.7 * Z.T * (w * h) @ Z
    if family != "full":
        own = precision.diagonal()
        precision = np.diag(
            own if family == "diagonal" else np.full_like(own, own.mean())
        )
    assert_allclose(np.linalg.inv(S), precision, atol=1e-5, rtol=1e-6)
    kl = (np.trace(P @ S) + m @ P @ m - len(m) - np.linalg.slogdet(P @ S)[1]) / 2
    assert model.elbo_ == pytest.approx(0.7 * w @ value - kl, abs=1e-5)


@pytest.mark.parametrize("kind", MODELS)
def test_richer_families_reach_higher_bounds_and_never_fall(kind):
    X, y = simulate(kind)
    fits = [MODELS[kind](family=family).fit(X, y) for family in FAMILIES]
    assert fits[0].elbo_ > fits[1].elbo_ > fits[2].elbo_
    for model in fits:
        assert model.elbo_path_[-1] == model.elbo_
        assert np.diff(model.elbo_path_).min() > -1e-9


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", MODELS)
def test_shared_prior_scale_maximises_the_elbo(kind, family):
    X, y = simulate(kind, 200)
    learned = MODELS[kind](family=family, prior_scale="shared", tol=1e-7).fit(X, y)
    tau = learned.prior_scale_
    shrunk = np.sum(1 - (learned.coef_std_ / tau) ** 2)
    assert tau**2 == pytest.approx(np.sum(learned.coef_**2) / shrunk, rel=1e-4)
    for factor in 0.95, 1.05:
        other = MODELS[kind](family=family, prior_scale=factor * tau).fit(X, y)
        assert other.elbo_ < learned.elbo_


@pytest.mark.parametrize("kind", MODELS)
def test_doubled_rows_at_half_alpha_change_nothing(kind):
    X, y = simulate(kind)
    once = MODELS[kind](0.8, tol=1e-8).fit(X, y)
    twice = MODELS[kind](0.4, tol=1e-8).fit(np.r_[X, X], np.r_[y, y])
    assert_allclose(twice.posterior_.mean, once.posterior_.mean, atol=1e-6)
    assert_allclose(
        twice.posterior_.covariance(), once.posterior_.covariance(), atol=1e-5
    )
    assert twice.elbo_ == pytest.approx(once.elbo_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(50, 6), (10, 20)])
def test_linear_model_is_the_conjugate_posterior(shape, container):
    X, y = simulate("linear", *shape)
    X[X < 0] = 0
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    mean, covariance = oracles.conjugate_posterior(X, y, w, 0.6, 0.3, 2.0)
    settings = {"alpha": 0.6, "noise_variance": 0.3, "prior_scale": 2.0}
    whole = TemperedVBLinearRegression(**settings).fit(container(X), y, w)
    stream = TemperedVBLinearRegression(**settings)
    for rows in np.array_split(np.arange(len(y)), 4):
        stream.partial_fit(container(X[rows]), y[rows], w[rows])
    new = np.random.default_rng(2).normal(size=(5, shape[1]))
    Z = np.c_[np.ones(5), new]
    expected = np.c_[Z @ mean, np.sqrt(np.sum(Z @ covariance * Z, axis=1) + 0.3)]
    for model in whole, stream:
        assert_allclose(model.posterior_.mean, mean, atol=1e-8, rtol=0)
        assert_allclose(model.posterior_.covariance(), covariance, atol=1e-8, rtol=0)
        assert_allclose(
            model.posterior_.std**2, covariance.diagonal(), atol=1e-8, rtol=0
        )
        assert_allclose(predictions(model, container(new)), expected, atol=1e-8, rtol=0)
    assert stream.elbo_ == pytest.approx(whole.elbo_)


def test_learned_noise_maximises_the_exact_evidence():
    X, y = simulate("linear")
    model = TemperedVBLinearRegression(prior_scale="shared").fit(X, y)
    Z = X - X.mean(axis=0)

    def evidence(noise_variance):
        kernel = (
            10**2 + model.prior_scale_**2 * Z @ Z.T + noise_variance * np.eye(len(y))
        )
        return multivariate_normal(cov=kernel).logpdf(y)

    best = model.noise_variance_
    assert model.elbo_ == pytest.approx(evidence(best))
    assert evidence(best) > max(evidence(0.99 * best), evidence(1.01 * best))


def test_exposure_pools_rows():
    X, y = simulate("poisson")
    more = np.random.default_rng(1).poisson(y + 0.5)
    apart = TemperedVBPoissonRegressor(tol=1e-8).fit(np.r_[X, X], np.r_[y, more])
    pooled = TemperedVBPoissonRegressor(tol=1e-8).fit(X, y + more, exposure=2)
    assert_allclose(pooled.posterior_.mean, apart.posterior_.mean, atol=1e-6)
    hours = np.linspace(0.5, 9, len(y))
    assert_allclose(
        pooled.predict(X, exposure=hours), hours * apart.predict(X), rtol=1e-5
    )


def test_softmax_posterior_matches_importance_sampling():
    X, y = simulate("softmax", 200, 3)
    X -= X.mean(axis=0)
    posterior = TemperedVBLogisticRegression(prior_scale=1.0).fit(X, y).posterior_
    # Drawn by a Cholesky factor, since tied eigenvectors would follow the rounding.
    rng, covariance = np.random.default_rng(0), posterior.covariance()
    noise = rng.normal(size=(20_000, 12)) / np.sqrt(rng.gamma(5, 1 / 5, (20_000, 1)))
    flat = posterior.mean.ravel() + noise @ np.linalg.cholesky(covariance).T
    proposal = multivariate_t(posterior.mean.ravel(), covariance, df=10)
    draws = flat.reshape(-1, 3, 4)
    log_proba = log_softmax(draws @ np.c_[np.ones(200), X].T, axis=1)
    log_prior = -0.5 * np.sum((draws / [10, 1, 1, 1]) ** 2, axis=(1, 2))
    log_joint = log_proba[:, y, np.arange(200)].sum(axis=1) + log_prior
    weights = softmax(log_joint - proposal.logpdf(flat))
    error = np.sqrt(weights @ weights)  # the standard error of a mean, in sds
    assert error < 0.02

    # Only differences between classes are learned; their sum keeps the prior.
    contrasts = np.kron(np.eye(3) - 1 / 3, np.eye(4))
    mean = weights @ flat @ contrasts
    sd = np.sqrt(weights @ (flat @ contrasts - mean) ** 2)
    ours = np.sqrt(np.diag(contrasts @ posterior.covariance() @ contrasts))
    assert np.abs((posterior.mean.ravel() @ contrasts - mean) / sd).max() < 4 * error
    # A Gaussian's own error in an sd is of order 1 / n for each parameter.
    assert np.abs(ours / sd - 1).max() < 4 * error + 8 / 200


@pytest.mark.parametrize("kind", SCALAR)
def test_intervals_cover_coefficients_drawn_from_the_prior(kind):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        X, coef = rng.normal(size=(100, 10)), rng.normal(scale=0.3, size=10)
        y = respond(kind, (X @ coef)[:, None], rng)
        model = MODELS[kind](prior_scale=0.3, fit_intercept=False).fit(X, y)
        lower, upper = model.posterior_.interval(0.9).T
        covered.append((lower < coef) & (coef < upper))
    assert 0.87 < np.mean(covered) < 0.93  # over four standard errors either way


@pytest.mark.parametrize(("kind", "error"), [("linear", 1e-3), ("poisson", 5e-3)])
def test_leave_one_out_matches_refits(kind, error):
    X, y = simulate(kind)
    known = {"noise_variance": 1.0} if kind == "linear" else {}
    model = MODELS[kind](0.7, prior_scale=1.0, **known)
    loo = model.fit(X, y).loo_lpd_
    assert np.abs(loo - refit_without_each_row(model, X, y)).mean() < error


def test_leave_one_out_at_leverages_near_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 40))
    y, model = rng.poisson(1e6 * np.exp(X[:, 0])), MODELS["poisson"](prior_scale=0.2)
    loo = model.fit(X, y).loo_lpd_
    assert_allclose(loo, refit_without_each_row(model, X, y), atol=0.05)


@pytest.mark.parametrize("kind", SCALAR)
def test_a_narrow_signal_among_wide_noise_is_found(kind):
    rng = np.random.default_rng(0)
    X = np.c_[1e4 * rng.normal(size=(400, 5)), rng.normal(size=400)]
    y = respond(kind, X[:, -1:], rng)
    fixed = MODELS[kind](prior_scale=0.5).fit(X, y)
    collapsed = MODELS[kind](prior_scale="shared", warm_start=True)
    collapsed.fit(X, rng.permutation(y))
    for model in MODELS[kind](prior_scale="shared"), collapsed:
        assert model.fit(X, y).elbo_ > fixed.elbo_


@pytest.mark.parametrize("kind", SCALAR)
def test_the_steps_for_very_many_rows_find_the_same_optimum(kind):
    X, y = simulate(kind, 400)
    many = MODELS[kind](0.01, tol=1e-6).fit(np.tile(X, (100, 1)), np.tile(y, 100))
    assert_allclose(many.coef_, MODELS[kind](tol=1e-6).fit(X, y).coef_, atol=1e-5)


def test_faint_noise_is_measured():
    x, noise = np.arange(1000.0), np.random.default_rng(0).normal(0, 0.05, 1000)
    model = TemperedVBLinearRegression().fit(x[:, None], 60 * x + noise)
    assert model.noise_variance_ == pytest.approx(noise.var(), rel=0.02)


@pytest.mark.parametrize("outlier", [50, 1000])
def test_a_poisson_batch_with_an_outlying_row(outlier):
    X, y = simulate("poisson", 200)
    stream = TemperedVBPoissonRegressor(prior_scale=1.0, fit_intercept=False, tol=1e-7)
    first = stream.partial_fit(X[:150], y[:150]).posterior_
    X[150] += outlier * first.mean
    Z, last = X[150:], stream.partial_fit(X[150:], y[150:]).posterior_
    # The optimum's two equations, with the first posterior as the prior.
    rate = np.exp(Z @ last.mean + np.sum(Z @ last.covariance() * Z, axis=1) / 2)
    P = np.linalg.inv(first.covariance())
    gradient = Z.T @ (y[150:] - rate) - P @ (last.mean - first.mean)
    assert gradient @ last.covariance() @ gradient < 1e-8
    assert_allclose((P + Z.T * rate @ Z) @ last.covariance(), np.eye(4), atol=1e-4)


def test_leave_one_out_on_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    X, model = scale(X), TemperedVBLogisticRegression(prior_scale=1.0, warm_start=True)
    loo, in_sample = model.fit(X, y).loo_lpd_, model.log_predictive_density(X, y)
    refits = refit_without_each_row(model, X, y).mean()
    assert abs(loo.mean() - refits) < 0.005 < in_sample.mean() - refits


def refit_without_each_row(model, X, y):
    return np.concatenate(
        [
            model.fit(X[~out], y[~out]).log_predictive_density(X[out], y[out])
            for out in np.eye(len(y), dtype=bool)
        ]
    )


def test_a_vanishing_noise_ends_in_one_place_in_any_row_order():
    X, y = simulate("linear", 15, 25)
    y *= 0.1 / y.std()  # less than the prior expects, so no noise is needed
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(15)
        model = TemperedVBLinearRegression(prior_scale=0.5).fit(X[order], y[order])
        assert model.noise_variance_ == pytest.approx(1e-6 * y.var(), rel=1e-6)


@pytest.mark.parametrize("prior", ["auto", "shared", 0.5])
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_site_updates_reach_the_optimum_of_the_line_search(kind, prior, monkeypatch):
    X, y = simulate(kind, 300, 12)
    quick = MODELS[kind](prior_scale=prior, tol=1e-7).fit(X, y)
    monkeypatch.setattr(updates, "_MAX_UPDATES", 0)
    plain = MODELS[kind](prior_scale=prior, tol=1e-7).fit(X, y)
    assert_allclose(quick.coef_, plain.coef_, atol=1e-5)
    assert_allclose(quick.coef_std_, plain.coef_std_, 1e-4)
