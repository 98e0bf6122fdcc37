import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from examples.linear_mixed_model import LinearMixedModel, load_sleepstudy
from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression
from sk_tempered.plot import RelevanceDisplay, TraceDisplay
from sk_tempered.saem import run_em
from tests.saem.oracles import simulate

X, y = simulate(200, coef=(0, 1, 3))
X = pd.DataFrame(X, columns=["noise", "weak", "strong"])


@pytest.fixture(scope="module")
def ard():
    return ARDLogisticSAEM(random_state=0).fit(X, y)


def labels(display):
    return [ax.get_ylabel() for ax in display.ax_]


def test_trace_of_ard(ard):
    display = TraceDisplay.from_estimator(ard)
    assert labels(display) == ["precision", "log-joint", "acceptance rate"]
    drawn = [line.get_ydata() for line in display.ax_[0].lines]
    assert_array_equal(drawn, ard.trace_.parameters["precision"].T)


def test_trace_of_chains():
    model = LangevinLogisticRegression(n_chains=3, random_state=0).fit(X, y)
    display = TraceDisplay.from_estimator(model)
    table = model.summary().to_frame()
    assert labels(display) == [*table["ess"].nsmallest(3).index, "log-joint"]
    assert [len(ax.lines) for ax in display.ax_] == [3] * 4


def test_trace_of_exact_em_on_given_axes():
    result = run_em(LinearMixedModel(*load_sleepstudy()))
    figure, axes = plt.subplots(3)
    display = TraceDisplay.from_result(result, ax=axes)
    assert display.figure_ is figure
    assert [len(ax.lines) for ax in axes] == [2, 4, 1]
    with pytest.raises(ValueError, match="3 axes"):
        display.plot(axes[0])


def test_many_lines_are_thinned_and_decades_get_a_log_scale():
    (ax,) = TraceDisplay([1, 2], {"wide": np.geomspace([1, 1], 1e3, 500).T}).plot().ax_
    assert (len(ax.lines), ax.get_yscale()) == (50, "log")


def test_relevance(ard):
    display = RelevanceDisplay.from_estimator(ard, max_features=2)
    assert [text.get_text() for text in display.ax_.get_yticklabels()] == [
        "strong",
        "weak",
    ]
    assert_array_equal(
        [bar.get_width() for bar in display.bars_], ard.feature_importances_[[2, 1]]
    )
