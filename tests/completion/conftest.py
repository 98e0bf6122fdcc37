import copy

import pytest

from sk_tempered import VBMatrixCompletion
from tests.completion.data import small_ratings


@pytest.fixture(scope="session")
def ratings():
    return small_ratings()


@pytest.fixture(scope="session")
def first_fit(ratings):
    return VBMatrixCompletion().fit(ratings.X, ratings.y)


@pytest.fixture
def model(first_fit):
    return copy.deepcopy(first_fit)
