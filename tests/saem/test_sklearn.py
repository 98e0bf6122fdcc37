"""Both estimators as citizens of scikit-learn."""

import numpy as np
import pytest
import sklearn
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression, lpd_scorer
from tests.saem.oracles import simulate

SKLEARN_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        ARDLogisticSAEM(max_iter=20, burn_in=20, n_chains=2, n_draws=20, thin=3),
        LangevinLogisticRegression(burn_in=40, n_chains=2, n_draws=40, thin=3),
    ],
)
def test_estimator_checks(estimator, check):
    if "weight_equivalence" in check.func.__name__ and SKLEARN_VERSION < (1, 9):
        pytest.skip("In older releases this check can give its two fits other labels.")
    check(estimator)


def test_more_classes_go_through_one_vs_rest(make):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        make().fit(X, y)
    assert OneVsRestClassifier(make()).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("getter", ["auto", "feature_importances_"])
def test_selectors_find_the_true_features(getter):
    X, y = simulate(300, coef=(0, 2, 0, 0, -2, 0))
    model = ARDLogisticSAEM(max_iter=200, random_state=0)
    for selector in [
        SelectFromModel(model, importance_getter=getter),
        RFE(model, n_features_to_select=2, step=2, importance_getter=getter),
    ]:
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 4]


def test_a_search_goes_on_past_a_divergent_step(make):
    search = GridSearchCV(
        make(kernel="ula"), {"step_size": [50.0, 0.2]}, scoring=lpd_scorer, cv=2
    )
    with pytest.warns((FitFailedWarning, UserWarning)) as caught:
        search.fit(*simulate())
    assert any("Try step_size=0.1" in str(warning.message) for warning in caught)
    assert search.best_params_ == {"step_size": 0.2}
    assert np.isfinite(search.best_score_)


def test_verbose_shows_a_progress_bar(make, capsys):
    make().fit(*simulate())
    assert capsys.readouterr().err == ""
    make(verbose=1).fit(*simulate())
    assert "Sampling: 100%" in capsys.readouterr().err
