"""A safeguarded step of Fisher scoring.

EM crawls where a variance is small: it can move neither that variance nor its mean.
Scoring divides the gradient by the marginal information, and has no such trouble. The
variances are moved through their roots, so zero is an ordinary point.
"""

from typing import NamedTuple

import numpy as np

from sk_tempered._typing import Array
from sk_tempered.saem._nonlinear.information import Information, symmetric
from sk_tempered.saem._nonlinear.scores import Scores

# A root keeps this fraction of the root of its variance's standard error. That costs
# the likelihood nothing, and lets the root regrow in a few steps.
FLOOR = 0.03

_MAX_MOVE = 0.5  # of a parameter's scale, or of a root's size


class Step(NamedTuple):
    """Where scoring leads, and the rough standard errors of those parameters."""

    target: Array
    errors: Array


def scoring_step(information: Information, scores: Scores, steady: Scores) -> Step:
    """Follow ``scores``. The curvature uses ``steady``, their running average."""
    parts = (
        _coefficient_step(information, scores),
        _root_step(information, scores, steady),
    )
    return Step(*map(np.concatenate, zip(*parts, strict=True)))


def _coefficient_step(information: Information, scores: Scores) -> Step:
    problem = information.problem
    scales = problem.scales[problem.structure.owners]
    curvature = information.of_coefficients() + np.diag(0.1 / scales**2)
    move, errors = _newton(curvature, scores.coefficients, scales)
    return Step(information.population.coefficients + move, errors)


def _root_step(information: Information, scores: Scores, steady: Scores) -> Step:
    problem, (_, factor, noise) = information.problem, information.population
    (a, b), is_std = problem.structure.free, problem.response.is_std
    scales = problem.scales[problem.structure.random][a]
    of_variances = information.of_variances()
    # About the root of the standard error of each root's own variance.
    diagonal = np.flatnonzero(a == b)
    resolution = np.r_[
        np.maximum(2 * of_variances.diagonal()[diagonal][a], scales**-4.0),
        np.where(is_std, problem.alpha * np.sum(information.shares**2, axis=1), 1),
    ] ** (-1 / 4)

    # The Hessian in the roots is the information's, by the chain rule, less twice the
    # gradient in the variances. Taking that term's absolute value keeps it positive.
    i, j = a[:, None], b[:, None]
    by_root = np.zeros_like(of_variances)
    by_root[: len(a), : len(a)] = (i == a) * factor[j, b] + (j == a) * factor[i, b]
    by_noise = np.where(is_std, 2 * noise, 1.0)
    by_root[len(a) :, len(a) :] = np.diag(by_noise)
    bending = np.zeros_like(of_variances)
    bending[: len(a), : len(a)] = steady.covariance[i, a] * (j == b)
    bending[len(a) :, len(a) :] = np.diag(steady.noise * is_std)
    units = np.outer(resolution, resolution)
    curvature = _absolute(by_root.T @ of_variances @ by_root * units)
    curvature += 2 * _absolute(bending * units) + 0.3 * np.eye(len(units))

    roots = np.r_[factor[a, b], noise]
    sizes = np.maximum(np.r_[np.linalg.norm(factor, axis=1)[a], noise], resolution)
    gradient = np.r_[scores.factor[a, b], by_noise * scores.noise]
    move, errors = _newton(curvature / units, gradient, sizes)

    floors = FLOOR * resolution * np.r_[a == b, is_std]
    target = np.copysign(np.maximum(abs(roots + move), floors), roots + move)
    least_noise = np.maximum(
        np.where(is_std, floors[len(a) :], -np.inf),
        problem.response.least_noise(problem.y),
    )
    target[len(a) :] = np.maximum(target[len(a) :], least_noise)
    return Step(target, errors)


def _newton(curvature: Array, gradient: Array, sizes: Array) -> tuple[Array, Array]:
    """Return Newton's move, shortened to a trust region, and standard errors."""
    inverse = np.linalg.inv(curvature * np.outer(sizes, sizes))
    move = inverse @ (gradient * sizes)
    move /= max(1.0, abs(move).max() / _MAX_MOVE)
    return move * sizes, np.sqrt(abs(inverse.diagonal())) * sizes


def _absolute(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(symmetric(matrix))
    return vectors * abs(values) @ vectors.T
