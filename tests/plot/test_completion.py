import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sk_tempered import VBMatrixCompletion
from sk_tempered.plot import ComponentStrengthDisplay, IntervalCalibrationDisplay
from tests.completion.data import simulate

DATA = simulate((100, 80), 3, 4000)


@pytest.mark.parametrize(
    ("max_rank", "title"),
    [
        (20, "Rank 3"),
        (2, "Rank 2, limited by max_rank"),
        (0, "Rank 0, limited by max_rank"),
    ],
)
def test_strengths_show_the_rank(max_rank, title):
    model = VBMatrixCompletion(max_rank=max_rank).fit(DATA.X, DATA.y)
    ax = ComponentStrengthDisplay.from_estimator(model).ax_
    assert ax.get_title() == title
    assert_allclose(
        [bar.get_height() for bar in ax.patches], model.component_strengths_
    )


def test_faint_components_are_set_apart():
    _, ax = plt.subplots()
    assert ComponentStrengthDisplay(np.array([3, 2, 0.1]), 2, 5).plot(ax=ax).ax_ is ax
    assert [len(bars) for bars in ax.containers] == [2, 1]


def test_calibration_draws_the_coverage():
    model = VBMatrixCompletion(likelihood="normal", clip=False)
    pipeline = make_pipeline(model).fit(DATA.X, DATA.y)
    display = IntervalCalibrationDisplay.from_estimator(
        pipeline, DATA.X_test, DATA.y_test, levels=[0.9545, 0.6827]
    )
    mean, std = pipeline.predict(DATA.X_test, return_std=True)
    inside = [np.mean(np.abs(DATA.y_test - mean) < k * std) for k in (1, 2)]
    assert_allclose(
        display.ax_.lines[-1].get_data(), [[0.6827, 0.9545], inside], atol=1e-3
    )
