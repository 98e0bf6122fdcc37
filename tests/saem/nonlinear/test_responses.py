"""Each response's fit and predictions, against quadrature over its one effect."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from sk_tempered import NonlinearMixedSAEM, lpd_scorer
from tests.saem.nonlinear.studies import GRID, LOG_PRIOR

N, TIMES = 60, np.arange(5.0)
X = pd.DataFrame({"id": np.arange(N).repeat(5), "time": np.tile(TIMES, N)})
X["limit"] = np.where(X["id"] % 4, 1.5, np.nan)


class Case(NamedTuple):
    link: Callable
    distribution: Callable  # of the curve and the noise's parameters
    truth: list[float]  # in the order of the summary
    settings: dict
    lower: np.ndarray | float = -np.inf
    upper: float = np.inf

    def at(self, theta, u, time):
        level, slope, std, *noise = theta
        return self.distribution(self.link(level + std * u + slope * time), *noise)

    def log_density(self, theta, y):
        """Return that of each row, at each point of the grid."""
        rows = self.at(theta, GRID[:, None], X["time"].to_numpy())
        if hasattr(rows.dist, "pmf"):
            return rows.logpmf(y)
        tails = [rows.logcdf(self.lower), rows.logsf(self.upper)]
        return np.select([y <= self.lower, y >= self.upper], tails, rows.logpdf(y))

    def log_joint(self, theta, y):
        by_row = self.log_density(theta, y)
        return by_row.reshape(len(GRID), N, -1).sum(axis=2) + LOG_PRIOR[:, None]

    def model(self):
        return NonlinearMixedSAEM(
            lambda X, level, slope: self.link(level + slope * X["time"].to_numpy()),
            {"level": 0.5, "slope": 0},
            group="id",
            random=["level"],
            random_state=0,
            **self.settings,
        )

    def simulate(self):
        rng = np.random.default_rng(0)
        rows = self.at(self.truth, rng.normal(size=N).repeat(5), X["time"].to_numpy())
        return rows.rvs(random_state=rng)


CASES = {
    "bernoulli": Case(expit, stats.bernoulli, [1, -0.6, 2.0], {"noise": "bernoulli"}),
    "poisson": Case(np.exp, stats.poisson, [1, -0.4, 0.8], {"noise": "poisson"}),
    "power": Case(
        np.exp,
        lambda f, b, c: stats.norm(f, b * f**c),
        [4, -0.6, 0.4, 0.6, 0.7],
        {"noise": "power"},
    ),
    "censored": Case(
        np.exp,
        lambda f, b: stats.norm(f, b * f),
        [1.5, -0.5, 0.5, 0.25],
        {"noise": "proportional", "censored_below": "limit", "censored_above": 7},
        X["limit"].fillna(-np.inf).to_numpy(),
        7,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    case = CASES[request.param]
    model = case.model().fit(X, y := case.simulate())
    return case, model, y, model.summary()["mean"]


def test_estimates_errors_and_likelihood(fitted):
    case, model, y, theta = fitted
    errors = model.summary()["std"]

    def by_subject(z):
        return logsumexp(case.log_joint(theta + z * errors, y), axis=0)

    origin = np.zeros(len(theta))
    covariance = np.linalg.inv(
        -approx_hess3(origin, lambda z: by_subject(z).sum(), 0.01)
    )
    influences = approx_fprime(origin, by_subject, 1e-4) @ covariance
    assert abs(influences.sum(axis=0)).max() < 3 * model.tol  # Newton's step
    exact = by_subject(origin).sum()
    assert abs(model.log_likelihood_ - exact) < 5 * model.log_likelihood_std_ < 0.1

    variances, sandwich = covariance.diagonal().copy(), np.sum(influences**2, axis=0)
    widened = slice(0 if model.noise == "poisson" else 2, None)
    variances[widened] = np.maximum(variances, sandwich * (N + 1) / (N - 2))[widened]
    # Normal noise without censoring has the information of the linearised model. For
    # the power and its factor, the ratio to the observed one has an sd of 0.1.
    tolerance = [0.08, 0.08, 0.08, 0.35, 0.35] if model.noise == "power" else 0.04
    assert (abs(variances**0.5 - 1) < tolerance).all()


def test_predictions_for_known_and_new_subjects(fitted):
    case, model, y, theta = fitted
    known = softmax(case.log_joint(theta, y), axis=0).repeat(5, axis=1)
    rows = case.at(theta, GRID[:, None], X["time"].to_numpy())
    for table, weights in (X, known), (X.assign(id=-1), np.exp(LOG_PRIOR)[:, None]):
        exact = np.sum(weights * rows.mean(), axis=0)
        variance = np.sum(weights * (rows.var() + (rows.mean() - exact) ** 2), axis=0)
        mean, std = model.predict(table, return_std=True)
        assert (abs(mean - exact) < 0.03 * std).all()
        # The model adds the population's uncertainty, which the quadrature leaves out.
        assert_allclose(std / variance**0.5, 1.02, atol=0.07)
        ends = model.predict_interval(table, 0.8).T
        for end, tail in zip(ends, (0.1, 0.9), strict=True):
            assert (np.sum(weights * rows.cdf(end), axis=0) > tail - 0.02).all()
            assert (np.sum(weights * rows.cdf(end - 1e-6), axis=0) < tail + 0.02).all()
        densities = np.log(np.sum(weights * np.exp(case.log_density(theta, y)), 0))
        assert np.mean(abs(model.log_predictive_density(table, y) - densities)) < 0.03
        assert lpd_scorer(model, table, y) == pytest.approx(densities.mean(), abs=0.01)


def test_simulated_studies(fitted):
    case, model, _, theta = fitted
    rng = np.random.default_rng(1)
    rows = case.at(theta, rng.normal(size=(50, N)).repeat(5, 1), X["time"].to_numpy())
    right = rows.rvs(random_state=rng).clip(case.lower, case.upper).T
    samples = model.sample_y(X, 50, random_state=0)
    for time in 0, 4:
        ours, theirs = samples[time::5].ravel(), right[time::5].ravel()
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-4


def test_how_a_censored_value_is_written_makes_no_difference():
    case, y = CASES["censored"], CASES["censored"].simulate()
    codes = 0.0, 1.5 + 1e-7  # the limit, as a file may round it
    fits = [case.model().fit(X, np.where(y < case.lower, code, y)) for code in codes]
    assert str(fits[0].summary()) == str(fits[1].summary())
    assert f"({np.sum((y < case.lower) | (y > 7))} censored)" in str(fits[0].summary())
    with pytest.raises(ValueError, match="limits in the units of y, and not flags"):
        case.model().fit(X.assign(limit=(y < 1.5).astype(int)), y)


@pytest.mark.parametrize("kind", ["bernoulli", "poisson"])
def test_a_group_of_zeros_is_named(kind):
    case, table = CASES[kind], X.assign(arm=np.where(X["id"] < 15, "b", "a"))
    model = case.model().set_params(covariates={"level": "arm"})
    with pytest.warns(ConvergenceWarning, match="rows the curve runs to the end"):
        model.fit(table, case.simulate() * (X["id"] >= 15))


def test_a_curve_on_the_wrong_scale_is_named():
    case = CASES["bernoulli"]._replace(link=lambda logits: logits)
    with pytest.raises(ValueError, match=r"left its range.*a probability.*expit"):
        case.model().fit(X, CASES["bernoulli"].simulate())


def test_the_likelihood_of_subjects_with_two_modes_on_a_curved_ridge():
    def curve(X, a, b):
        return np.where(X[:, 1], a**2, b - a**2)

    rng = np.random.default_rng(0)
    table = np.c_[np.divmod(np.arange(120) // 2, 2)]
    effects = rng.normal([0.5, 2], [0.8, 0.5], (30, 2))[table[:, 0]]
    y = rng.normal(curve(table, *effects.T), 0.1)
    model = NonlinearMixedSAEM(curve, {"a": 1, "b": 1}, group=0, random_state=0)
    summary = model.fit(table, y).summary()

    # Integrate b in closed form, and a on a grid.
    a, b, of_a, of_b, noise = summary["mean"]
    grid, rows = np.linspace(-4, 4, 1601)[:, None], y.reshape(30, 4)
    pair = stats.multivariate_normal([b, b], of_b**2 + noise**2 * np.eye(2))
    terms = pair.logpdf(rows[:, :2] + grid[..., None] ** 2)
    terms += stats.norm.logpdf(rows[:, 2:], grid[..., None] ** 2, noise).sum(axis=2)
    terms += stats.norm.logpdf(grid, a, of_a) + np.log(0.005)
    error = model.log_likelihood_ - logsumexp(terms, axis=0).sum()
    assert abs(error) < 5 * model.log_likelihood_std_ < 0.5
    means = np.sum(softmax(terms, axis=0) * grid, axis=0)
    stds = np.sqrt(np.sum(softmax(terms, axis=0) * (grid - means) ** 2, axis=0))
    # Each subject's draws are worth at least 500 independent ones.
    assert_allclose((model.subject_parameters_["a"] - means) / stds, 0, atol=0.2)
