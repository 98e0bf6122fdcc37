"""The simulators draw from the truth that they return."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from statsmodels.discrete.discrete_model import Logit

from sk_tempered.datasets import make_low_rank, make_sparse_logistic

N = 40_000
SLACK = 5 / np.sqrt(N)  # five standard errors of a mean of unit variance


@pytest.mark.parametrize("correlation", [0.0, 0.7, -0.4])
def test_logistic_rows_follow_the_truth(correlation):
    X, y, truth = make_sparse_logistic(
        N, 6, n_informative=3, intercept=-1, correlation=correlation, random_state=0
    )
    covariance = linalg.toeplitz(correlation ** np.arange(6))
    assert_allclose(np.cov(X.T), covariance, atol=np.sqrt(2) * SLACK)
    assert np.count_nonzero(truth.coef) == 3
    assert truth.coef @ covariance @ truth.coef == pytest.approx(4)

    Z, p = np.column_stack([np.ones(N), X]), truth.mean(X)
    errors = np.sqrt(np.linalg.inv(Z.T * p * (1 - p) @ Z).diagonal())
    gaps = Logit(y, Z).fit(disp=False).params - np.append(-1, truth.coef)
    assert (abs(gaps) < 5 * errors).all()


def test_cells_follow_the_truth():
    X, y, truth = make_low_rank(N, 30, 20, rank=4, noise_variance=0.09, random_state=0)
    assert np.linalg.matrix_rank(truth.matrix) == 4
    assert_allclose(truth.mean(X), truth.matrix[X[:, 0], X[:, 1]], atol=1e-12)
    assert stats.kstest((y - truth.mean(X)) / 0.3, "norm").pvalue > 1e-5
    assert stats.chisquare(np.bincount(X @ [20, 1], minlength=600)).pvalue > 1e-5


def test_the_matrix_has_unit_variance():
    truth = make_low_rank(1, 1000, 1000, rank=10, random_state=0)[2]
    # Each side's mean square has a relative variance of 2 / 10,000.
    assert truth.matrix.var() == pytest.approx(1, abs=5 * 0.02)


def test_no_signal_is_allowed():
    X, _, truth = make_sparse_logistic(n_informative=0, random_state=0)
    assert (truth.mean(X) == 0.5).all()
    assert not make_low_rank(rank=0, random_state=0)[2].matrix.any()


@pytest.mark.parametrize("make", [make_sparse_logistic, make_low_rank])
def test_a_seed_fixes_the_truth_whatever_the_size(make):
    X, y, truth = make(50, random_state=3)
    assert_array_equal(y, make(50, random_state=3)[1])
    assert_array_equal(truth.mean(X), make(80, random_state=3)[2].mean(X))
    assert not np.allclose(truth.mean(X), make(50, random_state=4)[2].mean(X))


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (make_sparse_logistic, "n_samples", 0),
        (make_sparse_logistic, "n_informative", 21),
        (make_sparse_logistic, "signal", -1),
        (make_sparse_logistic, "intercept", np.nan),
        (make_sparse_logistic, "correlation", 1),
        (make_low_rank, "n_rows", 2.5),
        (make_low_rank, "rank", 51),
        (make_low_rank, "noise_variance", -1),
    ],
)
def test_bad_settings(make, name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        make(**{name: value})


@pytest.mark.parametrize("X", [[[-1, 0]], [[0, 50]], [[0.5, 0]], [[0, 0, 0]]])
def test_cells_outside_the_matrix(X):
    with pytest.raises(ValueError, match="X must"):
        make_low_rank(random_state=0)[2].mean(X)


def test_dask_is_refused():
    with pytest.raises(TypeError, match="Dask collection"):
        make_sparse_logistic(random_state=0)[2].mean(da.ones((3, 20)))
