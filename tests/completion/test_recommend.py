import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone

from sk_tempered import VBMatrixCompletion
from tests.completion import oracle


def row_of(model, row):
    return np.column_stack([np.full(len(model.column_ids_), row), model.column_ids_])


@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize("quantile", [None, 0.05, 0.9])
def test_equals_sorting_every_unseen_cell(ratings, family, quantile, monkeypatch):
    monkeypatch.setattr(
        "sk_tempered.completion._recommender.ranking._SCORES_PER_BLOCK", 100
    )
    X, rows = ratings.X, [5, 0, 999, 5, 17]
    model = VBMatrixCompletion(family=family).fit(X, ratings.y.clip(max=2))
    options = (
        {"rank_by": "quantile", "quantile": quantile}
        if quantile
        else {"rank_by": "mean"}
    )
    columns, scores = model.recommend(rows, n=4, **options)
    assert columns.shape == scores.shape == (5, 4)
    for row, chosen, score in zip(rows, columns, scores, strict=True):
        mean, variance = oracle.cell_moments(model, row_of(model, row))
        expected = norm(mean, np.sqrt(variance)).ppf(quantile or 0.5)
        expected[np.isin(model.column_ids_, X[X[:, 0] == row, 1])] = -np.inf
        best = np.argsort(-expected)[:4]
        assert_array_equal(chosen, model.column_ids_[best])
        assert_allclose(score, expected[best])


@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_draws_have_the_posterior_moments(ratings, family):
    model = VBMatrixCompletion(family=family).fit(ratings.X, ratings.y)
    options = {"candidates": [3], "exclude_seen": False, "rank_by": "draw"}
    rng, n = np.random.default_rng(0), 1000
    draws = np.ravel(
        [model.recommend([0], 1, random_state=rng, **options)[1] for _ in range(n)]
    )
    (mean,), (variance,) = oracle.cell_moments(model, np.array([[0, 3]]))
    squares = (draws - mean) ** 2
    assert draws.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / n))
    assert squares.mean() == pytest.approx(variance, abs=4 * squares.std() / np.sqrt(n))


def test_candidates_may_repeat_or_be_unknown(model):
    columns, scores = model.recommend(
        [0], 3, candidates=[4, 999, 4, 2], exclude_seen=False, rank_by="mean"
    )
    assert sorted(columns[0]) == [2, 4, 999]
    model.set_params(clip=False)
    assert_allclose(scores[0], model.predict([[0, column] for column in columns[0]]))


def test_a_short_list_is_filled_with_none(ratings, model):
    seen = ratings.X[ratings.X[:, 0] == 0, 1]
    unseen = np.setdiff1d(model.column_ids_, seen)[0]
    columns, scores = model.recommend([0], 3, candidates=[seen[0], unseen])
    assert columns.tolist() == [[unseen, None, None]]
    assert np.isneginf(scores).tolist() == [[False, True, True]]


def test_no_rows(model):
    assert [part.shape for part in model.recommend([], 3)] == [(0, 3), (0, 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"row_ids": 3}, "1-D sequence"),
        ({"row_ids": "ann"}, "1-D sequence"),
        ({"n": 0}, "n must be"),
        ({"candidates": []}, "candidates is empty"),
        ({"rank_by": "median"}, "'mean', 'quantile', 'draw'"),
        ({"quantile": 1.0}, "quantile must be"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.recommend(**{"row_ids": [0], **arguments})


@pytest.fixture(scope="module")
def clicks():
    """Rows and columns fall into three groups, and rows mostly take their own."""
    same = np.arange(300)[:, None] % 3 == np.arange(90) % 3
    return np.argwhere(np.random.default_rng(0).random(same.shape) < 0.02 + 0.3 * same)


class TestRelevance:
    def test_needs_only_clicks_and_follows_fold_in(self, clicks):
        model = VBMatrixCompletion().fit(clicks, np.ones(len(clicks)))
        model.fold_in([["ann", j] for j in (1, 4, 7, 10)], np.ones(4))
        columns, scores = model.recommend([0, 2, "ann"], 5)
        assert (columns % 3 == [[0], [2], [1]]).all()
        assert ((scores > 0.02) & (scores < 1)).all()
        model.fold_in([[i, 900] for i in range(3, 300, 3)], np.ones(99))
        assert model.recommend([0], 1)[0] == 900
        others = model.recommend(range(1, 300, 3), 10)[0]
        assert (others == 900).any(axis=1).mean() < 0.25
        with pytest.warns(UserWarning, match='equal.*rank_by="relevance"'):
            model.recommend([0], rank_by="mean")

    @pytest.mark.parametrize("likelihood", ["robust", "normal", "ordinal"])
    def test_wants_columns_both_taken_and_liked(self, clicks, likelihood):
        y = 3 * (clicks[:, 1] % 2) + np.random.default_rng(0).integers(
            3, size=len(clicks)
        )
        model = VBMatrixCompletion(likelihood=likelihood, max_rank=3).fit(clicks, y)
        columns, _ = model.recommend(np.arange(300), 2)
        assert (columns % 2 == 1).all()
        assert np.mean(columns % 3 == np.arange(300)[:, None] % 3) > 0.95
        chosen, _ = model.recommend(
            [0], 3, candidates=[999, 3, 1], exclude_seen=False, rank_by="relevance"
        )
        assert chosen.tolist() == [[3, 1, 999]]

    def test_follows_popularity_when_there_is_nothing_else(self):
        popularity = 0.6 / np.arange(1, 201) ** 0.7
        X = np.argwhere(np.random.default_rng(0).random((600, 200)) < popularity)
        model = VBMatrixCompletion().fit(X, np.ones(len(X)))
        columns, _ = model.recommend(
            [*range(600), 999], 3, exclude_seen=False, rank_by="relevance"
        )
        assert np.mean(columns == [0, 1, 2]) > 0.95
        assert columns[-1].tolist() == [0, 1, 2]

    def test_serves_a_model_of_an_earlier_release(self):
        path = Path(__file__).parents[1] / "stored/0.2.0/completion_pattern.pickle"
        old, X, y, _ = pickle.loads(path.read_bytes()).values()
        assert old.likelihood == "normal"
        found, expected = (
            m.recommend(np.arange(9), 3)[1] for m in (old, clone(old).fit(X, y))
        )
        assert_allclose(found, expected, rtol=1e-3)  # each stops at its tol


def test_sampled_means_have_the_posterior_moments(ratings, model):
    cells, n = np.vstack([ratings.X_test[:3], [[-1, 0]]]), 500
    draws = model.sample_means(cells, n, random_state=0)
    mean, variance = oracle.cell_moments(model, cells)
    squares = (draws - mean) ** 2
    assert (abs(draws.mean(axis=0) - mean) < 4 * np.sqrt(variance / n)).all()
    assert (
        abs(squares.mean(axis=0) - variance) < 4 * squares.std(axis=0) / n**0.5
    ).all()
