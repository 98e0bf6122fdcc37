"""The display of curves, levels and surfaces, and labels in every display."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    VBMatrixImputer,
    average_effect,
    plot,
)
from sk_tempered.plot import EffectDisplay

N = 600
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "noise": rng.normal(size=N),
        "x": rng.uniform(0, 6, N),
        "z": rng.normal(size=N),
        "a": rng.choice(["p", "q", "r"], N),
        "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, N), "D"),
    }
)
Y = 3 * np.sin(X.x) + 3 * (X.a == "q") + 0.5 * X.z * (X.x - 3) + rng.normal(size=N) / 2


@pytest.fixture(scope="module")
def model():
    return TemperedVBLinearRegression(formula=". + s(x) * z").fit(X, Y)


def test_the_most_important_terms_come_first(model):
    display = EffectDisplay.from_estimator(model, X, max_panels=4)
    names = [effect.names for effect in display.effects]
    assert names[:2] == [["x"], ["a"]]
    assert sorted(names[2:]) == [["x", "z"], ["z"]]  # a tie: z acts only through x
    curve, levels, surface = (display.axes_[k] for k in (0, 1, names.index(["x", "z"])))
    assert_allclose(curve.lines[0].get_ydata(), display.effects[0].mean[0])
    assert [label.get_text() for label in levels.get_xticklabels()] == ["p", "q", "r"]
    assert (surface.get_xlabel(), surface.get_ylabel()) == ("x", "z")


def test_the_predictor_is_centred_and_follows_the_truth(model):
    (effect,) = EffectDisplay.from_estimator(model, X, "x", scale="predictor").effects
    truth = 3 * (np.sin(effect.grids[0]) - np.sin(X.x).mean())
    assert np.mean((effect.mean[0] - truth) ** 2) ** 0.5 < 0.2
    assert (effect.lower < effect.mean).all()


def test_probabilities_are_the_average_effects_means():
    classes = np.digitize(Y, [-1, 2])
    model = TemperedVBLogisticRegression().fit(X, classes)
    display = EffectDisplay.from_estimator(
        model, X, ["a", "day", ("a", "x")], level=0.99
    )
    table = average_effect(model, X, "a", scale="mean", level=0.99)
    for key in "mean", "lower", "upper":
        assert_allclose(display.effects[0][key].ravel(), table[key])
        assert all(((e[key] >= 0) & (e[key] <= 1)).all() for e in display.effects)
    assert display.axes_[2].get_legend().get_title().get_text() == "a"
    one = EffectDisplay.from_estimator(model, X, "a", target=1)
    assert_allclose(one.effects[0].mean, display.effects[0].mean[[1]])


def test_a_pipeline_is_drawn_in_its_raw_columns():
    rows, (_, ax) = X[["noise", "x"]], plt.subplots()
    pipeline = make_pipeline(StandardScaler(), TemperedVBLinearRegression()).fit(
        rows, Y
    )
    EffectDisplay.from_estimator(pipeline, rows, max_panels=1, ax=ax)
    assert np.polyfit(*ax.lines[0].get_data(), 1)[0] == pytest.approx(
        pipeline[-1].summary()["mean"][2] / X.x.std(ddof=0)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "w"}, "'w'"),
        ({"columns": ("x", "z", "a")}, "a column or two"),
        ({"scale": "odds"}, "scale"),
        ({"target": 1}, "target"),
    ],
)
def test_bad_arguments_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        EffectDisplay.from_estimator(model, X, **options)


def test_labels_are_never_mathematics():
    bad = r"$\nothing_{$"
    rows = X[["x", "a"]].assign(a=bad + X.a, g=bad + (X.index % 9).astype(str))
    rows = rows.rename(columns=lambda name: name + bad)
    x, a, g = rows.columns
    model = TemperedVBLinearRegression(random_effects={g: [x]}).fit(rows, Y)
    holed = rows[[x, a]].mask(rng.random((N, 2)) < 0.1)
    for display in (
        EffectDisplay.from_estimator(model, rows, [x, a, (x, a)]),
        plot.CoefficientDisplay.from_estimator(model),
        plot.CaterpillarDisplay.from_estimator(model),
        plot.ImputationDisplay.from_estimator(VBMatrixImputer().fit(holed), holed),
    ):
        display.figure_.canvas.draw()  # which fails on bad mathematics
        assert any(
            "nothing" in text.get_text() for text in display.figure_.findobj(Text)
        )
