"""Effective sample size and split R-hat of Markov chains."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from sk_tempered._typing import Array
from sk_tempered._utils.threads import spans


def split_r_hat(draws: ArrayLike) -> Array:
    """Compare the spread within half-chains with the spread of all the draws.

    Parameters
    ----------
    draws : array-like of shape (n_chains, n_draws, ...)
        At least four draws a chain.

    Returns
    -------
    ndarray of shape (...)
        Near 1 for chains that agree, above 1.1 for chains that clearly don't, and
        infinite for chains that never move.
    """
    return _over_half_chains(_r_hat, draws)


def effective_sample_size(draws: ArrayLike) -> Array:
    """Return how many independent draws would estimate the mean as precisely.

    Autocorrelations are pooled over half-chains, and summed by Geyer's initial
    monotone sequence.

    Parameters
    ----------
    draws : array-like of shape (n_chains, n_draws, ...)
        At least four draws a chain.

    Returns
    -------
    ndarray of shape (...)
        The Monte Carlo error of a mean is the standard deviation over the square root
        of this.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered.saem import effective_sample_size
    >>> independent = np.random.default_rng(0).normal(size=(4, 2500))
    >>> each_five_times = independent.repeat(5, axis=1)
    >>> round(float(effective_sample_size(each_five_times)), -4)
    10000.0
    """
    return _over_half_chains(_effective_size, draws)


def _over_half_chains(diagnostic: Callable[[Array], Array], draws: ArrayLike) -> Array:
    draws = np.asarray(draws, dtype=np.float64)
    if draws.ndim < 2 or draws.shape[1] < 4 or not np.isfinite(draws).all():
        raise ValueError(
            "draws must be finite, of shape (n_chains, n_draws, ...) with n_draws "
            f"at least 4; got shape {draws.shape}."
        )
    columns = draws.reshape(*draws.shape[:2], -1)
    half = draws.shape[1] // 2
    result = np.empty(columns.shape[2])
    for batch in spans(len(result), 128):
        halves = np.concatenate([columns[:, :half, batch], columns[:, -half:, batch]])
        result[batch] = diagnostic(halves - halves[0, 0])
    return result.reshape(draws.shape[2:])[()]


def _variances(chains: Array) -> tuple[Array, Array]:
    """Return the variance within chains, and the estimate that adds that between."""
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    between = chains.mean(axis=1).var(axis=0, ddof=1)
    return within, within * (1 - 1 / chains.shape[1]) + between


def _r_hat(chains: Array) -> Array:
    within, pooled = _variances(chains)
    return np.sqrt(
        np.divide(pooled, within, out=np.full_like(pooled, np.inf), where=within > 0)
    )


def _effective_size(chains: Array) -> Array:
    n_chains, length, _ = chains.shape
    within, pooled = _variances(chains)
    spectrum = fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    covariance = fft.irfft(power, axis=0)[: length - length % 2] / length
    correlation = 1 - (within - covariance) / np.where(pooled > 0, pooled, 1.0)
    correlation[0] = 1
    pairs = np.minimum.accumulate(correlation[::2] + correlation[1::2]).clip(min=0)
    total = n_chains * length
    # Noise can make the sum tiny for antithetic chains; this is Stan's cap.
    return total / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(total))
