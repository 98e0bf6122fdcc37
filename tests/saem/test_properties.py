"""What must not change a fit."""

import pickle
import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sk_tempered import ARDLogisticSAEM
from tests.saem.oracles import assert_same_predictions, simulate

quick = settings(max_examples=5, deadline=None, derandomize=True, database=None)

problems = st.builds(
    simulate,
    n_rows=st.integers(40, 150),
    coef=st.lists(st.floats(-1.5, 1.5), min_size=1, max_size=4),
    seed=st.integers(0, 1000),
)


def assert_same_fit(first, X_first, second, X_second):
    # With the same seed, two chains on the same posterior differ only by rounding.
    assert_allclose(
        first.predict_proba(X_first), second.predict_proba(X_second), atol=1e-5
    )


@quick
@given(problems, st.data())
def test_row_order(make, problem, data):
    X, y = problem
    order = data.draw(st.permutations(range(len(y))))
    assert_same_fit(make().fit(X, y), X, make().fit(X[order], y[order]), X)


@quick
@given(problems, st.sets(st.text("abc", min_size=1), min_size=2, max_size=2))
def test_label_names(make, problem, names):
    X, y = problem
    names = np.array(sorted(names))
    plain = make().fit(X, y)
    assert_same_fit(plain, X, make().fit(X, names[y]), X)
    # Names in the other order mirror the posterior, but not the noise.
    mirrored = make().fit(X, names[1 - y])
    assert_same_predictions(plain, mirrored, X[:5], columns=(1, 0))


@quick
@given(problems, st.floats(-1e8, 1e8))
def test_column_shifts(make, problem, shift):
    X, y = problem
    shifted = X + shift * np.arange(1, X.shape[1] + 1)
    assert_same_fit(make().fit(X, y), X, make().fit(shifted, y), shifted)


@quick
@given(problems, st.floats(-8, 8))
def test_column_units_do_not_matter_to_ard(problem, exponent):
    X, y = problem
    units = 10 ** np.linspace(exponent, 0, X.shape[1])
    plain, scaled = (
        ARDLogisticSAEM(max_iter=200, random_state=0).fit(Z, y) for Z in (X, X * units)
    )
    assert_same_fit(plain, X, scaled, X * units)
    assert_allclose(scaled.precision_, plain.precision_ * units**2, rtol=1e-5)
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, rtol=1e-5)


@quick
@given(problems)
def test_pickling(make, problem):
    X, y = problem
    model = make().fit(X, y)
    stored = pickle.dumps(model)
    assert b"numba" not in stored
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))


def test_the_seed_alone_decides_the_draws(make):
    X, y = simulate()
    draws = make().fit(X, y).posterior_.draws
    assert_array_equal(make().fit(X, 1 - y).fit(X, y).posterior_.draws, draws)
    assert_array_equal(make(n_jobs=2).fit(X, y).posterior_.draws, draws)
    assert not np.allclose(make(random_state=1).fit(X, y).posterior_.draws, draws)


def test_global_random_state_is_untouched(make):
    def state():
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    X, y = simulate()
    before = state()
    model = make(random_state=None).fit(X, y)
    model.predict(X)
    model.posterior_.sample(3)
    assert state() == before
