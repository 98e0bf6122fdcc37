"""Standard errors and latent moments, against Gaussian models' closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from statsmodels.tools.numdiff import approx_hess

from examples.linear_mixed_model import LinearMixedModel, load_sleepstudy
from sk_tempered.saem import LatentModel, run_em, run_saem

DAYS = np.arange(5) - 2.0


class Trend(LatentModel):
    """Random levels, and a slope about which they say nothing."""

    def __init__(self, unit=1.0, spread=1.0, pooled=False):
        rng = np.random.default_rng(0)
        levels, noise = rng.normal(size=(50, 1)), rng.normal(size=(50, 5))
        noise -= noise.mean(axis=1, keepdims=True)
        levels *= np.sqrt(spread + 0.2) / levels.std()
        self.y, self.pooled = unit * (levels + 0.3 * DAYS + noise), pooled

    def initial_state(self, rng):
        variance = self.y.var()
        start = {"mean": 0.0, "slope": 0.0, "spread": variance, "noise": variance}
        return self.y.mean(axis=1), start | {"known": 1.0}

    def log_density(self, z, parameters):
        mean, slope, spread, noise, _ = parameters.values()
        residuals = self.y - z[:, None] - slope * DAYS
        value = (residuals**2 / noise + np.log(noise)).sum(axis=1)
        value += (z - mean) ** 2 / spread + np.log(spread)
        gradient = residuals.sum(axis=1) / noise - (z - mean) / spread
        return -(value.sum() if self.pooled else value) / 2, gradient

    def preconditioner(self, parameters):
        return 1 / (5 / parameters["noise"] + 1 / parameters["spread"])

    def statistics(self, z):
        rest = self.y - z[:, None]
        moments = [z.mean(), np.mean(z**2), np.mean(rest * DAYS), np.mean(rest**2)]
        return {"moments": np.array(moments)}

    def maximize(self, statistics):
        first, second, cross, square = statistics["moments"]
        variances = {"spread": second - first**2, "noise": square - cross**2 / 2}
        return {"mean": first, "slope": cross / 2, **variances, "known": 1.0}


def exact_errors(log_likelihood, estimate, scale):
    hessian = approx_hess(
        0 * scale, lambda u: log_likelihood(estimate + scale * u), 1e-2
    )
    return scale * np.sqrt(np.linalg.inv(-hessian).diagonal())


@pytest.mark.parametrize(
    ("model", "kernel"),
    [
        (Trend(), "ula"),
        (Trend(unit=1e-6), "mala"),
        (Trend(unit=1e6, pooled=True), "mala"),
    ],
)
def test_errors_and_latent_moments_in_any_unit(model, kernel):
    result = run_saem(model, kernel=kernel, max_iter=200, tol=0.01, random_state=0)
    table = pickle.loads(pickle.dumps(result)).summary()
    assert table.names == ["mean", "slope", "spread", "noise"]
    assert np.isnan(result.standard_errors["known"])

    def log_likelihood(theta):
        mean, slope, spread, noise = theta
        law = multivariate_normal(mean + slope * DAYS, noise * np.eye(5) + spread)
        return law.logpdf(model.y).sum()

    exact = exact_errors(log_likelihood, table["mean"], table["std"])
    assert_allclose(table["std"], exact, rtol=0.12 if model.pooled else 0.04)
    # Intervals are symmetric for the first two, and in logs for the variances.
    assert_allclose((table["lower"] + table["upper"])[:2] / 2, table["mean"][:2])
    assert_allclose((table["lower"] * table["upper"])[2:], table["mean"][2:] ** 2)

    variance = model.preconditioner(result.parameters)
    mean = variance * model.log_density(np.zeros(50), result.parameters)[1]
    assert np.std(result.latent_mean - mean) < 0.15 * variance**0.5
    assert np.mean(result.latent_std) == pytest.approx(variance**0.5, rel=0.04)


def test_a_covariance_matrix_counts_each_pair_once():
    X, y = load_sleepstudy()
    result = run_saem(LinearMixedModel(X, y), max_iter=200, random_state=0)
    table = result.summary()
    assert table.names[2:5] == [f"covariance[{at}]" for at in ("0, 0", "0, 1", "1, 1")]
    assert result.standard_errors["covariance"][1, 0] == table["std"][3]

    def log_likelihood(theta):
        covariance = X[0] @ theta[[2, 3, 3, 4]].reshape(2, 2) @ X[0].T + theta[
            5
        ] * np.eye(10)
        return multivariate_normal(X[0] @ theta[:2], covariance).logpdf(y).sum()

    exact = exact_errors(log_likelihood, table["mean"], table["std"])
    assert_allclose(table["std"], exact, rtol=0.12)


def test_a_density_without_its_normaliser_gets_no_errors():
    class Unnormalised(Trend):
        def log_density(self, z, parameters):
            value, gradient = super().log_density(z, parameters)
            return value + np.log(parameters["spread"]) / 2, gradient

    result = run_saem(Unnormalised(), max_iter=100, tol=0.01, random_state=0)
    assert result.standard_errors is None
    assert result.latent_mean.shape == (50,)
    with pytest.raises(ValueError, match="does not peak at the estimate of 'spread'"):
        result.summary()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nor_does_a_variance_at_zero():
    result = run_saem(Trend(spread=-0.15), max_iter=300, random_state=0)
    with pytest.raises(ValueError, match="variance is near zero"):
        result.summary()


def test_nor_does_a_run_without_draws():
    results = [
        run_em(LinearMixedModel(*load_sleepstudy())),
        run_saem(Trend(), max_iter=100, tol=0.01, n_draws=0, random_state=0),
    ]
    for result in results:
        with pytest.raises(ValueError, match="n_draws above zero"):
            result.summary()
