"""Rows in groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_tempered import VBMatrixImputer

N_GROUPS, SIZE = 200, 6


def schools():
    rng, ids = np.random.default_rng(0), np.arange(N_GROUPS).repeat(SIZE)
    trait, own, effect = rng.normal(size=(3, N_GROUPS))[:, ids]
    x = own + rng.normal(size=len(ids))
    truth = pd.DataFrame(
        {
            "school": [f"s{i}" for i in ids],
            "trait": trait,
            "kind": np.where(trait + own > 0, "old", "new"),
            "x": x,
            "y": x - 2 * own + trait + 1.5 * effect + 0.5 * rng.normal(size=len(ids)),
        }
    )
    hidden = rng.random(truth.shape) < [0, 0.3, 0.3, 0.2, 0.4]
    hidden[: 10 * SIZE, 1:3] = True
    return truth, truth.mask(hidden)


TRUTH, HOLED = schools()


@pytest.fixture(scope="module")
def imputer():
    return VBMatrixImputer().fit(HOLED)


def analyse(table):
    """Return the slope and the sd within schools, and the sd of their means."""
    means = table.groupby("school")[["x", "y"]].transform("mean")
    x, y = (table[["x", "y"]] - means).to_numpy().T
    return x @ y / (x @ x), np.std(y - x @ y / (x @ x) * x), means["y"].std()


def test_draws_keep_the_slope_and_the_variances(imputer):
    found = np.mean([analyse(t) for t in imputer.sample(HOLED, 4, 0, as_frame=True)], 0)
    # One draw has relative sds of 0.016, 0.032 and 0.009, as has the truth given what
    # is seen. These are four standard errors. The slope across schools is 0.
    assert (np.abs(found / analyse(TRUTH) - 1) < [0.07, 0.14, 0.04]).all()


def test_what_is_constant_in_a_group_stays_so(imputer):
    holed = HOLED.assign(school=HOLED["school"].mask(np.arange(len(HOLED)) % 17 == 0))
    fresh = HOLED.assign(school="new " + HOLED["school"])
    for model, table in (VBMatrixImputer().fit(holed), holed), (imputer, fresh):
        for filled in model.transform(table), *model.sample(table, 2, 0, as_frame=True):
            assert not filled.isna().any(axis=None)
            told = filled[table["school"].notna()].groupby("school")
            assert (told[["trait", "kind"]].nunique() == 1).all(axis=None)


def test_transform_uses_a_known_group_and_doubts_a_new_one(imputer):
    holes, errors = HOLED["y"].isna().to_numpy(), []
    for table in HOLED, HOLED.assign(school="new " + HOLED["school"]):
        filled, std = imputer.transform(table, return_std=True)
        error = (filled["y"] - TRUTH["y"])[holes]
        errors.append(error.std())
        assert 0.6 < np.std(error / std[holes, -1]) < 1.2
    assert errors[0] < 0.75 * errors[1]


def test_a_missing_id_is_found_by_the_rows_constants():
    holed = TRUTH.assign(school=TRUTH["school"].mask(np.arange(len(TRUTH)) % 7 == 0))
    assert_array_equal(
        VBMatrixImputer().fit_transform(holed)["school"], TRUTH["school"]
    )


def test_ids_of_any_type_can_be_named(imputer):
    ids = 2**60 + pd.factorize(HOLED["school"], sort=True)[0]
    filled = VBMatrixImputer(random_effects=["school"]).fit_transform(
        HOLED.assign(school=ids)
    )
    assert_array_equal(filled["school"], ids)
    assert_allclose(filled["y"], imputer.transform(HOLED)["y"])
    for wrong, message in ("school", "must be a list"), (["class"], "column 'class'"):
        with pytest.raises(ValueError, match=message):
            VBMatrixImputer(random_effects=wrong).fit(HOLED)


def test_unrelated_columns_of_labels_do_no_harm():
    rng, n = np.random.default_rng(0), 1500
    X = rng.normal(size=(n, 3))
    table = pd.DataFrame(
        np.where(rng.random(X.shape) < 0.3, np.nan, X), columns=list("abc")
    )
    table["y"] = X.sum(axis=1) + rng.normal(size=n)
    table = table.assign(
        **{k: pd.Categorical(rng.integers(45, size=n)) for k in "pqrst"}
    )
    drawn = VBMatrixImputer().fit(table).sample(table, 3, 0)
    slopes = [np.linalg.lstsq(t[:, :3], t[:, 3], rcond=None)[0] for t in drawn]
    assert np.mean(slopes) == pytest.approx(1, abs=0.08)


def test_groups_do_not_make_rare_labels_likely():
    rng, n = np.random.default_rng(0), 400
    town = np.array(["big"] * (n - 8) + [f"village {k}" for k in range(8)], object)
    table = pd.DataFrame({"job": rng.integers(150, size=n).astype(str), "town": town})
    table["job"], table["pay"] = "job " + table["job"] + "!", rng.normal(size=n)
    table.loc[: n // 4, "town"] = None
    filled = VBMatrixImputer().fit_transform(table)["town"][: n // 4]
    assert np.mean(filled == "big") > 0.97
