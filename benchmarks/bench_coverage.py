"""How often the default 90% intervals hold a fixed truth, beside statsmodels."""

import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy.special import expit, ndtr

import sk_tempered as sk
from benchmarks.harness import print_table

TRIALS = 400
MODELS = {
    "logistic": (sk.TemperedVBLogisticRegression, sm.Logit),
    "softmax": (sk.TemperedVBLogisticRegression, sm.MNLogit),
    "linear": (sk.TemperedVBLinearRegression, sm.OLS),
    "Poisson": (sk.TemperedVBPoissonRegressor, sm.Poisson),
    "negative binomial": (sk.TemperedVBNegativeBinomialRegressor, sm.NegativeBinomial),
}


class Design(NamedTuple):
    kind: str
    n_rows: int
    n_columns: int
    twist: str = "randomised"
    effect: float = 0.8


DESIGNS = [
    Design("logistic", 200, 10),
    Design("logistic", 100, 20),
    Design("logistic", 200, 40, "confounded"),
    Design("logistic", 300, 100, "confounded"),
    Design("logistic", 80, 5, effect=2.5),
    Design("logistic", 1000, 5, "rare events"),
    Design("logistic", 400, 4, "20 clusters"),
    Design("logistic", 400, 4, "40 clusters"),
    Design("logistic", 5000, 10, "confounded"),
    Design("softmax", 200, 10),
    Design("softmax", 200, 20, "confounded"),
    Design("softmax", 400, 4, "40 clusters"),
    Design("linear", 200, 10),
    Design("linear", 100, 20),
    Design("linear", 300, 100, "confounded"),
    Design("linear", 12, 3),
    Design("linear", 400, 5, "20 treated, noisier"),
    Design("linear", 400, 4, "20 clusters"),
    Design("linear", 400, 4, "40 clusters"),
    Design("linear", 500, 4, "inverse-probability weights"),
    Design("linear", 5000, 10, "confounded"),
    Design("Poisson", 200, 10, "confounded"),
    Design("Poisson", 200, 10, "Gamma(1) rates"),
    Design("Poisson", 400, 10, "20 treated, Gamma(1) rates"),
    Design("Poisson", 1000, 5, "rare events"),
    Design("Poisson", 400, 4, "20 clusters"),
    Design("Poisson", 5000, 10, "confounded"),
    Design("negative binomial", 200, 10, "confounded"),
    Design("negative binomial", 100, 20),
    Design("negative binomial", 400, 4, "40 clusters"),
]


def covariates(n_rows, n_columns, rng):
    """Return standardised columns, some skewed or binary, and their mixed units."""
    Z = rng.normal(size=(n_rows, n_columns))
    Z[:, ::4] = (rng.gamma(4.0, size=Z[:, ::4].shape) - 4) / 2
    Z[:, 1::4] = ((Z[:, 1::4] > 0.5) - 0.31) / 0.46
    return Z, np.resize([15.0, 0.46, 3000.0, 0.01, 1.0], n_columns)


def simulate(design, rng):
    """Return standard columns, treatment first, their units, y and fit's options."""
    kind, n_rows, n_columns, twist, effect = design
    Z, units = covariates(n_rows, n_columns, rng)
    risk, options = Z.sum(axis=1) / n_columns**0.5, {}
    is_confounded = "confounded" in twist or "weights" in twist
    propensity = expit(risk) if is_confounded else 0.5
    treated = rng.random(n_rows) < propensity
    noise = rng.normal(size=(n_rows, 3))  # whose margins stay normal within clusters
    shared = np.zeros(n_rows)
    if "20 treated" in twist:
        treated = np.arange(n_rows) < 20
    if "clusters" in twist:  # of unequal sizes, each treated or not as a whole
        count = int(twist[:2])
        sizes = np.linspace(1, 3, count)
        options["clusters"] = ids = rng.choice(count, n_rows, p=sizes / sizes.sum())
        treated, shared = ids % 2 == 0, rng.normal(0, 0.5, count)[ids]
        noise = (noise + rng.normal(size=(count, 3))[ids]) / 2**0.5
    predictor = effect * treated + 0.5 * risk - (4.5 if "rare" in twist else 0.3)
    if kind in ("logistic", "softmax"):
        utilities = np.outer(predictor, [0, 1, 0.3]) - np.log(-np.log(ndtr(noise)))
        y = utilities[:, : 2 if kind == "logistic" else 3].argmax(axis=1)
    elif kind == "linear":  # the noise is not normal
        spread = 1 + 2 * treated * ("noisier" in twist)
        y = predictor + 2 * shared + spread * rng.standard_t(5, n_rows)
    else:
        rate = np.exp(predictor + shared + ("rare" not in twist))
        if "Gamma" in twist:
            rate *= rng.exponential(size=n_rows)
        if kind == "negative binomial":  # nor are the rates Gamma
            rate *= rng.lognormal(0, 0.6, n_rows)
        y = rng.poisson(rate)
    if "weights" in twist:  # which stand in for the confounders
        options["sample_weight"] = 1 / np.where(treated, propensity, 1 - propensity)
        Z, units = Z[:, :0], units[:0]
    return np.c_[treated, Z], np.r_[1, units], y, options


def peer_interval(design, X, y, options):
    """Give statsmodels the clusters, the weights, and a sandwich where it needs one."""
    peer, errors = MODELS[design.kind][1], {}
    if "sample_weight" in options:
        peer = partial(sm.WLS, weights=options["sample_weight"])
    if "clusters" in options:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": options["clusters"]}}
    elif any(word in design.twist for word in ("weights", "Gamma", "noisier")):
        errors = {"cov_type": "HC1"}
    if design.kind != "linear":
        errors |= {"disp": 0, "maxiter": 100}
    try:
        with warnings.catch_warnings(action="ignore"):
            result = peer(y, sm.add_constant(X)).fit(**errors)
            return np.asarray(result.conf_int(0.1)).reshape(-1, 2)[1]
    except np.linalg.LinAlgError:
        return np.full(2, np.nan)


def trials(design, n_trials):
    rng, found = np.random.default_rng(0), []
    reference = 0 if design.kind == "softmax" else None
    for _ in range(n_trials):
        X, units, y, options = simulate(design, rng)
        model = MODELS[design.kind][0]().fit((X + 3) * units, y, **options)
        table = model.summary(reference=reference)
        ours = [table[column][1] for column in ("mean", "std", "lower", "upper")]
        found.append([*ours, *peer_interval(design, X, y, options)])
    mean, std, lower, upper, low, high = np.transpose(found)
    truth = design.effect
    return [
        *design,
        f"{np.mean((lower < truth) & (truth < upper)):.3f}",
        f"{(mean.mean() - truth) / std.mean():+.2f}",
        f"{np.mean((low < truth) & (truth < high)):.3f}",
        f"{np.nanmedian((upper - lower) / (high - low)):.2f}",
    ]


def run(data: Path | None, designs=DESIGNS, n_trials=TRIALS, n_jobs=-1) -> None:
    header = ["Model", "Rows", "Covariates", "Design", "Effect", "Coverage", "Bias"]
    print_table(
        f"A treatment's effect, {n_trials} trials",
        [*header, "statsmodels", "Length over statsmodels'"],
        Parallel(n_jobs)(delayed(trials)(design, n_trials) for design in designs),
    )
