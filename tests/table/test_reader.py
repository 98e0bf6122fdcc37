"""The one reader gives one answer for one table, whatever holds it."""

import io
import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator

from sk_tempered._storage.records import pack, unpack
from sk_tempered._table import Header, IdIndex, read_column, read_features, read_table
from sk_tempered._table.inputs import check_per_row, read_numbers
from sk_tempered._table.labels import encode_classes, read_labels

HUGE, NAN = 2**60 + 1, np.nan
DAYS = [datetime(2020, 1, 1), datetime(2020, 1, 2)]
TOKYO = pd.to_datetime([DAYS[1], None, DAYS[0]], utc=True).tz_convert("Asia/Tokyo")
LOW_HIGH = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)

#: The cells, their kind, their levels, and their numbers. Each codes as 1, -1, 0.
COLUMNS = {
    "integers": (pd.array([HUGE, None, 3], "Int64"), "number", [3, HUGE], [HUGE, 3]),
    "floats": ([2.5, NAN, 1.0], "number", [1.0, 2.5], [2.5, 1]),
    "decimals": ([Decimal("2.5"), None, Decimal(1)], "number", [1, 2.5], [2.5, 1]),
    "digits": (["2.5", None, "01"], "number", ["01", "2.5"], [2.5, 1]),
    "text": (["b", None, "a"], "category", ["a", "b"], None),
    "flags": (pd.array([True, None, False]), "category", [False, True], [1, 0]),
    "zoned": (TOKYO, "date", DAYS, [18263, 18262]),
    "dates": ([date(2020, 1, 2), None, date(2020, 1, 1)], "date", DAYS, [18263, 18262]),
    "durations": (
        pd.to_timedelta([36, None, 12], unit="h"),
        "number",
        [timedelta(hours=12), timedelta(hours=36)],
        [1.5, 0.5],
    ),
}
LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "pandas_on_arrow": lambda frame: pa.table(frame).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}
ARRAYS = {
    "objects": lambda frame: frame.astype(object).to_numpy(),
    "lists": lambda frame: frame.astype(object).to_numpy().tolist(),
}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@pytest.mark.parametrize("holder", [*LIBRARIES, *ARRAYS])
def test_every_kind_of_column_in_every_holder(holder):
    frame = pd.DataFrame({name: entry[0] for name, entry in COLUMNS.items()})
    table = read_table((LIBRARIES | ARRAYS)[holder](frame))
    assert table.block is None
    for j, (name, (_, kind, levels, numbers)) in enumerate(COLUMNS.items()):
        column = table.column(j)
        assert table.kinds[j] == kind, name
        assert column.is_missing().tolist() == [False, True, False]
        assert [each.tolist() for each in column.factorize()] == [[1, -1, 0], levels]
        assert column.codes(IdIndex.of(levels[1:])).tolist() == [0, -1, -2]
        if numbers is None:
            with pytest.raises(ValueError, match=f"'{column.name}' must hold .*'b'"):
                table.numbers([j])
        else:
            assert_allclose(table.numbers([j])[:, 0], [numbers[0], NAN, numbers[1]])
        with pytest.raises(ValueError, match="group has a missing id"):
            column.ids("group")
        whole = table.take(np.array([2, 0, 2])).column(j)
        assert whole.ids("group").tolist() == [levels[0], levels[1], levels[0]]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["high", None, "low"], dtype=LOW_HIGH),
        pd.Categorical(["high", None, "low"], dtype=LOW_HIGH),
        pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "mid", "high"])),
        pa.array(pd.Series(["high", None, "low"], dtype=LOW_HIGH)),
    ],
)
def test_declared_levels_keep_their_order(values):
    column = read_column(values, "grade")
    assert column.is_ordered
    assert column.declared_levels.tolist() == ["low", "mid", "high"]
    assert [a.tolist() for a in column.factorize()] == [[1, -1, 0], ["low", "high"]]


def test_categories_of_numbers_are_categories():
    frame = pd.DataFrame({"region": pd.Categorical([7, 3, 7])})
    for X in (
        frame,
        pa.table(frame),
        pl.DataFrame({"r": ["7", "3", "7"]}).cast(pl.Categorical),
    ):
        table = read_table(X)
        assert (table.block, *table.kinds) == (None, "category")
        assert table.numbers([0]).ravel().tolist() == [7, 3, 7]


