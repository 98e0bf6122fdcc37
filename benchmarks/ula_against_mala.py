"""ULA against MALA inside SAEM, in pairs of fits that share their rows.

Three experiments: the protocol of Gruffaz, Kim, Durmus and Gardner (arXiv:2402.17870)
on real sets, a sweep over the dimension, and ARDLogisticSAEM at its defaults. Cost is
counted in gradients. Each finished fit is appended to results.csv in the output folder,
so a run that is stopped goes on where it left off.

    python -m benchmarks.ula_against_mala --data FOLDER --output build/study
    python -m benchmarks.ula_against_mala --quick
"""

import argparse
import csv
import functools
import warnings
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from scipy.special import log_expit, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tqdm import tqdm

from benchmarks.harness import datasets, print_table
from sk_tempered import ARDLogisticSAEM, lpd_scorer
from sk_tempered.saem._logistic.chain import LogisticChain
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.geometry import Geometry
from sk_tempered.saem._mcmc.kernels import StepTuner

KERNELS = "ula", "mala"
AUTO = 0.0  # as a step
STANDARDISED = "german_standardised"
# Each experiment's steps, SAEM iterations, and replicates of each problem.
FULL = {
    "dimension": (
        [AUTO, 0.05, 0.1, 0.2, 0.4, 0.8],
        200,
        dict.fromkeys(["10", "100", "500", "2000"], 8),
    ),
    "defaults": (
        [AUTO],
        1000,
        dict.fromkeys(["breast_cancer", "sonar", "ionosphere", "german"], 10)
        | {"german_onehot": 6, "phishing_onehot": 5, "caravan": 5},
    ),
    "published": (
        [2.2e-4, 4.6e-4, 1e-3],
        2000,
        {"german_onehot": 6, STANDARDISED: 4, "phishing_onehot": 4, "caravan": 4},
    ),
}
QUICK = {
    "dimension": ([AUTO, 0.2], 50, {"10": 2}),
    "defaults": ([AUTO], 50, {"breast_cancer": 2}),
    "published": ([1e-4, 1e-3], 50, {"breast_cancer": 2}),
}


class Task(NamedTuple):
    experiment: str
    problem: str
    kernel: str
    step: float  # in the published protocol, the authors' h: twice step_size
    replicate: int
    n_iter: int


class Outcome(NamedTuple):
    lpd: float  # held out, for each row
    error: float  # of the log precisions, in the sweep
    gradients: float
    acceptance: float


def transitions(chain, precision, step, count):
    """Move with the authors' preconditioner, 1 / (precision + 0.01)."""
    geometry = Geometry(chain.design, None, precision, "prior")
    return chain.run(count, step, geometry, precision)


