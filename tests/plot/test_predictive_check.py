"""Predictive checks of the linear models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sk_tempered as sk
from sk_tempered.plot import PredictiveCheckDisplay
from sk_tempered.plot._statistics import _bins


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return pd.DataFrame({"dose": rng.uniform(-1, 1, 600)})


def check(model, X, y, **options):
    return PredictiveCheckDisplay.from_estimator(model, X, y, n_studies=200, **options)


def share_inside(display):
    lower, upper = np.moveaxis(display.bands, -1, 0)
    return np.mean((lower <= display.observed) & (display.observed <= upper))


def test_a_rootogram_tells_the_right_model_of_counts(X, rng):
    years = rng.uniform(1, 5, len(X))
    y = rng.poisson(years * np.exp(X["dose"]) * rng.exponential(size=len(X)))
    wrong, right = (
        check(model().fit(X, y, exposure=years), X, y, exposure=years)
        for model in (
            sk.TemperedVBPoissonRegressor,
            sk.TemperedVBNegativeBinomialRegressor,
        )
    )
    assert right.kind == "rootogram"
    assert_array_equal(right.observed[0, :5], np.bincount(y)[:5])
    assert right.observed.sum() == len(y)
    assert wrong.observed[0, 0] > 1.2 * wrong.bands[0, 0, 1]
    assert share_inside(right) > 0.7


def test_densities_show_skewed_noise(X, rng):
    y = X["dose"] + rng.gamma(3.0, size=len(X))
    wrong, right = (
        check(make_pipeline(StandardScaler(), model).fit(X, y), X, y)
        for model in (
            sk.TemperedVBLinearRegression(noise_variance=v) for v in (3, "auto")
        )
    )
    assert_allclose(right.observed.sum() * np.diff(right.centres)[0], 1, atol=0.02)
    assert share_inside(wrong) < 0.7 < share_inside(right)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (sk.TemperedVBLogisticRegression(), ["$\\a$", "_b", "c"]),
        (sk.LangevinLogisticRegression(random_state=0), ["no", "yes"]),
    ],
)
def test_shares_of_classes(X, rng, model, labels):
    logits = np.outer(2 * X["dose"] + 0.5, range(len(labels)))
    y = np.take(labels, rng.gumbel(logits).argmax(axis=1))
    overall, along = check(model.fit(X, y), X, y), check(model, X, y, x="dose")
    assert_allclose(overall.observed[0], [np.mean(y == label) for label in labels])
    assert share_inside(overall) == 1
    assert share_inside(along) >= 0.6
    assert [text.get_text() for text in along.ax_.get_legend().get_texts()] == labels
    overall.figure_.canvas.draw()
    along.figure_.canvas.draw()


def test_known_levels_keep_their_effects(X, rng):
    X["site"] = rng.integers(8, size=len(X))
    y = rng.normal(10.0 * X["site"] ** 2)
    model = sk.TemperedVBLinearRegression(random_effects=["site"]).fit(X, y)
    display = check(model, X, y, x="site")
    assert_allclose(display.bands[1].T, [10.0 * np.arange(8) ** 2] * 2, atol=1)


def test_what_cannot_be_simulated_is_refused(X):
    y = X["dose"] > 0
    with pytest.raises(TypeError, match="no likelihood"):
        check(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="no exposure"):
        check(sk.TemperedVBLogisticRegression().fit(X, y), X, y, exposure=2.0)


def test_a_few_rows_beside_a_visit_join_its_bin():
    x = np.r_[np.arange(9.0).repeat(26), 8.01, 8.02]
    x[130 - 4 : 130] += 0.003
    assert min(map(len, _bins(x, 10))) >= 26
