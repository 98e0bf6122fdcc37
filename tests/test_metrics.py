import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import lognorm, norm
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE, RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    BayesianRidge,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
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
    proba = np.exp(model.fit(X, labels).predict_log_proba(X))
    assert_allclose(proba, model.predict_proba(X), atol=0.002)
    loss = log_loss(labels, proba, sample_weight=WEIGHTS)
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
    last = model.fit(X, y).predict_log_proba(X[y == 2])[:, 2].mean()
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
    X, _ = simulate("logistic")
    y = X[:, 0] > np.median(X[:, 0])  # so clear that tempering can only lose
    search = GridSearchCV(
        TemperedVBLogisticRegression(),
        {"alpha": [0.01, 1.0]},
        scoring={"lpd": lpd_scorer, "accuracy": "accuracy"},
        refit="lpd",
        error_score="raise",
    )
    assert search.fit(X, y, sample_weight=WEIGHTS).best_params_ == {"alpha": 1.0}


@pytest.mark.parametrize(
    "selector",
    [RFE, partial(RFECV, scoring=lambda model, X, y: -X.shape[1])],
    ids=["RFE", "RFECV"],
)
def test_selectors_are_unwrapped(selector):
    X, y = simulate("poisson")
    X = np.c_[np.random.default_rng(1).normal(size=(len(y), 2)), X]
    fitted = selector(TemperedVBPoissonRegressor(), step=2).fit(X, y)
    kept = X[:, fitted.support_]
    bare = TemperedVBPoissonRegressor().fit(kept, y)
    assert kept.shape[1] < X.shape[1]
    assert lpd_scorer(fitted, X, y) == pytest.approx(lpd_scorer(bare, kept, y))


@pytest.mark.parametrize(("sign", "unit"), [(1, 1.0), (-1, 1e-9), (1, 1e12)])
def test_a_logged_target_is_scored_as_a_lognormal(sign, unit):
    X, y = simulate("poisson")
    y = unit * (y + 0.5)
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), BayesianRidge()),
        func=lambda y: sign * np.log(y),
        inverse_func=lambda t: np.exp(sign * t),
    ).fit(X, y)
    mean, std = model.regressor_.predict(X, return_std=True)
    expected = lognorm(std, scale=np.exp(sign * mean)).logpdf(y).mean()
    assert_allclose(lpd_scorer(make_pipeline(model), X, y), expected, atol=1e-6)
    with pytest.raises(ValueError, match="isn't finite at 0"):
        lpd_scorer(model, X, 0 * y)


def test_scaling_a_target_with_zeros_leaves_its_score():
    X, y = simulate("poisson")
    plain = TemperedVBLinearRegression(noise_variance=y.var()).fit(X, y)
    inner = TemperedVBLinearRegression(noise_variance=1.0)
    model = TransformedTargetRegressor(inner, transformer=StandardScaler()).fit(X, y)
    assert_allclose(lpd_scorer(model, X, y), lpd_scorer(plain, X, y), atol=1e-3)


@pytest.mark.parametrize("func", [np.cos, lambda y: np.minimum(y, 1.5)])
def test_a_transform_that_is_not_monotone_is_refused(func):
    X, y = simulate("poisson")
    model = TransformedTargetRegressor(
        BayesianRidge(), func=func, inverse_func=func, check_inverse=False
    )
    with pytest.raises(ValueError, match="flat, or turns back"):
        lpd_scorer(model.fit(X, y), X, y)


def test_groups_are_routed_as_by_logistic_regression_cv():
    X, y = simulate("logistic")
    groups, splits = np.arange(len(y)) % 8, []

    class Recording(GroupKFold):
        def split(self, X, y=None, groups=None):
            splits.append(list(groups))
            return super().split(X, y, groups)

    def received(model):
        splits.clear()
        with config_context(enable_metadata_routing=True):
            model.set_params(cv=Recording(2)).fit(X, y, groups=groups)
            make_pipeline(StandardScaler(), model).fit(X, y, groups=groups)
            outer = {"cv": [(TRAIN, TEST)], "error_score": "raise"}
            cross_validate(model, X, y, params={"groups": groups}, **outer)
            model.set_params(cv=Recording(2).set_split_request(groups="site"))
            model.fit(X, y, site=groups + 1)
            with pytest.raises(TypeError, match="groups"):
                model.set_params(cv=2).fit(X, y, groups=groups)
        return list(splits)

    found = received(TemperedVBLogisticRegressionCV([0.5, 1.0]))
    assert found == [list(g) for g in (groups, groups, groups[TRAIN], groups + 1)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        assert found == received(LogisticRegressionCV(Cs=2))


def test_a_target_that_is_zero_but_for_rounding_has_a_density():
    X, y = simulate("linear")
    model = TransformedTargetRegressor(BayesianRidge(), transformer=StandardScaler())
    model.fit(X, y + 1)
    scores = [lpd_scorer(model, X, np.r_[first, y[1:]]) for first in (0, 1e-17)]
    assert scores[0] == pytest.approx(scores[1])
