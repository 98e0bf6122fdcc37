"""When the truth lies outside the model, the risk levels off, and so does its bound.

The true log-odds have an interaction that logistic regression cannot express.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sk_tempered import TemperedVBLogisticRegression, theory

ALPHA = 0.5
POPULATION = np.random.default_rng(0).normal(size=(3000, 2))


def true_probability(X, interaction):
    return expit(X @ [1.5, -1.0] + interaction * X[:, 0] * X[:, 1])


def best_fit(interaction):
    """Return the norm of the model's best parameter, and its KL from the truth."""
    p = true_probability(POPULATION, interaction)

    def misfit(coef):
        fitted = theory.Bernoulli(expit(POPULATION @ coef))
        return theory.kl_divergence(theory.Bernoulli(p), fitted).mean()

    best = minimize(misfit, np.zeros(2), tol=1e-7)
    return np.linalg.norm(best.x), best.fun


def bound(n, norm, misfit):
    rate = theory.lipschitz_rate(
        n,
        n_parameters=2,
        prior_scale=1.0,
        truth_norm=norm,
        mean_squared_norm=np.mean(np.sum(POPULATION**2, axis=1)),
    )
    return theory.misspecified_risk_bound(rate, alpha=ALPHA, misfit=misfit)


def risk(n, interaction, rng):
    X = rng.choice(POPULATION, n)
    y = rng.random(n) < true_probability(X, interaction)
    model = TemperedVBLogisticRegression(ALPHA, prior_scale=1.0, fit_intercept=False)
    p = true_probability(POPULATION, interaction)
    return theory.renyi_risk(
        model.fit(X, y), POPULATION, p, n_draws=10, random_state=rng
    )


def run(quick):
    figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
    sizes = [100, 3000] if quick else [100, 300, 1000, 3000, 10_000, 30_000]
    rng, repeats = np.random.default_rng(1), 2 if quick else 10
    for interaction in 1.5, 0.4, 0.0:
        norm, misfit = best_fit(interaction)
        risks = [
            np.mean([risk(n, interaction, rng) for _ in range(repeats)]) for n in sizes
        ]
        bounds = [bound(n, norm, misfit) for n in sizes]
        label = f"interaction {interaction}, misfit {misfit:.3f}"
        print(f"{label}: at {sizes[-1]} rows, {risks[-1]:.2g} <= {bounds[-1]:.2g}")
        (line,) = ax.loglog(sizes, risks, "o-", label=label)
        ax.loglog(sizes, bounds, "--", color=line.get_color())
    ax.plot([], [], "k--", label="bounds")
    ax.set(xlabel="rows", ylabel=f"Rényi risk of order {ALPHA}")
    ax.legend()
    return {"risk_misspecified": figure}


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
