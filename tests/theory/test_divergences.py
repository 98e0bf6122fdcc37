"""Divergences against integration and high-precision sums, and their inequalities."""

import math
from decimal import Decimal, localcontext

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sk_tempered.theory import (
    Bernoulli,
    Categorical,
    MultivariateNormal,
    Normal,
    Poisson,
    kl_divergence,
    renyi_divergence,
    squared_hellinger,
)

quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)


def tabulated_pairs():
    """Yield two distributions, and their log-masses on a grid that spans both."""
    line, step = np.linspace(-40, 40, 4001, retstep=True)
    p, q = stats.norm(0.3, 0.5), stats.norm(-1, 2)
    masses = [distribution.logpdf(line) + np.log(step) for distribution in (p, q)]
    yield Normal(0.3, 0.25), Normal(-1, 4), *masses

    line, step = np.linspace(-20, 20, 301, retstep=True)
    plane = np.stack(np.meshgrid(line, line), axis=-1)
    p, q = ([1, -0.5], [[2, 1.1], [1.1, 1]]), ([0, 0.4], [[0.7, -0.3], [-0.3, 3]])
    masses = [
        stats.multivariate_normal(*moments).logpdf(plane) + 2 * np.log(step)
        for moments in (p, q)
    ]
    yield MultivariateNormal(*p), MultivariateNormal(*q), *masses

    yield Bernoulli(0.2), Bernoulli(0.9), np.log([0.8, 0.2]), np.log([0.1, 0.9])
    p, q = [0.98, 0.015, 0.005], [0.001, 0.3, 0.699]
    yield Categorical(p), Categorical(q), np.log(p), np.log(q)
    masses = [stats.poisson.logpmf(np.arange(200), mean) for mean in (1.5, 22)]
    yield Poisson(1.5), Poisson(22), *masses


@pytest.mark.parametrize(("p", "q", "log_p", "log_q"), list(tabulated_pairs()))
def test_against_numerical_integration(p, q, log_p, log_q):
    for order in (0.01, 0.3, 0.5, 0.8, 0.99):
        integral = np.exp(order * log_p + (1 - order) * log_q).sum()
        expected = np.log(integral) / (order - 1)
        assert renyi_divergence(p, q, order) == pytest.approx(expected, rel=1e-9)
    kl = (np.exp(log_p) * (log_p - log_q)).sum()
    assert kl_divergence(p, q) == pytest.approx(kl, rel=1e-9)
    assert renyi_divergence(p, q, 1) == kl_divergence(p, q)
    hellinger = ((np.exp(log_p / 2) - np.exp(log_q / 2)) ** 2).sum()
    assert squared_hellinger(p, q) == pytest.approx(hellinger, rel=1e-9)


def textbook(kind, p, q, order):
    """Evaluate the usual, unstable closed forms with 120 digits."""
    with localcontext(prec=120):
        a, b = Decimal(order), 1 - Decimal(order)
        p, q = ([Decimal(x) for x in each] for each in (p, q))
        if kind is Poisson:
            return float((a * p[0] + b * q[0] - p[0] ** a * q[0] ** b) / b)
        if kind is Bernoulli:
            affinity = p[0] ** a * q[0] ** b + (1 - p[0]) ** a * (1 - q[0]) ** b
            return float(-affinity.ln() / b)
        mixed = a * q[1] + b * p[1]
        spread = (mixed / (p[1] ** b * q[1] ** a)).ln() / (2 * b)
        return float(a * (p[0] - q[0]) ** 2 / (2 * mixed) + spread)


@pytest.mark.parametrize("order", [1e-15, 0.5, 0.9, 1 - 1e-9, 1 - 2**-53])
@pytest.mark.parametrize(
    ("kind", "p", "q"),
    [
        (Normal, (0, 1e-300), (0, 1e300)),
        (Normal, (1e100, 1e200), (0, 1e-100)),
        (Normal, (0, 1e200), (0, 1.00001e200)),
        (Normal, (1, 2), (0, 3)),
        (Bernoulli, (1e-300,), (1 - 1e-16,)),
        (Bernoulli, (1e-40,), (3e-40,)),
        (Bernoulli, (0.5,), (1e-300,)),
        (Bernoulli, (0.5,), (0.5 + 2**-20,)),
        (Poisson, (1e15,), (1e15 + 1e8,)),
        (Poisson, (1e-300,), (1e300,)),
        (Poisson, (1e300,), (1e-300,)),
    ],
)
def test_extremes_keep_their_digits(kind, p, q, order):
    expected = pytest.approx(textbook(kind, p, q, order), rel=1e-7, abs=0)
    assert renyi_divergence(kind(*p), kind(*q), order) == expected


