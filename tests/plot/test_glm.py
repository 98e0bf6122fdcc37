import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegressionCV,
    lpd_scorer,
)
from sk_tempered.plot import AlphaCurveDisplay, CoefficientDisplay, ELBODisplay
from tests.glm.problems import simulate


@pytest.fixture(scope="module")
def pipeline():
    X, y = simulate("logistic")
    steps = StandardScaler(), TemperedVBLogisticRegressionCV([1.0, 0.2])
    frame = pd.DataFrame(X, columns=list("abcd"))
    return make_pipeline(*steps).set_output(transform="pandas").fit(frame, y)


def test_coefficients_are_drawn_at_their_names(pipeline):
    ax = CoefficientDisplay.from_estimator(pipeline, level=0.5, max_rows=3).ax_
    names = [label.get_text() for label in ax.get_yticklabels()]
    table = pipeline[-1].summary(0.5).to_frame()
    clearest = (table["mean"] / table["std"]).drop("intercept").abs().nlargest(3)
    assert names == sorted(clearest.index)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, table.loc[names, ["lower", "upper"]])


def test_a_forest_plot_has_only_effects_with_levels_in_order_and_their_numbers():
    rng = np.random.default_rng(0)
    dose = pd.Categorical.from_codes(np.arange(300) % 4, ["none", "low", "mid", "high"])
    X = pd.DataFrame(
        {"x": rng.normal(size=300), "dose": dose, "g": np.arange(300) // 30}
    )
    y = 50 + np.array([0, 3, 0, -9])[dose.codes] + X.x + rng.normal(size=300)
    model = TemperedVBLinearRegression(random_effects=["g"]).fit(X, y)
    levels, table = ["dose[low]", "dose[mid]", "dose[high]"], model.summary().to_frame()
    for max_rows, names in (30, ["x", *levels]), (3, levels):
        ax = CoefficientDisplay.from_estimator(model, max_rows=max_rows).ax_
        assert [label.get_text() for label in ax.get_yticklabels()] == names
        assert ax.yaxis_inverted()
    printed = ax.child_axes[0].get_yticklabels()[-1].get_text()
    assert printed == "{mean:.2f} ({lower:.2f}, {upper:.2f})".format(
        **table.loc[levels[2]]
    )


def test_ratios_are_drawn_as_a_forest_plot(pipeline):
    ax = CoefficientDisplay(pipeline[-1].summary(exponentiate=True)).plot().ax_
    plain = CoefficientDisplay.from_estimator(pipeline).ax_
    assert ax.get_xscale() == "log"
    for ratios, effects in zip(ax.lines, plain.lines, strict=True):
        assert_allclose(ratios.get_xdata(), np.exp(effects.get_xdata()))


def test_elbo_path_is_drawn_on_the_given_axes(pipeline):
    _, ax = plt.subplots()
    ELBODisplay.from_estimator(pipeline, ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), pipeline[-1].elbo_path_)


def test_kept_curve_is_drawn_in_order(pipeline):
    line = AlphaCurveDisplay.from_estimator(pipeline).ax_.lines[0]
    assert_array_equal(line.get_xydata().T, [[0.2, 1.0], pipeline[-1].lpd_path_[::-1]])


def test_curve_by_cross_validation():
    X, y = simulate("linear")
    model = make_pipeline(StandardScaler(), TemperedVBLinearRegression(alpha=0.3))
    display = AlphaCurveDisplay.from_cross_validation(
        model, X, y, alphas=[0.3, 1], cv=2
    )
    expected = cross_val_score(model, X, y, scoring=lpd_scorer, cv=2).mean()
    assert display.lpd[0] == pytest.approx(expected)


def test_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="needs matplotlib"):
        ELBODisplay([1, 2]).plot()
