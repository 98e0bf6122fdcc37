"""Sorting observations in pieces, against pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_tempered._table import libraries, read_table
from sk_tempered.completion._data import cells, entries, pieces


@pytest.mark.parametrize("piece", [7, 1000])
def test_entries_are_the_groups_of_equal_observations(monkeypatch, piece):
    for module in cells, entries, pieces:
        monkeypatch.setattr(module, "PIECE", piece)
    rng = np.random.default_rng(0)
    given = pd.DataFrame(rng.integers([9, 6, 4], size=(300, 3)), columns=list("ijy"))
    given["weight"] = rng.random(300)
    found = entries.Entries.collect(*(given[name].to_numpy() for name in given))
    expected = given.groupby(list("ijy"), as_index=False).sum()
    assert_allclose([*found.codes, found.values, found.weights], expected.T)
    assert_array_equal(found.by_column, np.argsort(found.columns, kind="stable"))
    merged = found.cells(1, found.weights, found.values).merged()
    by_cell = given.pivot_table("weight", "j", "i", "sum", fill_value=0)
    assert_allclose(merged.matrix(merged.weight).toarray(), by_cell)
    assert_allclose(found.sums(1, found.weights), by_cell.sum(axis=1))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_long_columns_of_text_are_read_whole(monkeypatch, frame):
    monkeypatch.setattr(libraries, "_PIECE", 3)
    given = {"user": list("abcdefgh"), "item": list(range(8))}
    table = read_table(frame(given))
    assert [table.column(j).ids("X").tolist() for j in (0, 1)] == [*given.values()]
