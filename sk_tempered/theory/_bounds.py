"""Bounds on the Rényi risk of a tempered posterior and of its variational fit.

They follow Alquier and Ridgway, and Bhattacharya, Pati and Yang. Each takes a *rate*,
which says how much prior mass lies near the truth; ``_rates`` has explicit ones.
"""

import bisect
import math
from collections.abc import Callable

from sk_tempered._utils.validation import check_count, check_fraction, check_positive

_MOST_DOUBLINGS = 62


def expected_risk_bound(rate: float, *, alpha: float) -> float:
    """Bound the Rényi risk, on average over data sets.

    Assumes independent rows from the model, a prior and an ``alpha`` fixed in advance,
    and a fit at the ELBO's maximum. ``rate`` involves the unknown truth, so this is for
    planning and simulation, and certifies no fit.

    Parameters
    ----------
    rate : float
        An r for which some rho in the variational family has ``KL(rho, prior) <= n r``
        and, on average over rho, ``KL(truth, model) <= r``. See :func:`lipschitz_rate`.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).

    Returns
    -------
    float
        ``(1 + alpha) rate / (1 - alpha)``.

    Examples
    --------
    >>> from sk_tempered.theory import expected_risk_bound
    >>> expected_risk_bound(0.01, alpha=0.5)
    0.03
    """
    check_positive("rate", rate, zero=True)
    check_fraction("alpha", alpha)
    return float((1 + alpha) * rate / (1 - alpha))


def high_probability_risk_bound(
    rate: float,
    *,
    alpha: float,
    n_samples: float,
    epsilon: float = 0.025,
    eta: float = 0.025,
) -> float:
    """Bound the Rényi risk, with probability at least ``1 - epsilon - eta``.

    Assumes what :func:`expected_risk_bound` does, and that the log-likelihood ratio's
    second moment is also at most ``rate`` on average over rho. It involves the unknown
    truth.

    Parameters
    ----------
    rate : float
        As in :func:`expected_risk_bound`.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).
    n_samples : float
        Number of rows, n.
    epsilon, eta : float, default=0.025
        The two chances of failure. A small ``epsilon`` costs less than a small ``eta``.

    Returns
    -------
    float
        ``[(1 + alpha) rate + alpha sqrt(rate / (n eta)) - log(epsilon) / n]``, over
        ``1 - alpha``.
    """
    expected = expected_risk_bound(rate, alpha=alpha)
    check_positive("n_samples", n_samples)
    check_fraction("epsilon", epsilon)
    check_fraction("eta", eta)
    check_fraction("epsilon + eta", epsilon + eta)
    deviation = alpha * math.sqrt(rate / (n_samples * eta))
    return expected + (deviation - math.log(epsilon) / n_samples) / (1 - alpha)


def concentration_bound(
    rate: float, *, alpha: float, n_samples: float
) -> tuple[float, float]:
    """Bound the Rényi risk, with a probability that the rate sets.

    This is Bhattacharya, Pati and Yang's form of :func:`high_probability_risk_bound`.
    It has the same assumptions, and involves the unknown truth.

    Parameters
    ----------
    rate : float
        As in :func:`expected_risk_bound`.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).
    n_samples : float
        Number of rows, n.

    Returns
    -------
    bound : float
        ``2 (1 + alpha) rate / (1 - alpha)``.
    probability : float
        It holds with at least this probability: ``1 - 2 / (n rate)``, or else 0.
    """
    bound = 2 * expected_risk_bound(rate, alpha=alpha)
    check_positive("n_samples", n_samples)
    return bound, float(1 - 2 / max(n_samples * rate, 2))


def misspecified_risk_bound(rate: float, *, alpha: float, misfit: float) -> float:
    """Bound the expected Rényi risk when the truth lies outside the model.

    Assumes independent rows, a prior and an ``alpha`` fixed in advance, and a fit at
    the ELBO's maximum. Both ``rate`` and ``misfit`` involve the unknown truth.

    Parameters
    ----------
    rate : float
        An r for which some rho in the variational family has ``KL(rho, prior) <= n r``
        and, on average over rho, a log-loss within r of the model's best parameter's.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).
    misfit : float
        ``KL(truth, model)`` at that best parameter.

    Returns
    -------
    float
        ``[alpha misfit + (1 + alpha) rate] / (1 - alpha)``.
    """
    expected = expected_risk_bound(rate, alpha=alpha)
    check_positive("misfit", misfit, zero=True)
    return expected + float(alpha * misfit / (1 - alpha))


