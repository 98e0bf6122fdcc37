"""A new likelihood or prior is one small class, which the solver needn't know."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import gammaln
from scipy.stats import gamma, multivariate_normal

from sk_tempered import TemperedVBLinearRegression, to_arviz
from sk_tempered._storage import record
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._elbo.evaluation import evaluate
from sk_tempered.glm._elbo.objective import Objective, Point
from sk_tempered.glm._engines.dense.newton import NaturalAscent
from sk_tempered.glm._engines.dense.refine import refine
from sk_tempered.glm._engines.dense.search import Start, make_solver, search
from sk_tempered.glm._estimators.regressor import VBRegressor
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial
from sk_tempered.glm._likelihoods.normal import Normal
from sk_tempered.glm._likelihoods.scalar import ScalarLikelihood
from sk_tempered.glm._priors.base import Prior, Scales
from sk_tempered.glm._priors.scales import StudentScales


@record("tests.gamma")
@dataclass(frozen=True, eq=False)
class Gamma(ScalarLikelihood):
    """Positive targets with mean exp(predictor), and a learned log-shape."""

    parameter_names = ("shape",)

    def log_density(self, y, predictor):
        k, ratio = np.exp(self.parameters[0]), y * np.exp(-predictor)
        return k * (np.log(k * y) - predictor - ratio) - np.log(y) - gammaln(k)

    def derivatives(self, y, predictor):
        k, ratio = np.exp(self.parameters[0]), y * np.exp(-predictor)
        return k * (ratio - 1), k * ratio

    def distribution(self, predictor):
        k = np.exp(self.parameters[0])
        return gamma(k, scale=np.exp(predictor) / k)


class GammaRegressor(VBRegressor):
    def _likelihood(self):
        return Gamma(**free(1))


@dataclass(frozen=True, eq=False)
class OwnScales(Scales):
    """A free sd for each group."""

    def log_std(self):
        return self.parameters[0] + np.append(0.0, self.parameters[1:])

    def pull_back(self, by_log_std):
        return np.append(by_log_std.sum(), by_log_std[1:])


class GroupedRegression(TemperedVBLinearRegression):
    """The first ten columns share one sd, and all the others another."""

    def _prior_choice(self):
        groups = (np.arange(self.n_features_in_) >= 10).astype(int)
        choice = super()._prior_choice()
        return choice._replace(groups=groups, scales=OwnScales(**free(2)))


@dataclass(frozen=True, eq=False)
class Decaying(Scales):
    """Sds that fall with the column's lag, at a learned rate."""

    lags: np.ndarray

    def log_std(self):
        return self.parameters[0] - self.parameters[1] * self.lags

    def pull_back(self, by_log_std):
        return np.array([by_log_std.sum(), -by_log_std @ self.lags])


def free(size):
    return {
        "parameters": np.zeros(size),
        "bounds": np.outer([-9.0, 9.0], np.ones(size)),
    }


def problem(X, y, likelihood, prior, family="full"):
    targets = Targets.of(y, np.ones(len(y)), np.ones(len(y)))
    rows = LocalRows(X, targets, Coordinates.plain(X.shape[1]))
    return Objective(likelihood, prior, FAMILIES[family], 1.0, rows)


def solve(objective):
    cold = Start(np.zeros((1, len(objective.prior.mean))), objective.parameters)
    solution = search(
        make_solver(objective, NaturalAscent(200, 1e-6)), objective, cold, None
    )
    assert solution.converged
    return solution.evaluation


