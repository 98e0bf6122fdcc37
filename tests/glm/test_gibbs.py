"""GibbsVBClassifier: its optimum, its place in scikit-learn, and awkward inputs."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.optimize import minimize
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sk_tempered import GibbsVBClassifier
from sk_tempered.datasets import make_sparse_logistic

quick = settings(max_examples=10, deadline=None, derandomize=True, database=None)
families = pytest.mark.parametrize("family", ["full", "diagonal", "isotropic"])


def simulate(n_samples=80, n_features=3, seed=0):
    return make_sparse_logistic(
        n_samples, n_features, n_informative=2, intercept=0.5, random_state=seed
    )[:2]


X, y = simulate()
X = np.round(4 * X)  # exact in every numeric type
X.flags.writeable = y.flags.writeable = False


def fit(X, y, sample_weight=None, **parameters):
    return GibbsVBClassifier(**parameters).fit(X, y, sample_weight)


def scores(model, X):
    return np.array(model.decision_function(X, return_std=True))


def assert_same_scores(first, second):
    """Require means and sds to agree within ten times the solver's tolerance."""
    assert (abs(first - second) <= 1e-3 * first[1]).all()


@pytest.fixture(scope="module")
def reference():
    return scores(fit(X, y), X)


@parametrize_with_checks([GibbsVBClassifier()])
def test_scikit_learn_checks(estimator, check):
    if sklearn.__version__.startswith("1.6.") and "weight_equivalence" in repr(check):
        pytest.skip("This release gives a binary classifier's two fits unequal labels.")
    check(estimator)


@families
def test_it_maximises_an_elbo_found_by_quadrature(family):
    model = fit(X[:, :1] / 4, y, alpha=0.7, family=family, prior_scale=2.0)
    signed = (2 * y - 1)[:, None] * np.c_[np.ones(80), (X[:, 0] - X[:, 0].mean()) / 4]
    nodes, step = np.linspace(-7, 7, 1401, retstep=True)
    weights, prior = step * stats.norm.pdf(nodes), np.array([10.0, 2.0])

    def loss(free):
        mean, sds = free[:2], np.exp(free[[2, 2 if family == "isotropic" else 3]])
        factor = np.diag(sds) + np.diag([free[4] * (family == "full")], -1)
        spread = np.linalg.norm(signed @ factor, axis=1)
        hinge = np.maximum(1 - signed @ mean - np.outer(nodes, spread), 0)
        squares = (mean**2 + (factor**2).sum(axis=1)) / prior**2
        kl = (squares / 2 - 0.5 + np.log(prior / sds)).sum()
        return 0.7 * weights @ hinge.sum(axis=1) + kl

    best = minimize(loss, [0, 0, -1, -1, 0], options={"gtol": 1e-2, "eps": 1e-5})
    assert model.elbo_ == pytest.approx(-best.fun, abs=1e-3)
    assert model.coef_[0, 0] == pytest.approx(
        best.x[1], abs=0.03 * model.coef_std_[0, 0]
    )


def test_a_cold_posterior_is_a_support_vector_machine():
    X, y = simulate()
    model = fit(X, y, alpha=1e4, prior_scale=0.01)
    machine = SVC(kernel="linear", C=1.0, tol=1e-8).fit(X, y)
    assert_allclose(model.coef_, machine.coef_, atol=3 * model.coef_std_.max())
    assert model.coef_std_.max() < 0.01


def test_scores_are_the_moments_of_the_public_posterior(reference):
    model, Z = fit(X, y), np.c_[np.ones(80), X]
    assert_allclose(reference[0], X @ model.coef_[0] + model.intercept_)
    assert_allclose(reference[1] ** 2, np.diag(Z @ model.posterior_.covariance() @ Z.T))
    assert_array_equal(model.predict(X), reference[0] > 0)
    assert model.summary().names == ["intercept", "x0", "x1", "x2"]


def test_it_keeps_up_with_linear_svc():
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), model), X, y).mean()
        for model in (GibbsVBClassifier(), LinearSVC())
    )
    assert ours > theirs - 0.02


@families
def test_the_stochastic_solver_agrees(family):
    exact = fit(X, y, family=family)
    first, second = (
        fit(X, y, family=family, solver="sgd", max_iter=1000, random_state=0)
        for _ in range(2)
    )
    assert exact.elbo_ - 0.1 < first.elbo_ < exact.elbo_ + 1e-3
    assert_array_equal(first.coef_, second.coef_)