def sgd_step_size(n_steps: int, *, distance: float, gradient_norm: float) -> float:
    """Return the constant step for which :func:`sgd_gap_bound` holds.

    It has that bound's assumptions, and involves the unknown optimum. Use it with
    ``preconditioner=None``. The solver's own default is far quicker.

    Parameters
    ----------
    n_steps, distance, gradient_norm
        T, B and L, as in :func:`sgd_gap_bound`.

    Returns
    -------
    float
        ``B / (L sqrt(2 T))``.
    """
    _check_run(n_steps, distance, gradient_norm)
    return float(distance / (gradient_norm * math.sqrt(2 * n_steps)))


def sgd_gap_bound(n_steps: int, *, distance: float, gradient_norm: float) -> float:
    """Bound the ELBO that the plain stochastic solver has yet to gain, on average.

    Assumes a concave log-likelihood, ``preconditioner=None``, the step from
    :func:`sgd_step_size`, and an optimum that the projection leaves alone. ``distance``
    involves that unknown optimum.

    Parameters
    ----------
    n_steps : int
        Number of steps, T.
    distance : float
        B, at least the Euclidean distance from the start to the optimum, over the mean
        and the Cholesky factor together.
    gradient_norm : float
        L, at least the root mean square of the stochastic gradient's norm at every
        step. The ELBO is a sum over the rows, so L grows with their number.

    Returns
    -------
    float
        ``B L sqrt(2 / T)``, in nats.
    """
    _check_run(n_steps, distance, gradient_norm)
    return float(distance * gradient_norm * math.sqrt(2 / n_steps))


def sgd_risk_bound(
    rate: float,
    *,
    alpha: float,
    n_samples: float,
    n_steps: int,
    distance: float,
    gradient_norm: float,
) -> float:
    """Bound the expected Rényi risk after a run of the plain stochastic solver.

    Assumes what :func:`expected_risk_bound` and :func:`sgd_gap_bound` do, except that
    the fit need not reach the maximum. It involves the unknown truth.

    Parameters
    ----------
    rate : float
        As in :func:`expected_risk_bound`.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).
    n_samples : float
        Number of rows, n.
    n_steps, distance, gradient_norm
        T, B and L, as in :func:`sgd_gap_bound`.

    Returns
    -------
    float
        ``[(1 + alpha) rate + B L sqrt(2 / T) / n] / (1 - alpha)``.
    """
    expected = expected_risk_bound(rate, alpha=alpha)
    check_positive("n_samples", n_samples)
    gap = sgd_gap_bound(n_steps, distance=distance, gradient_norm=gradient_norm)
    return expected + float(gap / (n_samples * (1 - alpha)))


def required_sample_size(bound: Callable[[int], float], target: float) -> int:
    """Return the number of rows from which on a bound is at most ``target``.

    The answer inherits the bound's assumptions and its dependence on the unknown truth.
    It is enough rows, and usually several times more than are needed.

    Parameters
    ----------
    bound : callable
        Maps a number of rows to a bound. It may rise at first, as ``log(n) / n`` does,
        but must then keep falling.
    target : float
        The accuracy wanted.

    Returns
    -------
    int
        The least such number.

    Raises
    ------
    ValueError
        If the bound levels off above ``target``, as a misspecified one can.

    Examples
    --------
    >>> from sk_tempered.theory import expected_risk_bound, required_sample_size
    >>> required_sample_size(lambda n: expected_risk_bound(7 / n, alpha=0.5), 0.04)
    525
    """
    check_positive("target", target)

    def is_enough(n_samples: int) -> bool:
        if math.isnan(value := bound(n_samples)):
            raise ValueError(f"bound returned NaN for {n_samples} rows.")
        return value <= target

    enough = 2**_MOST_DOUBLINGS
    if not is_enough(enough):
        raise ValueError(
            f"No sample size reaches target={target:g}: the bound is still "
            f"{bound(enough):.3g} at {enough:.1e} rows."
        )
    while enough > 1 and is_enough(enough // 2):
        enough //= 2
    return bisect.bisect_left(range(enough), True, enough // 2 + 1, key=is_enough)


def _check_run(n_steps: int, distance: float, gradient_norm: float) -> None:
    check_count("n_steps", n_steps)
    check_positive("distance", distance)
    check_positive("gradient_norm", gradient_norm)
