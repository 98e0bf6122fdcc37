"""The engine on six groups of five, where the maximum has a closed form."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.exceptions import ConvergenceWarning

from sk_tempered.saem import LatentModel, run_saem


class RandomIntercept(LatentModel):
    def __init__(self, y):
        self.y = y

    def initial_state(self, rng):
        return self.y.mean(1), {"mean": 5.0, "between": 1.0, "noise": 1.0}

    def log_density(self, z, parameters):
        mean, between, noise = parameters.values()
        residuals, deviation = self.y - z[:, None], z - mean
        value = (residuals**2).sum(1) / noise + deviation**2 / between + np.log(between)
        return -value / 2, residuals.sum(1) / noise - deviation / between

    def statistics(self, z):
        error = ((self.y - z[:, None]) ** 2).sum() / self.y.size
        return {"first": z.sum() / len(z), "second": z @ z / len(z), "error": error}

    def maximize(self, statistics):
        first, second, error = statistics.values()
        return {"mean": first, "between": second - first**2, "noise": error}


def groups(variance_of_means):
    """Return data whose likelihood peaks at max(0, variance_of_means - 0.2)."""
    rng = np.random.default_rng(0)
    within, means = rng.normal(size=(6, 5)), rng.normal(size=(6, 1))
    within -= within.mean(1, keepdims=True)
    within /= np.sqrt(within.var(1, ddof=1).mean())
    return 5 + within + (means - means.mean()) / means.std() * variance_of_means**0.5


@pytest.mark.parametrize(("variance_of_means", "right"), [(0.05, 0), (0.4, 0.2)])
def test_a_small_variance_is_found(variance_of_means, right):
    model = RandomIntercept(groups(variance_of_means))
    result = run_saem(model, max_iter=400, n_draws=0, random_state=0)
    assert result.converged
    assert result.parameters["between"] == pytest.approx(right, abs=0.04)


@pytest.mark.parametrize("max_iter", [50, 200])
def test_a_variance_that_starts_collapsed_is_not_called_converged(max_iter):
    model = RandomIntercept(groups(2.0))
    model.initial_state = lambda rng: (
        np.full(6, 5.0),
        {"mean": 5.0, "between": 1e-4, "noise": 3.0},
    )
    with pytest.warns(ConvergenceWarning, match="'between' has collapsed"):
        assert not run_saem(model, max_iter=max_iter, random_state=0).converged


def test_nor_is_one_that_wanders_down_to_rounding_error():
    model = RandomIntercept(groups(0.3))
    with pytest.warns(ConvergenceWarning):
        result = run_saem(model, gain=1.0, n_chains=1, n_transitions=1, random_state=0)
    assert result.parameters["between"] < 1e-4
    assert not result.converged


def test_a_few_stuck_blocks_are_reported():
    model = RandomIntercept(groups(0.4))
    stiffness = np.array([1, 1, 1, 1, 1, 1e6])
    model.log_density = lambda z, _: (-stiffness * z**2 / 2, -stiffness * z)
    with pytest.warns(ConvergenceWarning, match="stuck in 1 of its 6.*Lower step_size"):
        run_saem(model, step_size=1.0, max_iter=100, n_chains=1, random_state=0)


def test_no_advice_names_what_is_in_use():
    model = RandomIntercept(groups(0.4))
    model.log_density = lambda z, _: (np.where(z == model.y.mean(1), 0, np.nan), 0 * z)
    with pytest.warns(ConvergenceWarning, match="MALA accepted") as caught:
        run_saem(model, max_iter=2, burn_in=0, random_state=0)
    assert "'auto'" not in str(caught[0].message)


def test_a_parameter_without_a_sufficient_statistic_takes_newton_steps():
    # y = z + exp(rate * t) + N(0, 1), with z ~ N(0, 1) in each group.
    rng, t = np.random.default_rng(0), np.linspace(0, 2, 5)
    y = rng.normal(size=(50, 1)) + np.exp(0.7 * t) + rng.normal(size=(50, 5))

    class Growth(LatentModel):
        def initial_state(self, rng):
            return np.zeros(50), {"rate": 0.3}

        def log_density(self, z, parameters):
            residuals = y - z[:, None] - np.exp(parameters["rate"] * t)
            return -((residuals**2).sum(1) + z**2) / 2, residuals.sum(1) - z

        def statistics(self, z):
            return {}

        def local_statistics(self, z, parameters):
            curve = np.exp(parameters["rate"] * t)
            slope = ((y - z[:, None] - curve) @ (t * curve)).sum()
            curvature = 50 * ((t * curve) ** 2).sum()
            return {"H": curvature, "Hb + g": curvature * parameters["rate"] + slope}

        def maximize(self, statistics):
            return {"rate": statistics["Hb + g"] / statistics["H"]}

    def deviance(rate):
        residuals = y - np.exp(rate * t)
        return np.sum(residuals @ np.linalg.inv(np.eye(5) + 1) * residuals)

    exact = minimize_scalar(deviance, bounds=(0, 2)).x
    result = run_saem(Growth(), max_iter=300, tol=0, random_state=0)
    # A fifth of the estimate's standard error.
    assert result.parameters["rate"] == pytest.approx(exact, abs=0.004)
