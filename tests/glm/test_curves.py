"""Curves and pairs, through the public estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from sk_tempered import (
    GibbsVBClassifier,
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBLogisticRegressionCV,
    TemperedVBNegativeBinomialRegressor,
    TemperedVBPoissonRegressor,
)

BOTH = {"smooth": True, "interactions": "auto"}


def frame(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": rng.uniform(-2, 2, n),
            "arm": rng.choice(["a", "b", "c"], n),
            "z": rng.normal(size=n),
            "idle": rng.lognormal(size=n),
        }
    )
    return X, 1.5 * np.cos(2 * X.x) + np.where(X.arm == "b", 1.0, -0.5) * X.z, rng


def labels(model):
    return [term.label(model._terms.header.names) for term, _ in model._terms.parts()]


def normal(f, rng):
    return f + rng.normal(size=len(f))


def binary(f, rng):
    return rng.random(len(f)) < expit(2 * f)


def classes(f, rng):
    return (np.outer(f, [-1.5, 0, 1.5]) + rng.gumbel(size=(len(f), 3))).argmax(axis=1)


def counts(f, rng):
    return rng.poisson(np.exp(f / 2 + 1))


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (TemperedVBLinearRegression(), normal),
        (TemperedVBLinearRegression(prior_scale="weak"), normal),
        (TemperedVBLinearRegression(prior_scale="shared"), normal),
        (TemperedVBLinearRegression(prior_scale=2.0, fit_intercept=False), normal),
        (TemperedVBLinearRegression(random_effects={"arm": ["x"]}), normal),
        (TemperedVBLogisticRegression(), binary),
        (TemperedVBLogisticRegression(), classes),
        (TemperedVBLogisticRegressionCV(alphas=[0.5, 1.0]), binary),
        (GibbsVBClassifier(), binary),
        (TemperedVBPoissonRegressor(), counts),
        (TemperedVBNegativeBinomialRegressor(), counts),
    ],
)
def test_every_model_gains_from_curves_and_pairs(model, draw):
    X, f, rng = frame(2400)
    y, train, test = np.asarray(draw(f, rng)), slice(600), slice(600, None)
    lines = model.fit(X[train], y[train]).score(X[test], y[test])
    model.set_params(**BOTH).fit(X[train], y[train])
    assert model.score(X[test], y[test]) > lines + 0.08
    assert ("arm:z" in labels(model)) == (not hasattr(model, "random_effects_"))
    assert not [name for name in model.summary().names if name.startswith("s(")]
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.predict(X[:9]), model.predict(X[:9]))
