import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, ndtri, softmax
from scipy.stats import qmc

from sk_tempered import TemperedVBLogisticRegression
from sk_tempered.glm._data.per_row import written_out
from sk_tempered.glm._engines.dense import rounds
from sk_tempered.glm._likelihoods.softmax import QUICK_STD, Softmax
from tests.glm import oracles
from tests.glm.problems import random_predictors


@pytest.mark.parametrize("scale", [0.1, 1, 30])
def test_softmax_bound_is_its_stated_optimum_and_above_the_truth(scale):
    mean, covariance = random_predictors(4, scale)
    y = np.zeros(6, dtype=int)
    bounds = mean[0] - Softmax(4).expectations(y, mean, covariance).value
    rng = np.random.default_rng(2)
    for mu, V, bound in zip(mean.T, covariance.T, bounds, strict=True):

        def primal(x, mu=mu, V=V):
            tilts = np.eye(4) - x[:4]
            inflated = x[4] * mu + x[4] ** 2 / 2 * np.sum(tilts @ V * tilts, axis=1)
            return logsumexp(inflated) / x[4]

        limits = [(None, None)] * 4 + [(1e-4, 1)]
        best = minimize(primal, [0.25] * 4 + [0.5], bounds=limits, tol=1e-14)
        assert bound == pytest.approx(best.fun, abs=1e-5 * (1 + scale))
        noise = rng.multivariate_normal(np.zeros(4), V, 20_000)
        draws = (logsumexp(mu + noise, axis=1) + logsumexp(mu - noise, axis=1)) / 2
        assert bound > draws.mean() - 4 * draws.std() / np.sqrt(len(draws))


def test_softmax_probabilities_match_monte_carlo():
    mean, covariance = random_predictors(4, 1)
    got, rng = (
        np.exp(Softmax(4).log_probabilities(mean, covariance)),
        np.random.default_rng(3),
    )
    for mu, V, proba in zip(mean.T, covariance.T, got, strict=True):
        draws = np.exp(log_softmax(rng.multivariate_normal(mu, V, 100_000), axis=1))
        # No worse than two standard errors of as many independent points.
        assert (
            abs(proba - draws.mean(axis=0)) < 2 * draws.std(axis=0) / 512**0.5
        ).all()


@pytest.mark.parametrize("scale", [0.05, 0.3, 1, 30])
@pytest.mark.parametrize("size", [3, 6, 10])
def test_quick_probabilities_are_within_their_stated_error(size, scale):
    mean, covariance = random_predictors(size, scale, n_rows=10)
    got = Softmax(size, QUICK_STD).probabilities(mean, covariance)
    points = ndtri(qmc.Sobol(size, seed=0).random(2 ** (16 + 2 * (scale > 1)))).T
    for mu, V, proba in zip(mean.T, covariance.T, got, strict=True):
        draws = softmax(mu[:, None] + np.linalg.cholesky(V) @ points, axis=0)
        assert_allclose(proba, draws.mean(axis=1), atol=0.002)
    assert_allclose(got.sum(axis=1), 1)


@pytest.mark.parametrize("size", [1e6, 1e30, 1e120])
def test_quick_probabilities_of_a_far_row_depend_only_on_its_direction(size):
    (mean, covariance), likelihood = random_predictors(4, 0.2), Softmax(4, QUICK_STD)
    near, far = (
        likelihood.probabilities(s * mean, s**2 * covariance) for s in (1e3, size)
    )
    assert_allclose(far, near, atol=0.002)


@pytest.mark.parametrize(("gap", "variance"), [(800.0, 1.0), (800, 2500), (30, 25)])
@pytest.mark.parametrize("size", [3, 30])
def test_softmax_tail_matches_the_two_class_integral(gap, variance, size):
    mean = np.r_[0, -gap, np.full(size - 2, -1e5)][:, None]
    covariance = np.diag(np.r_[variance / 2, variance / 2, np.ones(size - 2)])[
        ..., None
    ]
    expected = oracles.log_normal_average(
        lambda t: -np.logaddexp(0, -t), -gap, variance
    )
    assert Softmax(size).log_probabilities(mean, covariance)[0, 1] == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize("scale", [0.1, 1, 30])
def test_independent_logits_have_the_same_bound(scale):
    mean, covariance = random_predictors(7, scale, n_rows=70)
    variances, y = covariance.diagonal().T[:, None], np.arange(70) % 7
    quick = Softmax(7).expectations(y, mean, variances)
    whole = Softmax(7).expectations(y, mean, written_out(variances))
    assert_allclose(quick.value, whole.value, atol=1e-9)
    assert_allclose(quick.gradient, whole.gradient, atol=1e-8)
    assert_allclose(quick.curvature[:, 0], whole.curvature.diagonal().T, atol=1e-8)


