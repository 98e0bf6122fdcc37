import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sk_tempered import (
    TemperedVBLogisticRegression,
    TemperedVBPoissonRegressor,
    lpd_scorer,
)
from tests.glm.problems import simulate

FLOOR = np.log(2.0**-52)
WEIGHTS = np.random.default_rng(0).uniform(0, 3, 80)
TRAIN, TEST = np.arange(50), np.arange(50, 80)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), TemperedVBLogisticRegression()]
)
def test_classifiers_score_the_negated_log_loss(model):
    X, y = simulate("softmax")
    labels = np.array(["c", "a", "b"])[y]
    loss = log_loss(
        labels, model.fit(X, labels).predict_proba(X), sample_weight=WEIGHTS
    )
    assert lpd_scorer(model, X, labels, WEIGHTS) == pytest.approx(-loss)


def test_regressors_are_read_as_normal():
    X, y = simulate("linear")
    mean, std = BayesianRidge().fit(scale(X), y).predict(scale(X), return_std=True)
    pipeline = make_pipeline(StandardScaler(), BayesianRidge()).fit(X, y)
    assert lpd_scorer(pipeline, X, y) == pytest.approx(norm.logpdf(y, mean, std).mean())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: make_pipeline(StandardScaler(), m),
        lambda m: make_pipeline(StandardScaler(), "passthrough", make_pipeline(m)),
        lambda m: GridSearchCV(make_pipeline(StandardScaler(), m), {}, cv=2),
        lambda m: make_pipeline(StandardScaler(), GridSearchCV(m, {}, cv=2)),
    ],
)
def test_wrappers_are_unwrapped_down_to_the_models_own_density(wrap):
    X, y = simulate("poisson")
    bare = TemperedVBPoissonRegressor().fit(scale(X), y)
    expected = bare.log_predictive_density(scale(X), y).mean()
    wrapped = wrap(TemperedVBPoissonRegressor()).fit(X, y)
    assert lpd_scorer(wrapped, X, y) == pytest.approx(expected)
    assert lpd_scorer(FrozenEstimator(wrapped), X, y) == pytest.approx(expected)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), TemperedVBLogisticRegression()]
)
def test_missing_and_unseen_classes(model):
    X, y = simulate("softmax")
    last = np.log(model.fit(X, y).predict_proba(X[y == 2])[:, 2]).mean()
    assert lpd_scorer(model, X[y == 2], y[y == 2]) == pytest.approx(last)
    model.fit(X[y < 2], y[y < 2])
    with pytest.warns(UserWarning, match=r"not trained on: \[2\]"):
        assert lpd_scorer(model, X[y == 2], y[y == 2]) == pytest.approx(FLOOR)


def test_a_zero_probability_scores_the_floor():
    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    assert lpd_scorer(tree, [[0]], [1]) == pytest.approx(FLOOR)


@pytest.mark.parametrize("model", [Ridge(), LinearSVC(), Pipeline([("only", Ridge())])])
def test_models_without_a_distribution_are_refused(model):
    X, y = simulate("logistic")
    with pytest.raises(TypeError, match="neither predict_proba nor"):
        lpd_scorer(model.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("scorer", "weighted"),
    [
        (lpd_scorer, True),
        (pickle.loads(pickle.dumps(lpd_scorer)), True),
        (lpd_scorer.set_score_request(sample_weight=False), False),
    ],
)
def test_weights_are_routed_in_a_dict_of_metrics(scorer, weighted):
    X, y = simulate("logistic")
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            TemperedVBLogisticRegression().set_fit_request(sample_weight=True),
            X,
            y,
            cv=[(TRAIN, TEST)],
            scoring={"lpd": scorer},
            params={"sample_weight": WEIGHTS},
            return_estimator=True,
        )
    densities = result["estimator"][0].log_predictive_density(X[TEST], y[TEST])
    expected = np.average(densities, weights=WEIGHTS[TEST] if weighted else None)
    assert_allclose(result["test_lpd"], expected)


def test_a_weighted_search_over_a_dict_of_metrics_without_routing():
    X, y = simulate("logistic")
    search = GridSearchCV(
        TemperedVBLogisticRegression(),
        {"alpha": [0.01, 1.0]},
        scoring={"lpd": lpd_scorer, "accuracy": "accuracy"},
        refit="lpd",
        error_score="raise",
    )
    assert search.fit(X, y, sample_weight=WEIGHTS).best_params_ == {"alpha": 1.0}
