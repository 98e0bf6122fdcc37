"""Behaviour that the three families have in common."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests import zoo


@pytest.mark.parametrize("name", [*zoo.MAIN, "imputer", "logistic_cv"])
def test_warnings_point_at_the_caller(name):
    model, X, y = zoo.CASES[name]
    with pytest.warns(ConvergenceWarning) as caught:
        clone(model).set_params(max_iter=1).fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("name", ["logistic", "linear", "langevin", "imputer"])
def test_rows_that_overflow_are_refused(name):
    model, X, y = zoo.CASES[name]
    model = clone(model).fit(X / 1000, y)  # so that every slope is steep
    X = np.eye(1, X.shape[1]) * np.finfo(float).max
    with pytest.raises(ValueError, match="overflow"):
        zoo.outputs(model, X)


@pytest.mark.parametrize("name", ["linear", "poisson", "completion"])
def test_a_masked_target_is_missing(name):
    model, X, y = zoo.CASES[name]
    with pytest.raises(ValueError, match="y contains NaN"):
        clone(model).fit(X, np.ma.array(y, mask=np.arange(len(y)) == 2))
