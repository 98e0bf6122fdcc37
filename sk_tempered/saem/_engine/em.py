"""Exact EM, for models that have an E-step in closed form."""

import numpy as np

from sk_tempered._typing import RandomStateLike
from sk_tempered._utils.progress import iterations
from sk_tempered._utils.validation import (
    check_count,
    check_positive,
    make_generator,
)
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.named import Layout
from sk_tempered.saem._engine.result import Recorder, SAEMResult


def run_em(
    model: LatentModel,
    *,
    max_iter: int = 10_000,
    tol: float = 1e-8,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> SAEMResult:
    """Run plain EM on a model that has an exact E-step.

    Parameters
    ----------
    model : LatentModel
        A model that defines :meth:`~LatentModel.expected_statistics`.
    max_iter : int, default=10000
        Most iterations to make.
    tol : float, default=1e-8
        Stop once an iteration changes no parameter by more than this fraction.
    random_state : int, RandomState, Generator or None, default=None
        Passed to :meth:`~LatentModel.initial_state`.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    SAEMResult
        The estimate and its trace.

    Warns
    -----
    ConvergenceWarning
        If the parameters are still moving at ``max_iter``.
    """
    check_count("max_iter", max_iter)
    check_positive("tol", tol, zero=True)
    _, parameters = model.initial_state(make_generator(random_state))
    layout = Layout.of_parameters(parameters)
    estimate = layout.flatten(parameters)
    recorder = Recorder(layout, max_iter)
    for index in iterations(max_iter, "EM", verbose):
        statistics = model.expected_statistics(layout.unflatten(estimate))
        previous, estimate = estimate, layout.flatten(model.maximize(statistics))
        recorder.add(index + 1, estimate)
        # The absolute term lets a parameter settle at zero, within rounding.
        rounding = 1e-15 * abs(estimate).max()
        if converged := np.allclose(previous, estimate, tol, rounding):
            break
    else:
        warn_unconverged(
            f"EM has not converged after max_iter={max_iter} iterations. "
            "Raise max_iter."
        )
    return SAEMResult(
        parameters=layout.unflatten(estimate),
        statistics=statistics,
        converged=converged,
        n_iter=index + 1,
        n_steps=0,
        acceptance_rate=None,
        step_size=None,
        latent=None,
        trace=recorder.trace(),
    )
