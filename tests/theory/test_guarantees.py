"""In simulation, measured risks lie under the bounds and fall like 1 / n."""

import numpy as np
import pytest

from examples import risk_completion, risk_misspecified, sgd_gap
from sk_tempered import TemperedVBLinearRegression, TemperedVBLogisticRegression, theory
from sk_tempered.datasets import make_sparse_logistic

POPULATION, _, TRUTH = make_sparse_logistic(500, 5, correlation=0.5, random_state=0)
PROBLEM = {
    "n_parameters": 5,
    "prior_scale": 1.0,
    "truth_norm": np.linalg.norm(TRUTH.coef),
    "mean_squared_norm": 5,
}
FIXED_PRIOR = {"prior_scale": 1.0, "fit_intercept": False}


def measure(model, true_mean, rng):
    return theory.renyi_risk(model, POPULATION, true_mean, n_draws=4, random_state=rng)


def slope(sizes, risks):
    return np.polyfit(np.log(sizes), np.log(risks), 1)[0]


@pytest.mark.parametrize(
    ("family", "alpha"), [("full", 0.5), ("diagonal", 0.9), ("isotropic", 0.25)]
)
def test_logistic_regression(family, alpha):
    # One risk has a relative sd of 0.4, so the slope's standard error is 0.04.
    model = TemperedVBLogisticRegression(alpha, family=family, tol=0.01, **FIXED_PRIOR)
    rng, sizes, means = np.random.default_rng(1), [200, 1000, 5000], []
    for n in sizes:
        risks = [
            measure(model.fit(*TRUTH.sample(n, rng)), TRUTH.mean(POPULATION), rng)
            for _ in range(20)
        ]
        means.append(np.mean(risks))
        rate = theory.lipschitz_rate(n, **PROBLEM)
        tight = theory.curvature_risk_bound(n, alpha=alpha, curvature=0.25, **PROBLEM)
        assert means[-1] < tight < theory.expected_risk_bound(rate, alpha=alpha)
        likely = theory.high_probability_risk_bound(rate, alpha=alpha, n_samples=n)
        assert np.mean(np.greater(risks, likely)) <= 0.05
        bound, probability = theory.concentration_bound(rate, alpha=alpha, n_samples=n)
        assert np.mean(np.less(risks, bound)) >= probability > 0.9
    assert -1.2 < slope(sizes, means) < -0.8


@pytest.fixture
def linear():
    return TemperedVBLinearRegression(0.5, noise_variance=1.0, **FIXED_PRIOR)


def linear_rows(n, rng):
    X, _ = TRUTH.sample(n, rng)
    return X, rng.normal(X @ TRUTH.coef)


@pytest.mark.parametrize("n", [30, 1000])
def test_linear_regression(linear, n):
    rng, true_mean = np.random.default_rng(2), POPULATION @ TRUTH.coef
    risks = [
        measure(linear.fit(*linear_rows(n, rng)), true_mean, rng) for _ in range(20)
    ]
    bound = theory.curvature_risk_bound(n, alpha=0.5, curvature=1, **PROBLEM)
    assert np.mean(risks) < bound


@pytest.mark.parametrize("n_steps", [50, 400])
def test_stochastic_steps(linear, n_steps):
    rng, true_mean = np.random.default_rng(3), POPULATION @ TRUTH.coef
    # A normal of variance s around the truth has a mean KL of s E|x|^2 / 2.
    around = theory.Normal(TRUTH.coef, 1 / 200)
    rate = max(5 / 400, theory.kl_divergence(around, theory.Normal(0, 1)).sum() / 200)
    gaps, risks = [], []
    for seed in range(4):
        X, y = linear_rows(200, rng)
        model = sgd_gap.stopped_early(linear.fit(X, y), X, y, n_steps, seed)
        run = {"n_steps": n_steps, **sgd_gap.constants(linear.posterior_)}
        gaps.append([linear.elbo_ - model.elbo_, theory.sgd_gap_bound(**run)])
        bound = theory.sgd_risk_bound(rate, alpha=0.5, n_samples=200, **run)
        risks.append([measure(model, true_mean, rng), bound])
    for measured, bound in np.mean([gaps, risks], axis=1):
        assert 0 < measured < bound


def test_a_misspecified_truth():
    rng, (norm, misfit) = np.random.default_rng(4), risk_misspecified.best_fit(1.5)
    for n in 200, 10_000:
        risk = np.mean([risk_misspecified.risk(n, 1.5, rng) for _ in range(4)])
        assert risk < risk_misspecified.bound(n, norm, misfit)
    assert risk > risk_misspecified.bound(n, norm, misfit=0)


@pytest.mark.parametrize("problem", [(60, 60, 2), (40, 70, 4)])
def test_matrix_completion(problem):
    # Hundreds of parameters leave one risk a relative sd under 0.1.
    sizes = max(problem) * problem[2] * np.array([20, 80, 320])
    risks = [risk_completion.risk(n, *problem, seed=0) for n in sizes]
    assert -1.2 < slope(sizes, risks) < -0.8
