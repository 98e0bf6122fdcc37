"""Site updates: the quick way to the optimum in the full family, where there is one.

A pass gives the rows' Gaussian sites. With those held fixed q has a closed form, and so
has the Hessian of the evidence by the prior's log-sds s. For prior precisions L, the
whitened covariance ``B = L^½ S L^½`` and the whitened mean u, they are

    d / d s_j = u_j² + B_jj - 1,
    d² / d s_j d s_k = 2 B_jk (B_jk + 2 u_j u_k) - 2 (u_j² + B_jj) [j = k].

So an update takes Newton's step for the mean and the prior together. What it ignores is
how the sites follow the rows' variances, and Anderson's method learns that.
"""

from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sk_tempered._typing import Array
from sk_tempered._utils.anderson import Step, anderson
from sk_tempered._utils.progress import iterations
from sk_tempered.glm._elbo.evaluation import Evaluation, Improve, evaluate
from sk_tempered.glm._elbo.objective import Objective, Point
from sk_tempered.glm._engines.dense.newton import NaturalAscent, Solution
from sk_tempered.glm._gaussian.covariance import Remembered

_MAX_UPDATES = 25
_MEMORY = 3
_NEAR = 0.01  # squared sds per coefficient, from which steps are worth remembering
_TINY_SD = 0.25
_ROUGH_TOL = 1e-4  # what rough passes can reach
_NUDGE = 1e-6


def by_updates(
    ascent: NaturalAscent,
    objective: Objective,
    start: Point,
    improve: Improve | None,
    is_tall: bool = False,
) -> Solution:
    """Update for as long as that gains, and leave any of the way to ``ascent``."""
    steps, targets = deque[Step](maxlen=_MEMORY), deque[Array](maxlen=_MEMORY)
    basis = objective.prior.log_std_basis(len(start.mean))
    rough = replace(objective, is_rough=is_tall and ascent.tol > _ROUGH_TOL)
    if (at := evaluate(rough, start, improve)) is None:
        return ascent(objective, start)
    best, path = at, [at.elbo]
    count = min(ascent.max_iter, _MAX_UPDATES)
    for _ in iterations(count, "ELBO ascent", ascent.verbose):
        with np.errstate(all="ignore"):
            step, target = _update(at, basis)
        if (error := step.length) < ascent.tol:
            path[-1] = at.elbo
            return Solution(at, np.array(path), max(len(path) - 1, 1), error, True)
        if steps and steps[-1].length ** 2 > _NEAR * start.mean.size:
            steps.clear()
            targets.clear()
        if not np.isfinite(error):
            break
        steps.append(step)
        targets.append(target)
        if is_tall and (left := error * _contraction(at)) < ascent.tol:
            last = _on_sites(at, _point(target, at))
            path.append(max(last.elbo, path[-1]))
            return Solution(last, np.array(path), len(path) - 1, left, True)
        # A mix of steps may lose a little on its way.
        floor = best.elbo - 1.0 - 1e-11 * abs(best.elbo)
        at = evaluate(rough, _point(anderson(steps) @ targets, at), improve)
        if at is None or at.elbo < floor:
            break
        if at.elbo > best.elbo:
            best = at
            path.append(at.elbo)
    return ascent.after(path[:-1], objective, best.point)


def _contraction(at: Evaluation) -> float:
    """Bound the share of a step that the next would have to mend, if rows are many.

    A step of one sd moves no predictor by more than its sd, and no site by more than
    that in proportion.
    """
    parts = at.of_rows.parts.values() if isinstance(at.of_rows, Remembered) else ()
    if not parts or len(at.likelihood.parameters) or not at.likelihood.has_density:
        return np.inf
    sd = max(part.max() for part in parts) ** 0.5
    return sd if sd < _TINY_SD else np.inf


def _on_sites(at: Evaluation, point: Point) -> Evaluation:
    """Evaluate a point so near that the rows' sites and variances stay as they are."""
    near = at.objective.candidate(point)._replace(of_rows=at.of_rows)
    summed = at.objective.with_sites(at.sites)
    sums = summed.sums(near.likelihood, point.mean, near.of_rows, near.covariance)
    return Evaluation(at.objective, near, sums)


def _point(flat: Array, like: Evaluation) -> Point:
    mean, site, _ = like.point
    middle = mean.size + site.size
    return Point(
        flat[: mean.size].reshape(mean.shape),
        flat[mean.size : middle].reshape(site.shape),
        flat[middle:].clip(*like.objective.bounds),
    )


def _update(at: Evaluation, basis: Array) -> tuple[Step, Array]:
    """Return the step from a point, and where it leads, both flattened."""
    (mean, site, parameters), sums = at.point, at.sums
    precision, covariance = at.prior_precision.ravel(), at.inverse_curvature
    deviation = (mean - at.prior.mean).ravel()
    by_mean = sums.gradient.ravel() - precision * deviation
    deviation = deviation + (move := covariance @ by_mean)

    by_prior, of_prior = _prior_step(at, deviation, basis)
    hyperprior = at.hyperpriors[1]
    by_likelihood = sums.score + hyperprior.gradient
    information = abs(sums.information) + hyperprior.curvature + 1e-12
    of_likelihood = by_likelihood / np.maximum(information, abs(by_likelihood))
    moved = parameters + np.concatenate([of_prior, of_likelihood])
    moved = moved.clip(*at.objective.bounds)

    by_site = at.fisher_product(at.site_step).ravel()
    step = Step(
        np.concatenate([move, at.site_step.ravel(), moved - parameters]),
        np.concatenate([by_mean, by_site, by_prior, by_likelihood]),
    )
    follows = covariance @ (2.0 * precision * deviation * (basis @ of_prior))
    target = mean.ravel() + move + follows, (site + at.site_step).ravel(), moved
    return step, np.concatenate(target)


def _prior_step(at: Evaluation, deviation: Array, basis: Array) -> tuple[Array, Array]:
    """Return the evidence's gradient by the prior's hyperparameters, and their step."""
    if (scales := at.prior.scales) is None:
        return np.empty(0), np.empty(0)
    values, (low, high), hyperprior = (
        scales.parameters,
        scales.bounds,
        at.hyperpriors[0],
    )
    root = np.sqrt(at.prior_precision.ravel())
    u, B = root * deviation, at.inverse_curvature * root * root[:, None]
    squares = u * u + B.diagonal()
    gradient = (squares - 1.0) @ basis + hyperprior.gradient
    is_free = np.where(gradient > 0, values < high, values > low)
    gradient, free = gradient * is_free, basis * is_free
    hessian = 2.0 * free.T @ (np.diag(squares) - B * (B + 2.0 * u * u[:, None])) @ free
    # A hyperprior is a sum over the hyperparameters, so one nudge measures them all.
    nudged = scales.at(values + _NUDGE).log_hyperprior().gradient
    own = (hyperprior.gradient - nudged) / _NUDGE * is_free
    # MacKay's update has this diagonal, which keeps every step under 1.
    safe = (u * u + 1.0 - B.diagonal()) @ basis + hyperprior.curvature + 1e-12
    for damping in 1e-9, 0.25:
        with suppress(np.linalg.LinAlgError):
            inverse = at.family.invert(hessian + np.diag(own + damping * safe))[0]
            if abs(step := inverse @ gradient).max() < 1.0:
                return gradient, step
    return gradient, gradient / np.maximum(safe, abs(gradient))
