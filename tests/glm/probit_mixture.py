"""Fit ``sigmoid(t) = sum_k p_k Phi(s_k t)``. Run it to print the kernel's constants."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, ndtr

GRID = np.linspace(0, 30, 1201)


def fit_mixture(n_terms=8):
    """Search over the slopes; for given slopes the weights are a linear problem."""

    def weights_and_errors(log_slopes):
        basis = ndtr(-np.outer(GRID, np.exp(log_slopes)))
        # The last weight is one minus the rest, so that p(t) + p(-t) is exactly 1.
        free = np.linalg.lstsq(
            basis[:, :-1] - basis[:, -1:], expit(-GRID) - basis[:, -1], rcond=None
        )[0]
        weights = np.r_[free, 1 - free.sum()]
        return weights, 1e9 * (basis @ weights - expit(-GRID))

    start = np.log(np.geomspace(0.25, 1.4, n_terms))
    found = least_squares(lambda s: weights_and_errors(s)[1], start, jac="3-point").x
    return weights_and_errors(found)[0], np.exp(found)


if __name__ == "__main__":
    weights, slopes = fit_mixture()
    print("WEIGHTS =", tuple(weights.tolist()))
    print("SLOPES =", tuple(slopes.tolist()))
