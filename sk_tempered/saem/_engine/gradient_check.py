"""A check of a user's gradient, by finite differences."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.validation import check_positive, make_generator
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import Named
from sk_tempered.saem._engine.numpy_chain import evaluate


def check_gradient(
    model: LatentModel,
    latent: ArrayLike | None = None,
    parameters: Mapping[str, Any] | None = None,
    *,
    tol: float = 1e-5,
    random_state: RandomStateLike = 0,
) -> float:
    """Compare a model's gradient with central finite differences.

    Parameters
    ----------
    model : LatentModel
        The model to check.
    latent : array-like, default=None
        Where to check. By default a random point near the initial state, since a term
        that is missing from a gradient often vanishes at the start itself.
    parameters : dict, default=None
        By default the initial ones.
    tol : float, default=1e-5
        Largest error allowed, relative to the entry's size, beyond rounding.
    random_state : int, RandomState, Generator or None, default=0
        Source of the default point.

    Returns
    -------
    float
        The largest relative error.

    Raises
    ------
    ValueError
        If the gradient is wrong, or if blocks that :meth:`LatentModel.log_density`
        scores separately depend on each other.
    """
    check_positive("tol", tol)
    rng = make_generator(random_state)
    start, initial = model.initial_state(rng)
    parameters = initial if parameters is None else dict(parameters)
    point = np.array(start if latent is None else latent, dtype=np.float64, ndmin=1)
    if latent is None:
        point += 0.1 * np.where(point, point, 1.0) * rng.uniform(-1, 1, point.shape)
    _, gradient = evaluate(model, point, parameters)
    worst = 0.0
    for index in np.ndindex(point.shape):
        slope, rounding = _central_difference(model, point, parameters, index)
        size = max(abs(slope), abs(gradient[index]), np.finfo(np.float64).tiny)
        error = np.maximum(abs(slope - gradient[index]) - rounding, 0.0) / size
        if not error <= tol:
            raise ValueError(
                f"The gradient at latent{list(index)} is {gradient[index]:.6g}, but "
                f"finite differences give {slope:.6g}."
            )
        worst = max(worst, float(error))
    return worst


def _central_difference(
    model: LatentModel, point: Array, parameters: Named, index: tuple[int, ...]
) -> tuple[float, float]:
    """Return one partial derivative, and a bound on its rounding error."""
    nudge = np.zeros_like(point)
    nudge[index] = width = 1e-5 * (abs(point[index]) or 1.0)
    above, below = (evaluate(model, point + s * nudge, parameters)[0] for s in (1, -1))
    block = index[0] if len(above) > 1 else 0
    rounding = 100 * np.finfo(np.float64).eps * np.abs(above)
    coupled = np.abs(above - below) > rounding
    coupled[block] = False
    if coupled.any():
        raise ValueError(
            f"log_density returns a value per block, but latent{list(index)} changes "
            f"that of block {coupled.argmax()}. Return their sum instead."
        )
    return (above[block] - below[block]) / (2 * width), rounding[block] / width
