import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from sk_tempered import TemperedVBLogisticRegression, lpd_scorer, stochastic_vb
from sk_tempered.glm._engines.dense.sgd import project
from tests.glm.problems import FAMILIES, MODELS, simulate


def assert_same_posterior(got, expected, n_steps, full=None):
    """Allow four times the error of an average of T draws, which is T**-0.5 sds.

    Those are the ``full`` family's, since the others understate them.
    """
    error = 4 / np.sqrt(n_steps)
    assert np.abs((got.mean - expected.mean) / (full or expected).std).max() < error
    assert_allclose(got.std, expected.std, rtol=error)


@pytest.mark.parametrize(
    ("kind", "family"),
    [("logistic", family) for family in FAMILIES]
    + [(kind, "full") for kind in ("linear", "poisson", "softmax")],
)
def test_reaches_the_deterministic_optimum(kind, family):
    X, y = simulate(kind, 300)
    if family != "full":  # whose sds are a fair unit only for uncorrelated columns
        X = 300**0.5 * np.linalg.qr(X - X.mean(axis=0))[0]
    settings = {"alpha": 0.5, "family": family, "prior_scale": 1.0}
    exact = MODELS[kind](**settings).fit(X, y)
    model = MODELS[kind](**settings, solver="sgd", max_iter=5000, random_state=0)
    # Minibatches add as much noise as the draws do, so two steps count as one.
    assert_same_posterior(model.fit(X, y).posterior_, exact.posterior_, 2500)
    assert 0 < exact.elbo_ - model.elbo_ < 0.05


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_algorithm_climbs_from_zero_with_weights():
    X, y = simulate("logistic", 300)
    w = np.random.default_rng(1).integers(4, size=300)
    exact = TemperedVBLogisticRegression(prior_scale=1.0).fit(
        X.repeat(w, 0), y.repeat(w)
    )
    model = TemperedVBLogisticRegression(
        prior_scale=1.0,
        solver="sgd",
        preconditioner=None,
        max_iter=10_000,
        random_state=0,
    ).fit(X, y, w)
    # The average includes the way up, so a share of T**-0.5 of the first gap may stay.
    gap, first = exact.elbo_ - model.elbo_, exact.elbo_ - model.elbo_path_[0]
    assert 0 < gap < first / 100


def test_a_tight_radius_holds_and_is_reported():
    X, y = simulate("logistic", 300)
    model = TemperedVBLogisticRegression(
        fit_intercept=False, solver="sgd", preconditioner=None, radius=0.2, max_iter=500
    )
    with pytest.warns(ConvergenceWarning, match="radius"):
        posterior = (
            model.set_params(prior_scale=1.0, random_state=0).fit(X, y).posterior_
        )
    assert np.sum(posterior.mean**2 + posterior.std**2) <= 0.2**2


def test_projection_is_the_nearest_feasible_point():
    rng = np.random.default_rng(0)
    point = np.r_[rng.normal(size=4), -1, 0.35, 0.6, 3]
    nearest = minimize(
        lambda x: np.sum((x - point) ** 2),
        np.full(8, 0.3),
        bounds=[(None, None)] * 4 + [(0.3, None)] * 4,
        constraints={"type": "ineq", "fun": lambda x: 1.2**2 - x @ x},
        tol=1e-12,
    ).x
    project(point[:4], point[4:], radius=1.2, floor=0.3)
    assert_allclose(point, nearest, atol=1e-5)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("step_size", [3.0, 1e6])
def test_divergence_names_the_step_size(kind, step_size):
    model = MODELS[kind](
        solver="sgd", step_size=step_size, max_iter=300, random_state=0
    )
    with pytest.raises(ValueError, match=r"diverged .* Try step_size=0\.0"):
        model.fit(*simulate(kind))
    assert not hasattr(model, "coef_")


@pytest.mark.filterwarnings("ignore:(?s).*(fits failed|non-finite)")
def test_a_search_goes_on_past_a_divergent_step():
    model = TemperedVBLogisticRegression(max_iter=500, random_state=0)
    search = GridSearchCV(model, {"step_size": [1e3, 0.02]}, scoring=lpd_scorer, cv=2)
    assert search.fit(*simulate("logistic")).best_params_ == {"step_size": 0.02}


def test_a_step_size_asks_for_steps_unless_newton_is_named():
    def coef(**settings):
        model = TemperedVBLogisticRegression(max_iter=500, random_state=0, **settings)
        return model.fit(*simulate("logistic")).coef_

    assert_array_equal(coef(step_size=0.02), coef(step_size=0.02, solver="sgd"))
    assert_array_equal(coef(step_size=0.02, solver="newton"), coef())
    assert not np.array_equal(coef(step_size=0.02), coef())


def logistic_gradient(X, y):
    return lambda coef: (y - expit(X @ coef)) @ X


