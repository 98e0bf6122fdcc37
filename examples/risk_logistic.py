"""The Rényi risk of logistic regression falls like 1 / n, under its bounds.

The three variational families reach nearly the same risk, although the columns are
correlated. The bounds need a prior that is fixed in advance, so the fits have a numeric
prior scale and no intercept, whose prior would sit at the column means.
"""

import matplotlib.pyplot as plt
import numpy as np

from sk_tempered import TemperedVBLogisticRegression, theory
from sk_tempered.datasets import make_sparse_logistic

FAMILIES = {"full": "o-", "diagonal": "x-", "isotropic": "+-"}
POPULATION, _, TRUTH = make_sparse_logistic(1000, 5, correlation=0.5, random_state=0)
PROBLEM = {
    "n_parameters": 5,
    "prior_scale": 1.0,
    "truth_norm": np.linalg.norm(TRUTH.coef),
    "mean_squared_norm": 5,
}


def mean_risk(alpha, family, n, repeats):
    model = TemperedVBLogisticRegression(
        alpha, family=family, prior_scale=1.0, fit_intercept=False
    )
    rng, true_mean = np.random.default_rng(n), TRUTH.mean(POPULATION)
    risks = [
        theory.renyi_risk(
            model.fit(*TRUTH.sample(n, rng)),
            POPULATION,
            true_mean,
            n_draws=10,
            random_state=rng,
        )
        for _ in range(repeats)
    ]
    return np.mean(risks)


def draw_bounds(ax, alpha, sizes):
    rates = [theory.lipschitz_rate(n, **PROBLEM) for n in sizes]
    bounds = {
        "bound with probability 0.95": [
            theory.high_probability_risk_bound(rate, alpha=alpha, n_samples=n)
            for rate, n in zip(rates, sizes, strict=True)
        ],
        "bound in expectation": [
            theory.expected_risk_bound(rate, alpha=alpha) for rate in rates
        ],
        "curvature bound": [
            theory.curvature_risk_bound(n, alpha=alpha, curvature=0.25, **PROBLEM)
            for n in sizes
        ],
    }
    for (label, values), style in zip(bounds.items(), [":", "--", "-"], strict=True):
        ax.loglog(sizes, values, "k" + style, label=label)


def run(quick):
    sizes = [200, 2000] if quick else [200, 500, 1000, 2000, 5000]
    figure, axes = plt.subplots(
        1, 3, sharey=True, figsize=(10, 4), layout="constrained"
    )
    for ax, alpha in zip(axes, [0.25, 0.5, 0.9], strict=True):
        draw_bounds(ax, alpha, sizes)
        for family, style in FAMILIES.items():
            risks = [mean_risk(alpha, family, n, 2 if quick else 20) for n in sizes]
            slope = np.polyfit(np.log(sizes), np.log(risks), 1)[0]
            print(f"alpha {alpha:<4}  {family:9}  slope {slope:.2f}")
            ax.loglog(sizes, risks, style, fillstyle="none", label=f"{family} family")
        ax.set(title=f"alpha = {alpha}", xlabel="rows")
        ax.set_xticks(sizes, sizes)
        ax.minorticks_off()
    axes[0].set_ylabel("Rényi risk of order alpha")
    figure.legend(handles=axes[0].lines, loc="outside lower center", ncols=3)
    return {"risk_logistic": figure}


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