@each_library
@pytest.mark.parametrize("dtype", [object, "string", "category", "M8[ns]", "boolean"])
def test_a_column_of_holes_gives_nan(convert, dtype):
    holes = pd.Series(["a", None, None] if dtype == "category" else [None] * 3)
    frame = pd.DataFrame({"a": holes.astype(dtype)[1:].reset_index(drop=True)})
    column = read_table(convert(frame)).column(0)
    assert np.isnan(column.numbers()).all()
    assert [each.tolist() for each in column.factorize()] == [[-1, -1], []]


@each_library
def test_numeric_frames_are_one_block_and_keep_their_integers(convert):
    frame = pd.DataFrame({"a": [HUGE, 2], "b": [True, False], "c": [0.5, NAN]})
    table = read_table(convert(frame))
    assert_array_equal(table.block, [[float(HUGE), 1, 0.5], [2, 0, NAN]])
    assert table.column(0).ids("a").tolist() == [HUGE, 2]
    holed = frame.assign(b=pd.array([True, None]))
    assert read_table(convert(holed)).kinds == ("number", "category", "number")


def test_arrays_pass_uncopied_and_unchanged():
    X = np.ones((3, 2), np.float32)
    assert read_table(X).block is X
    assert read_table(X).numbers([0, 1]) is X
    repeated = sparse.csr_array(([1, 2, 4], [1, 0, 1], [0, 3]), (1, 2))
    table = read_table(repeated)
    assert table.block.has_canonical_format
    assert table.numbers([1]).toarray().tolist() == [[5.0]]
    assert table.column(0).numbers().tolist() == [2]
    assert repeated.indices.tolist() == [1, 0, 1]
    masked = read_table(np.ma.masked_equal([[HUGE, 0], [0, 1]], 0))
    assert_array_equal(masked.block, [[float(HUGE), NAN], [NAN, 1]])
    assert masked.column(0).factorize()[1].tolist() == [HUGE]
    assert read_table([[HUGE, 0.5]]).column(0).ids("a").tolist() == [HUGE]


@pytest.mark.parametrize(
    "stored",
    [
        TOKYO.dropna().sort_values().tolist(),
        [day.date() for day in DAYS],
        [
            day.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-5)))
            for day in DAYS
        ],
    ],
)
def test_moments_are_found_however_they_were_stored(stored):
    index = IdIndex.of(stored)
    for unit in "D", "s", "ns":
        given = np.array([DAYS[1], DAYS[0], "1999-01-01"], f"M8[{unit}]")
        assert read_column(given, "day").codes(index).tolist() == [1, 0, -2]


def test_nanoseconds_stay_apart():
    moments = np.array([0, 1, 1000], "M8[ns]")
    index = IdIndex(read_column(moments, "t").factorize()[1])
    zoned = pd.Series(moments).dt.tz_localize("UTC")
    for given in zoned, zoned.astype(object), pl.from_pandas(zoned):
        assert read_column(given, "t").codes(index).tolist() == [0, 1, 2]
    assert read_column(moments[2:], "t").codes(index).tolist() == [2]


@pytest.mark.parametrize(
    ("cells", "what", "shown"),
    [
        (["900", "23,456", "1,200"], "numbers", "1,200"),
        (["3,5", "4"], "numbers", "3,5"),
        (["12 kg", "7.5kg"], "numbers", "12 kg"),
        (["$5", "-$1.50"], "numbers", "$5"),
        (["5%", "12 %"], "numbers", "12 %"),
        (["1.5", "n/a", "n/a", "n/a"], "numbers", "n/a"),
        (["1", "2", "<LOD"], "numbers", "<LOD"),
        (["2020-01-31", "2021-03-01 10:00:00+01:00"], "dates", "2020-01-31"),
        (["1/31/2020", "31.01.2020"], "dates", "1/31/2020"),
        (["3 Jan 2020", "March 4, 2021"], "dates", "3 Jan 2020"),
    ],
)
def test_numbers_and_dates_left_as_text_are_refused(cells, what, shown):
    with pytest.raises(ValueError, match=f"'pay'.*mostly {what}.*categorical") as error:
        read_column(cells, "pay").check_labels()
    assert repr(shown) in str(error.value)
    read_column(pd.Categorical(cells), "pay").check_labels()


@pytest.mark.parametrize(
    "cells",
    [
        ["s12", "s13"],
        ["18-24", "25-34", "65+"],
        ["1st", "2nd", "3rd"],
        ["3a", "3b", "4A"],
        ["1_2", "1_3"],
        ["yes", "no", "n/a", "3"],
        ["none", "unknown"],
    ],
)
def test_labels_are_labels(cells):
    column = read_column(cells, "group")
    column.check_labels()
    assert column.kind == "category"


