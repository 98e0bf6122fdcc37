"""A new likelihood or prior is one small class, which the solver needn't know."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import digamma, gammaln
from scipy.stats import gamma, multivariate_normal

from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._data.rows import LocalRows, Targets
from sk_tempered.glm._elbo.evaluation import evaluate
from sk_tempered.glm._elbo.objective import Objective, Point
from sk_tempered.glm._engines.dense.newton import NaturalAscent
from sk_tempered.glm._engines.dense.refine import refine
from sk_tempered.glm._engines.dense.search import Start, make_solver, search
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._likelihoods.base import (
    Expectations,
    ParameterTerms,
    ScalarLikelihood,
)
from sk_tempered.glm._likelihoods.negative_binomial import NegativeBinomial
from sk_tempered.glm._likelihoods.normal import Normal
from sk_tempered.glm._priors.base import Prior, Scales
from sk_tempered.glm._priors.scales import StudentScales


class Gamma(ScalarLikelihood):
    """Positive targets with mean exp(predictor), and a learned log-shape."""

    def expect(self, y, mean, variance):
        k, ratio = np.exp(self.parameters[0]), y * np.exp(variance / 2 - mean)
        value = k * (np.log(k * y) - mean - ratio) - np.log(y) - gammaln(k)
        return Expectations(value, k * (ratio - 1), k * ratio)

    def parameter_terms(self, y, mean, variance):
        k, ratio = np.exp(self.parameters[0]), y * np.exp(variance / 2 - mean)
        score = k * (np.log(k * y) - mean - ratio + 1 - digamma(k))
        return ParameterTerms(score[None], np.ones((1, len(y))))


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