def test_bound_holds_where_one_class_is_certain():
    mean, covariance = random_predictors(4, 1000, n_rows=500)
    y = mean.argmax(axis=0)
    assert Softmax(4).expectations(y, 1000 * mean, covariance).value.max() < 1e-9


@pytest.mark.parametrize("independent", [False, True])
def test_many_probabilities_match_monte_carlo(independent):
    mean, covariance = random_predictors(30, 0.15, n_rows=3)
    mean, rng = 3 * mean, np.random.default_rng(0)
    if independent:
        covariance = covariance.diagonal().T[:, None]
    got = np.exp(Softmax(30).log_probabilities(mean, covariance))
    for mu, V, proba in zip(mean.T, written_out(covariance).T, got, strict=True):
        noise = rng.multivariate_normal(np.zeros(30), V, 50_000, method="cholesky")
        draws = (softmax(mu + noise, axis=1) + softmax(mu - noise, axis=1)) / 2
        error = draws.std(axis=0) / np.sqrt(len(draws))
        assert (abs(proba - draws.mean(axis=0)) < 0.002 + 4 * error).all()


def test_many_probabilities_do_not_jump_where_classes_change_places():
    mean, covariance = random_predictors(30, 0.4, n_rows=1)
    mean[:2] = mean.max() + 1
    both = mean + 1e-9 * np.outer(np.arange(30) == 0, [-1, 1])
    got = Softmax(30).log_probabilities(both, covariance.repeat(2, axis=2))
    assert_allclose(got[0], got[1], atol=1e-4)


def test_single_precision_rounds_end_at_the_optimum():
    rng = np.random.default_rng(0)
    y = np.arange(360) % 12
    X = 0.5 * rng.normal(size=(12, 24))[y] + rng.normal(size=(360, 24))
    quick = TemperedVBLogisticRegression().fit(X, y)
    exact = TemperedVBLogisticRegression(tol=1e-7).fit(X, y)
    assert quick.elbo_ == pytest.approx(exact.elbo_, abs=0.05)  # 300 coefficients
    assert (abs(quick.coef_ - exact.coef_) < 0.1 * exact.coef_std_).all()


def test_many_probabilities_of_a_far_row_depend_only_on_its_direction():
    mean, covariance = random_predictors(12, 0.2)
    near, far = (
        np.exp(Softmax(12).log_probabilities(size * mean, size**2 * covariance))
        for size in (1e6, 1e30)
    )
    assert_allclose(far, near, atol=0.002)


@pytest.mark.parametrize("independent", [False, True])
def test_a_class_far_behind_still_counts_if_it_is_uncertain(independent):
    mean = np.r_[0.0, -15.0, np.full(18, -40.0)][:, None]
    covariance = np.r_[1e-6, 81.0, np.ones(18)][:, None, None]
    covariance = covariance if independent else written_out(covariance)
    expected = oracles.log_normal_average(lambda t: -np.logaddexp(0, -t), -15.0, 81.0)
    got = np.exp(Softmax(20).log_probabilities(mean, covariance)[0, 1])
    assert got == pytest.approx(np.exp(expected), abs=0.002)


def test_rounds_without_room_for_the_variances_reach_the_same_fit(monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(900) % 36
    X = rng.normal(size=(36, 2))[y] + rng.normal(size=(900, 2))
    expected = TemperedVBLogisticRegression().fit(X, y).coef_
    monkeypatch.setattr(rounds, "_REMEMBERED", 0)
    monkeypatch.setattr(rounds, "Remembered", None)
    assert_allclose(TemperedVBLogisticRegression().fit(X, y).coef_, expected)


@pytest.mark.parametrize("n_classes", [15, 25])
def test_the_first_round_gains_on_well_separated_classes(n_classes, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(1500) % n_classes
    X = rng.normal(size=(n_classes, 18))[y] + rng.normal(size=(1500, 18))
    bounds, propose = [], rounds._Round.proposal

    def recorded(self, damping):
        proposal = propose(self, damping)
        bounds.extend([self.elbo, rounds._Round(self.rows, self.alpha, proposal).elbo])
        return proposal

    monkeypatch.setattr(rounds._Round, "proposal", recorded)
    best = TemperedVBLogisticRegression().fit(X, y).elbo_
    assert best - bounds[1] < 0.2 * (best - bounds[0])
