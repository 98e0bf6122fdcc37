"""The scorer of lists."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, KFold

from sk_tempered import VBMatrixCompletion
from sk_tempered.metrics import ndcg_scorer


@pytest.mark.parametrize(("n", "threshold"), [(10, None), (3, 2.0), (200, -9.0)])
def test_equals_scikit_learns_on_the_full_matrix(ratings, model, n, threshold):
    # A column that the fit never saw is in no list, but scikit-learn ranks it last.
    known = np.isin(ratings.X_test[:, 1], ratings.X[:, 1])
    X, y = ratings.X_test[known], ratings.y_test[known]
    relevant, scores = np.zeros((90, 80)), np.full((90, 80), -1.0)
    relevant[*X.T] = y >= (y.mean() if threshold is None else threshold)
    for row, (columns, values) in enumerate(
        zip(*model.recommend(range(90), 80), strict=True)
    ):
        listed = np.isfinite(values)
        scores[row, columns[listed].astype(int)] = values[listed]
    kept = relevant.any(axis=1)
    expected = ndcg_score(relevant[kept], scores[kept], k=n)
    assert ndcg_scorer(model, X, y, n=n, threshold=threshold) == pytest.approx(expected)


def test_a_search_tunes_lists(ratings):
    X = pd.DataFrame(ratings.X, columns=["user", "item"]).astype(str)
    search = GridSearchCV(
        VBMatrixCompletion(), {"max_rank": [0, 4]}, scoring=ndcg_scorer, cv=KFold(2)
    ).fit(X, ratings.y)
    assert search.best_params_ == {"max_rank": 4}
    with pytest.raises(ValueError, match="feature names"):
        ndcg_scorer(search, X[["item", "user"]], ratings.y)


def test_what_has_no_score_is_refused(ratings, model):
    with pytest.raises(ValueError, match="No cell is relevant"):
        ndcg_scorer(model, ratings.X, ratings.y, threshold=99)
    with pytest.raises(TypeError, match="DummyRegressor makes none"):
        ndcg_scorer(DummyRegressor(), ratings.X, ratings.y)
