import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_tempered import VBMatrixCompletion, matrix_to_observations
from tests.completion.data import simulate


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("preference", [0.0, 0.5])
def test_is_as_accurate_as_a_refit(side, preference):
    data = simulate((400, 400), 3, 24_000, bias=0.5, preference=preference)
    late, scored = data.X[:, side] >= 370, data.X_test[:, side] >= 370
    test = data._replace(X_test=data.X_test[scored], y_test=data.y_test[scored])
    model = VBMatrixCompletion(clip=False).fit(data.X[~late], data.y[~late])
    earlier = model.predict(data.X[~late], return_std=True)
    assert model.fold_in(data.X[late], data.y[late]) is model
    assert test.rmse(model) < test.rmse(VBMatrixCompletion().fit(data.X, data.y)) + 0.01
    assert_array_equal(model.predict(data.X[~late], return_std=True), earlier)


@pytest.mark.parametrize("side", [0, 1])
def test_a_copy_of_an_id_gets_its_posterior_pattern_included(ratings, side):
    model = VBMatrixCompletion(tol=1e-6, max_iter=2000).fit(ratings.X, ratings.y)
    assert model.pattern_used_
    own = ratings.X[:, side] == 7
    twin = ratings.X[own].copy()
    twin[:, side] = 1000
    model.fold_in(twin, ratings.y[own])
    assert_allclose(
        model.predict(twin, True), model.predict(ratings.X[own], True), atol=2e-3
    )


def test_observations_add_up_and_new_values_replace_old(model):
    X, y = np.array([[99, j] for j in range(6)]), np.arange(6.0)
    model.set_params(clip=False)  # a replaced value has still widened the range
    at_once = copy.deepcopy(model).fold_in(X, y, sample_weight=y + 1)
    model.fold_in(X[:4], [0, 1, 2, -9], [1, 2, 3, 7]).fold_in(X[3:], y[3:], y[3:] + 1)
    cells = [[99, j] for j in model.column_ids_]
    assert_allclose(model.predict(cells, True), at_once.predict(cells, True))


@pytest.mark.parametrize(
    ("likelihood", "repeats"), [("normal", [4, 5]), ("robust", [4.5, 4.5])]
)
def test_a_weight_counts_as_repeats(ratings, likelihood, repeats):
    model = VBMatrixCompletion(likelihood=likelihood).fit(ratings.X, ratings.y)
    weighted = copy.deepcopy(model).fold_in([[99, 1], [99, 2]], [4.5, 0.0], [2, 0])
    model.fold_in([[99, 1], [99, 1]], repeats)
    assert_allclose(model.predict([[99, 3]], True), weighted.predict([[99, 3]], True))


def test_side_chooses_who_learns(model):
    rows, columns = model.row_factors_, model.column_factors_
    by_row = copy.deepcopy(model).fold_in([[0, 0]], [9.0])
    assert (by_row.row_factors_ != rows).any(axis=1).nonzero()[0].tolist() == [0]
    assert_array_equal(by_row.column_factors_, columns)
    model.fold_in([[0, 0]], [9.0], side="columns")
    assert (model.column_factors_ != columns).any(axis=1).nonzero()[0].tolist() == [0]
    assert_array_equal(model.row_factors_, rows)


def test_ids_new_on_both_sides_are_added(model):
    cells = [[row, 999] for row in range(10)]  # several, since one may be clipped
    prior = model.predict(cells)
    model.fold_in([[2, 0], ["ann", 1], ["ann", 999]], [1.0, 1.0, 9.0])
    assert (model.row_ids_[-1], model.column_ids_[-1]) == ("ann", 999)
    assert (model.predict(cells) != prior).any()
    offered = model.recommend(["ann"], n=len(model.column_ids_) - 2)[0][0]
    assert set(offered) == set(model.column_ids_) - {1, 999}


def test_failure_leaves_the_model_as_it_was(model, ratings):
    before = model.predict(ratings.X_test)
    with pytest.raises(ValueError, match="NaN"):
        model.fold_in([[99, 0], [0, 0]], [1.0, np.nan])
    with pytest.raises(ValueError, match="side must be one of"):
        model.fold_in([[99, 0]], [1.0], side="users")
    assert 99 not in model.row_ids_
    assert_array_equal(model.predict(ratings.X_test), before)


