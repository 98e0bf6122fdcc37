import pickle
from pathlib import Path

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


def test_draws_have_the_predictive_moments():
    # So many rows that the priors of means and of draws make no difference.
    holed = holed_table(4000)[1]
    imputer = VBMatrixImputer().fit(holed)
    rows = np.repeat(holed[:100], 10, axis=0)
    draws = imputer.sample(rows, 10, random_state=0)
    mean, std = imputer.transform(rows, return_std=True)
    missing = np.isnan(rows)
    assert (draws[:, ~missing] == rows[~missing]).all()
    z = (draws - mean)[:, missing] / std[missing]
    assert abs(z.mean()) < 4.5 / np.sqrt(z.size)
    assert abs(z.var() - 1) < 4.5 * np.sqrt(2 / z.size)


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
@pytest.mark.filterwarnings("ignore:.*(draws mean nothing|seldom observed together)")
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
        ({"min_value": 1, "max_value": 0}, HOLED, "min_value must be below"),
        ({"max_value": [1, 2]}, HOLED, "each of the 8 features"),
        ({"covariance": "diagonal"}, HOLED, "covariance must be one of"),
        ({"missing_values": [0]}, HOLED, "missing_values must be a number"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(settings, table, message):
    imputer = VBMatrixImputer(**settings)
    with pytest.raises(ValueError, match=message):
        imputer.fit(table)
    assert not hasattr(imputer, "n_features_in_")


@pytest.mark.parametrize(("n", "parts"), [(1000, 25), (200, 25), (300, 3)])
def test_a_total_fixes_its_missing_part(n, parts):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(n, 30))
    table[:, parts] = table[:, :parts].sum(axis=1)
    hidden = np.zeros(table.shape, bool)
    hidden[np.arange(n // 3), rng.integers(parts + 1, size=n // 3)] = True
    holed = np.where(hidden, np.nan, table)
    imputer = VBMatrixImputer().fit(holed)
    assert_allclose(imputer.transform(holed), table, atol=1e-3)
    assert_allclose(imputer.sample(holed, random_state=0)[0], table, atol=0.02)


def test_a_rule_in_a_table_of_five_rows():
    table = [[1, 2], [3, 6], [4, 8], [np.nan, 3], [7, np.nan]]
    filled, std = VBMatrixImputer().fit(table).transform(table, return_std=True)
    assert (np.abs(filled[[3, 4], [0, 1]] - [1.5, 14]) < 2 * std[[3, 4], [0, 1]]).all()
    assert std.max() < 0.01


def test_few_rows_of_noise_show_no_rule():
    rng, z = np.random.default_rng(0), []
    for _ in range(60):
        table = rng.normal(size=(7, 3))
        holed = np.where(np.eye(7, 3), np.nan, table)
        filled, std = VBMatrixImputer().fit(holed).transform(holed, return_std=True)
        z.extend(np.diag(filled - table) / np.diag(std))
    assert np.mean(np.abs(z) < 2) > 0.85  # 0.95, less six standard errors


def sensors(n, width, level):
    rng = np.random.default_rng(0)
    table = level + rng.normal(size=(n, 3)) @ rng.normal(size=(3, width))
    table += 0.3 * rng.normal(size=table.shape)
    hidden = rng.random(table.shape) < 0.2
    wild = (rng.random(table.shape) < 0.001) & ~hidden
    wild &= wild.cumsum(axis=0) < n / 60  # over 2% of a column are its tail
    return table, np.where(hidden, np.nan, table), wild


@pytest.mark.parametrize("shape", [(1000, 30), (150, 300)])
@pytest.mark.parametrize("level", [0, 20])
def test_wild_cells_do_not_spoil_the_rest(shape, level):
    table, holed, wild = sensors(*shape, level)
    spoiled, hidden = np.where(wild, 10 * holed, holed), np.isnan(holed)
    clean, imputer = VBMatrixImputer().fit(holed), VBMatrixImputer().fit(spoiled)
    assert len(clean.outliers_) == 0
    assert wild[*imputer.outliers_.T].all()
    assert len(imputer.outliers_) >= np.sum(wild & (np.abs(table) > 1))
    for fill in VBMatrixImputer.transform, lambda m, X: m.sample(X, random_state=0)[0]:
        filled = fill(imputer, spoiled)
        assert_array_equal(filled[wild], spoiled[wild])
        errors = [np.std((f - table)[hidden]) for f in (fill(clean, holed), filled)]
        assert errors[1] < 1.05 * errors[0]


def test_a_far_row_that_agrees_with_itself_is_believed():
    x = np.random.default_rng(0).normal(size=(300, 1))
    table = x * [1, 2, 3] + 0.01 * np.random.default_rng(1).normal(size=(300, 3))
    rows = [[20, 40, np.nan], [20, np.nan, np.nan]]
    filled = VBMatrixImputer().fit(table).transform(rows)
    assert_allclose(filled, [[20, 40, 60]] * 2, rtol=0.01)


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_huge_cells_give_no_nan(covariance):
    imputer = VBMatrixImputer(covariance=covariance)
    _, expected = imputer.fit(HOLED).transform(HOLED, return_std=True)
    one = HOLED.copy()
    one[0, ~MISSING[0]] *= [1e160] + [1] * (np.sum(~MISSING[0]) - 1)
    assert np.isfinite(imputer.transform(one, return_std=True)).all()
    with pytest.raises(ValueError, match="overflow"):
        imputer.transform([[1e160] + [np.nan] * 7], return_std=True)
    assert np.isfinite(imputer.fit(one).transform(one, return_std=True)).all()
    _, std = imputer.fit(HOLED * 1e160).transform(HOLED * 1e160, return_std=True)
    assert_allclose(std, expected * 1e160, rtol=1e-4)
    assert np.isfinite(imputer.sample(HOLED * 1e160)).all()


def test_what_does_not_fit_in_memory_is_refused(imputer):
    with pytest.raises(ValueError, match="Draw fewer"):
        imputer.sample(HOLED, 10**10)
    with pytest.raises(ValueError, match="Fit on a sample"):
        VBMatrixImputer().fit(np.broadcast_to(1.0, (10**10, 100)))
    with pytest.raises(ValueError, match='covariance="low_rank"'):
        VBMatrixImputer(covariance="full").fit(np.zeros((1, 50_000)))


def test_an_imputer_without_a_table_draws_from_the_one_given():
    path = Path(__file__).parents[1] / "stored" / "0.2.0" / "imputer.pickle"
    old, table = pickle.loads(path.read_bytes())["model"], HOLED[:, :5]
    expected = VBMatrixImputer(max_rank=2).fit(table).sample(table, 2, 0)
    assert_array_equal(old.sample(table, 2, 0), expected)
    with pytest.raises(ValueError, match="kept no table"):
        old.sample(table[:3])


def test_a_label_between_two_others_is_not_masked():
    X, y = datasets.load_iris(return_X_y=True)
    table = np.column_stack([X[:, 2:], np.where(np.arange(150) % 3, y, np.nan)])
    filled = VBMatrixImputer(column_types={2: "categorical"}).fit_transform(table)
    assert np.mean(filled[::3, 2] == y[::3]) > 0.9


def test_a_coincidence_in_one_row_is_no_rule():
    table = np.column_stack([HOLED, np.zeros((len(HOLED), 2))])
    table[:2, -2:] = [[1, 8], [1, np.nan]]
    filled, std = VBMatrixImputer().fit(table).transform(table, return_std=True)
    assert abs(filled[1, -1]) < std[1, -1]


def test_means_go_past_the_values_of_an_even_grid():
    x = np.linspace(0, 10, 101)
    imputer = VBMatrixImputer().fit(np.column_stack([x, 2 * x]))
    filled = imputer.transform([[20, np.nan], [-1, np.nan]])
    assert_allclose(filled[:, 1], [40, -2], rtol=1e-3)
