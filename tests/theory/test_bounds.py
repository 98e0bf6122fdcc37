"""Each bound's value, on a case worked by hand or from its derivation."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

from sk_tempered import theory

RUN = {"n_steps": 800, "distance": 3.0, "gradient_norm": 50.0}
PROBLEM = {"n_parameters": 4, "prior_scale": 3, "truth_norm": 2, "mean_squared_norm": 7}
ARGUMENTS = {
    theory.expected_risk_bound: {"rate": 0.02},
    theory.high_probability_risk_bound: {"rate": 0.02, "n_samples": 500},
    theory.concentration_bound: {"rate": 0.02, "n_samples": 500},
    theory.misspecified_risk_bound: {"rate": 0.02, "misfit": 0.4},
    theory.sgd_risk_bound: {"rate": 0.02, "n_samples": 500, **RUN},
    theory.curvature_risk_bound: {"n_samples": 500, "curvature": 0.25, **PROBLEM},
}


def at(bound, **changes):
    return bound(**{"alpha": 0.2, **ARGUMENTS[bound], **changes})


def test_in_expectation():
    assert at(theory.expected_risk_bound) == pytest.approx(0.024 / 0.8)


def test_with_high_probability():
    # sqrt(0.02 / (500 * 0.1)) is 0.02, and log(1 / epsilon) is 5.
    value = at(theory.high_probability_risk_bound, epsilon=math.exp(-5), eta=0.1)
    assert value == pytest.approx((0.024 + 0.004 + 0.01) / 0.8)


def test_concentration():
    assert at(theory.concentration_bound) == pytest.approx((0.06, 0.8))
    assert at(theory.concentration_bound, n_samples=50)[1] == 0
    # It is the general bound at epsilon = exp(-n r) and eta = 1 / (n r).
    general = at(theory.high_probability_risk_bound, epsilon=math.exp(-10), eta=0.1)
    assert general == pytest.approx(0.06)


def test_misspecified():
    assert at(theory.misspecified_risk_bound) == pytest.approx((0.08 + 0.024) / 0.8)


def test_stochastic_steps():
    # sqrt(2 T) is 40.
    assert theory.sgd_step_size(**RUN) == pytest.approx(3 / 2000)
    assert theory.sgd_gap_bound(**RUN) == pytest.approx(150 / 20)
    assert at(theory.sgd_risk_bound) == pytest.approx(0.03 + 7.5 / 400)


def kl_to_prior(variance):
    truth = np.array([1.0, -1.0, 1.0, 1.0])
    around_truth = theory.Normal(truth, variance)
    return theory.kl_divergence(around_truth, theory.Normal(0, 9)).sum()


@pytest.mark.parametrize("n", [2, 500])
def test_lipschitz_rate_is_the_cost_of_a_ball_of_radius_one_over_n(n):
    expected = kl_to_prior(1 / (4 * n**2)) / n
    assert theory.lipschitz_rate(n, **PROBLEM) == pytest.approx(expected)


@pytest.mark.parametrize("exponent", [0.5, 1, 2, 4])
def test_any_exponent_takes_the_ball_of_the_same_second_moment(
    exponent,
):
    moment = stats.chi2(4).expect(lambda square: square**exponent)
    variance = (500**2 * moment) ** (-1 / exponent)
    rate = theory.lipschitz_rate(500, **PROBLEM, exponent=exponent)
    assert rate == pytest.approx(kl_to_prior(variance) / 500)
    with pytest.raises(ValueError, match="exponent must be"):
        theory.lipschitz_rate(500, **PROBLEM, exponent=-exponent)


@pytest.mark.parametrize("slope", [1.0, 1e4])
def test_the_sgd_gap_grows_with_the_gradient_and_not_with_its_root(slope):
    # Descend slope * |x| from x = 1.
    run = {"distance": 1.0, "gradient_norm": slope}
    step, path = theory.sgd_step_size(100, **run), [1.0]
    for _ in range(99):
        path.append(path[-1] - step * slope * np.sign(path[-1]))
    bound = theory.sgd_gap_bound(100, **run)
    assert bound / 3 < slope * abs(np.mean(path)) < bound


def test_lipschitz_rate_with_long_rows():
    problem = PROBLEM | {"mean_squared_norm": 90_000}
    assert theory.lipschitz_rate(1000, **problem) == pytest.approx(0.3)
    assert theory.lipschitz_rate(1000, **problem, mean_norm=200) == pytest.approx(0.2)
    assert theory.lipschitz_rate(100, **problem) == pytest.approx(9)


def test_curvature_bound_is_the_best_over_isotropic_normals():
    def bound(log_variance):
        variance = math.exp(log_variance)
        return (0.2 * 0.25 * 7 * variance / 2 + kl_to_prior(variance) / 500) / 0.8

    assert at(theory.curvature_risk_bound) == pytest.approx(minimize_scalar(bound).fun)


def test_matrix_rate():
    for m, p in [(20, 50), (50, 20)]:
        rate = theory.matrix_rate(1000, n_rows=m, n_columns=p, rank=2)
        assert rate == pytest.approx(0.1 * 13.815510558)  # log(1e6)


def test_matrix_prior_rate():
    problem = {"max_rank": np.int32(4), "factor_bound": 3}
    for m, p in np.int32([(2000, 5000), (5000, 2000)]):
        rate = theory.matrix_prior_rate(np.int32(1e6), n_rows=m, n_columns=p, **problem)
        assert rate / (9 / 512e52 / 4e8) == pytest.approx(1)
    with pytest.raises(ValueError, match="factor_bound must be"):
        theory.matrix_prior_rate(9, n_rows=3, n_columns=3, max_rank=2, factor_bound=0)


def test_numpy_integers_do_not_overflow():
    n, side = np.int32(2_000_000), np.int32(100_000)
    assert theory.lipschitz_rate(n, **PROBLEM) == theory.lipschitz_rate(2e6, **PROBLEM)
    rate = theory.matrix_rate(n, n_rows=side, n_columns=side, rank=1)
    assert rate == pytest.approx(math.log(2e16) / 20)


@pytest.mark.parametrize("bound", ARGUMENTS)
@pytest.mark.parametrize("alpha", [0, 1, 1.5, -0.5, np.nan])
def test_alpha_must_lie_inside_the_unit_interval(bound, alpha):
    with pytest.raises(ValueError, match="alpha must be a number strictly between"):
        at(bound, alpha=alpha)


@pytest.mark.parametrize("bound", ARGUMENTS)
def test_every_other_argument_is_checked(bound):
    for name in ARGUMENTS[bound]:
        for value in (-1, np.nan):
            with pytest.raises(ValueError, match=f"{name} must be"):
                at(bound, **{name: value})


def test_failure_chances_must_leave_some_success():
    with pytest.raises(ValueError, match=r"epsilon \+ eta"):
        at(theory.high_probability_risk_bound, epsilon=0.6, eta=0.5)


@pytest.mark.parametrize("target", [0.3, 0.01, 1e-7])
def test_required_sample_size_is_the_least_that_suffices(target):
    def bound(n):
        return at(theory.curvature_risk_bound, n_samples=n)

    n = theory.required_sample_size(bound, target)
    assert bound(n) <= target < bound(n - 1)


def test_required_sample_size_looks_past_an_early_rise():
    # log(n) / n is 0 at n = 1, then 0.2015 at 12.6 and 0.1973 at 13.
    assert theory.required_sample_size(lambda n: math.log(n) / n, 0.2) == 13
    assert theory.required_sample_size(lambda n: 1 / n, 5) == 1
    assert theory.required_sample_size(lambda n: 1 / n, 0.25) == 4


def test_required_sample_size_says_when_none_will_do():
    def bound(n):
        return at(theory.misspecified_risk_bound, rate=1 / n)

    with pytest.raises(ValueError, match=r"still 0\.1 at"):
        theory.required_sample_size(bound, 0.05)
    with pytest.raises(ValueError, match="returned NaN"):
        theory.required_sample_size(lambda n: math.nan, 0.05)