@pytest.mark.parametrize("side", [0, 1])
def test_one_at_a_time_equals_all_at_once(ratings, model, side):
    new = ratings.X + np.eye(2, dtype=int)[side] * 1000
    at_once = copy.deepcopy(model).fold_in(new, ratings.y)
    for key in np.unique(new[:, side]):  # enough for blocks to merge twice over
        own = new[:, side] == key
        model.fold_in(new[own][:2], ratings.y[own][:2] + 1)
        model.fold_in(new[own], ratings.y[own], side=["rows", "columns"][side])
    model, cells = (
        pickle.loads(pickle.dumps(model)),
        np.vstack([new, ratings.X, [[-1, -1]]]),
    )
    assert len(model._model.sides[0].blocks) < 24
    assert_array_equal(model.row_ids_, at_once.row_ids_)
    assert_allclose(model.row_factors_, at_once.row_factors_)
    assert_allclose(model.predict(cells, True), at_once.predict(cells, True))
    for rank_by in ("mean", "relevance"):
        found, expected = (
            m.recommend(m.row_ids_, rank_by=rank_by) for m in (model, at_once)
        )
        assert_allclose(found, expected)


def test_a_column_learns_from_rows_that_were_folded_in(model):
    model.fold_in([[99, 1], [99, 2]], [1.0, 2.0]).fold_in([[99, 999]], [3.0])
    together = copy.deepcopy(model).fold_in(
        [[99, 999], [0, 999]], [3, 1], side="columns"
    )
    model.fold_in([[0, 999]], [1.0], side="columns")
    assert_allclose(model.column_factors_, together.column_factors_)


def test_serving_allocates_nothing_in_proportion_to_the_rows():
    data = simulate((30_000, 12), 1, 90_000)
    model = VBMatrixCompletion(max_rank=1, tol=1.0).fit(data.X, data.y)

    def serve(k):
        model.fold_in([[-k, 0], [-k, 1]], [1.0, 2.0]).fold_in([[k, 0]], [1.0])
        model.fold_in([[k, 100 + k]], [1.0]).predict([[-k, 3], [k, 3]], return_std=True)
        model.recommend([-k, k], rank_by="relevance")

    serve(1)  # builds the indexes
    tracemalloc.start()
    serve(2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 30_000  # two bytes a row


def test_threads_lose_no_update_and_readers_see_whole_models(ratings, model):
    before = model.predict(ratings.X_test)

    def work(k):
        model.fold_in([[1000 + k, 0], [1000 + k, 2000 + k % 7]], [1.0, 2.0])
        with pytest.raises(ValueError, match="NaN"):
            model.fold_in([[0, 0]], [np.nan])
        assert 0 not in model.recommend([1000 + k], 50, rank_by="relevance")[0]
        assert_array_equal(model.predict(ratings.X_test), before)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(120)))
    assert sorted(model.row_ids_[-120:]) == list(range(1000, 1120))


@pytest.mark.parametrize("likelihood", ["robust", "normal"])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_id_beyond_the_fitted_range_is_not_clipped_to_it(likelihood, side, sign):
    sizes = np.append(np.linspace(1, 10, 39), 25)
    table = sign * np.outer(sizes, np.linspace(1, 2, 30))
    table += np.random.default_rng(0).normal(scale=0.1, size=table.shape)
    X, y = matrix_to_observations(table.T if side else table)
    late = X[:, side] == 39
    given = late & (X[:, 1 - side] % 3 != 1)
    model = VBMatrixCompletion(likelihood=likelihood).fit(X[~late], y[~late])
    model.fold_in(X[given], y[given])
    assert_allclose(model.predict(X[late & ~given]), y[late & ~given], rtol=0.05)


def test_a_typing_error_does_not_stretch_the_range(ratings):
    low, high = np.quantile(ratings.y, [0.2, 0.8])
    model = VBMatrixCompletion().fit(ratings.X, ratings.y.clip(low, high))
    model.fold_in([[99, j] for j in range(5)], [999, high, low, high, -999])
    predictions = model.predict(ratings.X)
    assert (predictions.min(), predictions.max()) == (low, high)


def test_cells_that_share_no_id_with_the_model_warn(model):
    with pytest.warns(UserWarning, match="knows none of these.* 900 and 901"):
        model.fold_in([[900, 901], [900, 902]], [1.0, 2.0])
    model.fold_in([[903, 904], [903, 0]], [1.0, 2.0])
    assert {900, 903} <= set(model.row_ids_)
