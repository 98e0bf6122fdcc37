"""What a fit tells the user in words, and its trace by name."""

from dataclasses import replace

import numpy as np

from sk_tempered.saem._engine.result import Trace
from sk_tempered.saem._nonlinear.estimates import Estimate, coefficient_names, std_names
from sk_tempered.saem._nonlinear.fit import Fit


def notes(fit: Fit, estimates: list[Estimate]) -> list[str]:
    """Return the lines under the summary that are no cause for a warning."""
    lines = [
        f"maximum likelihood, from {len(fit.problem.y)} rows of "
        f"{len(fit.problem.subjects)} subjects; std is the standard error"
    ]
    if zeros := [e.name for e in estimates if e.scale == "variance" and not e.value]:
        lines.append(f"the likelihood is highest at zero for {', '.join(zeros)}")
    if fit.mirror and fit.mirror.is_about_as_likely:
        lines.append(fit.mirror.describe(fit.problem.structure))
    return lines


def named_trace(fit: Fit) -> Trace:
    """Return the run's trace under the names, and in the units, of the summary."""
    structure, trace = fit.problem.structure, fit.result.trace
    populations = map(structure.unflatten, trace.parameters["theta"])
    coefficients, factors, noises = map(np.array, zip(*populations, strict=True))
    values = structure.natural(structure.uncentring() @ coefficients.T)
    paths = [*values, *np.linalg.norm(factors, axis=2).T, *noises.T]
    names = coefficient_names(structure) + std_names(structure)
    return replace(trace, parameters=dict(zip(names, paths, strict=True)))
