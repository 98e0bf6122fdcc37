"""Stochastic approximation EM."""

from dataclasses import replace

from sk_tempered._typing import RandomStateLike
from sk_tempered._utils.validation import check_count, make_generator
from sk_tempered.saem._engine.collapse import find_collapse
from sk_tempered.saem._engine.inference import add_inference
from sk_tempered.saem._engine.model import LatentModel
from sk_tempered.saem._engine.numpy_chain import NumpyChain
from sk_tempered.saem._engine.result import SAEMResult
from sk_tempered.saem._engine.schedule import Schedule
from sk_tempered.saem._engine.solver import Settings, solve


def run_saem(
    model: LatentModel,
    *,
    kernel: str = "mala",
    step_size: Schedule | str = "auto",
    gain: Schedule | str = "auto",
    max_iter: int = 1000,
    burn_in: int = 100,
    n_transitions: int = 5,
    n_chains: int | str = "auto",
    tol: float = 1e-3,
    n_draws: int = 500,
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
    n_chains : "auto" or int, default="auto"
        Independent chains whose statistics are averaged. A variance that rests on a
        few draws can wander to zero and stay there, so "auto" runs enough chains, up
        to ten, to have 50 blocks in all.
    tol : float, default=1e-3
        Stop early once an iteration of exact EM is known to change no parameter by
        more than this fraction. At ``max_iter``, the run counts as converged unless the
        change exceeds ``tol`` by more than its Monte Carlo error.
    n_draws : int, default=500
        Draws at the estimate, for the latent variables' moments and the standard
        errors. Up to four times as many are made while those errors are uncertain by
        over 5%. 0 skips both.
    random_state : int, RandomState, Generator or None, default=None
        Source of all draws.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    SAEMResult
        The estimate, with standard errors, a summary and diagnostics.

    Warns
    -----
    ConvergenceWarning
        If the parameters are still moving at ``max_iter``, the chain hardly moves, or
        a variance has collapsed.

    See Also
    --------
    LatentModel : How to write a model, with an example.
    """
    settings = Settings(
        kernel,
        step_size,
        gain,
        max_iter,
        burn_in,
        n_transitions,
        n_chains,
        tol,
        verbose,
    )
    check_count("n_draws", n_draws, minimum=0)
    rng = make_generator(random_state)
    solution = solve(model, settings, rng)
    result, failure = solution.result, solution.failure
    # A model that brings a compiled chain bounds its variances and draws for itself.
    if isinstance(solution.chain, NumpyChain):
        collapse = find_collapse(model, result, rng) if solution.step else None
        if fatal := collapse or solution.chain_failure:
            result = replace(result, _why_no_errors=fatal.problem)
        elif n_draws:
            result = add_inference(model, result, n_draws, rng)
        # A collapse is named first, since it slows the chain and the other parameters.
        if collapse and failure:
            collapse = collapse._replace(advice=f"{collapse.advice} {failure.advice}")
        failure = collapse or failure
    if failure is not None:
        failure.warn()
    return replace(result, converged=failure is None)
