"""ARD against numerical integration, and on problems with a known answer."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import sem
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_tempered import ARDLogisticSAEM, lpd_scorer
from sk_tempered.saem import PowerDecay, check_gradient
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.relevance import RelevanceModel
from tests.saem.oracles import Grid, assert_moments, simulate

both_kernels = pytest.mark.parametrize("kernel", ["ula", "mala"])


def make_grid(X, y, alpha=1.0):
    columns = np.column_stack([np.ones(len(y)), X - X.mean(axis=0)])
    return Grid(columns, y, np.full(len(y), alpha), reach=4, n_nodes=33)


@functools.cache
def evidence_and_maximum(coef, alpha):
    grid, start = make_grid(*simulate(100, coef), alpha), np.zeros(len(coef))
    return grid, minimize(lambda v: -grid.log_evidence(np.r_[0.01, np.exp(v)]), start)


@both_kernels
@pytest.mark.parametrize(
    ("coef", "settings"),
    [
        ((0.8,), {}),
        ((1.5, -1.2), {}),
        ((1.5, -1.2), {"alpha": 0.5, "preconditioner": "diagonal"}),
        (
            (1.5,),
            {
                "preconditioner": "prior",
                "gain": PowerDecay(hold=1),
                "n_transitions": 20,
            },
        ),
    ],
)
def test_precisions_maximise_the_marginal_likelihood(kernel, coef, settings):
    X, y = simulate(100, coef)
    grid, best = evidence_and_maximum(coef, settings.get("alpha", 1.0))
    model = ARDLogisticSAEM(
        prior_df=0, kernel=kernel, tol=0, random_state=0, **settings
    )
    model.fit(X, y)
    # The Monte Carlo error is about 1%. ULA's bias is up to 3%, or with a diagonal
    # preconditioner on a skewed posterior up to 20%.
    is_biased = kernel == "ula" and settings.get("preconditioner") == "diagonal"
    assert_allclose(model.precision_, np.exp(best.x), rtol=0.25 if is_biased else 0.07)

    precision = np.r_[0.01, model.precision_]
    assert model.log_marginal_likelihood_std_ < 0.03
    assert model.log_marginal_likelihood_ == pytest.approx(
        grid.log_evidence(precision), abs=4.5 * model.log_marginal_likelihood_std_
    )


def test_the_hyperprior_reaches_its_fixed_point():
    X, y = simulate(100, coef=(1.5, 0.3))
    X[:, 1] *= 0.6
    model = ARDLogisticSAEM(kernel="mala", tol=0, random_state=0).fit(X, y)
    grid = make_grid(X, y)
    squares = (grid.probabilities(np.r_[0.01, model.precision_]) @ grid.points**2)[1:]
    squared_units = np.mean((X - np.median(X, axis=0)) ** 2, axis=0)
    precision = model.precision_ / squared_units
    expected = (squares * squared_units + 3 / precision.mean()) / 4
    assert_allclose(1 / precision, expected, rtol=0.03)


def test_a_rare_indicator_has_the_prior_of_a_common_one():
    X, y = simulate(400, coef=(1.0, -1.0))
    X[:2], y[:2] = 0, [0, 1]
    rows = np.arange(400)
    model = ARDLogisticSAEM(random_state=0).fit(np.c_[X, rows < 2, rows % 2], y)
    # Scaled by its sd, the rare one would have 50 times the prior variance.
    assert 1 < model.precision_[3] / model.precision_[2] < 2
    assert model.feature_importances_[2] < model.feature_importances_[3] / 10


@both_kernels
@pytest.mark.parametrize("n_idle", [0, 10])
def test_a_year_and_its_square_predict_as_when_centred(kernel, n_idle):
    rng = np.random.default_rng(0)
    year, idle = rng.integers(1990, 2021, 3000), rng.normal(size=(3000, n_idle))
    y = 6 * ((year - 2005) / 15) ** 2 - 2 + rng.logistic(size=3000) > 0
    scores = []
    for t in year, year - 2005:
        X = np.c_[t, t**2, idle]
        model = ARDLogisticSAEM(kernel=kernel, random_state=0).fit(X[:500], y[:500])
        scores.append(lpd_scorer(model, X[500:], y[500:]))
    assert scores[0] > scores[1] - 0.02 > -0.55  # the intercept alone scores -0.69


def test_the_final_draws_are_exact_even_after_a_crude_ula():
    X, y = simulate(100, coef=(1.0,))
    X -= X.mean(axis=0)
    model = ARDLogisticSAEM(step_size=1.2, n_draws=3000, random_state=0).fit(X, y)
    grid = make_grid(X, y)
    mass = grid.probabilities(np.r_[0.01, model.precision_])
    mean = mass @ grid.points
    assert_moments(model.posterior_, mean, np.sqrt(mass @ (grid.points - mean) ** 2))


@both_kernels
def test_a_weak_feature_is_not_pruned_by_chance(kernel):
    X, y = simulate(47, coef=(0.5,), seed=1)
    found = [
        ARDLogisticSAEM(kernel=kernel, random_state=seed).fit(X, y).precision_
        for seed in range(6)
    ]
    assert np.max(found) < 2 * np.min(found)  # pruning would multiply it by thousands


@both_kernels
def test_six_true_features_of_150_rank_first(kernel):
    X, y = simulate(400, coef=np.r_[[1.5, -1.5] * 3, np.zeros(144)])
    model = ARDLogisticSAEM(kernel=kernel, random_state=0).fit(X, y)
    assert model.feature_importances_[:6].min() > model.feature_importances_[6:].max()
    assert model.feature_importances_.sum() == pytest.approx(1)


@both_kernels
def test_defaults_on_raw_measurements(kernel):
    X, X_test, y, y_test = train_test_split(
        *load_breast_cancer(return_X_y=True), random_state=0
    )
    model = ARDLogisticSAEM(kernel=kernel, random_state=0).fit(X, y)
    assert model.converged_
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    truths = np.arange(len(y_test)), y_test
    ours, theirs = (m.predict_log_proba(X_test)[truths] for m in (model, peer))
    assert np.mean(ours - theirs) > -3 * sem(ours - theirs)
    assert model.score(X_test, y_test) > 0.92


def test_counts_traces_and_schedules():
    model = ARDLogisticSAEM(
        step_size=PowerDecay(0.4, hold=10),
        max_iter=60,
        tol=0,
        n_transitions=7,
        burn_in=30,
        n_chains=2,
        n_draws=200,
        thin=4,
        random_state=0,
    ).fit(*simulate())
    assert model.n_steps_ == 30 + 60 * 7 + 2 * (30 + 200 * 4)
    assert model.trace_.parameters["precision"].shape == (model.n_iter_, 3) == (60, 3)
    assert_allclose(model.trace_.step_size[[0, 9, 59]], [0.4, 0.4, 0.4 / 6**0.6])
    assert model.step_size_ == model.trace_.step_size[-1]


def test_the_model_has_the_right_gradient():
    design = Design(*simulate(), np.ones(80), fit_intercept=True)
    assert check_gradient(RelevanceModel(design, 10.0, 3.0, "curvature")) < 1e-6
