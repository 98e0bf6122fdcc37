"""Columns of every type, from pandas and polars."""

import io
import pickle
from decimal import Decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sk_tempered import VBMatrixImputer
from sk_tempered._table import read_table

GRADES = ["low", "middle", "high"]


def clinic(n=400):
    rng = np.random.default_rng(0)
    z = 0.9 * rng.normal(size=n) + 0.4 * rng.normal(size=(11, n))
    truth = pd.DataFrame(
        {
            "score": z[0],
            "dose": np.exp(z[1]).astype(np.float32),
            "visits": pd.array(rng.poisson(np.exp(2 + z[2])), "Int16"),
            "smoker": pd.array(z[3] > 0.5, "boolean"),
            "coded": (z[4] > 1) * 1.0,
            "grade": pd.cut(z[5], [-9, -0.5, 0.5, 9], labels=GRADES),
            "ward": pd.Categorical(
                np.array(["b", "c", "a"])[np.digitize(z[6], [-0.5, 0.5])]
            ),
            "sex": pd.array(np.where(z[7] > 0, "m", "f"), "string"),
            "name": [f"patient {i}" for i in range(n)],
            "spent": np.exp(z[9]) * (z[9] > 0),
            "share": rng.random(n),
        },
        pd.Index(rng.integers(50, size=n), name="site"),
    )
    return truth, truth.mask(rng.random(truth.shape) < 0.2)


TRUTH, HOLED = clinic()
HOLES = HOLED.isna().to_numpy()


@pytest.fixture(scope="module")
def imputer():
    return VBMatrixImputer().fit(HOLED)


def test_types_come_from_dtypes_and_values(imputer):
    assert dict(zip(HOLED, imputer.column_types_, strict=True)) == {
        "score": "continuous",
        **dict.fromkeys(["dose", "spent", "share"], "positive"),
        "visits": "count",
        **dict.fromkeys(["smoker", "coded"], "binary"),
        "grade": "ordered",
        **dict.fromkeys(["ward", "sex", "name"], "categorical"),
    }


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_draws_are_values_that_the_columns_could_hold(covariance):
    before = HOLED.copy()
    imputer = pickle.loads(
        pickle.dumps(VBMatrixImputer(covariance=covariance).fit(HOLED))
    )
    tables = imputer.sample(HOLED, 5, 0, as_frame=True)
    assert_frame_equal(HOLED, before)
    for table in tables:
        assert not table.isna().any(axis=None)
        assert_frame_equal(table.mask(HOLES), HOLED)
    drawn = {
        c: pd.concat([t[c][HOLED[c].isna().to_numpy()] for t in tables]) for c in HOLED
    }
    assert drawn["dose"].min() > 0
    assert drawn["dose"].value_counts().max() < 0.02 * len(drawn["dose"])
    assert drawn["visits"].min() >= 0
    assert set(drawn["coded"]) == {0, 1}
    assert set(drawn["name"]) <= set(HOLED["name"])
    assert drawn["share"].between(0, 1, inclusive="neither").all()
    assert 0.3 < np.mean(drawn["spent"] == 0) < 0.7
    for name in "smoker", "grade", "ward", "sex":  # chance is at most 0.57
        right = np.tile(TRUTH[name][HOLED[name].isna().to_numpy()].astype(object), 5)
        assert np.mean(drawn[name].to_numpy(object) == right) > 0.5 + 0.1 * (
            name in ("smoker", "sex")
        )


def test_transform_gives_the_likeliest_labels(imputer):
    filled, std = imputer.transform(HOLED, return_std=True)
    assert_frame_equal(filled.mask(HOLES), HOLED)
    assert_array_equal(std > 0, HOLES)
    # Each rate has an sd of 0.045. The commonest grade is right four times in ten.
    for name, least in {"smoker": 0.7, "grade": 0.55, "sex": 0.65}.items():
        is_right = filled[name] == TRUTH[name]
        assert is_right[HOLED[name].isna().to_numpy()].mean() > least


