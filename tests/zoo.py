"""One tiny fit of every estimator, for the tests that cut across the package."""

import numpy as np
from scipy import sparse
from sklearn.base import clone

import sk_tempered as sk
from sk_tempered.saem import PowerDecay
from tests.glm.problems import simulate


def decay(X, top, rate):
    # Stored models name this function, so it stays where and what it is.
    return top * np.exp(-rate * X[:, 1])


def _repeated_measurements():
    rng, X = np.random.default_rng(0), np.c_[np.divmod(np.arange(40.0), 4)]
    rates = rng.lognormal(-0.7, 0.4, 10).repeat(4)
    return X, rng.normal(decay(X, 10, rates), 0.3)


def _mixed_columns():
    """Return numbers with holes, labels, and a y with a wave, a pair and a skew."""
    rng, X = np.random.default_rng(0), np.empty((200, 3), object)
    x, z, label = *rng.normal(size=(2, 200)), rng.integers(3, size=200)
    X[:, 0], X[:, 1], X[:, 2] = x, z, np.array(["a", "b", "c"])[label]
    X[::9, 1] = np.nan
    return X, np.sin(2 * x) + label * z + rng.lognormal(-1.0, 1.0, 200)


def _cases():
    X, labels = simulate("logistic", 30, 2)
    wide, targets = simulate("linear", 5, 8)
    rng = np.random.default_rng(0)
    table = np.outer(rng.normal(size=12), rng.normal(size=5)) + rng.normal(
        0, 0.1, (12, 5)
    )
    table[rng.random(table.shape) < 0.2] = np.nan
    cells = np.argwhere(~np.isnan(table))
    ids = np.array([(f"user {i}", j) for i, j in cells.tolist()], dtype=object)
    taste = np.outer(rng.choice([-1, 1], 40), rng.choice([-1, 1], 30))
    chosen = np.argwhere(rng.random(taste.shape) < 0.3 + 0.2 * taste)
    ratings = rng.normal(taste[*chosen.T], 0.3)
    short = {"n_chains": 2, "n_draws": 100, "random_state": 0}
    return {
        "logistic": (sk.TemperedVBLogisticRegression(), X, labels),
        "softmax": (
            sk.TemperedVBLogisticRegression(family="diagonal"),
            *simulate("softmax", 30, 2),
        ),
        "logistic_cv": (sk.TemperedVBLogisticRegressionCV([0.5, 1.0]), X, labels),
        "linear": (sk.TemperedVBLinearRegression(noise_variance=1.0), wide, targets),
        "linear_sparse": (
            sk.TemperedVBLinearRegression(noise_variance=1.0),
            sparse.csr_array(np.maximum(wide, 0)),
            targets,
        ),
        "curves": (
            sk.TemperedVBLinearRegression(smooth=True, interactions=[(1, 2)]),
            *_mixed_columns(),
        ),
        "formula": (
            sk.TemperedVBLinearRegression(formula="s(x0, by=x2) + x2 * np.exp(x1)"),
            *_mixed_columns(),
        ),
        "poisson": (sk.TemperedVBPoissonRegressor(), *simulate("poisson", 30, 2)),
        "negative_binomial": (
            sk.TemperedVBNegativeBinomialRegressor(),
            *simulate("poisson", 30, 2),
        ),
        "ordinal": (sk.TemperedVBOrdinalRegression(), *simulate("softmax", 30, 2)),
        "gamma": (sk.TemperedVBGammaRegressor(), X, np.exp(X[:, 0] + labels)),
        "hurdle": (
            sk.HurdleRegressor(sk.TemperedVBNegativeBinomialRegressor()),
            *simulate("poisson", 30, 2),
        ),
        "random_effects": (
            sk.TemperedVBLogisticRegression(random_effects={2: [0], (2, 3): []}),
            np.c_[X, np.arange(30) % 5, np.arange(30) % 2],
            labels,
        ),
        "gibbs": (sk.GibbsVBClassifier(), X, labels),
        "ard": (sk.ARDLogisticSAEM(**short), X, labels),
        "ard_schedule": (sk.ARDLogisticSAEM(gain=PowerDecay(), **short), X, labels),
        "langevin": (sk.LangevinLogisticRegression(**short), X, labels),
        "nonlinear": (
            sk.NonlinearMixedSAEM(
                decay,
                {"top": 5, "rate": 1},
                group=0,
                random=["rate"],
                positive=["rate"],
                random_state=0,
            ),
            *_repeated_measurements(),
        ),
        "completion": (sk.VBMatrixCompletion(max_rank=2), ids, table[*cells.T]),
        "completion_ordinal": (
            sk.VBMatrixCompletion(likelihood="ordinal", max_rank=1),
            chosen,
            ratings.round().clip(-1, 1),
        ),
        "completion_pattern": (
            sk.VBMatrixCompletion(max_rank=1, family="diagonal"),
            chosen,
            ratings,
        ),
        "imputer": (sk.VBMatrixImputer(max_rank=2), table, None),
        "imputer_groups": (
            sk.VBMatrixImputer(max_rank=2, random_effects=[5]),
            np.c_[table, np.arange(12) % 4],
            None,
        ),
    }


CASES = _cases()
MAIN = ["logistic", "ard", "completion"]


def fit(name):
    model, X, y = CASES[name]
    return clone(model).fit(X, y)


def outputs(model, X):
    """Return a model's predictions with their uncertainty, as one array."""
    if hasattr(model, "transform"):
        return np.array(model.transform(X, return_std=True))
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return np.array(model.predict(X, return_std=True))


def fit_and_predict(name):
    return outputs(fit(name), CASES[name][1])