def test_outcomes_that_a_law_rules_out():
    half, sure, never = Bernoulli(0.5), Bernoulli(1), Bernoulli(0)
    for order in (0.2, 0.7):
        assert renyi_divergence(sure, half, order) == pytest.approx(math.log(2))
        assert renyi_divergence(sure, never, order) == math.inf
        assert renyi_divergence(never, never, order) == 0
        assert renyi_divergence(Poisson(0), Poisson(3), order) == pytest.approx(3)
    assert (
        kl_divergence(half, sure) == kl_divergence(Poisson(1), Poisson(0)) == math.inf
    )
    assert kl_divergence(Poisson(0), Poisson([0, 3])).tolist() == [0, 3]


def test_coordinates_in_very_different_units():
    p, q = ([1, -0.5], [[2, 1.1], [1.1, 1]]), ([0, 0.4], [[0.7, -0.3], [-0.3, 3]])
    units = np.array([1e-100, 1e100])
    plain = [MultivariateNormal(*moments) for moments in (p, q)]
    scaled = [
        MultivariateNormal(m * units, S * np.outer(units, units)) for m, S in (p, q)
    ]
    assert renyi_divergence(*scaled, 0.7) == pytest.approx(
        renyi_divergence(*plain, 0.7)
    )


def test_arrays_of_distributions_broadcast():
    table = renyi_divergence(Bernoulli([[0.1], [0.6]]), Bernoulli([0.2, 0.5, 1]), 0.4)
    assert table.shape == (2, 3)
    assert table[1, 2] == pytest.approx(-0.4 * math.log(0.6) / 0.6)


def multivariate(entries):
    mean, *root = np.reshape(entries, (4, 3))
    return MultivariateNormal(mean, np.dot(root, np.transpose(root)) + np.eye(3) / 10)


scales = st.floats(-4, 4).map(lambda exponent: 10.0**exponent)
KINDS = [
    st.builds(Normal, st.floats(-100, 100), scales),
    st.lists(st.floats(-5, 5), min_size=12, max_size=12).map(multivariate),
    st.builds(Bernoulli, st.floats(1e-12, 1 - 1e-12)),
    st.tuples(*[scales] * 4).map(lambda w: Categorical(np.divide(w, sum(w)))),
    st.builds(Poisson, scales),
]
pairs = st.one_of([st.tuples(kind, kind) for kind in KINDS])
orders = st.floats(1e-9, 1)


@quick
@given(pairs, orders, orders)
def test_non_negative_and_rising_in_the_order(pair, first, second):
    low, high = (renyi_divergence(*pair, order) for order in sorted([first, second]))
    assert 0 <= low <= high * (1 + 1e-9) + 1e-15
    assert renyi_divergence(pair[0], pair[0], first) < 1e-20


@quick
@given(pairs)
def test_the_limit_at_one(pair):
    # Variances 1e8 apart move the divergence by 1e8 times the gap in the order.
    near = renyi_divergence(*pair, 1 - 1e-15)
    assert near == pytest.approx(kl_divergence(*pair), rel=1e-6, abs=1e-14)


@quick
@given(pairs, st.floats(0.5, 1))
def test_the_hellinger_inequality(pair, order):
    hellinger = squared_hellinger(*pair)
    assert hellinger <= min(renyi_divergence(*pair, order) * (1 + 1e-9) + 1e-15, 2)
    assert hellinger == pytest.approx(squared_hellinger(*pair[::-1]))


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (Normal, (0, 0), "variance must be > 0"),
        (Normal, (np.nan, 1), "mean contains NaN"),
        (Bernoulli, ([0.5, 1.2],), r"\[0, 1\]; got 1.2"),
        (Categorical, ([0.5, 0.4],), "sum to 1"),
        (Poisson, (-1,), "must be >= 0"),
        (MultivariateNormal, ([0, 0], [1, 1]), "shapes"),
        (MultivariateNormal, ([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (MultivariateNormal, ([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
    ],
)
def test_bad_parameters(kind, parameters, message):
    with pytest.raises(ValueError, match=message):
        kind(*parameters)


@pytest.mark.parametrize("order", [0, -1, 1.5, np.nan, "half"])
def test_bad_orders(order):
    with pytest.raises(ValueError, match="order must be"):
        renyi_divergence(Poisson(1), Poisson(2), order)


def test_mismatched_distributions():
    with pytest.raises(TypeError, match="got Normal and Poisson"):
        kl_divergence(Normal(0, 1), Poisson(1))
    with pytest.raises(TypeError, match="got float and float"):
        squared_hellinger(0.1, 0.2)
    with pytest.raises(ValueError, match="p has 1 outcomes but q has 2"):
        kl_divergence(Categorical([1]), Categorical([0.5, 0.5]))
    with pytest.raises(ValueError, match="p has 1 dimensions but q has 2"):
        kl_divergence(*(MultivariateNormal(np.ones(d), np.eye(d)) for d in (1, 2)))


def test_dask_is_refused():
    with pytest.raises(TypeError, match="Dask collection"):
        Poisson(da.ones(3))


def test_a_law_shows_its_parameters():
    assert repr(Normal([0, 1], 2)) == "Normal(mean=[0.0, 1.0], variance=2.0)"
    assert repr(Bernoulli(0.25)) == "Bernoulli(probability=0.25)"