def test_numeric_frames_keep_their_means():
    table = HOLED[["score", "smoker", "coded", "visits"]]
    filled = VBMatrixImputer().fit_transform(table)
    assert_allclose(
        filled, VBMatrixImputer().fit_transform(table.astype(float).to_numpy())
    )
    chances = filled[:, 1][HOLES[:, 3]]
    assert 0 <= chances.min() < 0.1 < np.median(chances) < 0.6 < chances.max() <= 1


def test_polars_gives_what_pandas_gives(imputer):
    table = pl.from_pandas(HOLED).with_columns(
        pl.col("grade").cast(pl.String).cast(pl.Enum(GRADES))
    )
    other = VBMatrixImputer().fit(table)
    assert other.column_types_ == imputer.column_types_
    [drawn] = other.sample(table, 1, 0, as_frame=True)
    assert drawn.schema == table.schema
    assert sum(drawn.null_count().row(0)) == 0
    filled, expected = other.transform(table), imputer.transform(HOLED)
    assert_allclose(filled["score"], expected["score"], atol=1e-6)
    assert filled["ward"].to_list() == expected["ward"].tolist()


def test_arrays_of_draws_hold_objects_if_there_is_text(imputer):
    [frame] = imputer.sample(HOLED[:9], 1, 0, as_frame=True)
    assert_array_equal(imputer.sample(HOLED[:9], 1, 0)[0], frame.to_numpy(object))


@pytest.mark.parametrize(
    "backend", [{}, {"dtype_backend": "numpy_nullable"}, {"dtype_backend": "pyarrow"}]
)
def test_a_table_read_back_from_csv(backend):
    table = pd.read_csv(io.StringIO(HOLED.to_csv(index=False)), **backend)
    [drawn] = VBMatrixImputer().fit(table).sample(table, as_frame=True, n_steps=2)
    assert_frame_equal(
        drawn.mask(HOLES).astype(str)[~table.isna()], table.astype(str)[~table.isna()]
    )
    assert drawn.dtypes.equals(table.dtypes)
    assert {str(value) for value in drawn["smoker"]} == {"True", "False"}


def test_numbers_kept_as_objects_or_text_are_numbers():
    table = HOLED[["score", "dose"]].astype(float).round(3)
    expected = VBMatrixImputer().fit_transform(table)
    text = table.map(lambda x: "?" if np.isnan(x) else str(x))
    assert_allclose(VBMatrixImputer(missing_values="?").fit_transform(text), expected)
    decimals = table.map(lambda x: None if np.isnan(x) else Decimal(str(x)))
    assert_allclose(VBMatrixImputer().fit_transform(decimals), expected)
    with pytest.raises(ValueError, match=r"'score' is text, such as '\?'"):
        VBMatrixImputer().fit(text)


def test_numeric_labels_come_back_as_themselves():
    table = pd.DataFrame(
        {"x": TRUTH["score"], "k": HOLED["ward"].map({"a": 30, "b": 7, "c": 20})}
    )
    imputer = VBMatrixImputer().fit(table)
    assert imputer.transform(table)["k"].dtype == table["k"].dtype
    assert set(imputer.sample(table)[0, :, 1]) == {7, 20, 30}
    new = pd.DataFrame({"x": [np.nan], "k": pd.Categorical([99])})
    with pytest.warns(UserWarning, match="never saw"):
        assert imputer.transform(new)["k"][0] == imputer.sample(new)[0, 0, 1] == 99


def test_new_rows_with_other_levels(imputer):
    new = HOLED[:3].assign(ward=pd.Categorical(["z", None, None]), sex=np.nan)
    with pytest.warns(UserWarning, match="'ward' has labels that fit never saw"):
        [drawn] = imputer.sample(new, as_frame=True)
    assert drawn["ward"].iloc[0] == "z"
    assert set(drawn["ward"][1:]) <= {"a", "b", "c"}
    assert set(drawn["sex"]) <= {"m", "f"}


