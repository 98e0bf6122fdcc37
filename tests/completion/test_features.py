"""Awkward features of rows and columns."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sk_tempered import VBMatrixCompletion
from tests.completion.data import simulate

DATA = simulate((60, 40), 1, 900, bias=1.0)
NOISE = np.random.default_rng(0).normal(size=(60, 3))
MEANS = np.bincount(DATA.X[:, 0], DATA.y) / np.bincount(DATA.X[:, 0])
TABLE = np.column_stack([MEANS, NOISE[:, 0]])
COLD = [[i, 0] for i in range(50, 60)]


def fit(table):
    """Leave the last ten rows to their features."""
    warm, features = DATA.X[:, 0] < 50, (np.arange(table.shape[0]), table)
    model = VBMatrixCompletion(max_rank=2)
    return model.fit(DATA.X[warm], DATA.y[warm], row_features=features)


@pytest.fixture(scope="module")
def plain():
    return fit(TABLE)


FORMS = {
    "a timestamp and a year": TABLE + np.array([1e9, 2000]),
    "huge": 1e160 * TABLE,
    "tiny": 1e-170 * TABLE,
    "constants": np.column_stack([TABLE, np.ones(60), np.zeros(60)]),
    "rounding noise": np.hstack([TABLE, [0, 0, 0.3] + 1e-16 * NOISE]),
    "sparse": sparse.coo_array(TABLE),
    "dates": pl.DataFrame(
        {"a": (1e15 * TABLE[:, 0]).astype("M8[us]"), "b": TABLE[:, 1]}
    ),
    "names and holes": pd.DataFrame(TABLE).assign(
        name=[f"row_{i}" for i in range(60)], nothing=None
    ),
}


@pytest.mark.parametrize("table", FORMS.values(), ids=FORMS)
def test_features_of_any_form(plain, table):
    assert_allclose(
        fit(table).predict(COLD, True), plain.predict(COLD, True), atol=1e-5
    )


@pytest.mark.parametrize("code", [99999, -1e200])
def test_a_code_is_taken_as_missing(plain, code):
    table = TABLE.copy()
    table[np.abs(MEANS[:50]).argmin(), 0] = code
    with pytest.warns(
        UserWarning, match="Column 0 of row_features has extreme outliers"
    ):
        model = fit(table)
    assert_allclose(model.predict(COLD), plain.predict(COLD), atol=0.1)
    with pytest.warns(UserWarning, match="taken as missing"):
        model.fold_in(row_features={99: [code, code]})
    assert_allclose(*np.transpose(model.predict([[99, 0], [100, 0]], True)))


def test_features_for_a_known_id_in_another_type_warn(plain):
    with pytest.warns(UserWarning, match="type int.*type str"):
        copy.copy(plain).fold_in(row_features={"1": [0.0, 0.0]})


@pytest.mark.parametrize("shape", [(10**6, 10**6), (60, 10**6)])
def test_features_beyond_memory_are_refused(shape):
    with pytest.raises(ValueError, match=r"row_features of .* GB .* TruncatedSVD"):
        fit(sparse.coo_array(shape))


@pytest.mark.parametrize("dtype", ["category", "string"])
def test_categories_get_an_effect_for_each_level(dtype):
    kind = np.arange(60) % 3
    effects = np.array([4.0, -4.0, 4.0])[kind]  # which no slope in the codes fits
    labels = pd.Series(kind if dtype == "category" else np.array(list("abc"))[kind])
    data, warm = simulate((60, 40), 1, 900), DATA.X[:, 0] < 50
    y = data.y + effects[data.X[:, 0]]
    model = VBMatrixCompletion(max_rank=2).fit(
        data.X[warm], y[warm], row_features=labels.astype(dtype)
    )
    cells = np.argwhere(np.ones((10, 40))) + np.array([50, 0])
    assert_allclose(model.predict(cells).reshape(10, 40).mean(1), effects[50:], atol=1)
    later = pd.Series([labels[1], None], [70, 71], object)
    model.fold_in(row_features=later)
    assert_allclose(
        model.predict([[70, 0], [71, 0]]), model.predict([[52, 0], [99, 0]])
    )


def test_a_missing_cell_lies_at_the_centre(plain):
    table = np.ma.array(TABLE)
    table[55] = np.ma.masked
    model = fit(table)
    assert_allclose(model.predict([[55, 0]]), model.predict([[99, 0]]))
    assert_allclose(model.predict(COLD[:5]), plain.predict(COLD[:5]))
