"""What a run of the engine returns."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

from sk_tempered._typing import Array
from sk_tempered._utils.intervals import normal_interval
from sk_tempered.posterior import Summary
from sk_tempered.saem._engine.named import Layout, Named, is_symmetric

_MAX_TRACED_NUMBERS = 2**20


@dataclass(frozen=True, eq=False)
class Trace:
    """The course of a run, for :class:`sk_tempered.plot.TraceDisplay`.

    Every iteration is recorded, unless that would take more than about a million
    numbers: then evenly spaced ones are, and the last.

    Attributes
    ----------
    iteration : ndarray of shape (n_records,)
        The recorded iterations, counted from 1.
    parameters : dict of str to ndarray
        Each parameter after those iterations, along a new first axis.
    log_joint : ndarray of shape (n_records,) or None
        ``log p(y, z | theta)`` at the iteration's last draw. None for exact EM, as are
        the next two.
    acceptance_rate : ndarray of shape (n_records,) or None
        Mean Metropolis acceptance probability. ULA takes every move, and this says
        how many MALA would take: the nearer to 1, the smaller ULA's bias.
    step_size : ndarray of shape (n_records,) or None
        The Langevin step, averaged over blocks.
    """

    iteration: Array
    parameters: dict[str, Array]
    log_joint: Array | None = None
    acceptance_rate: Array | None = None
    step_size: Array | None = None


@dataclass(frozen=True, eq=False)
class SAEMResult:
    """The outcome of :func:`run_saem` or :func:`run_em`.

    Attributes
    ----------
    parameters : dict
        The estimate: the M-step of ``statistics``.
    statistics : dict
        The sufficient statistics; from SAEM, averaged over the run's second half.
    converged : bool
        Whether the convergence test passed.
    n_iter : int
        Iterations made.
    n_steps : int
        Langevin transitions made, burn-in included.
    acceptance_rate : float or None
        Mean acceptance probability in the run's second half. None for exact EM, as are
        the next two.
    step_size : float or None
        The last step size, averaged over blocks.
    latent : ndarray or None
        The last draw of the latent variables.
    trace : Trace
        The course of the run.
    standard_errors : dict or None
        In the shape of ``parameters``, by Louis's identity; NaN for an entry that
        ``maximize`` holds fixed. If None, :meth:`summary` says why.
    latent_mean, latent_std : ndarray or None
        The latent variables' means and standard deviations, given the data and the
        estimate. None for exact EM, and if the chain failed or a variance collapsed.
    """

    parameters: Named
    statistics: Named = field(repr=False)
    converged: bool
    n_iter: int
    n_steps: int
    acceptance_rate: float | None
    step_size: float | None
    latent: Array | None = field(repr=False)
    trace: Trace = field(repr=False)
    standard_errors: Named | None = None
    latent_mean: Array | None = field(default=None, repr=False)
    latent_std: Array | None = field(default=None, repr=False)
    _positive: Array | None = field(default=None, repr=False)
    _why_no_errors: str = field(
        default="They come from run_saem, with n_draws above zero.", repr=False
    )

    def summary(self, level: float = 0.9) -> Summary:
        """Tabulate the estimates with their standard errors and Wald intervals.

        A parameter that can't be negative gets its interval on the log scale.

        Parameters
        ----------
        level : float, default=0.9
            Confidence level of the intervals.

        Returns
        -------
        Summary
            A row for each estimated entry, and for one half of a symmetric matrix.

        Raises
        ------
        ValueError
            If there are no standard errors, with the reason.
        """
        if self.standard_errors is None or self._positive is None:
            raise ValueError(f"There are no standard errors. {self._why_no_errors}")
        names, shown = [], []
        for name, value in self.parameters.items():
            errors, mirrored = (
                np.asarray(self.standard_errors[name]),
                is_symmetric(value),
            )
            for at in np.ndindex(errors.shape):
                shown.append(
                    bool(errors[at] > 0) and not (mirrored and at[-2] > at[-1])
                )
                names += [f"{name}{list(at) or ''}"] if shown[-1] else []
        mean, std = (
            np.concatenate([np.ravel(value) for value in named.values()])[shown]
            for named in (self.parameters, self.standard_errors)
        )
        ends, positive = normal_interval(mean, std, level), self._positive[shown]
        ends[positive] = mean[positive, None] * np.exp(
            ends[positive] / mean[positive, None] - 1
        )
        columns = {"mean": mean, "std": std, "lower": ends[:, 0], "upper": ends[:, 1]}
        columns["sign_probability"] = np.where(positive, 1.0, ndtr(abs(mean) / std))
        notes = () if self.converged else ("SAEM has not converged.",)
        return Summary(names, columns, level, notes)


class Recorder:
    """Collects a :class:`Trace`."""

    def __init__(self, layout: Layout, max_iter: int) -> None:
        self.layout = layout
        self.stride = 1 + max_iter * layout.size // _MAX_TRACED_NUMBERS
        self.records: list[tuple] = []

    def add(self, iteration: int, parameters: Array, *diagnostics: float) -> None:
        """Record an iteration. One off the stride stays only if it is the last."""
        if self.records and self.records[-1][0] % self.stride:
            self.records.pop()
        self.records.append((iteration, parameters, *diagnostics))

    def trace(self) -> Trace:
        """Return what was recorded."""
        iteration, parameters, *rest = map(np.array, zip(*self.records, strict=True))
        return Trace(iteration, self.layout.unflatten(parameters), *rest)