@pytest.mark.filterwarnings("ignore:.*draws mean nothing")
def test_columns_with_one_label_or_none():
    empty = pd.Categorical([None] * len(HOLED), ["u", "v"])
    table = HOLED[["score"]].assign(one=HOLED["sex"].str[:0] + "x", none=empty)
    for columns in table, table[["one"]]:
        [drawn] = VBMatrixImputer().fit(columns).sample(columns, 1, 0, as_frame=True)
        assert set(drawn["one"]) == {"x"}
    assert set(VBMatrixImputer().fit(table).sample(table, 1, 0)[0, :, 2]) == {"u", "v"}


def test_an_override_changes_the_draws():
    table = HOLED[["score", "coded"]]
    imputer = VBMatrixImputer(column_types={"coded": "continuous"}).fit(table)
    assert imputer.sample(table, 1, 0)[0, :, 1].min() < 0


def test_in_a_pipeline_with_indicators():
    table = HOLED[["dose", "ward", "sex"]]
    imputer = VBMatrixImputer(add_indicator=True)
    encoder = make_column_transformer(
        (OneHotEncoder(), ["ward", "sex"]), remainder="passthrough"
    )
    pipeline = make_pipeline(imputer, encoder, LinearRegression())
    y, complete = TRUTH["score"], TRUTH[list(table)]
    best = (
        make_pipeline(encoder, LinearRegression()).fit(complete, y).score(complete, y)
    )
    # The holes hide a fifth of the cells, and the other columns tell some of that.
    assert pipeline.fit(table, y).score(table, y) > 0.8 * best
    filled = imputer.set_output(transform="pandas").transform(table)
    assert list(filled) == [*table, *(f"missingindicator_{name}" for name in table)]


LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]
STEPS = pd.Series(pd.to_timedelta(np.arange(40), "D"))
START = pd.Timestamp("2020-01-01")


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "cells",
    [
        STEPS,
        (START + STEPS).astype("M8[s]"),
        (START + STEPS).astype("M8[ns]"),
        (START + STEPS).dt.date,
        (START + STEPS).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        pd.Series([Decimal(k) / 4 for k in range(40)]),
        pd.Series(
            [Decimal(k) for k in range(40)], dtype=pd.ArrowDtype(pa.decimal128(9, 2))
        ),
    ],
    ids=["durations", "seconds", "nanoseconds", "dates", "zoned", "decimals", "arrow"],
)
def test_dates_and_decimals_are_filled_in_their_own_dtype(library, cells):
    whole = pd.DataFrame({"x": np.arange(40.0), "cell": cells, "text": "a"})
    holed = library(whole.assign(cell=cells.where(np.arange(40) % 7 != 3, None)))
    imputer = VBMatrixImputer().fit(holed)
    expected = read_table(whole).column(1).numbers()
    for filled in (
        imputer.transform(holed),
        imputer.sample(holed, 1, 0, as_frame=True)[0],
    ):
        assert nw.from_native(filled).schema == nw.from_native(holed).schema
        assert_allclose(read_table(filled).column(1).numbers(), expected, atol=0.02)


@pytest.mark.parametrize("library", LIBRARIES[::2])
def test_a_new_frame_gets_the_fitted_order_of_its_categories(library):
    imputer = VBMatrixImputer().fit(
        library(TRUTH[["score", "grade"]].reset_index(drop=True))
    )
    grades = pd.Categorical([None, "high", None], ordered=True)
    filled = imputer.transform(
        library(pd.DataFrame({"score": [-3.0, 3, 0], "grade": grades}))
    )
    grade = read_table(filled).column(1)
    assert grade.is_ordered
    assert grade.declared_levels.tolist() == GRADES
    assert grade.ids("grade").tolist() == ["low", "high", "middle"]


def test_types_and_bounds_name_a_column_by_one_rule():
    table = HOLED[["score", "dose", "share"]].set_axis([1, 2, 3], axis=1)
    imputer = VBMatrixImputer(column_types={1: "ordered"}, min_value={1: 500.0})
    assert imputer.fit_transform(table).max(axis=0).argmax() == 0
    assert imputer.column_types_.index("ordered") == 0