@pytest.mark.parametrize("n_rows", [2000, 6000])
@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_a_new_likelihood_with_a_learned_parameter(family, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    y = rng.gamma(5, np.exp(X @ [0.5, -1, 0]) / 5)
    fit = solve(
        problem(X, y, Gamma(**free(1)), Prior(np.zeros(3), np.full(3, 9.0)), family)
    )

    def loss(x):
        return -gamma.logpdf(y, np.exp(x[3]), scale=np.exp(X @ x[:3] - x[3])).mean()

    got = np.r_[fit.point.mean[0], fit.likelihood.parameters]
    # A posterior mean and a maximum differ by O(parameters / rows).
    assert_allclose(got, minimize(loss, np.zeros(4), tol=1e-7).x, atol=6 / n_rows)


@pytest.mark.parametrize("groups", [None, ["site"]])
def test_a_new_likelihood_gets_all_that_a_model_offers(groups):
    rng, n = np.random.default_rng(0), 2000
    X = pd.DataFrame({"x": rng.normal(size=n), "site": rng.choice(list("abcdefgh"), n)})
    site_effect = X["site"].map(
        dict(zip("abcdefgh", np.linspace(-1, 1, 8), strict=True))
    )
    mean = np.exp(1 + 0.5 * X["x"] + site_effect)
    y, new_y = rng.gamma(5, mean / 5, (2, n))
    model = GammaRegressor(random_effects=groups).fit(X, y)
    model = pickle.loads(pickle.dumps(model))

    predicted, std = model.predict(X, return_std=True)
    assert_allclose(predicted, mean, rtol=0.2)
    assert_allclose(std / predicted, 5**-0.5, rtol=0.08)
    lower, upper = model.predict_interval(X).T
    assert np.mean((lower < new_y) & (new_y < upper)) == pytest.approx(0.9, abs=0.035)
    exact = gamma.logpdf(new_y, 5, scale=mean / 5).mean()
    assert model.log_predictive_density(X, new_y).mean() == pytest.approx(
        exact, abs=0.015
    )
    slope = model.summary(robust=False).to_frame().loc["x"]
    assert model.summary().to_frame().loc["x", "std"] > 0.9 * slope["std"]
    assert slope["mean"] == pytest.approx(0.5, abs=0.045)
    assert slope["std"] == pytest.approx((5 * n) ** -0.5, rel=0.15)
    exported = to_arviz(model, X, y, n_draws=20).log_likelihood["y"]
    assert float(exported.mean()) == pytest.approx(model.loo_lpd_.mean(), abs=0.02)


def test_a_grouped_prior_on_wide_data_maximises_the_exact_evidence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 110))
    y = rng.normal(X @ rng.normal(0, np.repeat([2.0, 0.4], [10, 100])))
    settings = {"noise_variance": 1.0, "fit_intercept": False, "tol": 1e-7}
    model = GroupedRegression(prior_scale="shared", **settings).fit(X, y)

    def kernel(log_sds):
        return X * np.repeat(np.exp(2 * log_sds), [10, 100]) @ X.T + np.eye(40)

    best = minimize(
        lambda x: -multivariate_normal(cov=kernel(x)).logpdf(y),
        [0, 0],
        method="Nelder-Mead",
        tol=1e-8,
    )
    assert model.elbo_ == pytest.approx(-best.fun, abs=1e-3)
    log_sds = np.log(model.prior_std_[[0, -1]])
    expected = model.prior_std_**2 * (X.T @ np.linalg.solve(kernel(log_sds), y))
    assert_allclose(model.coef_, expected, atol=1e-5)
    assert model._state.subspace is not None


def test_a_new_prior_maximises_the_exact_evidence():
    rng, lags = np.random.default_rng(0), np.linspace(0, 1, 20)
    X = rng.normal(size=(60, 20))
    y = rng.normal(X @ rng.normal(0, 2 * np.exp(-3 * lags)))
    prior = Prior(np.zeros(20), np.full(20, np.nan), Decaying(lags, **free(2)))
    fit = solve(problem(X, y, Normal(), prior))

    def loss(x):
        kernel = X * np.exp(2 * (x[0] - x[1] * lags)) @ X.T + np.eye(60)
        return -multivariate_normal(cov=kernel).logpdf(y)

    best = minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-7)
    assert_allclose(fit.prior.parameters, best.x, atol=1e-3)
    assert fit.elbo == pytest.approx(-best.fun)


def somewhere(likelihood, family):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), rng.poisson(2, 30).astype(float)
    scales = StudentScales(1.5, **free(3))
    prior = Prior(np.array([0, 0, 0.4]), np.array([np.nan, np.nan, 2.0]), scales)
    objective = problem(X, y, likelihood, prior, family)

    def symmetric(rows):
        return rows.T @ rows if family == "full" else (rows**2).sum(axis=0)[None]

    return objective, *(
        Point(rng.normal(size=(1, 3)) / 3, symmetric(rows), rng.normal(size=4) / 3)
        for rows in (X, X[:2])
    )


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("likelihood", [Normal(regularised=True), NegativeBinomial()])
def test_the_bound_is_a_pure_function_with_this_gradient(likelihood, family, summed):
    objective, point, direction = somewhere(likelihood, family)
    if summed:
        sites = evaluate(objective, point.plus(0.3, direction)).sites
        objective = replace(objective, summed=sites)
    before = Point(*map(np.copy, point))
    here = evaluate(objective, point)
    for part in range(3):
        step = Point(*(each * (k == part) for k, each in enumerate(direction)))
        ahead, behind = (
            evaluate(objective, point.plus(h, step)) for h in (1e-5, -1e-5)
        )
        slope = (ahead.elbo - behind.elbo) / 2e-5
        assert here.gradient.dot(step) == pytest.approx(slope, rel=1e-5, abs=1e-6)
    assert here.point is point
    assert all(map(np.array_equal, point, before))


def test_a_refined_candidate_is_what_its_point_gives():
    objective, point, _ = somewhere(NegativeBinomial(), "full")
    refined = evaluate(objective, point, refine)
    assert refined.elbo > evaluate(objective, point).elbo
    assert refined.elbo == pytest.approx(evaluate(objective, refined.point).elbo)
