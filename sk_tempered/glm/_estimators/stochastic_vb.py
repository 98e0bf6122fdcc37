"""The stochastic solver, for a model given only by its gradient."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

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
from sk_tempered.glm._gaussian.families import FAMILIES, Family
from sk_tempered.glm._gaussian.posterior import GaussianPosterior
from sk_tempered.posterior import Summary, summarize

# The automatic prior sd ends above 30 times each parameter's root mean square.
_WIDE_ENOUGH, _WIDENING, _MAX_WIDENINGS = 30.0, 100.0, 12
_NARROWEST = 1e-8  # where the widening starts


@dataclass(frozen=True, eq=False, repr=False)
class StochasticVBResult(GaussianPosterior):
    """The :class:`~sk_tempered.glm.GaussianPosterior` of :func:`stochastic_vb`.

    Attributes
    ----------
    names : list of str
        The parameters' names.
    prior_scale : ndarray of shape (n_parameters,)
        The prior standard deviations that were used.
    """

    names: list[str]
    prior_scale: Array

    def summary(self, level: float = 0.9) -> Summary:
        """Tabulate the parameters by name.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        Summary
            A row for each parameter.
        """
        return summarize(self, self.names, level)


def stochastic_vb(
    gradient: Callable[[Array], ArrayLike],
    start: int | ArrayLike,
    *,
    names: Sequence[str] | None = None,
    alpha: float = 1.0,
    family: str = "full",
    prior_scale: float | str | ArrayLike = "auto",
    step_size: float | str = "auto",
    radius: float | None = None,
    preconditioner: str | None = "curvature",
    max_iter: int = DEFAULT_STEPS,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> StochasticVBResult:
    """Fit a Gaussian to your own model's tempered posterior, by averaged SGD.

    Parameters
    ----------
    gradient : callable
        Maps a parameter vector to the gradient of the log-likelihood, summed over
        all the data. It may be a noisy, unbiased estimate if ``preconditioner`` is
        None and ``step_size`` is a number.
    start : int or array-like of shape (n_parameters,)
        Where to start, or the number of parameters to start from zeros.
    names : sequence of str, default=None
        The parameters' names, for the summary. By default "x0", "x1" and so on.
    alpha : float, default=1.0
        Power of the likelihood. This is not scikit-learn's penalty: smaller means
        more cautious.
    family : {"full", "diagonal", "isotropic"}, default="full"
        Form of the covariance.
    prior_scale : "auto", float or array-like of shape (n_parameters,), default="auto"
        Standard deviations of the independent normal priors, centred at zero. "auto"
        widens each until it has no say, so that a parameter's unit does not matter.
        It refuses a likelihood that has no peak, and needs an exact gradient.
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
    StochasticVBResult
        The approximation, in the order of the parameter vector, with a ``summary``.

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
    (array([2.]), array([0.58]))
    """
    check_positive("alpha", alpha)
    check_option("family", family, FAMILIES)
    check_count("max_iter", max_iter)
    rule = StepRule(step_size, radius, preconditioner)
    rule.check()
    mean = _read_start(start)
    labels = _read_names(names, len(mean))
    shape, rng = FAMILIES[family], make_generator(random_state)
    if not np.isfinite(_joint_gradient(gradient, alpha, 0 * mean)(mean[None])).all():
        raise ValueError("gradient is not finite at start.")
    if isinstance(prior_scale, str):
        check_option("prior_scale", prior_scale, ["auto"])
        if preconditioner is None and step_size != "auto":
            raise ValueError(
                "Give prior_scale as numbers. With preconditioner=None and a fixed "
                "step_size the gradient may be noisy, and 'auto' needs an exact one."
            )
        prior_scale = _vague_scales(gradient, alpha, mean, shape, labels)
    prior = _read_prior_precision(prior_scale, len(mean))
    joint = _joint_gradient(gradient, alpha, prior)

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
    covariance = shape.covariance(matrix, location.shape)
    return StochasticVBResult(
        location, covariance, Coordinates.plain(len(mean)), labels, prior**-0.5
    )


def _vague_scales(
    gradient: Callable[[Array], ArrayLike],
    alpha: float,
    mean: Array,
    family: Family,
    names: list[str],
) -> Array:
    """Widen the priors until each dwarfs its parameter's Laplace approximation."""
    # One shared sd would say nothing of each parameter's own unit.
    family = family if family.is_dense else FAMILIES["diagonal"]
    scales, narrow = np.maximum(abs(mean), _NARROWEST), np.ones(len(mean), dtype=bool)
    likelihood = _joint_gradient(gradient, alpha, 0 * mean)
    with suppress(np.linalg.LinAlgError):  # a ridge, too long for float64
        for _ in range(_MAX_WIDENINGS):
            prior = scales**-2
            q = laplace(_joint_gradient(gradient, alpha, prior), mean, prior, family)
            mean, spread = q.mean, q.covariance()
            std = np.sqrt(spread.diagonal() if family.is_dense else spread)
            size = np.hypot(mean, std)
            if not (narrow := ~(scales > _WIDE_ENOUGH * size)).any():
                moves = spread / std[:, None] if family.is_dense else np.diag(std)
                if (narrow := _is_flat(likelihood, mean, moves)).any():
                    break
                return scales
            scales = np.where(narrow, _WIDENING * size, scales)
    loose = ", ".join(repr(names[j]) for j in np.flatnonzero(narrow)[:5])
    raise ValueError(
        f"The likelihood has no peak in {loose}, as when classes separate or "
        "parameters are redundant. Give prior_scale: each parameter's plausible size."
    )


def _is_flat(likelihood: Gradient, mode: Array, moves: Array) -> Array:
    """Mark the moves, of one sd each, along which the likelihood falls one way only."""
    with np.errstate(all="ignore"):
        up, down = ((likelihood(mode + 3 * m) * m).sum(axis=1) for m in (moves, -moves))
    # A normal likelihood has the slope -3 there.
    return np.fmax(up, down) > -0.03


def _read_names(names: Sequence[str] | None, size: int) -> list[str]:
    if names is None:
        return [f"x{j}" for j in range(size)]
    labels = [str(name) for name in names] if np.ndim(names) == 1 else []
    if not len(labels) == len(set(labels)) == size:
        raise ValueError(f"names must be a list of {size} different names.")
    return labels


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