def test_what_must_be_converted_first_is_refused():
    with pytest.raises(ValueError, match="'pay' is text, such as '23,456'"):
        VBMatrixImputer().fit(pd.DataFrame({"pay": ["23,456", None, "31,000"]}))
    with pytest.raises(TypeError, match="collect"):
        VBMatrixImputer().fit(pl.LazyFrame({"x": [1.0, None]}))


@pytest.mark.parametrize(
    ("types", "message"),
    [
        (["count"], "must map columns to types"),
        ({"age": "count"}, "column 'age', but X has"),
        ({"dose": "skewed"}, "must be one of 'continuous'"),
        ({"score": "positive"}, "'score' is 'positive' but holds -"),
        ({"dose": "count"}, "'dose' is 'count' but holds fractions"),
        ({"grade": "binary"}, "'grade' is 'binary' but holds 3"),
        ({"name": "ordered"}, "text has no order"),
        ({"sex": "continuous"}, "'sex' must hold numbers"),
    ],
)
def test_wrong_types_are_refused(types, message):
    with pytest.raises(ValueError, match=message):
        VBMatrixImputer(column_types=types).fit(HOLED)


def test_frames_need_a_frame():
    with pytest.raises(ValueError, match="as_frame=True needs"):
        VBMatrixImputer().fit(np.eye(3)).sample(np.eye(3), as_frame=True)


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_named_bounds_go_by_name(form):
    table = HOLED[["score", "share"]]
    expected = VBMatrixImputer(max_value=[-0.5, 0.3]).fit_transform(table)
    imputer = VBMatrixImputer(max_value=form({"share": 0.3, "score": -0.5}))
    assert_array_equal(imputer.fit_transform(table), expected)
    filled = VBMatrixImputer(max_value=form({"share": 0.3})).fit_transform(table)
    assert_array_equal(filled[:, 1], expected[:, 1])
    assert_array_equal(filled[:, 0], VBMatrixImputer().fit_transform(table)[:, 0])
    with pytest.raises(ValueError, match="min_value is the column 'age', but"):
        VBMatrixImputer(min_value=form({"share": 0, "age": 0})).fit(table)


def test_bounds_in_a_series_go_by_position_if_names_are_lacking():
    table = HOLED[["score", "share"]]
    expected = VBMatrixImputer(max_value=[-0.5, 0.3]).fit_transform(table)
    for X, index in (table, None), (table.to_numpy(), table.columns):
        imputer = VBMatrixImputer(max_value=pd.Series([-0.5, 0.3], index))
        assert_allclose(imputer.fit_transform(X), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_codes_with_leading_zeros_are_labels(library):
    codes = HOLED["ward"].astype(object).map({"a": "01", "b": "02", "c": "10"})
    table = library(HOLED[["score"]].assign(code=codes))
    imputer = VBMatrixImputer().fit(table)
    assert imputer.categories_ == [None, ["01", "02", "10"]]
    for filled in imputer.transform(table), imputer.sample(table, as_frame=True)[0]:
        assert set(filled["code"]) == {"01", "02", "10"}
    counted = VBMatrixImputer(column_types={"code": "count"}).fit(table)
    assert counted.categories_ == [None, None]


@pytest.mark.parametrize(("kind", "least"), [(None, 1), ("positive", 1), ("count", 0)])
def test_whole_amounts_that_were_never_zero_are_not_drawn_so(kind, least):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400)})
    table["pay"] = pd.array(np.ceil(np.exp(2 + table["x"])), "Int64")
    table.loc[::2, ["x", "pay"]] = [-3, None]
    imputer = VBMatrixImputer(column_types=kind and {1: kind})
    assert imputer.fit(table).sample(table, 3, 0, n_steps=5)[..., 1].min() == least


def test_a_few_repeated_labels_and_padded_codes_may_look_like_numbers():
    grades, codes = ["K", "1", "2", "3"] * 10, [f"{i:03}" for i in range(39)]
    table = pd.DataFrame({"grade": grades, "family": [*codes, "136A"]})
    assert VBMatrixImputer().fit(table).column_types_ == ["categorical"] * 2
    with pytest.raises(ValueError, match="'grade' is text, such as 'n/a'"):
        VBMatrixImputer().fit(table.replace("K", "n/a"))
