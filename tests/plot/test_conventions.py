"""What all the displays have in common."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sk_tempered import plot
from tests import zoo

SUITED = {
    "AlphaCurveDisplay": "logistic_cv",
    "CaterpillarDisplay": "random_effects",
    "CoefficientDisplay": "logistic",
    "ComponentStrengthDisplay": "completion",
    "ELBODisplay": "logistic",
    "EffectDisplay": "logistic",
    "ImputationDisplay": "imputer",
    "IndividualFitDisplay": "nonlinear",
    "IntervalCalibrationDisplay": "poisson",
    "PredictiveCheckDisplay": "nonlinear",
    "RelevanceDisplay": "ard",
    "TraceDisplay": "langevin",
}
each_display = pytest.mark.parametrize("name", plot.__all__)


def draw(name, estimator):
    if SUITED[name] == "nonlinear":
        _, X, y = zoo.CASES["nonlinear"]
        return getattr(plot, name).from_estimator(estimator, X, y, x=1)
    _, X, y = zoo.CASES[SUITED[name]]
    data = {
        "EffectDisplay": [X],
        "ImputationDisplay": [X],
        "IntervalCalibrationDisplay": [X, y],
    }.get(name, [])
    return getattr(plot, name).from_estimator(estimator, *data)


def pixels(display):
    display.figure_.canvas.draw()
    return np.array(display.figure_.canvas.buffer_rgba())


@each_display
def test_a_search_of_a_pipeline_is_drawn_as_its_model(name):
    model, X, y = zoo.CASES[SUITED[name]]
    everything = [(np.arange(len(X)),) * 2]
    pipeline = Pipeline([("model", model)])
    search = GridSearchCV(pipeline, {}, scoring=lambda *_: 0, cv=everything).fit(X, y)
    bare = search.best_estimator_[-1]
    assert_array_equal(pixels(draw(name, search)), pixels(draw(name, bare)))


@each_display
def test_unsuitable_estimators_are_named(name):
    with pytest.raises(NotFittedError):
        draw(name, clone(zoo.CASES[SUITED[name]][0]))
    with pytest.raises(TypeError, match=r"^LogisticRegression "):
        draw(name, LogisticRegression().fit(*zoo.CASES["logistic"][1:]))
