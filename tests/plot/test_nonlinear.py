"""The displays of a nonlinear mixed model."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm

from sk_tempered.plot import IndividualFitDisplay, PredictiveCheckDisplay, TraceDisplay
from tests.saem.nonlinear.studies import decay, make, simulate

X, y = simulate(120)


@pytest.fixture(scope="module")
def model():
    return make(noise="combined").fit(X, y)


@pytest.mark.parametrize("table", [X, pl.from_pandas(X), pa.Table.from_pandas(X)])
def test_each_panel_shows_its_subject(model, table):
    display = IndividualFitDisplay.from_estimator(
        model, table, y, x="time", subjects=[5, 0, 9]
    )
    assert [ax.get_title() for ax in display.figure_.axes] == ["5", "0", "9"]
    own, typical, points = display.ax_[2].lines
    grid = X.iloc[[0] * len(own.get_xdata())].assign(id=9, time=own.get_xdata())
    assert_allclose(own.get_ydata(), model.predict(grid))
    assert_allclose(typical.get_ydata(), decay(grid, **model.parameters_))
    assert_array_equal(np.sort(points.get_ydata()), np.sort(y[X["id"] == 9]))
    with pytest.raises(ValueError, match="no row of the subject 500"):
        IndividualFitDisplay.from_estimator(model, table, y, x="time", subjects=[500])


def test_a_curve_that_sums_doses_is_not_shown_copies_of_them():
    def summed(X, level):
        given = (X[:, 0, None] == X[:, 0]) & (X[:, 1, None] >= X[:, 1])
        return level * given.sum(axis=1)

    table = np.c_[np.divmod(np.arange(20.0), 4)][::-1]
    levels = np.linspace(1, 2, 5).repeat(4)
    values = np.random.default_rng(0).normal(summed(table, levels), 0.05)
    settings = {"group": 0, "random": None, "positive": [], "n_starts": 1}
    fitted = make(summed, {"level": 1}, **settings).fit(table, values)
    display = IndividualFitDisplay.from_estimator(fitted, table, values, x=1)
    for panel in display.panels.values():
        at_rows = np.interp(panel["x"], panel["grid"], panel["mean"])
        assert_allclose(at_rows, panel["y"], atol=0.2)


def test_the_check_passes_the_right_model_and_fails_a_wrong_one(model):
    def misfit(model):
        """Return the root mean square of the gaps, in standard errors."""
        display = PredictiveCheckDisplay.from_estimator(model, X, y, x="time")
        lower, upper = np.moveaxis(display.bands, -1, 0)
        errors = (upper - lower) / (2 * norm.ppf(0.95))
        return np.mean(((display.observed - (lower + upper) / 2) / errors) ** 2) ** 0.5

    hasty = make(lambda X, top: decay(X, top, 1), {"top": 5}, random=None, positive=[])
    assert 0.4 < misfit(model) < 1.8 < misfit(hasty.fit(X, y))


def test_equal_values_share_a_bin(model):
    table = X.assign(time=X["time"].round())
    display = PredictiveCheckDisplay.from_estimator(model, table, y, x="time")
    assert_array_equal(display.centres, range(6))
    medians = table.assign(y=y).groupby("time")["y"].median()
    assert_allclose(display.observed[1], medians)


def test_the_check_compares_censored_values_at_their_limit_and_skips_missing_ones():
    table, values = X[:140].assign(limit=3.0), np.where(y < 3, 0, y)[:140]
    values[::7] = np.nan
    fitted = make(noise="combined", censored_below="limit").fit(table, values)
    display = PredictiveCheckDisplay.from_estimator(fitted, table, values, x="time")
    assert len(display.y) == 120
    assert display.observed.min() == display.bands.min() == 3
    fits = IndividualFitDisplay.from_estimator(fitted, table, values, x="time")
    assert min(panel["mean"].min() for panel in fits.panels.values()) < 3


def test_the_check_of_zeros_and_ones_shows_their_share():
    def risk(X, top, rate):
        return expit(top - rate * X["time"].to_numpy())

    table = X.assign(time=X["time"].round())
    values = np.random.default_rng(1).binomial(1, risk(table, 2, 1))
    fitted = make(risk, noise="bernoulli", random=["top"]).fit(table, values)
    display = PredictiveCheckDisplay.from_estimator(
        fitted, table, values, x="time", level=0.99
    )
    (shares,), ((lower, upper),) = display.observed, display.bands.swapaxes(1, 2)
    assert_allclose(shares, table.assign(y=values).groupby("time")["y"].mean())
    assert ((lower <= shares) & (shares <= upper) & (upper - lower < 0.6)).all()


def test_the_trace_has_the_names_and_units_of_the_summary(model):
    display, summary = TraceDisplay.from_estimator(model), model.summary()
    for ax, name, mean, std in zip(
        display.ax_, summary.names, summary["mean"], summary["std"], strict=False
    ):
        assert ax.get_ylabel() == name
        assert ax.lines[0].get_ydata()[-1] == pytest.approx(mean, abs=std)
