"""What users go on to do with a stored model, as functions that return arrays.

A release stores each model beside what its own code made of these. Draws are compared
by their moments, since a later release may turn the same seed into other draws.
"""

import numpy as np
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sk_tempered as sk
from tests import zoo
from tests.glm.problems import simulate


def posterior(model, X, y):
    return np.concatenate([np.ravel(model.summary()[c]) for c in ("mean", "std")])


def moments(model, X, y):
    q = model.posterior_
    return np.concatenate([q.mean.ravel(), q.covariance().ravel(), [q.entropy()]])


def sample(model, X, y):
    draws = model.posterior_.sample(40_000, random_state=0)
    return (draws.std(axis=0) / model.posterior_.std).round(1)


def predict(model, X, y):
    return zoo.outputs(model, X)


def partial_fit(model, X, y):
    return zoo.outputs(model.partial_fit(1.1 * X[::2] + 0.2 * (X[::2] > 0), y[::2]), X)


def warm_start(model, X, y):
    return zoo.outputs(model.set_params(warm_start=True, alpha=0.9).fit(X, y), X)


def fold_in(model, X, y):
    new = np.c_[np.full(8, 1000), np.arange(8)]
    return zoo.outputs(model.fold_in(new[:5], y[:5]), np.r_[new, X])


def recommend(model, X, y):
    return np.array(model.recommend(np.arange(4), n=3, rank_by="mean"), dtype=float)


def new_row_by_its_features(model, X, y):
    model.fold_in(row_features={1000: [1.0, -1.0]})
    return zoo.outputs(model, np.c_[np.full(8, 1000), np.arange(8)])


def best_score(model, X, y):
    return np.array([model.score(X, y), model.best_score_])


#: Uses that run a solver, and so repeat only to its tolerance.
REFITS = {"partial_fit", "warm_start"}


def models():
    """Yield a name, a fitted model, its X and y, and its uses."""
    linear = [predict, moments, sample, partial_fit, warm_start]
    for kind, make in [
        ("logistic", sk.TemperedVBLogisticRegression),
        ("softmax", sk.TemperedVBLogisticRegression),
        ("linear", sk.TemperedVBLinearRegression),
        ("poisson", sk.TemperedVBPoissonRegressor),
    ]:
        for name, shape, settings in [
            ("tall", (60, 3), {}),
            ("diagonal", (60, 3), {"family": "diagonal"}),
            ("no_intercept", (60, 3), {"fit_intercept": False, "prior_scale": 0.7}),
            ("wide", (14, 16), {"prior_scale": 0.4}),
        ]:
            X, y = simulate(kind, *shape)
            if name == "wide":
                X = sparse.csr_array(np.maximum(X, 0)) if kind == "logistic" else X
                settings |= {"noise_variance": 0.5} if kind == "linear" else {}
            uses = linear if kind == "softmax" else [*linear, posterior]
            yield f"{kind}_{name}", make(tol=1e-7, **settings).fit(X, y), X, y, uses

    X, y = simulate("logistic", 60, 3)
    gibbs = sk.GibbsVBClassifier(family="isotropic", tol=1e-7).fit(X, y)
    yield "gibbs", gibbs, X, y, [predict, moments, sample, warm_start]
    short = {"n_chains": 2, "n_draws": 100, "random_state": 0}
    yield "ard", sk.ARDLogisticSAEM(**short).fit(X, y), X, y, [predict, posterior]
    steps = make_pipeline(StandardScaler(), sk.TemperedVBLogisticRegression())
    grid = {"temperedvblogisticregression__alpha": [0.5, 1.0]}
    search = GridSearchCV(steps, grid, scoring=sk.lpd_scorer, cv=2).fit(X, y)
    yield "search", search, X, y, [predict, best_score]

    _, X, y = zoo.CASES["completion_pattern"]
    serving = [predict, fold_in, recommend]
    yield "ratings", sk.VBMatrixCompletion(max_rank=2).fit(X, y), X, y, serving
    features = np.random.default_rng(0).normal(size=(40, 2))
    model = sk.VBMatrixCompletion(max_rank=2).fit(
        X, y + features[X[:, 0], 0], row_features=dict(enumerate(features))
    )
    yield "side_features", model, X, y, [*serving, new_row_by_its_features]

    table = zoo.CASES["imputer"][1]
    imputer = sk.VBMatrixImputer(max_rank=2).fit(table)
    yield "imputer", imputer, table, None, [predict]
