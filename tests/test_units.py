"""Robust column units, against their definition on rows that are written out."""

import operator
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA

from sk_tempered._table.medians import _STRIDE
from sk_tempered._table.units import chunked_column_units, column_units


def by_definition(X, centred=True):
    fields = []
    for x in X.T:
        median = np.median(x) if centred else 0.0
        d = x - median
        if not d.any():
            fields.append([median, 0, np.inf, 0])
            continue
        cap = 10 * np.median(abs(d[d != 0]))
        capped, values = d.clip(-cap, cap), np.unique(x)
        unit = np.sqrt(np.mean(capped[d != 0] ** 2))
        if len(values) == 2 and (centred or 0 in values):
            unit = np.ptp(values) / 2
        mean = capped.mean() if centred else 0.0
        rms = np.sqrt(np.mean((capped - mean) ** 2))
        fields.append([median + mean, unit, cap if abs(d).max() > cap else np.inf, rms])
    return np.transpose(fields)


def table(rng, n):
    normal = rng.normal(size=n)
    return np.column_stack(
        [
            normal,
            np.r_[99999, normal[1:]],
            2000 + rng.integers(30, size=n),
            rng.random(n) < 0.1,
            np.arange(n) % 2,
            3 + 4 * (rng.random(n) < 0.7),
            rng.poisson(0.4, n),
            rng.standard_cauchy(n) * (rng.random(n) < 0.3),
            -np.exp(3 * rng.normal(size=n)) * (rng.random(n) < 0.8),
            np.full(n, 0.1),
            np.zeros(n),
        ]
    )


def in_chunks(X, weights, centred=True, passes=None):
    cuts = [0, 1, len(weights) // 3, len(weights)]
    parts = [slice(*ends) for ends in pairwise(cuts)]

    def total(function):
        if passes is not None:
            passes.append(function)
        return reduce(operator.add, (function(X[at], weights[at]) for at in parts))

    return chunked_column_units(total, X.shape[1], centred=centred)


both_ways = pytest.mark.parametrize("measure", [column_units, in_chunks])


@both_ways
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("centred", [True, False])
def test_weights_count_as_rows_in_any_order_and_at_any_scale(
    measure, container, centred
):
    rng = np.random.default_rng(0)
    for n in [3, 4, 5, 6, 20, 21, 300] * 3:
        X, counts = table(rng, n), rng.integers(4, size=n)
        counts[1] = 1
        expected = by_definition(X.repeat(counts, axis=0), centred)
        for scale in 1.0, 0.1, 1e-200:
            order = rng.permutation(n)
            found = measure(container(X[order]), scale * counts[order], centred=centred)
            assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@both_ways
def test_a_tall_table_of_several_blocks(measure):
    X = table(np.random.default_rng(0), 150_000)
    X.flags.writeable = False
    assert_allclose(measure(X, np.full(len(X), 0.1)), by_definition(X), rtol=1e-8)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_sample_gives_nearly_the_same_units_and_loses_no_rare_column(container):
    X = np.random.default_rng(0).lognormal(size=(50_000, 4))
    X[:, 1], X[:, 2] = 7.0 * (np.arange(len(X)) % 10_000 == 1), 3.0
    rows, weights = container(X), np.ones(len(X))
    found = chunked_column_units(
        lambda function: function(rows, weights), 4, sample=(rows[::5], weights[::5])
    )
    assert_allclose(found, by_definition(X), rtol=0.06)


def test_chunks_are_read_a_few_times():
    X, passes = table(np.random.default_rng(0), 20_000), []
    in_chunks(X, np.ones(len(X)), passes=passes)
    assert len(passes) <= 9


@both_ways
def test_a_negligible_weight_at_a_tie_does_not_decide_the_median(measure):
    X = np.array([[0.0], [1], [2], [3], [4], [8], [20]])
    weights = np.array([1, 1, 1e-14, 1e-14, 1e-14, 1, 1])
    for order in np.random.default_rng(0).permuted(np.tile(range(7), (20, 1)), axis=1):
        assert_allclose(
            measure(X[order], weights[order]), by_definition(X[weights == 1])
        )


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32])
def test_any_numeric_type(dtype):
    X = np.random.default_rng(0).poisson(1.0, (50, 6)).astype(dtype)[:, ::2]
    assert_allclose(column_units(X, np.ones(50)), by_definition(X.astype(float)))


@both_ways
@pytest.mark.parametrize("factor", [-1.0, 1e-9, 1e9, 1e200])
def test_a_change_of_one_unit_changes_nothing_else(measure, factor):
    X, weights = table(np.random.default_rng(0), 200), np.ones(200)
    before = np.array(measure(X, weights))
    for j in range(X.shape[1]):
        factors = np.where(np.arange(X.shape[1]) == j, factor, 1.0)
        after = np.array(measure(X * factors, weights))
        assert_allclose(after[0] / factors, before[0], rtol=1e-10)
        assert_allclose(after[1:] / abs(factors), before[1:], rtol=1e-10)


@both_ways
def test_rounding_noise_is_constant_but_small_units_are_not(measure):
    rng = np.random.default_rng(0)
    Z, weights = rng.normal(size=(200, 4)), np.ones(200)

    def varies(X):
        return measure(X, weights).unit > 0

    assert_array_equal(varies(Z * [3, 1e-16, 1e-15, 1e-16]), [1, 0, 0, 0])
    assert_array_equal(varies(1e-30 * Z * [3, 1, 1e-16, 1]), [1, 1, 0, 1])
    assert_array_equal(
        varies(Z * [1e-20, 1e-20, 1e-20, 0] + [0, 0, 0, 1]), [1, 1, 1, 0]
    )
    assert varies(Z * [1e16, 1, 1e-3, 1e-9] + [1.7e18, 0, 0, 0]).all()
    assert_array_equal(varies(1e6 + Z * [1, 1, 1e-10, 1e-4]), [1, 1, 0, 1])


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1e-3, 1.0, 1e9])
def test_null_components_are_constant_in_any_unit_and_precision(measure, dtype, size):
    rng, weights = np.random.default_rng(0), np.ones(40)
    wide = size * rng.normal(size=(40, 4)) @ rng.normal(size=(4, 60))
    components = PCA(10, svd_solver="full").fit_transform(wide.astype(dtype))
    assert_array_equal(measure(components, weights).unit > 0, np.arange(10) < 4)
    mixed = (size * rng.normal(size=(40, 4)) * [1e7, 1e6, 1e5, 1e-3]).astype(dtype)
    disjoint = mixed * np.c_[np.eye(3)[np.arange(40) % 3], weights].astype(dtype)
    for X in mixed, mixed - mixed.mean(axis=0), disjoint:
        assert measure(X, weights).unit.all()


@both_ways
@pytest.mark.parametrize("level", [0.0, 0.3])
def test_an_indicator_with_rounding_noise_is_still_an_indicator(measure, level):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=200), level + (np.arange(200) < 20)]
    noisy = X + 1e-16 * rng.normal(size=X.shape)
    assert_allclose(measure(noisy, np.ones(200)), by_definition(X))


def test_a_sample_of_rows_that_misleads_changes_nothing():
    rng = np.random.default_rng(0)
    X, counts = table(rng, 20_000), rng.integers(1, 3, size=20_000)
    X[::_STRIDE, :6] += 50.0
    counts[1::_STRIDE] = 40
    expected = by_definition(X.repeat(counts, axis=0))
    assert_allclose(column_units(X, counts.astype(float)), expected, rtol=1e-8)
