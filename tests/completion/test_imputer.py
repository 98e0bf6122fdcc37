import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sk_tempered import VBMatrixImputer
from tests.completion.data import holed_table

TRUTH, HOLED = holed_table()
MISSING = np.isnan(HOLED)
NAMES = list("abcdefgh")


@pytest.fixture(scope="module")
def imputer():
    return VBMatrixImputer().fit(HOLED)


@pytest.mark.filterwarnings("ignore:.IterativeImputer. Early stopping")
@pytest.mark.parametrize("name", ["breast_cancer", "wine", "diabetes"])
def test_beats_iterative_imputer(name):
    table = scale(getattr(datasets, f"load_{name}")().data)
    holed = np.where(np.random.default_rng(0).random(table.shape) < 0.3, np.nan, table)
    ours, theirs = (
        np.linalg.norm(imputer.fit_transform(holed) - table)
        for imputer in (VBMatrixImputer(), IterativeImputer())
    )
    assert ours <= theirs


def test_new_rows_get_the_true_conditional_distribution():
    rng = np.random.default_rng(0)
    loadings, noise = rng.normal(size=(2, 10)), np.linspace(0.3, 1.0, 10) ** 2
    covariance = loadings.T @ loadings + np.diag(noise)
    table = rng.multivariate_normal(np.zeros(10), covariance, size=4000)
    imputer = VBMatrixImputer().fit(table)
    new = np.where(np.arange(10) < 3, np.nan, table[:200])
    filled, std = imputer.transform(new, return_std=True)
    slopes = np.linalg.solve(covariance[3:, 3:], covariance[3:, :3])
    spread = np.sqrt(np.diag(covariance[:3, :3] - covariance[:3, 3:] @ slopes))
    # Five standard errors of estimates from 4000 rows.
    unexplained = 1 / np.diag(np.linalg.inv(covariance))
    assert_allclose(imputer.noise_variance_, unexplained, rtol=0.11)
    assert_allclose(std[:, :3].mean(axis=0), spread, rtol=0.06)
    assert (np.std(filled[:, :3] - new[:, 3:] @ slopes, axis=0) < 0.1 * spread).all()


def test_observed_cells_pass_through(imputer):
    filled, std = imputer.transform(HOLED, return_std=True)
    assert_array_equal(filled[~MISSING], TRUTH[~MISSING])
    assert_array_equal(std > 0, MISSING)
    assert_array_equal(VBMatrixImputer().fit_transform(TRUTH), TRUTH)


def test_rows_are_transformed_independently(imputer):
    tall = imputer.transform(np.tile(HOLED, (25, 1)))  # more than one block
    assert_allclose(tall[-3:], imputer.transform(HOLED[-3:]))


def test_draws_have_the_predictive_moments(imputer):
    n, rows, missing = 2000, HOLED[:6], MISSING[:6]
    draws = imputer.sample(rows, n, random_state=0)
    mean, std = imputer.transform(rows, return_std=True)
    assert (draws[:, ~missing] == rows[~missing]).all()
    z = (draws - mean)[:, missing] / std[missing]
    assert np.abs(z.mean(axis=0)).max() < 4.5 / np.sqrt(n)
    assert np.abs(z.var(axis=0) - 1).max() < 4.5 * np.sqrt(2 / n)


def test_sample_posterior_makes_transform_draw(imputer):
    drawn = VBMatrixImputer(sample_posterior=True).fit_transform(HOLED)
    assert_array_equal(drawn, imputer.sample(HOLED, random_state=0)[0])


def test_a_row_with_nothing_observed_gets_the_prior(imputer):
    table = np.vstack([HOLED, np.full(8, np.nan)])
    filled, std = VBMatrixImputer().fit(table).transform(table, return_std=True)
    assert_array_equal(filled[:-1], imputer.transform(HOLED))
    assert (np.abs(filled[-1] - TRUTH.mean(axis=0)) < 0.2 * TRUTH.std(axis=0)).all()
    assert_allclose(std[-1], TRUTH.std(axis=0), rtol=0.2)


