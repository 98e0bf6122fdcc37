"""PAC-Bayes certificates: bounds on a classifier's true error from its training rows.

The bound holds for every posterior at once, so how the posterior was found is
irrelevant: alpha, weights, batches, solver and convergence are all free. What must not
depend on the rows is the prior that it is compared with, and the map from raw rows to
columns.
"""

import math
from typing import Any

from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, rel_entr
from sklearn.utils.validation import check_is_fitted

from sk_tempered._table.inputs import check_same_length
from sk_tempered._table.labels import known_indices, read_labels
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.validation import check_count, check_fraction, check_positive
from sk_tempered._utils.wrappers import final_model
from sk_tempered.glm import GibbsVBClassifier
from sk_tempered.theory._complexity import complexity
from sk_tempered.theory._leaks import count_priors, warn_if_centred, warn_if_clustered
from sk_tempered.theory._models import LOGISTIC_MODELS, read_rows


def risk_certificate(
    estimator: Any, X: MatrixLike, y: ArrayLike, delta: float = 0.05
) -> float:
    """Bound a fitted classifier's true error, without held-out rows.

    With probability at least ``1 - delta`` over the draw of the rows, the result is at
    least the :func:`randomized_error` on new rows from the same source. The error of
    ``predict``, a majority vote, is at most twice that.

    It assumes only that the rows are independent draws, which resampled or selected
    rows are not, and that the columns were defined without them. **A scaler fitted on
    the same rows voids it**: fit the scaler on other rows. A learned prior, the
    columns' units and the fit's centring are paid for in the bound, which is usually
    tightest under ``prior_scale="shared"``. A single number is taken as fixed in
    advance, so if you tuned it, pass the search rather than its winner.

    Parameters
    ----------
    estimator : estimator
        A fitted :class:`~sk_tempered.GibbsVBClassifier`, or a two-class
        :class:`~sk_tempered.TemperedVBLogisticRegression` or its CV variant. It may be
        inside a grid or randomised search, or end a Pipeline whose other steps are
        stateless or frozen.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows it was fitted on. Other independent rows give a valid bound too.
    y : array-like of shape (n_samples,)
        Their labels. Each row counts once, whatever weights the fit used.
    delta : float, default=0.05
        The chance of failure allowed.

    Returns
    -------
    float
        The PAC-Bayes-kl upper bound, between 0 and 1.

    Raises
    ------
    ValueError
        If a Pipeline's earlier step learned from the rows, or the model has
        ``random_effects``, which make rows depend on each other.

    Warns
    -----
    UserWarning
        If every column has a mean of zero, as after a scaler fitted on these rows, or
        if the fit was given ``clusters``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sk_tempered.theory import GibbsVBClassifier, risk_certificate
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X, y = StandardScaler().fit(X[:69]).transform(X[69:]), y[69:]
    >>> risk_certificate(GibbsVBClassifier().fit(X, y), X, y) < 0.2
    True
    """
    check_fraction("delta", delta)
    model, X, codes = _read("risk_certificate", estimator, X, y)
    kl = math.log(count_priors(estimator))
    kl += complexity(model.posterior_, model.prior_scale)
    warn_if_centred(X)
    warn_if_clustered(model)
    if math.isinf(kl):
        return 1.0
    error = _error(model, X, codes)
    return pac_bayes_bound(error, kl=kl, n_samples=len(codes), delta=delta)


def randomized_error(estimator: Any, X: MatrixLike, y: ArrayLike) -> float:
    """Return the error rate of a classifier that draws its parameters for each row.

    This is the quantity that :func:`risk_certificate` bounds. Each draw from the
    posterior predicts by the sign of its score, and a tie is a coin toss. The average
    over the draws is exact.

    Parameters
    ----------
    estimator : estimator
        As in :func:`risk_certificate`, but any Pipeline will do.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Rows to classify.
    y : array-like of shape (n_samples,)
        Their labels.

    Returns
    -------
    float
        Between 0 and 1.
    """
    return _error(*_read("randomized_error", estimator, X, y))


def pac_bayes_bound(
    error: float, *, kl: float, n_samples: int, delta: float = 0.05
) -> float:
    """Bound the true error of any randomised classifier, as Seeger and Maurer do.

    Assumes independent rows, and a prior chosen without them. It needs no truth.

    Parameters
    ----------
    error : float
        The error rate on the training rows, averaged over the posterior.
    kl : float
        ``KL(posterior, prior)``, in nats.
    n_samples : int
        Number of training rows, n.
    delta : float, default=0.05
        The chance of failure allowed.

    Returns
    -------
    float
        The largest p for which the Kullback-Leibler divergence between coins of bias
        ``error`` and p is at most ``(kl + log(2 sqrt(n) / delta)) / n``.

    Examples
    --------
    >>> from sk_tempered.theory import pac_bayes_bound
    >>> round(pac_bayes_bound(0.05, kl=20.0, n_samples=1000), 3)
    0.117
    """
    check_positive("error", error, zero=True)
    if error > 1:
        raise ValueError(f"error must be at most 1; got {error!r}.")
    check_positive("kl", kl, zero=True)
    check_count("n_samples", n_samples)
    check_fraction("delta", delta)
    budget = (kl + math.log(2 * math.sqrt(n_samples)) - math.log(delta)) / n_samples
    error, highest = float(error), math.nextafter(1.0, 0.0)

    def excess(p: float) -> float:
        return rel_entr(error, p) + rel_entr(1 - error, 1 - p) - budget

    if excess(highest) <= 0:
        return 1.0
    return brentq(excess, error, highest, xtol=1e-15)


def _read(
    caller: str, estimator: Any, X: MatrixLike, y: ArrayLike
) -> tuple[Any, Any, Array]:
    """Return the innermost model, X as that sees it, and the labels as 0 and 1."""
    refuse_dask(caller, X, y)
    check_is_fitted(estimator)
    model, X = final_model(estimator, X)
    if not isinstance(model, (GibbsVBClassifier, *LOGISTIC_MODELS)):
        raise TypeError(
            f"{caller} needs a GibbsVBClassifier or a TemperedVBLogisticRegression; "
            f"got {type(model).__name__}."
        )
    X, labels = read_rows(caller, model, X), read_labels(y)
    check_same_length(X.shape[0], len(labels))
    return model, X, known_indices(model.classes_, labels)


def _error(model: Any, X: Any, codes: Array) -> float:
    mean, std = model.posterior_.linear_predictor(X)
    std = std + 1e-200  # a row of zeros has none
    return float(ndtr((1 - 2 * codes) * mean / std).mean())
