"""Explicit rates for the package's models.

The Gaussian ones come from an isotropic normal around the truth, which lies in all
three variational families.
"""

import math

from sk_tempered._utils.validation import check_count, check_fraction, check_positive


def lipschitz_rate(
    n_samples: float,
    *,
    n_parameters: int,
    prior_scale: float,
    truth_norm: float,
    mean_squared_norm: float,
    mean_norm: float | None = None,
    exponent: float = 1.0,
) -> float:
    """Return a rate for Gaussian variational Bayes with a Lipschitz log-likelihood.

    Assumes that a row's log-likelihood differs from its value at the truth by at most
    ``M(x) distance**exponent``, and one centred normal prior on every parameter.
    Logistic regression has ``M(x) = |x|`` and the exponent 1; linear and Poisson
    regression have no such M. The rate serves every bound and every family, and
    involves the unknown truth.

    Parameters
    ----------
    n_samples : float
        Number of rows, n.
    n_parameters : int
        Number of parameters, d. An intercept is one more, with a column of ones.
    prior_scale : float
        Prior standard deviation, fixed in advance. Its square is v.
    truth_norm : float
        Euclidean norm of the true parameter, or of the best one if none is true.
    mean_squared_norm : float
        ``E M(x)**2``. For logistic regression on standardised columns it is d.
    mean_norm : float or None, default=None
        ``E M(x)``. None takes its upper bound, ``sqrt(mean_squared_norm)``.
    exponent : float, default=1.0
        Any positive power of the distance: Alquier and Ridgway's 2p.

    Returns
    -------
    float
        The largest of ``E M / n``, ``E M**2 / n**2`` and
        ``[d (log(v / s) - 1) + (d s + truth_norm**2) / v] / (2 n)``. Here s is the
        variance at which ``u ~ N(0, s I)`` has ``E |u|**(2 exponent) = 1 / n**2``: for
        the exponent 1, it is ``1 / (n**2 d)``.

    Examples
    --------
    >>> from sk_tempered.theory import lipschitz_rate
    >>> problem = dict(n_parameters=5, prior_scale=1, truth_norm=2, mean_squared_norm=5)
    >>> round(lipschitz_rate(1000, **problem), 4)
    0.0381
    """
    _check_problem(n_samples, n_parameters, prior_scale, truth_norm, mean_squared_norm)
    mean_norm = math.sqrt(mean_squared_norm) if mean_norm is None else mean_norm
    check_positive("mean_norm", mean_norm, zero=True)
    check_positive("exponent", exponent)
    n, d, v = float(n_samples), int(n_parameters), float(prior_scale) ** 2
    # |u|**2 / s is chi-squared, whose moments are ratios of gamma functions.
    log_moment = math.lgamma(d / 2 + exponent) - math.lgamma(d / 2)
    log_s = -(2 * math.log(n) + log_moment) / exponent - math.log(2)
    squares = d * math.exp(log_s) + truth_norm**2
    kl = 0.5 * (d * (math.log(v) - log_s - 1) + squares / v)
    return float(max(mean_norm / n, mean_squared_norm / n**2, kl / n))