def published_saem(design, kernel, step, n_iter, rng):
    """Return the last draw and precisions, and the second half's acceptance rate.

    The loop is written out so that none of the library's safeguards is in it.
    """
    precision = design.prior_precision(10.0, np.ones(design.size - 1))
    start = np.r_[0.0, rng.standard_normal(design.size - 1)]
    chain = LogisticChain(design, start, kernel, rng)
    transitions(chain, precision, step, 100)
    squares, acceptance = 0.0, []
    for k in range(1, n_iter + 1):
        acceptance.append(transitions(chain, precision, step, 5).acceptance)
        squares += (chain.position[1:] ** 2 - squares) / np.sqrt(k)
        precision[1:] = 1 / squares
    return chain.position, precision, np.mean(acceptance[n_iter // 2 :])


def continued_draws(design, position, precision, count, rng):
    """Go on with MALA: ``count`` steps that adapt its step size, and as many kept."""
    chain, tuner = LogisticChain(design, position, "mala", rng), StepTuner(1e-4)
    for _ in range(count):
        tuner.update(transitions(chain, precision, tuner.step, 1).acceptance[0])
    return transitions(chain, precision, tuner.step, count).positions


def held_out_lpd(draws, X, y):
    margins = (2 * y[:, None] - 1) * (X @ draws[:, 1:].T + draws[:, 0])
    return logsumexp(log_expit(margins), axis=1).mean() - np.log(len(draws))


def published_fit(task, X, X_test, y, y_test):
    design = Design(X, y, np.ones(len(y)), fit_intercept=True, centred=False)
    rng = np.random.default_rng(task.replicate)
    position, precision, acceptance = published_saem(
        design, task.kernel, task.step / 2, task.n_iter, rng
    )
    draws = continued_draws(design, position, precision, task.n_iter, rng)
    lpd = held_out_lpd(draws, X_test, y_test)
    return Outcome(lpd, np.nan, 100 + 5 * task.n_iter, acceptance)


def default_fit(task, X, X_test, y, y_test):
    model = ARDLogisticSAEM(
        kernel=task.kernel, max_iter=task.n_iter, random_state=task.replicate
    ).fit(X, y)
    lpd = lpd_scorer(model, X_test, y_test)
    return Outcome(lpd, np.nan, model.n_steps_, model.acceptance_rate_)


def swept_model(n_iter, **settings):
    """Return an ARD model that runs the same algorithm, as long, in any dimension."""
    short = {"burn_in": 100, "n_chains": 1, "n_draws": 100, "thin": 4}
    return ARDLogisticSAEM(
        preconditioner="diagonal", max_iter=n_iter, tol=0, **short, **settings
    )


@functools.lru_cache(1)
def simulated(size, replicate, n_iter):
    """Return rows, and the precisions that nearly exact E-steps reach on them."""
    rng = np.random.default_rng([size, replicate])
    X = rng.standard_normal((3000, size), dtype=np.float32)
    signal = X[:, : max(size // 50, 3)] @ rng.normal(size=max(size // 50, 3))
    y = 3 * signal / signal.std() + rng.logistic(size=len(X)) > 0
    rows = train_test_split(X, y, train_size=1000, shuffle=False)
    exact = swept_model(n_iter, kernel="mala", n_transitions=100, random_state=rng)
    return rows, exact.fit(rows[0], rows[2]).precision_


def swept_fit(task):
    rows, exact = simulated(int(task.problem), task.replicate, task.n_iter)
    X, X_test, y, y_test = rows
    model = swept_model(task.n_iter, kernel=task.kernel, random_state=task.replicate)
    try:
        model.set_params(step_size=task.step or "auto").fit(X, y)
    except ValueError as error:
        if "ULA diverges" not in str(error):
            raise
        return Outcome(-np.inf, np.inf, np.nan, np.nan)
    error = np.sqrt(np.mean(np.log(model.precision_ / exact) ** 2))
    lpd = lpd_scorer(model, X_test, y_test)
    return Outcome(lpd, error, 100 + 5 * model.n_iter_, model.acceptance_rate_)


@functools.lru_cache(1)
def load(name, folder, indicators):
    """Return a real set; with ``indicators``, coded as the authors code it."""
    source = "german_onehot" if name == STANDARDISED else name
    for _, X, y in datasets([source], folder):
        if indicators and name == "caravan":
            X = OneHotEncoder(sparse_output=False).fit_transform(X)
        elif indicators and name == "breast_cancer":
            X = np.median(X, axis=0) < X
        return X.astype(np.float32), y
    raise SystemExit(f"The study needs {source}.csv.")


def perform(task, folder):
    if task.experiment == "dimension":
        return swept_fit(task)
    is_published = task.experiment == "published"
    table = load(task.problem, folder, is_published)
    rows = train_test_split(*table, test_size=0.2, random_state=task.replicate)
    if task.problem == STANDARDISED:
        numeric = ~np.isin(rows[0], [0, 1]).all(axis=0)
        scaler = StandardScaler().fit(rows[0][:, numeric])
        for part in rows[:2]:
            part[:, numeric] = scaler.transform(part[:, numeric])
    return (published_fit if is_published else default_fit)(task, *rows)


def complete(tasks, folder, path):
    """Perform the tasks that ``path`` has no row for; return all their results."""
    results = {}
    for row in csv.reader(path.read_text().splitlines() if path.exists() else []):
        task = Task(*row[:3], float(row[3]), int(row[4]), int(row[5]))
        results[task] = Outcome(*map(float, row[6:]))
    pending = [task for task in tasks if task not in results]
    with path.open("a", newline="", buffering=1) as file:
        for task in tqdm(pending, total=len(tasks), initial=len(tasks) - len(pending)):
            # Much of each grid is meant to mix badly; the acceptance rate is recorded.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                results[task] = perform(task, folder)
            csv.writer(file).writerow([*task, *results[task]])
    return results


def gather(results, plan, experiment):
    """Map each problem to an Outcome of arrays, by kernel, step and replicate."""
    steps, n_iter, problems = plan[experiment]
    gathered = {}
    for problem, count in problems.items():
        cells = [
            results[Task(experiment, problem, kernel, step, replicate, n_iter)]
            for kernel in KERNELS
            for step in steps
            for replicate in range(count)
        ]
        gathered[problem] = Outcome(*np.transpose(cells).reshape(4, 2, -1, count))
    return gathered


def at_best_step(values, loss):
    """Give each replicate the step whose loss is least on the other replicates."""
    picked = np.empty((2, values.shape[2]))
    for kernel, replicate in np.ndindex(picked.shape):
        best = np.delete(loss[kernel], replicate, axis=1).mean(axis=1).argmin()
        picked[kernel, replicate] = values[kernel, best, replicate]
    return picked


def paired(values):
    """Return the mean of ULA less MALA, and half the width of its 95% t interval."""
    differences = values[0] - values[1]
    quantile = stats.t.ppf(0.975, len(differences) - 1)
    return differences.mean(), quantile * stats.sem(differences)


def difference(values):
    return "{:+.4f} ± {:.4f}".format(*paired(values))


def ratio(values):
    centre, half = paired(np.log(values))
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.exp(centre + half * np.r_[0, -1, 1]))


def means(values, digits=3):
    return ", ".join(f"{mean:.{digits}f}" for mean in values.mean(axis=1))


def swept_choices(outcome, values):
    """Return values at the automatic step, and at the best of the fixed ones."""
    best = at_best_step(values[:, 1:], outcome.error[:, 1:])
    return {"automatic": values[:, 0], "best": best}


def report(results, plan):
    rows = []
    for size, outcome in gather(results, plan, "dimension").items():
        errors, lpds = (swept_choices(outcome, v) for v in (outcome.error, outcome.lpd))
        for step, error in errors.items():
            rows += [[size, step, means(error), ratio(error), difference(lpds[step])]]
    header = ["Features", "Step", "Error: ULA, MALA", "Ratio", "LPD, ULA less MALA"]
    print_table("By dimension", header, rows)

    rows = [
        [name, means(lpd[:, 0]), difference(lpd[:, 0]), ratio(gradients[:, 0])]
        for name, (lpd, _, gradients, _) in gather(results, plan, "defaults").items()
    ]
    header = ["Set", "LPD: ULA, MALA", "ULA less MALA", "Ratio of gradients"]
    print_table("At the defaults", header, rows)

    rows, steps = [], plan["published"][0]
    for name, (lpd, *_) in gather(results, plan, "published").items():
        best = at_best_step(lpd, -lpd)
        by_step = map(difference, lpd.swapaxes(0, 1))
        rows += [[name, *by_step, difference(best), means(best)]]
    header = ["Set", *(f"h = {h:g}" for h in steps), "Best h", "LPD there: ULA, MALA"]
    print_table("The published protocol: ULA less MALA", header, rows)


def draw(results, plan):
    outcomes, steps = gather(results, plan, "dimension"), plan["dimension"][0][1:]
    figure, axes = plt.subplots(
        1, len(outcomes), figsize=(10, 3), squeeze=False, layout="constrained"
    )
    for ax, (size, outcome) in zip(axes[0], outcomes.items(), strict=True):
        for kernel, errors in zip(KERNELS, outcome.error.mean(axis=2), strict=True):
            (line,) = ax.loglog(steps, errors[1:], ".-", label=kernel.upper())
            ax.axhline(errors[0], color=line.get_color(), linestyle=":")
        ax.set(title=f"{size} features")
        ax.set_xticks(steps, map(str, steps))
        ax.set_xticks([], minor=True)
    axes[0, 0].set_ylabel("error of the log precisions")
    axes[0, 0].legend()
    figure.supxlabel("step_size (dotted lines: automatic)", fontsize="medium")
    return figure


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, help="folder of the public data sets")
    source.add_argument("--quick", action="store_true", help="small, on bundled data")
    parser.add_argument("--output", type=Path, default=Path("build/study"))
    options = parser.parse_args()
    plan = QUICK if options.quick else FULL
    tasks = [
        Task(experiment, problem, kernel, step, replicate, n_iter)
        for experiment, (steps, n_iter, problems) in plan.items()
        for problem, count in problems.items()
        for replicate in range(count)
        for step in steps
        for kernel in KERNELS
    ]
    options.output.mkdir(parents=True, exist_ok=True)
    results = complete(tasks, options.data, options.output / "results.csv")
    report(results, plan)
    draw(results, plan).savefig(options.output / "ula_against_mala.png", dpi=110)


if __name__ == "__main__":
    main()
