"""The linear model's predictive distribution, where the noise is not one normal."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid, trapezoid
from scipy.stats import norm

from sk_tempered import TemperedVBLinearRegression
from sk_tempered.glm._likelihoods.noise import SinhArcsinh


def prices(n, seed=0):
    """Return skewed targets whose spread is in proportion to their mean."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 2))
    return X, (1 + 6 * X[:, 0] + 3 * X[:, 1]) * rng.gamma(6, 1 / 6, n)


def assert_each_tail_holds(model, X, y, tolerance=0.03):
    lower, upper = np.asarray(model.predict_interval(X, 0.9)).T
    for rows in np.array_split(np.argsort(model.predict(X)), 5):
        misses = np.mean(y[rows] < lower[rows]), np.mean(y[rows] > upper[rows])
        assert_allclose(misses, 0.05, atol=tolerance)


def in_batches(model, X, y):
    for rows in np.split(np.arange(len(y)), [5, 3000, len(y) - 10]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    return model


def with_weights(model, X, y):
    """Add rows of another kind, which their weights all but remove."""
    weights = np.repeat([3.0, 1e-4], len(y))
    return model.fit(np.vstack([X, X]), np.append(y, y[::-1]), weights)


def on_dask(model, X, y):
    return model.fit(da.from_array(X, (2000, -1)), da.from_array(y, 2000))


@pytest.mark.parametrize(
    "fit", [TemperedVBLinearRegression.fit, in_batches, with_weights, on_dask]
)
def test_both_tails_hold_in_every_fifth(fit):
    model = fit(TemperedVBLinearRegression(), *prices(6000))
    X, y = prices(20_000, seed=1)
    assert_each_tail_holds(model, X, y)
    lazy = model.predict_interval(da.from_array(X[:9], (5, -1)))
    assert_allclose(lazy, model.predict_interval(X[:9]))


def test_known_and_new_levels():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 2, 20_300).clip(-5, 5)
    effects[:300] = stats.norm.ppf((np.arange(300) + 0.5) / 300, 0, 2).clip(-5, 5)

    def rows(ids, seed):
        X = (rng := np.random.default_rng(seed)).uniform(size=(len(ids), 2))
        mean = 5 + X @ [9, 4] + effects[ids]
        return np.column_stack([X, ids]), mean * rng.gamma(12, 1 / 12, len(ids))

    model = TemperedVBLinearRegression(random_effects=[2])
    model.fit(*rows(np.arange(4500) % 300, 3))
    assert_each_tail_holds(model, *rows(np.arange(20_000) % 300, 1), tolerance=0.035)
    assert_each_tail_holds(model, *rows(300 + np.arange(20_000), 2), tolerance=0.035)


def test_density_interval_and_std_are_of_one_distribution():
    X, y = prices(1000)
    model = TemperedVBLinearRegression().fit(X, y)
    grid = np.linspace(-30, 80, 20_001)
    for row in [[0.1, 0.1]], [[0.9, 0.9]]:
        density = np.exp(
            model.log_predictive_density(np.repeat(row, len(grid), 0), grid)
        )
        cdf = cumulative_trapezoid(density, grid, initial=0)
        ends = model.predict_interval(row, 0.8)[0]
        assert_allclose(np.interp([*ends, 80], grid, cdf), [0.1, 0.9, 1], atol=1e-4)
        mean, std = model.predict(row, return_std=True)
        assert_allclose(
            trapezoid(density * (grid - mean) ** 2, grid), std**2, rtol=1e-2
        )
        assert mean == model.predict(row)


def test_scores_are_the_derivatives_of_the_density():
    rng = np.random.default_rng(0)
    curves, error, share = rng.normal(0, 0.5, (4, 9)), rng.normal(size=9), rng.random(9)

    def scored(step):
        return SinhArcsinh(curves + step, 1.5, 3.0 / share, share).scored(error)

    rises = [scored(h)[0] - scored(-h)[0] for h in 1e-6 * np.eye(4)[..., None]]
    assert_allclose(scored(0.0)[1], np.divide(rises, 2e-6), atol=1e-6, rtol=1e-6)


def test_leave_one_out_agrees_with_refitting():
    X, y = prices(200)
    model = TemperedVBLinearRegression()
    refitted = [
        model.fit(np.delete(X, rows, 0), np.delete(y, rows)).log_predictive_density(
            X[rows], y[rows]
        )
        for rows in np.split(np.arange(200), 20)
    ]
    model.fit(X, y)
    gaps = model.loo_lpd_ - np.concatenate(refitted)
    assert np.median(abs(gaps)) < 0.04
    assert abs(gaps.clip(-1, 1).mean()) < 0.04  # one far row can differ by ten nats
    given = TemperedVBLinearRegression(noise_variance=model.noise_variance_).fit(X, y)
    assert model.loo_lpd_.mean() > given.loo_lpd_.mean()


@pytest.mark.parametrize("prior_scale", ["auto", "weak"])
def test_a_row_cannot_read_its_target_from_its_own_absence(prior_scale):
    """In two like groups, the leave-one-out predictions determine the targets."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(20_500, 1)), rng.gamma(4, size=20_500)
    model = TemperedVBLinearRegression(prior_scale=prior_scale).fit(X[:500], y[:500])
    held_out = model.log_predictive_density(X[500:], y[500:]).mean()
    assert_allclose([held_out, model.loo_lpd_.mean()], -2.023, atol=0.12)  # the entropy


def test_a_given_noise_variance_stays_normal():
    X, y = prices(500)
    model = TemperedVBLinearRegression(noise_variance=4.0).fit(X, y)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(std, 2.0, rtol=0.02)
    assert_allclose(model.predict_interval(X).T, norm.interval(0.9, mean, std))


def test_normal_noise_costs_next_to_nothing():
    rng, losses = np.random.default_rng(0), []
    for _ in range(40):
        X = rng.normal(size=(530, 2))
        y = X[:, 0] + rng.normal(size=530)
        model = TemperedVBLinearRegression().fit(X[:30], y[:30])
        mean, std = model.posterior_.linear_predictor(X[30:])
        normal = norm.logpdf(y[30:], mean, np.sqrt(std**2 + model.noise_variance_))
        losses.append(np.mean(normal - model.log_predictive_density(X[30:], y[30:])))
    assert np.median(losses) < 1e-9
    assert np.mean(losses) < 0.02


def test_the_curves_survive_pickling_and_a_change_of_unit():
    X, y = prices(500)
    model = TemperedVBLinearRegression().fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_interval(X), model.predict_interval(X))
    assert_array_equal(copy.loo_lpd_, model.loo_lpd_)
    scaled = copy.fit(X, 1e9 * y).predict_interval(X)
    assert_allclose(scaled / 1e9, model.predict_interval(X), atol=1e-3)