@pytest.mark.parametrize("family", FAMILIES)
def test_own_model_reaches_the_deterministic_optimum(family):
    X, y = simulate("logistic", 200)
    settings = {"alpha": 0.5, "family": family, "prior_scale": 2.0}
    exact = TemperedVBLogisticRegression(**settings, fit_intercept=False).fit(X, y)
    posterior = stochastic_vb(logistic_gradient(X, y), 4, **settings, random_state=0)
    assert isinstance(posterior, type(exact.posterior_))
    full = clone(exact).set_params(family="full").fit(X, y).posterior_
    assert_same_posterior(posterior, exact.posterior_, 5000, full)


def test_own_model_on_scales_a_million_apart():
    X, y = simulate("poisson", 200)
    X *= [1e-3, 1, 1e3, 1]
    exact = MODELS["poisson"](prior_scale=1e3, fit_intercept=False).fit(X, y)
    posterior = stochastic_vb(
        lambda coef: (y - np.exp(X @ coef)) @ X, 4, prior_scale=1e3, random_state=0
    )
    assert_same_posterior(posterior, exact.posterior_, 5000)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_own_weibull_model_needs_no_prior_in_any_unit(unit):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300), rng.normal(60, 10, 300), rng.integers(2, size=300)]
    log_time = X @ [9.0, -0.03, 0.4] + 0.8 * np.log(rng.exponential(size=300))

    def deviance(theta):
        z = (log_time - X @ theta[:3]) / np.exp(theta[3])
        return np.sum(theta[3] - z + np.exp(z))

    def gradient(theta):
        z = (log_time - X @ theta[:3] / unit) / np.exp(theta[3])
        pull = np.expm1(z)
        return np.r_[pull @ X / np.exp(theta[3]) / unit, pull @ z - len(z)]

    names = ["intercept", "age", "treated", "log scale"]
    posterior = stochastic_vb(gradient, 4, names=names, max_iter=500, random_state=0)
    table = pickle.loads(pickle.dumps(posterior)).summary()
    best = minimize(deviance, [9, -0.03, 0.4, 0]).x * [unit, unit, unit, 1]
    assert table.names == names
    # A posterior mean differs from the mode by the order of 1 / sqrt(300) sds.
    assert (abs(table["mean"] - best) < 0.35 * table["std"]).all()
    assert table["std"][2] / unit == pytest.approx(0.8 * 2 / 300**0.5, rel=0.25)


# The wall's rare, huge gradients often leave the check of convergence in doubt.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_own_model_beside_a_wall():
    X = np.c_[np.ones(200), np.arange(200) < 3]
    y = np.random.default_rng(0).poisson(3, 200) * (1 - X[:, 1])
    exact = (
        MODELS["poisson"](prior_scale=10.0, fit_intercept=False).fit(X, y).posterior_
    )
    posterior = stochastic_vb(
        lambda coef: (y - np.exp(X @ coef)) @ X, 2, prior_scale=10.0, random_state=0
    )
    assert (np.abs(posterior.mean - exact.mean) < exact.std).all()


def test_softmax_on_separable_classes_is_judged_by_its_own_optimum():
    X, y = load_iris(return_X_y=True)
    model = TemperedVBLogisticRegression(solver="sgd", random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95


def test_own_model_is_reproducible_and_reports_trouble():
    gradient = logistic_gradient(*simulate("logistic", 200))
    first, second = (
        stochastic_vb(gradient, 4, max_iter=300, random_state=1) for _ in "ab"
    )
    assert_array_equal(first.covariance(), second.covariance())
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        stochastic_vb(gradient, 4, preconditioner=None, max_iter=3, random_state=0)
    with pytest.raises(ValueError, match="Try step_size"):
        stochastic_vb(gradient, 4, prior_scale=1.0, step_size=100.0, random_state=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gradient": lambda x: x[:1]}, r"must return shape \(2,\)"),
        ({"gradient": lambda x: x * np.nan}, "not finite"),
        ({"start": 0}, "start"),
        ({"prior_scale": [1, 2, 3]}, "prior_scale"),
        ({"prior_scale": [1, -2]}, "prior_scale"),
        ({"prior_scale": "wide"}, "prior_scale"),
        ({"preconditioner": None, "step_size": 0.1}, "Give prior_scale"),
        ({"names": "ab"}, "2 different names"),
        ({"names": ["a", "a"]}, "2 different names"),
        ({"gradient": lambda x: [-x[0], 0]}, "no peak in 'x1', as"),
        ({"gradient": lambda x: [-x.sum(), -x.sum()]}, "no peak in 'x0', 'x1'"),
        ({"gradient": lambda x: [expit(-x[0]), -x[1]]}, "no peak in 'x0', as"),
        ({"alpha": 0}, "alpha"),
    ],
)
def test_own_model_rejects_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        stochastic_vb(**{"gradient": lambda x: -x, "start": 2, **arguments})
