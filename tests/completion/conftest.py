import pytest

from sk_tempered import VBMatrixCompletion
from tests.completion.data import small_ratings


@pytest.fixture(scope="session")
def ratings():
    return small_ratings()


@pytest.fixture
def model(ratings):
    return VBMatrixCompletion().fit(ratings.X, ratings.y)