@pytest.mark.parametrize(
    ("observed", "value", "std"), [([], 0, 1), ([7.0], 7, 1), ([0.1] * 50, 0.1, 0)]
)
def test_columns_that_do_not_vary(imputer, observed, value, std):
    column = np.append(observed, np.full(len(HOLED) - len(observed), np.nan))
    table = np.column_stack([column, HOLED])
    filled, stds = VBMatrixImputer().fit(table).transform(table, return_std=True)
    assert_allclose(filled[:, 1:], imputer.transform(HOLED))
    assert (filled[-1, 0], stds[-1, 0]) == (value, std)


@pytest.mark.parametrize(
    "table",
    [
        np.full((3, 2), np.nan),
        HOLED[:1],
        HOLED[:3],
        HOLED[:, :1],
        np.column_stack([HOLED, HOLED]),
        np.where(MISSING, np.nan, np.outer(TRUTH[:, 0], np.arange(8))),
        holed_table(10, 40)[1],
    ],
    ids=["all NaN", "one row", "three rows", "one column", "twins", "rank one", "wide"],
)
def test_degenerate_tables_give_finite_results(table):
    imputer = VBMatrixImputer().fit(table)
    results = [*imputer.transform(table, return_std=True), *imputer.sample(table)]
    assert np.shape(results) == (3, *table.shape)
    assert np.isfinite(results).all()


FORMS = {
    "float32": lambda a: a.astype(np.float32),
    "fortran": np.asfortranarray,
    "strided": lambda a: a.repeat(2, axis=1)[:, ::2],
    "None": lambda a: np.where(MISSING, None, a).tolist(),
    "masked": lambda a: np.ma.array(np.nan_to_num(a), mask=MISSING),
    "NA in an array": lambda a: np.where(MISSING, pd.NA, a),
    "NA in objects": lambda a: pd.DataFrame(np.where(MISSING, pd.NA, a)),
    "nullable": lambda a: pd.DataFrame(a).astype("Float64"),
    "polars": lambda a: pl.DataFrame(a).fill_nan(None),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_tables_of_any_form(imputer, form):
    difference = VBMatrixImputer().fit_transform(form(HOLED)) - imputer.transform(HOLED)
    assert np.abs(difference / TRUTH.std(axis=0)).max() < 1e-4


def test_input_is_not_written_to(imputer):
    table = np.nan_to_num(HOLED, nan=-1)
    table.flags.writeable = False
    filled = VBMatrixImputer(missing_values=-1).fit_transform(table)
    assert_array_equal(filled, imputer.transform(HOLED))


def test_bounds_apply_to_imputed_cells_alone(imputer):
    low = np.median(TRUTH, axis=0)
    filled = VBMatrixImputer(min_value=low).fit_transform(HOLED)
    assert_array_equal(
        filled, np.where(MISSING, imputer.transform(HOLED).clip(low), HOLED)
    )


def test_pandas_output_with_indicators():
    table = pd.DataFrame(HOLED, range(5, 205), NAMES).assign(a=TRUTH[:, 0], h=np.nan)
    imputer = VBMatrixImputer(add_indicator=True).set_output(transform="pandas")
    filled = imputer.fit_transform(table)
    assert list(filled) == NAMES + [f"missingindicator_{name}" for name in NAMES[1:]]
    assert filled.index.equals(table.index)
    assert_array_equal(filled.iloc[:, 8:], table.iloc[:, 1:].isna())
    assert imputer.transform(table, return_std=True)[0].equals(filled)


def test_in_a_pipeline():
    X, y = datasets.load_wine(return_X_y=True)
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    pipeline = make_pipeline(VBMatrixImputer(), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, X, y).mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({}, [[1.0, np.inf], [2.0, 3.0]], "infinity"),
        ({}, np.empty((0, 2)), "0 sample"),
        ({}, [["a", 1.0]], "string"),
        ({"min_value": 1, "max_value": 0}, HOLED, "min_value must be below"),
        ({"max_value": [1, 2]}, HOLED, "each of the 8 features"),
        ({"missing_values": "?"}, HOLED, "missing_values must be a number"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(settings, table, message):
    imputer = VBMatrixImputer(**settings)
    with pytest.raises(ValueError, match=message):
        imputer.fit(table)
    assert not hasattr(imputer, "n_features_in_")
