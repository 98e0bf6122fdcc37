"""A certificate, from the training rows alone, beside the error on held-out rows.

A scaler fitted on the training rows would void it. The tumours are scaled on rows set
aside for that, and the digits' pixels by their known range.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from sk_tempered import GibbsVBClassifier
from sk_tempered.theory import randomized_error, risk_certificate

CURVES = {
    "certificate, delta = 0.05": "k--",
    "held-out error, randomised": "o-",
    "held-out error, majority vote": "s-",
}


def problems():
    X, y = load_breast_cancer(return_X_y=True)
    X, aside, y, _ = train_test_split(X, y, test_size=50, random_state=0)
    yield "Breast cancer", StandardScaler().fit(aside).transform(X), y
    X, y = load_digits(return_X_y=True)
    yield "Digits, odd or even", X / 16, y % 2


def errors(X, y, n_rows, seed):
    X, X_test, y, y_test = train_test_split(X, y, train_size=n_rows, random_state=seed)
    model = GibbsVBClassifier().fit(X, y)
    return (
        risk_certificate(model, X, y),
        randomized_error(model, X_test, y_test),
        1 - model.score(X_test, y_test),
    )


def run(quick):
    figure, axes = plt.subplots(1, 2, sharey=True, figsize=(9, 4), layout="constrained")
    for ax, (name, X, y) in zip(axes, problems(), strict=True):
        sizes = np.linspace(0.15 * len(y), 0.8 * len(y), 2 if quick else 7, dtype=int)
        seeds = range(1 if quick else 10)
        table = np.mean([[errors(X, y, n, seed) for n in sizes] for seed in seeds], 0)
        print(f"{name}, {sizes[-1]} rows")
        for (label, style), curve in zip(CURVES.items(), table.T, strict=True):
            print(f"  {label}: {curve[-1]:.3f}")
            ax.plot(sizes, curve, style, label=label)
        ax.set(title=name, xlabel="training rows", ylim=(0, 0.5))
    axes[0].set_ylabel("error rate")
    axes[0].legend()
    return {"certificate": figure}


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
