"""Small grouped data sets, and the models to fit to them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import sk_tempered as sk

ESTIMATORS = {
    "linear": sk.TemperedVBLinearRegression,
    "logistic": sk.TemperedVBLogisticRegression,
    "poisson": sk.TemperedVBPoissonRegressor,
    "negative_binomial": sk.TemperedVBNegativeBinomialRegressor,
}
CROSSED = {"clinic": ["dose"], "nurse": []}
FLAT = {"prior_scale": 1e7, "intercept_scale": 1e7}


def simulate(kind="linear", n_rows=120, n_clinics=10, n_nurses=5, seed=0):
    """Return clinics with their own slopes on the dose, crossed with nurses."""
    rng = np.random.default_rng(seed)
    clinic, nurse = np.arange(n_rows) % n_clinics, rng.integers(n_nurses, size=n_rows)
    dose, age = rng.normal(size=(2, n_rows))
    predictor = (
        0.3 * age
        + rng.normal(0.5, 0.8, n_clinics)[clinic]
        + rng.normal(0.5, 0.3, n_clinics)[clinic] * dose
        + rng.normal(0.0, 0.5, n_nurses)[nurse]
    )
    y = {
        "linear": rng.normal(predictor),
        "logistic": rng.binomial(1, expit(predictor)),
        "poisson": rng.poisson(np.exp(predictor)),
        "negative_binomial": rng.poisson(
            np.exp(predictor) * rng.gamma(3, 1 / 3, n_rows)
        ),
    }[kind]
    return pd.DataFrame({"clinic": clinic, "dose": dose, "nurse": nurse, "age": age}), y


def fit(X, y, kind="linear", random_effects=CROSSED, weights=None, **settings):
    settings = {"prior_scale": "weak", "random_effects": random_effects} | settings
    return ESTIMATORS[kind](**settings).fit(X, y, weights)


def outputs(model, X):
    """Return predictions with their uncertainty."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba_interval(X)
    return np.transpose(model.predict(X, return_std=True))