def test_weights_repeat_rows():
    weighted = fit(X, y, np.where(y, 1, 2), class_weight={0: 1.5, 1: 1})
    repeated = np.repeat(np.arange(80), np.where(y, 1, 3))
    assert_same_scores(scores(weighted, X), scores(fit(X[repeated], y[repeated]), X))


def test_wrappers_add_classes_and_probabilities():
    iris = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        fit(*iris)
    assert OneVsRestClassifier(GibbsVBClassifier()).fit(*iris).score(*iris) > 0.9
    calibrated = CalibratedClassifierCV(GibbsVBClassifier(), cv=2).fit(X, y)
    assert np.corrcoef(calibrated.predict_proba(X)[:, 1], y)[0, 1] > 0.4


# Awkward inputs


@families
def test_separable_classes_with_twin_columns(family):
    X = np.c_[[-2, -1, 1, 2], np.ones((4, 2))]
    model = fit(X, [0, 0, 1, 1], family=family)
    assert model.predict(X).tolist() == [0, 0, 1, 1]
    assert np.isfinite(scores(model, X)).all()
    for values in model.coef_[0], model.coef_std_[0]:
        assert values[1] == pytest.approx(values[2])


def test_more_features_than_rows():
    X, y = simulate(10, 20)
    model = fit(X, y, prior_scale=2.0, fit_intercept=False, tol=1e-7)
    mean, std = scores(model, X)
    curvature = stats.norm.pdf(1, (2 * y - 1) * mean, std)
    covariance = model.posterior_.covariance()
    direct = np.linalg.inv(np.eye(20) / 4 + X.T * curvature @ X)
    assert_allclose(covariance, direct, atol=1e-5)
    unseen = np.linalg.svd(X)[2][-1]
    assert unseen @ covariance @ unseen == pytest.approx(4)


@pytest.mark.parametrize("shift", [2000, 1e9])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_far_from_zero(reference, shift, form):
    shifted = form(X + np.array([shift, 0, 0]))
    assert_same_scores(reference, scores(fit(shifted, y), shifted))


@families
@pytest.mark.parametrize("solver", ["newton", "sgd"])
def test_columns_in_very_different_units(family, solver):
    scaled = X * [1e6, 1, 1e3]
    parameters = {"family": family, "prior_scale": 1.0, "random_state": 0}
    best = fit(scaled, y, tol=1e-5, **parameters).elbo_
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = fit(scaled, y, solver=solver, max_iter=500, **parameters)
    assert caught or model.elbo_ > best - 0.1


@families
@pytest.mark.parametrize(
    "degenerate",
    [np.c_[X, np.full(80, 3)], np.c_[X, X], np.c_[X, 0 * y], X[:, :1] * [1, 2], 0 * X],
    ids=["constant", "duplicate", "zero", "rank one", "all zero"],
)
def test_degenerate_columns(family, degenerate):
    model = fit(degenerate, y, family=family)
    assert model.coef_.shape == (1, degenerate.shape[1])
    assert np.isfinite([model.coef_, model.coef_std_]).all()
    assert np.isfinite(scores(model, degenerate)).all()


def test_noise_gives_the_majority_class():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(300, 10)), rng.random(300) < 0.75
    assert_allclose(fit(noise, labels).decision_function(noise), 1, atol=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, 0 * y), "one class"),
        ((X, y, y), "one class"),
        ((X, y, 0 * y), "all zero"),
        ((X, y, y - 0.5), "negative"),
        ((np.where(X == 0, np.inf, X), y), "infinity"),
        ((X, np.where(y, np.nan, 0)), "NaN"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, y[1:]), "inconsistent"),
    ],
)
def test_bad_data_leave_the_estimator_as_it_was(reference, arguments, message):
    fresh, fitted = GibbsVBClassifier(), fit(X, y)
    for model in fresh, fitted:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_array_equal(scores(fitted, X), reference)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"])[y],
        y == 1,
        2 * y - 1,
        pd.Series(y).map({0: "a", 1: "b"}).astype("category"),
        pd.Series(y, dtype="Int64"),
        pd.Series(y == 1, dtype="boolean"),
        pd.Series(y.astype(str), dtype="string"),
    ],
)
def test_label_types(reference, labels):
    model = fit(X, labels)
    assert_array_equal(scores(model, X), reference)
    assert_array_equal(model.predict(X) == labels, (reference[0] > 0) == y)