def test_blank_text_among_numbers_is_missing():
    column = read_column(["1.5", "", " ", "nan", None], "pay")
    assert column.kind == "number"
    assert_array_equal(column.numbers(), [1.5, NAN, NAN, NAN, NAN])
    assert column.is_missing().tolist() == [False, True, True, True, True]


def test_a_file_read_with_the_wrong_separator_is_refused():
    table = read_table(pd.read_csv(io.StringIO("age;town\n31;Oslo\n45;Bern\n")))
    with pytest.raises(ValueError, match=r"whole lines.*separator ';'"):
        table.column(0).check_labels()


def test_a_csv_reads_alike_in_pandas_and_polars():
    text = 'age,pay,town,member\n31,"1,200",Oslo,true\n,900,,\n45,950,Bern,false\n'
    for read in pd.read_csv, pl.read_csv:
        table = read_table(read(io.BytesIO(text.encode())))
        assert table.kinds == ("number", "category", "category", "category")
        with pytest.raises(ValueError, match=r"'pay'.*'1,200'"):
            table.column(1).check_labels()


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pl.LazyFrame({"a": [1]}), TypeError, r"X\.collect\(\)"),
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1.0]), ValueError, "Reshape your data"),
        (np.ones((0, 2)), ValueError, r"no rows.*0 sample\(s\)"),
        (pd.DataFrame(index=[1]), ValueError, r"no columns.*0 feature\(s\)"),
        (np.ones((1, 1), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": [1j]}), ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": [[1, 2]]}), ValueError, "'a' has nested values"),
        (pl.DataFrame({"a": [{"b": 1}]}), ValueError, "'a' has nested values"),
        (pa.table({"a": [[1, 2]]}), ValueError, "'a' has nested values"),
    ],
)
def test_what_is_no_table_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        list(read_table(X).kinds)


@each_library
def test_columns_are_replaced_in_a_copy(convert):
    X = convert(pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [3, 4]}))
    new = read_table(X).with_columns({0: np.array([0.5, 1]), 1: np.array(["u", "v"])})
    assert type(new.native) is type(X)
    assert new.numbers([0, 2]).tolist() == [[0.5, 3], [1, 4]]
    assert new.column(1).ids("b").tolist() == ["u", "v"]
    assert read_table(X).numbers([0]).tolist() == [[1], [2]]


def test_pandas_keeps_its_index_and_may_repeat_labels():
    table = read_table(pd.DataFrame([[1, "a"], [2, "b"]], ["p", "q"], ["k", "k"]))
    new = table.with_columns({1: pd.Series([7, 8])}).native
    assert (new.index.tolist(), new.to_numpy().tolist()) == (
        ["p", "q"],
        [[1, 7], [2, 8]],
    )
    with pytest.raises(ValueError, match="2 of that name"):
        table.header.find("k", "group")


def test_a_label_comes_before_a_position():
    header = unpack(pickle.loads(pickle.dumps(pack(Header(3, (1, 2, ("a", 0)))))))
    assert [header.find(k, "") for k in (1, 2, 0, -1, ("a", 0))] == [0, 1, 0, 2, 2]
    for key in 3, "b", True, [1]:
        with pytest.raises(ValueError, match=r"group is .* X has the columns \[1, 2"):
            header.find(key, "group")
    assert Header(2).names == ["x0", "x1"]


def test_features_are_counted_and_named_as_in_scikit_learn():
    model, frame = BaseEstimator(), pd.DataFrame({"a": [1], "b": ["x"]})
    read_features(model, frame, reset=True)
    with pytest.raises(ValueError, match="feature names should match"):
        read_features(model, frame[["b", "a"]], reset=False)
    read_features(model, np.ones((1, 3)), reset=True)
    assert vars(model) == {"n_features_in_": 3}
    with pytest.raises(ValueError, match="X has 2 features, but"):
        read_features(model, np.ones((1, 2)), reset=False)


@pytest.mark.parametrize(
    "read", [read_numbers, read_labels, lambda v: check_per_row("w", v, 2)]
)
def test_lazy_values_are_refused_with_advice(read):
    with pytest.raises(TypeError, match="collect"):
        read(pl.LazyFrame({"y": [0, 1]}))


@pytest.mark.parametrize("labels", [["0", "1"], ["1.5", "b"], [0, 1], [False, True]])
def test_class_weights_go_by_the_labels_as_they_are(labels):
    y = read_labels(labels)
    assert encode_classes(y, None, {labels[1]: 5})[2].tolist() == [1, 5]
    with pytest.raises(ValueError, match="not in class_weight, which has"):
        encode_classes(y, None, {"other": 5})
