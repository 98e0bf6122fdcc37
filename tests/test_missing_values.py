"""A missing value, in any container and any argument, never passes for another."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import sk_tempered as sk
from tests import zoo

GAP = np.arange(30) == 7
MISSING = "NaN|missing"


def listed(values):
    return [None if gap else v for v, gap in zip(values.tolist(), GAP, strict=True)]


def coded(values):
    """Return a dictionary as pandas and Parquet give it, with a code under its null."""
    return pa.chunked_array([pa.array(pd.Categorical(listed(values)))])


COLUMNS = {
    "masked": lambda values: np.ma.array(values, mask=GAP),
    "list": listed,
    "nullable": lambda values: pd.Series(listed(values)).convert_dtypes(),
    "object": lambda values: pd.Series(values, dtype=object).mask(GAP, pd.NA),
    "categorical": lambda values: pd.Series(listed(values), dtype="category"),
    "polars": lambda values: pl.Series(listed(values)),
    "pyarrow": lambda values: pa.array(listed(values)),
    "dictionary": coded,
    "pandas_dictionary": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(coded(values))
    ),
}


def rows(name):
    model, X, y = zoo.CASES[name]
    return clone(model), X[:30], y[:30]


@pytest.mark.parametrize("container", COLUMNS)
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        *((name, "y") for name in ["logistic", "poisson", "ard"]),
        *((name, "sample_weight") for name in ["logistic", "ard", "completion"]),
        ("completion", "y"),
        ("poisson", "exposure"),
        ("poisson", "clusters"),
    ],
)
def test_beside_x(name, argument, container):
    model, X, y = rows(name)
    given = {"y": y, argument: COLUMNS[container](1 + np.arange(30) % 2)}
    with pytest.raises(ValueError, match=MISSING):
        model.fit(X, **given)


@pytest.mark.parametrize("container", COLUMNS)
def test_the_nonlinear_model_skips_a_row_without_y(container):
    model, X, y = zoo.fit("nonlinear"), *rows("nonlinear")[1:]
    expected = sk.lpd_scorer(model, X[~GAP], y[~GAP])
    assert sk.lpd_scorer(model, X, COLUMNS[container](y)) == pytest.approx(expected)


def with_dictionary(X, j, kind):
    columns = {f"x{k}": pa.array(column.tolist()) for k, column in enumerate(X.T)}
    table = pa.table(columns | {f"x{j}": coded(X[:, j])})
    return table if kind == "pyarrow" else table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("kind", ["pyarrow", "pandas"])
@pytest.mark.parametrize(
    ("name", "j"),
    [
        ("nonlinear", 0),
        ("completion", 1),
        ("random_effects", 2),
    ],
)
def test_in_a_dictionary_column_of_x(name, j, kind):
    model, X, y = rows(name)
    with pytest.raises(ValueError, match=MISSING):
        model.fit(with_dictionary(X, j, kind), y)


def test_the_imputer_fills_a_null_in_a_dictionary():
    X = np.random.default_rng(0).normal(size=(30, 1)) + np.eye(3)[np.arange(30) % 3]
    imputer = sk.VBMatrixImputer(column_types={0: "continuous"})
    expected = imputer.fit_transform(np.where(np.outer(GAP, [1, 0, 0]), np.nan, X))
    found = imputer.fit_transform(with_dictionary(X, 0, "pyarrow"))
    assert_allclose(np.asarray(found, float), expected)