def test_a_label_never_trained_on_counts_as_an_error():
    assert fit(X, y).score(X, np.full(80, 7)) == 0


def test_a_point_far_on_the_wrong_side():
    model = fit(X, y, prior_scale=1.0)
    direction = model.coef_ / (model.coef_**2).sum()
    expected = pytest.approx(800 + model.intercept_)
    assert model.decision_function(800 * direction) == expected
    refit = fit(np.r_[X, 800 * direction], np.r_[y, 0], prior_scale=1.0)
    assert -np.inf < refit.elbo_ < model.elbo_


def with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        part.astype(np.int64) for part in (matrix.indices, matrix.indptr)
    )
    return matrix


def unsorted(X):
    flipped = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((flipped.data, 2 - flipped.indices, flipped.indptr))


@pytest.mark.parametrize(
    "form",
    [
        np.float32,
        np.int16,
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        with_long_indices,
        unsorted,
    ],
)
def test_forms_of_x(reference, form):
    assert_same_scores(reference, scores(fit(form(X), y), form(X)))


def test_a_read_only_memmap(reference, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(scores(fit(mapped, y), mapped), reference)


def test_a_step_that_diverges():
    model = GibbsVBClassifier(solver="sgd", max_iter=1000, random_state=0)
    with pytest.raises(ValueError, match="Try step_size="):
        model.set_params(step_size=1e4).fit(X, y)
    search = GridSearchCV(model, {"step_size": [1e4, "auto"]}, cv=2, refit=False)
    with warnings.catch_warnings(action="ignore"):
        assert search.fit(X, y).best_params_ == {"step_size": "auto"}


def test_running_out_of_iterations():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fit(X, y, max_iter=1)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alpha": 0}, "alpha must be a finite number > 0"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": np.nan}, "alpha must be"),
        ({"family": "banded"}, "'full', 'diagonal', 'isotropic'"),
    ],
)
def test_bad_settings(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **parameters)


def test_a_covariance_too_large_for_memory():
    with pytest.raises(ValueError, match='family="diagonal"'):
        GibbsVBClassifier(family="full").fit(
            sparse.eye_array(200_000, format="csr"), np.arange(200_000) % 2
        )


def test_eight_fits_at_once(reference):
    with ThreadPoolExecutor(8) as pool:
        for model in pool.map(fit, [X] * 8, [y] * 8):
            assert_array_equal(scores(model, X), reference)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: da.from_array(X, chunks=((10, 0, 69, 1), 3)),
        lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=2),
    ],
)
def test_dask_collections(reference, form):
    labels = np.array(["no", "yes"])[y]
    model = fit(form(X), labels)
    assert_allclose(scores(model, form(X)), reference, atol=1e-6)
    predicted = model.predict(form(X))
    assert isinstance(predicted, da.Array)
    assert_array_equal(predicted.compute() == "yes", reference[0] > 0)


# What must not change a fit

problems = st.builds(
    simulate, st.integers(30, 100), st.integers(2, 5), st.integers(0, 1000)
)


@quick
@given(problems, st.data())
def test_row_order(problem, data):
    X, y = problem
    order = data.draw(st.permutations(range(len(y))))
    assert_same_scores(scores(fit(X, y), X), scores(fit(X[order], y[order]), X))


@quick
@given(
    problems, st.lists(st.text("abc", min_size=1), min_size=2, max_size=2, unique=True)
)
def test_label_names(problem, names):
    (X, y), names = problem, np.array(names)
    assert_array_equal(fit(X, names[y]).predict(X), names[fit(X, y).predict(X)])


@quick
@given(problems, st.lists(st.floats(-1e4, 1e4), min_size=5, max_size=5))
def test_column_shifts(problem, shifts):
    X, y = problem
    shifted = X + shifts[: X.shape[1]]
    assert_same_scores(scores(fit(X, y), X), scores(fit(shifted, y), shifted))


@quick
@given(problems)
def test_pickling(problem):
    model = fit(*problem)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(scores(loaded, problem[0]), scores(model, problem[0]))
