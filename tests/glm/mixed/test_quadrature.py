"""Levels with few rows, against their likelihood integrated on a fine grid."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from sk_tempered.glm._engines.sparse import engine, ordering
from tests.glm.mixed.problems import FLAT, fit


def draw(kind, predictor, rng):
    if kind == "logistic":
        return rng.binomial(1, expit(predictor))
    spread = rng.gamma(2.0, 0.5, len(predictor)) if kind != "poisson" else 1.0
    return rng.poisson(np.exp(predictor - 3.0) * spread)


def simulate(kind, n_levels, size, sds, seed=0):
    """Return the level, a column within levels and one between them, and y."""
    rng = np.random.default_rng(seed)
    level = np.arange(n_levels * size) // size
    x = rng.normal(size=len(level))
    effects = (sds * rng.normal(size=(n_levels, len(sds))))[level]
    predictor = 0.5 * x + level % 2 + effects[:, 0] + x * effects[:, 1:].sum(axis=1)
    return np.c_[level, x, level % 2], draw(kind, predictor, rng)


class Exact:
    """The model as a function of the coefficients, a Cholesky root and a log-shape."""

    def __init__(self, kind, X, y, model, weights=None):
        effects = model.random_effects_[0]
        self.kind, self.X, self.y, self.size = kind, X, y, len(effects.names)
        self.weights = np.ones(len(y)) if weights is None else weights
        # A large count pins its level's effect down, and needs a fine grid.
        points = 25 if self.size > 1 else 1201 if kind == "poisson" else 161
        line = np.linspace(-6, 6, points)
        self.grid = np.array(list(product(line, repeat=self.size))).T
        self.below = np.tril_indices(self.size)
        root = np.linalg.cholesky(effects.covariance)[self.below]
        shape = [np.log(model.shape_)] if kind == "negative_binomial" else []
        self.fitted = np.r_[model.posterior_.mean, root, shape]

    def effects(self, at):
        root = np.zeros((self.size, self.size))
        root[self.below] = at[3 : 3 + len(self.below[0])]
        return root @ self.grid

    def rows(self, at, y):
        design = np.c_[np.ones(len(y)), self.X[:, 1:]]
        t = (design @ at[:3])[:, None] + design[:, : self.size] @ self.effects(at)
        if self.kind == "logistic":
            return -np.logaddexp(0.0, (1 - 2 * y[:, None]) * t)
        if self.kind == "poisson":
            return stats.poisson.logpmf(y[:, None], np.exp(t))
        return stats.nbinom.logpmf(y[:, None], np.exp(at[-1]), expit(at[-1] - t))

    def levels(self, at):
        firsts = np.unique(self.X[:, 0], return_index=True)[1]
        rows = self.weights[:, None] * self.rows(at, self.y)
        return np.add.reduceat(rows, firsts) - 0.5 * (self.grid**2).sum(axis=0)

    def newton(self):
        """Return the step from the fit to the maximum, and the standard errors.

        Those of the coefficients take the other parameters as known.
        """
        steps = 1e-3 * np.eye(len(self.fitted))

        def value(step):
            return logsumexp(self.levels(self.fitted + step), axis=1).sum()

        up, down = (np.array([value(s * step) for step in steps]) for s in (1, -1))
        hessian, centre = np.empty_like(steps), value(0.0)
        for i, j in zip(*np.tril_indices(len(steps)), strict=True):
            hessian[i, j] = hessian[j, i] = (
                up[i] + up[j] - centre - value(steps[i] + steps[j])
            ) / 1e-6
        covariance = np.linalg.inv(hessian)
        errors = np.sqrt(covariance.diagonal())
        errors[:3] = np.sqrt(np.linalg.inv(hessian[:3, :3]).diagonal())
        return covariance @ (up - down) / 2e-3, errors


@pytest.fixture(
    scope="module",
    params=[
        ("logistic", 500, 2, [5.0]),
        ("logistic", 250, 7, [5.0]),
        ("logistic", 200, 5, [2.5, 1.5]),
        ("poisson", 300, 2, [2.0]),
        ("negative_binomial", 250, 3, [2.0]),
    ],
    ids=str,
)
def case(request):
    kind, *_, sds = request.param
    X, y = simulate(*request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.SparseEngine, "hyperprior", False)
        model = fit(X, y, kind, {0: [1] * (len(sds) - 1)}, **FLAT)
    return model, Exact(kind, X, y, model)


def test_estimates_and_errors_are_the_marginal_likelihoods(case):
    model, exact = case
    step, errors = exact.newton()
    # The coefficients are integrated out, as in REML, which raises a variance a little.
    assert_allclose(step / errors, 0.0, atol=0.3)
    assert abs(step[3]) < 0.05 * exact.fitted[3]
    assert_allclose(model.posterior_.std, errors[:3], 0.015)


def test_each_level_has_its_exact_mean_and_sd(case):
    model, exact = case
    mass, at_grid = softmax(exact.levels(exact.fitted), 1), exact.effects(exact.fitted)
    mean = mass @ at_grid.T
    std = np.sqrt(mass @ at_grid.T**2 - mean**2)
    effects = model.random_effects_[0]
    assert_allclose((effects.mean - mean) / std, 0.0, atol=0.05)
    # The fit also counts the coefficients' uncertainty, which is mostly far less.
    assert (effects.std > 0.97 * std).all()
    assert np.median(effects.std / std) < 1.03
    draws = model.sample_joint(2000, random_state=0).random_effects[0]
    assert_allclose(draws.std(axis=0) / effects.std, 1.0, atol=0.15)


def test_rows_have_their_exact_densities(case):
    model, exact = case
    X, y = exact.X, exact.y
    log_mass = exact.levels(exact.fitted)[X[:, 0].astype(int)]
    cavity = log_mass - exact.rows(exact.fitted, y)
    loo = logsumexp(log_mass, axis=1) - logsumexp(cavity, axis=1)
    assert np.abs(model.loo_lpd_ - loo).mean() < 0.008

    of_zero = (softmax(log_mass, 1) * np.exp(exact.rows(exact.fitted, 0 * y))).sum(1)
    predicted = np.exp(model.log_predictive_density(X, 0 * y))
    assert np.abs(predicted - of_zero).mean() < 0.012
    if exact.kind == "logistic":
        draws = model.sample_joint(6000, X[::5], random_state=0).predictor
        assert np.abs(expit(-draws).mean(axis=0) - of_zero[::5]).mean() < 0.008


def test_weights_count_rows():
    X, y = simulate("logistic", 200, 3, [3.0])
    weights = np.random.default_rng(0).integers(3, size=len(y))
    weighted = fit(X, y, "logistic", [0], weights)
    repeated = fit(X.repeat(weights, axis=0), y.repeat(weights), "logistic", [0])
    assert weighted._state.mixed.shapes is not None
    assert_allclose(weighted.posterior_.mean, repeated.posterior_.mean, atol=5e-3)
    assert_allclose(weighted.posterior_.std, repeated.posterior_.std, 5e-3)
    assert_allclose(weighted.loo_lpd_.repeat(weights), repeated.loo_lpd_, atol=5e-3)


@pytest.mark.parametrize("tail", [ordering.MAX_TAIL, 0])
def test_a_crossed_grouping_that_does_nothing_changes_nothing(tail, monkeypatch):
    X, y = simulate("logistic", 700, 2, [5.0])
    alone = fit(X, y, "logistic", [0])
    monkeypatch.setattr(ordering, "MAX_TAIL", tail)
    other = np.random.default_rng(1).integers(12, size=len(y))
    crossed = fit(np.c_[X, other], y, "logistic", [3, 0])
    sds = [m.random_effects_[0].covariance[0, 0] ** 0.5 for m in (alone, crossed)]
    assert_allclose(*sds, 0.04)
    assert_allclose(crossed.posterior_.std[1:], alone.posterior_.std[1:], 0.05)


def test_the_bound_is_tighter_with_crossed_groupings(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(1200) // 3, rng.integers(100, size=1200)]
    y = draw(
        "logistic", rng.normal(0, 3, 400)[X[:, 0]] + rng.normal(size=100)[X[:, 1]], rng
    )
    integrated = fit(X, y, "logistic", [0, 1])
    monkeypatch.setattr(engine, "refine", lambda *_: None)
    assert integrated.elbo_ > fit(X, y, "logistic", [0, 1]).elbo_ + 1.0


def test_well_measured_levels_need_no_quadrature():
    X, y = simulate("logistic", 40, 30, [1.0])
    model = fit(X, y, "logistic", [0], **FLAT)
    assert model._state.mixed.shapes is None
    step, errors = Exact("logistic", X, y, model).newton()
    assert_allclose(step[:3] / errors[:3], 0.0, atol=0.1)


def test_levels_whose_outcomes_are_all_alike_converge():
    X, _ = simulate("logistic", 100, 3, [1.0])
    model = fit(X, X[:, 0] % 3 == 0, "logistic", [0])
    assert 15.0 < model.random_effects_[0].covariance[0, 0] ** 0.5 < 60.0
