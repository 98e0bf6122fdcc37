"""The change of basis between sweeps, which also finds and drops dead components.

Mapping rows by T and columns by its inverse transpose leaves every cell alone, so T is
free to suit the prior. Coordinate ascent alone takes hundreds of sweeps to get there.
"""

from collections.abc import Sequence

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.completion._solver.moments import FACTORS, Moments
from sk_tempered.completion._solver.prior import Hyperprior


def best_basis(
    scatters: Sequence[Array],
    shape: tuple[int, int],
    has_bias: Sequence[bool],
    hyperprior: Hyperprior,
) -> list[Array]:
    """Return the maps of the rows' and the columns' vectors, strongest factor first."""
    maps = [np.eye(len(scatter)) for scatter in scatters]
    balanced = _balance([s[FACTORS, FACTORS] for s in scatters], shape, hyperprior)
    shared = np.diag(scatters[0] + scatters[1])[FACTORS]
    variances = hyperprior.variance(shared, sum(shape))
    for side in np.flatnonzero(has_bias).tolist():
        # What the factors predict of a bias moves into the other side's factor means,
        # as far as the prior of those means allows.
        scatter, other = scatters[side], scatters[1 - side]
        cost = hyperprior.variance(scatter[side, side], shape[side]) / variances
        slope = np.linalg.solve(
            scatter[FACTORS, FACTORS] + np.diag(cost * other[side, side]),
            scatter[FACTORS, side] - cost * other[FACTORS, side],
        )
        shear = np.zeros_like(scatter)
        shear[FACTORS, side] = slope
        maps[side] -= maps[side] @ shear
        maps[1 - side] += maps[1 - side] @ shear.T
    for matrix, block in zip(maps, balanced, strict=True):
        matrix[:, FACTORS] = matrix[:, FACTORS] @ block
    return maps


def _balance(
    scatters: list[Array], shape: tuple[int, int], hyperprior: Hyperprior
) -> list[Array]:
    """Make both scatter matrices diagonal, in the ratio that maximises the ELBO."""
    left, right = map(np.linalg.cholesky, scatters)
    p, product, q = np.linalg.svd(left.T @ right)
    # The diagonals x and y have x y = product^2. The ELBO is stationary where
    # x - y = (m - p) gamma, which is a quadratic in the larger side's diagonal.
    shift = abs(shape[0] - shape[1]) * hyperprior.rate
    small, large = sorted(hyperprior.shape + size for size in shape)
    larger = (shift + np.sqrt(shift**2 + 4 * small * large * product**2)) / (2 * small)
    x = larger if shape[0] >= shape[1] else product**2 / larger
    return [
        np.linalg.solve(left.T, p) * np.sqrt(x),
        np.linalg.solve(right.T, q.T) * product / np.sqrt(x),
    ]


def factor_mean_squares(
    moments: Moments, weights: Array, total: Array, matrix: Array, centred: bool
) -> Array:
    """Return each mapped factor's mean square: of its means, and with uncertainty too.

    Their ratio is the factor's *share* of signal, 0 when the data say nothing about it.
    The ``weights`` add up to 1, and ``total`` is the mean of E[zz'] under them.
    Pass ``centred`` if the other side has a bias, to which a constant adds nothing.
    """
    matrix = matrix[:, FACTORS]
    means = moments.mean @ matrix
    second = np.diag(matrix.T @ total @ matrix)
    constant = (weights @ means) ** 2 if centred else 0.0
    return np.array([weights @ means**2, second]) - constant


def break_even_share(weights: Sequence[Array]) -> float:
    """Return the product of both sides' shares at which a component raises the ELBO.

    This is the threshold of a fully observed matrix, of the size that the weights
    amount to. The best component of pure noise gets about half way to it.
    """
    small, large = sorted(side.sum() ** 2 / np.sum(side**2) for side in weights)
    aspect = small / large
    snr = 2.51 * np.sqrt(aspect)
    return snr / ((1 + snr) * (1 + aspect / snr))
