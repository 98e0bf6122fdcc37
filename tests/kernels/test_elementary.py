import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from sk_tempered._kernels.elementary import exp_negative, sigmoid, softplus

POINTS = np.r_[0.0, np.geomspace(1e-12, 699, 400)]


@pytest.mark.parametrize(
    ("function", "oracle", "points"),
    [
        (exp_negative, lambda x: np.exp(-x), POINTS),
        (sigmoid, expit, np.r_[POINTS, -POINTS]),
        (softplus, lambda x: np.logaddexp(0, x), np.r_[POINTS, -POINTS]),
    ],
)
def test_matches_libm_and_passes_nan_on(function, oracle, points):
    assert_allclose([function(x) for x in points], oracle(points), rtol=2e-13)
    assert np.isnan(function(np.nan))


def test_saturates_far_out():
    assert sigmoid(1e300) == 1
    assert 0 <= sigmoid(-np.inf) < 1e-300
    assert softplus(800.0) == 800
