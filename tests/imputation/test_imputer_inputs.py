"""Awkward tables for VBMatrixImputer, in both of its forms."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sk_tempered import VBMatrixImputer, pool
from tests.completion.data import holed_table

HOLED = holed_table(80, 4)[1]
DAYS = np.array(["2020-01-01", "NaT", "2020-01-03"], "datetime64[s]")


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_origins_units_and_rounding_noise_change_nothing(covariance):
    def filled(table):
        imputer = VBMatrixImputer(covariance=covariance).fit(table)
        return np.array(imputer.transform(table, return_std=True))

    expected, units = filled(HOLED), np.array([1e6, 1e-6, 1, 1])
    assert_allclose(filled(HOLED * 1e160) / 1e160, expected)
    assert_allclose(filled(HOLED * units) / units, expected)
    assert_allclose(filled(HOLED * 1e-170) / 1e-170, expected)
    noise = [0, 0, 0.3] + 1e-16 * np.random.default_rng(0).normal(size=(80, 3))
    assert_allclose(filled(np.hstack([HOLED, noise]))[..., :4], expected)


def test_arrays_may_hold_text_and_dates():
    filled = VBMatrixImputer().fit_transform([[1.0, "a"], [None, "a"], [3.0, None]])
    assert filled.tolist() == [[1, "a"], [2, "a"], [3, "a"]]
    assert VBMatrixImputer().fit_transform(DAYS[:, None])[1, 0].day == 2


@pytest.mark.filterwarnings("error")
def test_rows_repeated_by_a_join_warn_but_those_equal_by_chance_do_not():
    VBMatrixImputer().fit(np.random.default_rng(0).integers(3, size=(300, 4)))
    with pytest.warns(UserWarning, match="rows repeat another, as after a join"):
        VBMatrixImputer().fit(np.tile(HOLED, (2, 1)))


@pytest.mark.parametrize("n", [5, 12])
def test_a_wide_table_of_few_rows_gets_error_bars_that_hold(n):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(n, 2)) @ rng.normal(size=(2, 300))
    table += rng.normal(size=table.shape)
    hidden = rng.random(table.shape) < 0.15
    holed = np.where(hidden, np.nan, table)
    mean, std = VBMatrixImputer().fit(holed).transform(holed, return_std=True)
    # Of 225 cells or more, so that 0.8 is five standard errors below 0.9.
    assert np.mean(np.abs(mean - table)[hidden] < 1.645 * std[hidden]) > 0.8


@pytest.mark.parametrize(
    ("estimates", "message"),
    [
        ([1.0, pd.NA, 2.0], "contains NaN"),
        (np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0]), "contains NaN"),
        (DAYS, "dates"),
        ([[1.0, 2.0], [1.0], [2.0]], "equally many numbers"),
    ],
)
def test_pool_names_what_is_no_estimate(estimates, message):
    with pytest.raises(ValueError, match=f"estimates .*{message}"):
        pool(estimates, np.ones(3))


def test_pool_reads_the_names_of_a_pyarrow_table():
    table = pa.table({"slope": [1.0, 2.0]})
    assert list(pool(table, table).names) == ["slope"]
