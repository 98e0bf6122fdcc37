import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from sk_tempered.saem import effective_sample_size, split_r_hat


def autoregression(correlation, shape=(4, 2001, 150)):
    noise = np.random.default_rng(0).normal(size=shape)
    noise[:, 0] /= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.9])
def test_effective_size_of_an_autoregression(correlation):
    sizes = effective_sample_size(1e9 + autoregression(correlation))
    assert sizes.mean() == pytest.approx(
        8000 * (1 - correlation) / (1 + correlation), rel=0.05
    )


def test_r_hat_sees_chains_that_differ_or_drift():
    draws = autoregression(0.0, (4, 2000, 3))
    draws[:2, :, 1] += 2
    draws[:, 1000:, 2] += 2
    # Eight half-chains with means of 0 or 2 have a variance of 8 / 7 between them.
    assert_allclose(split_r_hat(draws), np.sqrt([1, 15 / 7, 15 / 7]), atol=0.03)
    assert (effective_sample_size(draws)[1:] < 20).all()


def test_chains_that_never_move():
    assert split_r_hat(np.ones((2, 100))) == np.inf
    assert effective_sample_size(np.ones((2, 100))) < 3


@pytest.mark.parametrize(
    "draws", [np.ones(50), np.ones((2, 3)), np.full((2, 9), np.nan)]
)
def test_unusable_draws(draws):
    with pytest.raises(ValueError, match="n_chains, n_draws"):
        split_r_hat(draws)
