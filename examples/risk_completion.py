"""The Rényi risk of matrix completion is proportional to rank * max(m, p) / n.

Matrices of different shapes and ranks fall close to one line. The theory's rate has a
further logarithm and an unknown constant, so only its slope can be compared.
"""

import matplotlib.pyplot as plt
import numpy as np

from sk_tempered import VBMatrixCompletion, theory
from sk_tempered.datasets import make_low_rank

PROBLEMS = [(60, 60, 2), (150, 100, 2), (100, 150, 5)]


def risk(n, n_rows, n_columns, rank, seed):
    rng = np.random.default_rng(seed)
    X, y, truth = make_low_rank(n, n_rows, n_columns, rank=rank, random_state=rng)
    model = VBMatrixCompletion(
        alpha=0.5,
        max_rank=8,
        noise_variance=truth.noise_variance,
        fit_bias=False,
        use_pattern=False,
    )
    cells, _ = truth.sample(5000, rng)
    return theory.renyi_risk(model.fit(X, y), cells, truth.mean(cells), n_draws=10)


def run(quick):
    figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
    ratios = np.geomspace(1 / 20, 1 / 320, 2 if quick else 5)
    for m, p, rank in PROBLEMS:
        sizes = np.round(rank * max(m, p) / ratios).astype(int)
        risks = [
            np.mean([risk(n, m, p, rank, seed) for seed in range(1 if quick else 3)])
            for n in sizes
        ]
        label = f"{m} x {p}, rank {rank}"
        slope = np.polyfit(np.log(sizes), np.log(risks), 1)[0]
        print(f"{label}: slope against n {slope:.2f}")
        (line,) = ax.loglog(ratios, risks, "o-", label=label)
        rates = [theory.matrix_rate(n, n_rows=m, n_columns=p, rank=rank) for n in sizes]
        ax.loglog(ratios, rates, "--", color=line.get_color())
    ax.plot([], [], "k--", label="rate, with a constant of 1")
    ax.set(xlabel="rank * max(m, p) / n", ylabel="Rényi risk of order 0.5")
    ax.set_xticks(ratios, [f"1/{1 / ratio:.0f}" for ratio in ratios])
    ax.minorticks_off()
    ax.legend()
    return {"risk_completion": figure}


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