def curvature_risk_bound(
    n_samples: float,
    *,
    alpha: float,
    curvature: float,
    n_parameters: int,
    prior_scale: float,
    truth_norm: float,
    mean_squared_norm: float,
) -> float:
    """Bound the expected Rényi risk of a linear model whose curvature is bounded.

    It is tighter than :func:`expected_risk_bound` at :func:`lipschitz_rate`, and covers
    linear regression too. Assumes independent rows from the model, one centred normal
    prior on every parameter, an ``alpha`` and a noise variance fixed in advance, and a
    fit at the ELBO's maximum in any family. It involves the unknown truth.

    Parameters
    ----------
    n_samples : float
        Number of rows, n.
    alpha : float
        Power of the likelihood and order of the divergence, inside (0, 1).
    curvature : float
        The most, c, that the log-likelihood curves in the linear predictor: 1/4 for
        logistic and ``1 / noise_variance`` for linear regression. Poisson has no limit.
    n_parameters : int
        Number of parameters, d. An intercept is one more, with a column of ones.
    prior_scale : float
        Prior standard deviation, fixed in advance. Its square is v.
    truth_norm : float
        Euclidean norm of the true parameter.
    mean_squared_norm : float
        ``E |x|**2``, which is d for standardised columns.

    Returns
    -------
    float
        ``d log(1 + alpha n c v E|x|**2 / d) + truth_norm**2 / v``, over
        ``2 n (1 - alpha)``.

    Examples
    --------
    >>> from sk_tempered.theory import curvature_risk_bound
    >>> problem = dict(n_parameters=5, prior_scale=1, truth_norm=2, mean_squared_norm=5)
    >>> round(curvature_risk_bound(1000, alpha=0.5, curvature=0.25, **problem), 4)
    0.0282
    """
    _check_problem(n_samples, n_parameters, prior_scale, truth_norm, mean_squared_norm)
    check_fraction("alpha", alpha)
    check_positive("curvature", curvature)
    n, d, v = float(n_samples), int(n_parameters), float(prior_scale) ** 2
    information = alpha * n * curvature * mean_squared_norm / d
    complexity = d * math.log1p(v * information) + truth_norm**2 / v
    return float(complexity / (2 * n * (1 - alpha)))


def matrix_rate(n_samples: float, *, n_rows: int, n_columns: int, rank: int) -> float:
    """Return the rate at which the Rényi risk of matrix completion falls.

    The risk is at most an unknown constant times this, so it compares designs and is no
    numeric bound. Assumes cells drawn uniformly with replacement, bounded true factors,
    normal noise of known variance, and an ``alpha`` inside (0, 1) fixed in advance. The
    rank is that of the unknown truth. **It needs the prior rate that**
    :func:`matrix_prior_rate` **gives**, which is far below the estimator's default.

    Parameters
    ----------
    n_samples : float
        Number of observed cells, n.
    n_rows, n_columns : int
        The matrix's shape, m by p.
    rank : int
        Its true rank.

    Returns
    -------
    float
        ``rank max(m, p) log(n m p) / n``.
    """
    check_positive("n_samples", n_samples)
    check_count("n_rows", n_rows)
    check_count("n_columns", n_columns)
    check_count("rank", rank)
    n = float(n_samples)
    return float(math.log(n * n_rows * n_columns) * rank * max(n_rows, n_columns) / n)


def matrix_prior_rate(
    n_samples: float, *, n_rows: int, n_columns: int, max_rank: int, factor_bound: float
) -> float:
    """Return the prior rate under which :func:`matrix_rate` is proved.

    Each component's precision has a Gamma prior of this rate, and of any shape fixed in
    advance. So small a rate lets the components that the truth lacks vanish.

    Parameters
    ----------
    n_samples : float
        Number of observed cells, n.
    n_rows, n_columns : int
        The matrix's shape, m by p.
    max_rank : int
        Number of components in the model, K.
    factor_bound : float
        A bound, B, on the absolute entries of the true factors. For the ``prior_rate``
        of :class:`~sk_tempered.VBMatrixCompletion`, take the factors of the matrix as
        that scales it.

    Returns
    -------
    float
        ``B**2 / (512 (n m p)**4 (max(m, p) K)**2)``.

    Examples
    --------
    >>> from sk_tempered.theory import matrix_prior_rate
    >>> b = matrix_prior_rate(1000, n_rows=50, n_columns=20, max_rank=4, factor_bound=2)
    >>> print(f"{b:.2e}")
    1.95e-31
    """
    check_positive("n_samples", n_samples)
    check_count("n_rows", n_rows)
    check_count("n_columns", n_columns)
    check_count("max_rank", max_rank)
    check_positive("factor_bound", factor_bound)
    n, m, p = float(n_samples), float(n_rows), float(n_columns)
    return float(factor_bound / (n * m * p) ** 2 / (max(m, p) * max_rank)) ** 2 / 512


def _check_problem(
    n_samples: float,
    n_parameters: int,
    prior_scale: float,
    truth_norm: float,
    mean_squared_norm: float,
) -> None:
    check_positive("n_samples", n_samples)
    check_count("n_parameters", n_parameters)
    check_positive("prior_scale", prior_scale)
    check_positive("truth_norm", truth_norm, zero=True)
    check_positive("mean_squared_norm", mean_squared_norm, zero=True)
