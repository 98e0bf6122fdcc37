"""The ELBO that the stochastic solver has yet to gain after T steps, under its bound.

Linear regression makes the bound's constants explicit. The bound is for the plain
algorithm with a very cautious step; the preconditioned default does far better.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sk_tempered import TemperedVBLinearRegression, theory


def constants(posterior):
    """Return B and L for the plain algorithm, given the exact posterior.

    With H the posterior's precision and c its largest eigenvalue, a run starts at a
    mean of zero and a factor of I / sqrt(c). The mean's gradient only shrinks from
    |H m|. The factor's has a mean square below (d + 2) tr(H) from its draw, plus d c
    from the entropy, while the factor stays between its start and its optimum.
    """
    mean, covariance = posterior.mean, posterior.covariance()
    H, d = np.linalg.inv(covariance), len(mean)
    c = np.linalg.eigvalsh(H)[-1]
    factor_gap = np.linalg.cholesky(covariance) - np.eye(d) / np.sqrt(c)
    squared_norm = np.sum((H @ mean) ** 2) + (d + 2) * np.trace(H) + d * c
    return {
        "distance": np.sqrt(mean @ mean + np.sum(factor_gap**2)),
        "gradient_norm": np.sqrt(squared_norm),
    }


def stopped_early(exact, X, y, n_steps, seed):
    """Refit with the plain algorithm and the theoretical step."""
    model = clone(exact).set_params(
        solver="sgd",
        preconditioner=None,
        batch_size=None,
        max_iter=n_steps,
        step_size=theory.sgd_step_size(n_steps, **constants(exact.posterior_)),
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


def run(quick):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [1.0, 0.7, 0.5]
    y = rng.normal(X @ [1.0, -1.0, 0.5])
    exact = TemperedVBLinearRegression(
        0.5, prior_scale=1.0, noise_variance=1.0, fit_intercept=False
    ).fit(X, y)
    steps = [10, 100, 1000] if quick else [10, 30, 100, 300, 1000, 3000, 10_000]
    gaps, bounds = [], []
    for T in steps:
        runs = [
            stopped_early(exact, X, y, T, seed) for seed in range(1 if quick else 3)
        ]
        gaps.append(exact.elbo_ - np.mean([run.elbo_ for run in runs]))
        bounds.append(theory.sgd_gap_bound(T, **constants(exact.posterior_)))
        print(f"T = {T:<6} gap {gaps[-1]:.3g} <= {bounds[-1]:.3g}")

    figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
    ax.loglog(steps, bounds, "k--", label="bound, B L sqrt(2 / T)")
    ax.loglog(steps, gaps, "o-", label="plain algorithm, theoretical step")
    ax.set(xlabel="steps, T", ylabel="ELBO left to gain (nats)")
    ax.legend()
    return {"sgd_gap": figure}


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
