"""The stochastic solver, for a model given only by its gradient."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.validation import (
    check_count,
    check_option,
    check_positive,
    make_generator,
)
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.glm._data.coordinates import Coordinates
from sk_tempered.glm._engines.dense.laplace import laplace
from sk_tempered.glm._engines.dense.sgd import (
    DEFAULT_STEPS,
    STATIONARY,
    AveragedSGD,
    Gaussian,
    Gradient,
    StepRule,
    stationarity,
)
from sk_tempered.glm._gaussian.families import FAMILIES
from sk_tempered.glm._gaussian.posterior import GaussianPosterior


def stochastic_vb(
    gradient: Callable[[Array], ArrayLike],
    start: int | ArrayLike,
    *,
    alpha: float = 1.0,
    family: str = "full",
    prior_scale: float | ArrayLike = 1.0,
    step_size: float | str = "auto",
    radius: float | None = None,
    preconditioner: str | None = "curvature",
    max_iter: int = DEFAULT_STEPS,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> GaussianPosterior:
    """Fit a Gaussian to your own model's tempered posterior, by averaged SGD.

    Parameters
    ----------
    gradient : callable
        Maps a parameter vector to the gradient of the log-likelihood, summed over
        all the data. It may be a noisy, unbiased estimate if ``preconditioner`` is
        None and ``step_size`` is a number.
    start : int or array-like of shape (n_parameters,)
        Where to start, or the number of parameters to start from zeros.
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: smaller means
        more cautious.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : float or array-like of shape (n_parameters,), default=1.0
        Standard deviations of the independent normal priors, centred at zero.
    step_size : "auto" or float, default="auto"
        The constant step. With a preconditioner it has no units.
    radius : float or None, default=None
        Radius of the ball onto which the mean and Cholesky factor are projected, in
        the preconditioner's coordinates. None leaves them free.
    preconditioner : "curvature" or None, default="curvature"
        Whether to find the mode first and whiten with the curvature there, or to
        run the plain algorithm.
    max_iter : int, default=5000
        Number of steps, at two gradients each. All of them are averaged.
    random_state : int, RandomState, Generator or None, default=None
        Source of the draws.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    GaussianPosterior
        The approximation, in the order of the parameter vector.

    Warns
    -----
    ConvergenceWarning
        If fresh draws show that the result is not yet stationary.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import stochastic_vb
    >>> y = np.array([1.5, 2.0, 2.5])  # normal, with an unknown mean
    >>> posterior = stochastic_vb(lambda mean: [np.sum(y - mean)], 1, random_state=0)
    >>> posterior.mean.round(2), posterior.std.round(2)
    (array([1.5]), array([0.5]))
    """
    check_positive("alpha", alpha)
    check_option("family", family, FAMILIES)
    check_count("max_iter", max_iter)
    rule = StepRule(step_size, radius, preconditioner)
    rule.check()
    mean = _read_start(start)
    prior = _read_prior_precision(prior_scale, len(mean))
    joint = _joint_gradient(gradient, alpha, prior)
    if not np.isfinite(joint(mean[None])).all():
        raise ValueError("gradient is not finite at start.")

    shape, rng = FAMILIES[family], make_generator(random_state)
    first = Gaussian(mean, np.ones(len(mean)))
    if preconditioner is not None:
        first = laplace(joint, mean, prior, shape)
    sgd = AveragedSGD(joint, first, shape, rule, max_iter, rng)
    *_, q = sgd.averages(joint, verbose)
    error = stationarity(joint, q, shape, rng)
    if not error < STATIONARY:
        if sgd.step > sgd.safe_step and not error < 1e3:
            raise sgd.divergence()
        warn_unconverged(
            f"stochastic_vb ended about {error:.2g} posterior sds per parameter from a "
            "stationary point. Raise max_iter or radius, or change step_size."
        )
    location, matrix = q.mean[None], q.covariance()
    matrix = matrix if shape.is_dense else matrix[None]
    coordinates = Coordinates.plain(len(mean))
    return GaussianPosterior(
        location, shape.covariance(matrix, location.shape), coordinates
    )


def _read_start(start: int | ArrayLike) -> Array:
    if np.ndim(start) == 0:
        check_count("start, unless a vector,", start)
        return np.zeros(np.asarray(start))
    mean = check_array(start, ensure_2d=False, dtype=np.float64, input_name="start")
    if mean.ndim != 1:
        raise ValueError(f"start must be a vector; got shape {mean.shape}.")
    return mean


def _read_prior_precision(prior_scale: float | ArrayLike, size: int) -> Array:
    if np.shape(prior_scale) not in [(), (size,)]:
        raise ValueError(f"prior_scale must be one number or {size} of them.")
    for scale in np.ravel(prior_scale).tolist():
        check_positive("prior_scale", scale)
    return np.full(size, prior_scale, dtype=np.float64) ** -2


def _joint_gradient(
    gradient: Callable[[Array], ArrayLike], alpha: float, prior: Array
) -> Gradient:
    def joint(points: Array) -> Array:
        values = np.array(
            [np.array(gradient(p.copy()), dtype=np.float64) for p in points]
        )
        if values.shape != points.shape:
            raise ValueError(
                f"gradient must return shape {prior.shape}; got {values.shape[1:]}."
            )
        return alpha * values - prior * points

    return joint
