"""Shapes of data on which the defaults must not lose."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax

from sk_tempered import TemperedVBLogisticRegression
from tests.glm.problems import simulate


def clusters(n_classes, n_rows, n_columns, gap):
    """Return training rows and 300 more, as X, y, X and y."""
    rng, y = np.random.default_rng(0), np.arange(n_rows + 300) % n_classes
    X = rng.normal(size=(len(y), n_columns))
    X += gap * rng.choice([-1, 1], (n_classes, n_columns))[y]
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def loss(model, X, y):
    return -model.log_predictive_density(X, y).mean()


def test_many_classes_take_the_diagonal_family():
    X, y = clusters(20, 400, 50, 0.3)[:2]
    assert TemperedVBLogisticRegression().fit(X, y).family_ == "diagonal"
    assert TemperedVBLogisticRegression().fit(X[:, :5], y).family_ == "full"


def test_wide_sparse_rows_take_the_diagonal_family_and_say_they_have_no_table():
    X = sparse.random_array((400, 4000), density=0.002, random_state=0, format="csr")
    model = TemperedVBLogisticRegression().fit(X, np.arange(400) % 2)
    assert model.family_ == "diagonal"
    assert "no unshrunk table" in str(model.summary())


def test_a_short_first_batch_does_not_commit_a_wide_stream_to_the_full_family():
    X, y = clusters(2, 20, 3000, 0.1)[:2]
    assert TemperedVBLogisticRegression().fit(X, y).family_ == "full"
    assert TemperedVBLogisticRegression().partial_fit(X, y).family_ == "diagonal"


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
def test_the_table_does_not_depend_on_the_family(kind):
    X, y = simulate(kind, 200)
    X[:, 1] += 3 * X[:, 0]
    full, diagonal = (
        TemperedVBLogisticRegression(family=family).fit(X, y).summary()
        for family in ("full", "diagonal")
    )
    assert (abs(diagonal["mean"] - full["mean"]) < 0.01 * full["std"]).all()
    assert_allclose(diagonal["std"], full["std"], rtol=0.01)


@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_separable_classes_get_their_due(n_classes, family):
    X, y, *new = clusters(n_classes, 45, 400, 0.35)
    default = TemperedVBLogisticRegression(family=family).fit(X, y)
    plain = TemperedVBLogisticRegression(family=family, prior_scale="shared").fit(X, y)
    assert loss(default, *new) < min(0.1, 0.5 * loss(plain, *new))


def test_wide_noise_is_not_made_confident():
    X, y, new, labels = clusters(2, 100, 400, 0.0)
    logs = TemperedVBLogisticRegression().fit(X, y).predict_log_proba(new)
    assert -log_softmax(logs, axis=1)[np.arange(300), labels].mean() < np.log(2) + 0.1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_on_wide_data_a_weight_still_counts_rows(n_classes):
    X, y = clusters(n_classes, 18, 60, 0.5)[:2]
    counts = np.arange(18) % 4
    weighted = TemperedVBLogisticRegression(tol=1e-7).fit(X, y, counts)
    repeated = TemperedVBLogisticRegression(tol=1e-7)
    repeated.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-4)


def test_long_tailed_noise_does_not_swamp_wide_columns():
    X, y, new, labels = clusters(2, 80, 60, 0.4)
    noise = np.random.default_rng(1).lognormal(sigma=4, size=(380, 60))
    model = TemperedVBLogisticRegression().fit(np.c_[X, noise[:80]], y)
    assert model.score(np.c_[new, noise[80:]], labels) > 0.75  # 0.87, sd 0.03
    scales = model.prior_std_[0] * np.c_[X, noise[:80]].std(axis=0)
    assert scales.max() < 1.5 * scales.min()


def test_a_sample_of_many_dask_rows_gives_nearly_the_fit_in_memory(monkeypatch):
    monkeypatch.setattr("sk_tempered.glm._data.dask._EXACT_ROWS", 1000)
    monkeypatch.setattr("sk_tempered.glm._data.dask._SAMPLE_ROWS", 300)
    X, y = simulate("logistic", 3000)
    X[:, 3], weights = np.arange(3000) % 500 == 499, 1.0 * (np.arange(3000) >= 1000)
    lazy = TemperedVBLogisticRegression().fit(da.from_array(X, (1000, -1)), y, weights)
    local = TemperedVBLogisticRegression().fit(X, y, weights)
    assert (abs(lazy.coef_ - local.coef_) < 0.05 * local.coef_std_).all()
