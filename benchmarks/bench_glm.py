"""The variational models of one output, timed beside point estimates."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import (
    BayesianRidge,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
)

from benchmarks.harness import datasets, peak_memory, print_table, race, split
from sk_tempered import (
    TemperedVBLinearRegression,
    TemperedVBLogisticRegression,
    TemperedVBPoissonRegressor,
    lpd_scorer,
)

N_ROWS = 100_000
FIXED = {"prior_scale": 1.0}  # the prior of LogisticRegression's C=1
NEWTON = {"solver": "newton-cholesky"}
RIDGE = {"alpha": 1 / N_ROWS}  # the same prior, for peers that average over rows

#: Our model and scikit-learn's, by the name of glum's family.
MODELS = {
    "binomial": (TemperedVBLogisticRegression(), LogisticRegression(**NEWTON)),
    "poisson": (TemperedVBPoissonRegressor(), PoissonRegressor(**RIDGE, **NEWTON)),
    "normal": (TemperedVBLinearRegression(), BayesianRidge()),
}
DESIGNS = {
    "Independent columns": {},
    "Correlations of 0.8": {"correlation": 0.8},
    "Strong effects": {"signal": 6.0},
    "Weak effects, and a shared factor": {"signal": 0.5, "correlation": 0.5},
    "No effects": {"signal": 0.0},
}


def simulate(family, n_rows=N_ROWS, n_columns=100, signal=2.0, correlation=0.0):
    """Draw normal columns, and a predictor whose sd is ``signal`` (half for counts)."""
    rng = np.random.default_rng(0)
    X = rng.normal(scale=np.sqrt(1 - correlation), size=(n_rows, n_columns))
    X += rng.normal(scale=np.sqrt(correlation), size=(n_rows, 1))
    predictor = X @ rng.normal(size=n_columns)
    predictor *= signal / predictor.std()
    if family == "binomial":
        return X, (rng.random(n_rows) < expit(predictor)).astype(int)
    if family == "poisson":
        return X, rng.poisson(np.exp(predictor / 2))
    return X, rng.normal(predictor)


def simulate_sparse(n_rows=N_ROWS, n_columns=50_000, per_row=50, held_out=20_000):
    rng, total = np.random.default_rng(0), n_rows + held_out
    columns = rng.integers(n_columns, size=total * per_row, dtype=np.int32)
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), (total, n_columns))
    X.sum_duplicates()
    y = rng.random(total) < expit(X @ rng.normal(scale=0.5, size=n_columns))
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def bare_products(X, n_threads):
    """Do work that divides perfectly, to show what a second core can give."""
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(lambda half: half.T @ half, np.split(X, 2) * 4))


def tall():
    rows = []
    for family, (ours, peer) in MODELS.items():
        X, y = simulate(family)
        glum = GeneralizedLinearRegressor(family=family, l1_ratio=0, **RIDGE)
        fits = {
            "ours": partial(ours.fit, X, y),
            "peer": partial(peer.fit, X, y),
            "glum": partial(glum.fit, X, y),
            "float32": partial(ours.fit, X.astype(np.float32), y),
            "threads": partial(clone(ours).set_params(n_jobs=2).fit, X, y),
            "one core": partial(bare_products, X, 1),
            "two cores": partial(bare_products, X, 2),
        }
        own, *others, single, threads, one, two = race(fits, rounds=11).values()
        ratios = *(own / other for other in others), single / own, own / threads
        rows.append([family, own, *ratios, one / two])
    header = "Times scikit-learn's", "Times glum's", "float32", "Gain from n_jobs=2"
    print_table(
        "100,000 x 100, at defaults", ["Model", "Ours, s", *header, "Bare gain"], rows
    )


def small(data):
    """Time the fits that searches run, and the same with their tables read."""
    shapes = (200, 10), (1000, 20), (2000, 60), (5000, 40), (5000, 60)
    sets = {f"{n} x {d}": simulate("binomial", n, d) for n, d in shapes}
    for name, X, y in datasets(["breast_cancer", "german", "ionosphere"], data):
        sets[name] = split(X, y)[::2]
    (ours, peer), rows = MODELS["binomial"], []
    for name, (X, y) in sets.items():
        fits = {
            "ours": partial(ours.fit, X, y),
            "table": lambda X=X, y=y: ours.fit(X, y).summary(),
            "peer": partial(peer.fit, X, y),
        }
        own, with_table, other = race(fits, rounds=21).values()
        rows.append([name, 1e3 * own, own / other, with_table / other])
    header = "Data", "Ours, ms", "Times newton-cholesky's", "With summary()"
    print_table("Small logistic fits, at defaults", header, rows)


def other_designs():
    def ratio(family, design):
        data = simulate(family, **design)
        fits = {k: partial(model.fit, *data) for k, model in enumerate(MODELS[family])}
        ours, peer = race(fits, rounds=11).values()
        return ours / peer

    families = "binomial", "poisson"
    rows = [[name, *(ratio(f, d) for f in families)] for name, d in DESIGNS.items()]
    print_table("Times newton-cholesky's, by design", ["Design", *families], rows)


def compare(name, ours, peer, data, rounds=5):
    X, X_test, y, y_test = data
    fits = {"ours": partial(ours.fit, X, y), "peer": partial(peer.fit, X, y)}
    own, other = race(fits, rounds).values()
    scores = [lpd_scorer(model, X_test, y_test) for model in (ours, peer)]
    return [name, own, own / other, *scores]


def print_comparisons(title, rows):
    header = "Case", "Ours, s", "Times the peer's", "Our LPD", "Peer's LPD"
    print_table(title, header, rows)


def two_classes(data):
    names = "breast_cancer", "phishing_onehot", "german_onehot"
    sets = {name: split(X, y) for name, X, y in datasets(names, data)}
    sets["100,000 x 100"] = split(*simulate("binomial", 125_000))
    ours, peer = TemperedVBLogisticRegression(), LogisticRegressionCV()
    print_comparisons(
        "Defaults, against LogisticRegressionCV",
        [compare(name, ours, peer, each, 3) for name, each in sets.items()],
    )


def fit_sparse():
    X, _, y, _ = simulate_sparse()
    TemperedVBLogisticRegression(family="diagonal", **FIXED).fit(X, y)


def wide_and_sparse():
    ours = TemperedVBLogisticRegression(family="diagonal", **FIXED)
    data = simulate_sparse()
    # At its default tol of 1e-4 per row, lbfgs stops well short on data of this size.
    peers = [LogisticRegression(tol=tol, max_iter=5000) for tol in (1e-6, 1e-4)]
    print_comparisons(
        "Diagonal family, sparse 100,000 x 50,000, against lbfgs",
        [compare(f"tol={peer.tol:g}", ours, peer, data, 2) for peer in peers],
    )
    print(f"\nA process that fits it peaks at {peak_memory(fit_sparse)[1]:.0f} MB.")


def growth():
    ours, sizes = TemperedVBLogisticRegression(**FIXED), (10**4, 10**5, 10**6)
    fits = {n: partial(ours.fit, *simulate("binomial", n)) for n in sizes}
    seconds = race(fits, rounds=3, warm_up=False)
    print_table(
        "Fixed prior, 100 columns, against the number of rows",
        ["Rows", "Seconds", "Against a tenth of the rows"],
        [
            [f"{n:,}", t, t / seconds[n // 10] if n // 10 in seconds else ""]
            for n, t in seconds.items()
        ],
    )


def run(data: Path | None) -> None:
    warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
    small(data)
    tall()
    other_designs()
    two_classes(data)
    wide_and_sparse()
    growth()
