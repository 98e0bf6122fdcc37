import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_tempered import VBMatrixImputer
from sk_tempered.plot import ImputationDisplay
from tests.imputation.test_imputer_frames import GRADES, HOLED, TRUTH

TABLE = HOLED[["score", "grade"]].assign(dose=TRUTH["dose"])


@pytest.fixture(scope="module")
def imputer():
    return VBMatrixImputer().fit(TABLE)


def test_it_shows_the_draws_of_the_columns_with_holes(imputer):
    display = ImputationDisplay.from_estimator(imputer, TABLE, n=2)
    assert display.names == ["score", "grade"]
    curves, bars = display.axes_
    drawn = imputer.sample(TABLE, 2, 0)[1, TABLE["score"].isna(), 0]
    assert_array_equal(np.unique(curves.lines[2].get_xdata()), np.sort(drawn))
    assert [tick.get_text() for tick in bars.get_xticklabels()] == GRADES
    shares = TABLE["grade"].value_counts(normalize=True, sort=False)
    assert_allclose([bar.get_height() for bar in bars.patches], shares)


def test_columns_and_axes_can_be_chosen(imputer):
    _, axes = plt.subplots(2)
    ImputationDisplay.from_estimator(imputer, TABLE, columns=["dose", 0], axes=axes)
    assert axes[0].get_title() == "dose (0 missing)"
    with pytest.raises(ValueError, match="the column 'age', but"):
        ImputationDisplay.from_estimator(imputer, TABLE, columns=["age"])
    with pytest.raises(ValueError, match="no column with missing cells"):
        ImputationDisplay.from_estimator(imputer, TABLE.dropna())


NUMBERS = HOLED[["score", "dose"]].astype(np.float32).to_numpy()


@pytest.mark.parametrize(
    ("table", "marker"),
    [
        (HOLED[["smoker", "sex"]], np.nan),
        (pl.from_pandas(HOLED[["dose", "ward"]]), np.nan),
        (HOLED[["score", "sex"]].astype(object).fillna("?"), "?"),
        (np.nan_to_num(NUMBERS, nan=-99.9), -99.9),
        (np.ma.array(np.nan_to_num(NUMBERS), mask=np.isnan(NUMBERS)), np.nan),
    ],
)
def test_holes_are_found_however_they_are_marked(table, marker):
    imputer = VBMatrixImputer(missing_values=marker).fit(table)
    display = ImputationDisplay.from_estimator(imputer, table, n=1)
    expected = HOLED[list(getattr(table, "columns", ["score", "dose"]))].isna().sum()
    assert [draws.shape[1] for draws in display.imputed] == expected.tolist()
    assert all(np.isfinite(cells).all() for cells in display.observed)
