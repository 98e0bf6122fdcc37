"""ARD sorts real measurements from noise.

Ten measurements of breast tumours are hidden among 40 columns of random numbers.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_tempered import ARDLogisticSAEM, LangevinLogisticRegression, lpd_scorer
from sk_tempered.plot import RelevanceDisplay, TraceDisplay


def run(quick):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    noise = np.random.default_rng(0).normal(size=(40, len(y)))
    X = X.filter(like="mean").assign(**{f"noise {j}": x for j, x in enumerate(noise)})
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

    settings = {"n_draws": 200 if quick else "auto", "random_state": 0}
    ard = ARDLogisticSAEM(**settings).fit(X, y)  # it needs no scaling
    fixed = make_pipeline(StandardScaler(), LangevinLogisticRegression(**settings))
    fixed.fit(X, y)
    print(f"held-out LPD, learned priors:   {lpd_scorer(ard, X_test, y_test):.3f}")
    print(f"held-out LPD, N(0, 1) for each: {lpd_scorer(fixed, X_test, y_test):.3f}")
    print(ard.summary().to_frame().head(13).round(3).to_string())
    return {
        "relevance": RelevanceDisplay.from_estimator(ard).figure_,
        "relevance_trace": TraceDisplay.from_estimator(ard).figure_,
        "langevin_chains": TraceDisplay.from_estimator(fixed[-1]).figure_,
    }


if __name__ == "__main__":
    from _cli import main

    main(run, __doc__)
