"""Stochastic approximation EM, and the exact EM that it approximates."""

from statistics import fmean

import numpy as np

from sk_tempered._progress import iterations
from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._validation import (
    check_count,
    check_option,
    check_positive,
    make_generator,
)
from sk_tempered._warnings import warn_unconverged
from sk_tempered.saem._chain import KERNELS, warn_if_stuck
from sk_tempered.saem._convergence import MIN_ITERATIONS, Mobility, SecondHalf
from sk_tempered.saem._model import LatentModel
from sk_tempered.saem._named import Layout, Named
from sk_tempered.saem._result import Recorder, SAEMResult
from sk_tempered.saem._schedule import Schedule, gain_at, step_at

_PARAMETER_SOURCE = "initial_state and maximize"


def run_saem(
    model: LatentModel,
    *,
    kernel: str = "mala",
    step_size: Schedule | str = "auto",
    gain: Schedule | str = "auto",
    max_iter: int = 1000,
    burn_in: int = 100,
    n_transitions: int = 5,
    tol: float = 1e-3,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> SAEMResult:
    """Maximise a model's marginal likelihood by SAEM with a Langevin kernel.

    Each iteration moves the latent variables by a few transitions, moves the running
    statistics toward those of the draws by the fraction ``gain``, and takes the M-step.

    Parameters
    ----------
    model : LatentModel
        The model, which holds its data.
    kernel : {"mala", "ula"}, default="mala"
        MALA is exact. ULA never rejects a move, and has a bias of the order of the
        step size.
    step_size : "auto", float or callable, default="auto"
        The ``eta`` of ``z + eta D gradient + sqrt(2 eta D) noise``, or a function from
        the iteration to it. "auto" tunes a step for each block, to an acceptance
        probability of 0.574 for MALA and 0.99 for ULA.
    gain : "auto", float or callable, default="auto"
        A number in (0, 1], or a function from the iteration, counted from 1, to such a
        number. "auto" is ``PowerDecay()``.
    max_iter : int, default=1000
        Most iterations to make.
    burn_in : int, default=100
        Transitions at the initial parameters, before the first iteration.
    n_transitions : int, default=5
        Transitions in each iteration.
    tol : float, default=1e-3
        Stop early once an iteration of exact EM is known to change no parameter by
        more than this fraction. At ``max_iter``, the run counts as converged unless the
        change exceeds ``tol`` by more than its Monte Carlo error.
    random_state : int, RandomState, Generator or None, default=None
        Source of all draws.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    SAEMResult
        The estimate, with diagnostics.

    Warns
    -----
    ConvergenceWarning
        If the parameters are still moving at ``max_iter``, or the chain hardly moves.

    See Also
    --------
    LatentModel : How to write a model, with an example.
    """
    check_option("kernel", kernel, KERNELS)
    check_count("max_iter", max_iter)
    check_count("burn_in", burn_in, minimum=0)
    check_count("n_transitions", n_transitions)
    check_positive("tol", tol, zero=True)
    rng = make_generator(random_state)
    latent, parameters = model.initial_state(rng)
    chain = model._start_chain(latent, kernel, rng)
    m_step = _MStep(model, parameters, model.statistics(chain.latent))

    for done in range(0, burn_in, n_transitions):
        chain.sweep(
            parameters, step_at(step_size, 1), min(n_transitions, burn_in - done)
        )

    window = SecondHalf(max_iter, m_step.statistics.size)
    recorder = Recorder(m_step.parameters, max_iter)
    mobility = Mobility(chain.latent)
    acceptance = []
    for index in iterations(max_iter, "SAEM", verbose):
        k = index + 1
        sweep = chain.sweep(parameters, step_at(step_size, k), n_transitions)
        observed = m_step.statistics.flatten(sweep.statistics)
        if k == 1:
            statistics = observed
        innovation = observed - statistics
        statistics = statistics + gain_at(gain, k) * innovation
        estimate = m_step(statistics)
        parameters = m_step.parameters.unflatten(estimate)

        window.add(statistics, innovation)
        recorder.add(k, estimate, sweep.log_joint, sweep.acceptance, sweep.step_size)
        mobility.add(chain.latent)
        acceptance.append(sweep.acceptance)
        due = tol and window.is_due() and not mobility.is_sluggish()
        if due and window.em_step(m_step).is_within(tol):
            break

    rate = fmean(acceptance[k // 2 :])
    stuck = kernel == "mala" and warn_if_stuck(rate, sweep.step_size)
    return SAEMResult(
        parameters=m_step.parameters.unflatten(m_step(window.statistics())),
        statistics=m_step.statistics.unflatten(window.statistics()),
        converged=not stuck and _verify(window, mobility, m_step, tol),
        n_iter=k,
        n_steps=burn_in + k * n_transitions,
        acceptance_rate=rate,
        step_size=sweep.step_size,
        latent=chain.latent,
        trace=recorder.trace(),
    )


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
    layout = Layout(parameters, _PARAMETER_SOURCE)
    estimate = layout.flatten(parameters)
    recorder = Recorder(layout, max_iter)
    for index in iterations(max_iter, "EM", verbose):
        statistics = model.expected_statistics(layout.unflatten(estimate))
        previous, estimate = estimate, layout.flatten(model.maximize(statistics))
        recorder.add(index + 1, estimate)
        # The absolute term lets a parameter settle at zero, within rounding.
        if converged := np.allclose(
            previous, estimate, tol, 1e-15 * abs(estimate).max()
        ):
            break
    else:
        _warn(f"EM has not converged after max_iter={max_iter} iterations.")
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


class _MStep:
    """A model's M-step from vector to vector, with the layouts of both."""

    def __init__(
        self, model: LatentModel, parameters: Named, statistics: Named
    ) -> None:
        self.maximize = model.maximize
        self.parameters = Layout(parameters, _PARAMETER_SOURCE)
        self.statistics = Layout(statistics, "statistics")

    def __call__(self, statistics: Array) -> Array:
        named = self.maximize(self.statistics.unflatten(statistics))
        return self.parameters.flatten(named)


def _verify(window: SecondHalf, mobility: Mobility, m_step: _MStep, tol: float) -> bool:
    """Tell whether a finished run has converged, and warn if not."""
    if window.count < MIN_ITERATIONS:
        _warn(
            f"SAEM can't confirm convergence in fewer than {MIN_ITERATIONS} "
            f"iterations, and max_iter={window.count}."
        )
        return False
    if mobility.is_sluggish():
        _warn(
            f"SAEM's chain has hardly mixed in max_iter={window.count} iterations.",
            "Raise step_size, n_transitions or max_iter, or change the preconditioner.",
        )
        return False
    moving = window.em_step(m_step).excess(tol) > 0
    if moving.any():
        name = m_step.parameters.name_at(int(moving.argmax()))
        _warn(
            f"SAEM has not converged after max_iter={window.count} iterations: EM "
            f"would still move {name!r} by more than tol={tol:g}.",
            "Raise max_iter, or let the gain decay more slowly.",
        )
    return not moving.any()


def _warn(problem: str, remedy: str = "Raise max_iter.") -> None:
    warn_unconverged(f"{problem} {remedy}")
