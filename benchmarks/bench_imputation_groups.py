"""Slopes within and between groups, and their variances, pooled over imputed tables."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.harness import print_table
from sk_tempered import VBMatrixImputer, pool

#: Of x within groups, and between them of x's mean and of the group's own trait.
SLOPES = np.array([1.0, 1.5, -1.0])
UNITS = np.array([1.0, 100.0, 0.01, 1.0])  # of the id, x, the trait and y


def simulate(n_groups: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the id, x, the trait and y, with an axis for groups and one for rows."""
    trait, effect, own = rng.normal(size=(3, n_groups, 1))
    x = 0.5 * trait + 0.6 * own + rng.normal(size=(n_groups, size))
    mean = x.mean(axis=1, keepdims=True)
    y = SLOPES[0] * (x - mean) + SLOPES[1] * mean + SLOPES[2] * trait
    y += 0.7 * effect + rng.normal(size=x.shape)
    return np.stack(np.broadcast_arrays(np.arange(n_groups)[:, None], x, trait, y), 2)


def hide(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hide y at random, x more often where y is seen to be high, and some traits."""
    table, y = table.copy(), table[..., 3]
    lost = rng.random(y.shape) < 0.3
    table[lost, 3] = np.nan
    table[rng.random(y.shape) < expit(np.where(lost, 0, y / y.std()) - 1), 1] = np.nan
    table[rng.random(len(y)) < 0.15, :, 2] = np.nan
    return table


def least_squares(X: np.ndarray, y: np.ndarray, dof: int) -> tuple:
    inverse = np.linalg.inv(X.T @ X)
    slopes = inverse @ X.T @ y
    variance = np.sum((y - X @ slopes) ** 2) / dof
    return slopes, np.sqrt(variance * np.diag(inverse)), variance


def analyse(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return REML's slopes, errors and sd between groups, for a balanced table."""
    (n_groups, size, _), means = table.shape, table.mean(axis=1)
    inner = (table - means[:, None]).reshape(-1, 4)
    outer = np.column_stack([means[:, 1:3], np.ones(n_groups)])
    within = least_squares(inner[:, 1:2], inner[:, 3], len(inner) - n_groups - 1)
    between = least_squares(outer, means[:, 3], n_groups - 3)
    slopes, errors = (np.append(within[k], between[k][:2]) for k in (0, 1))
    return slopes, errors, np.sqrt(max(between[2] - within[2] / size, 0))


def row(n_groups: int, size: int, n_trials: int, m: int = 5) -> list:
    rng, results = np.random.default_rng(0), []
    for seed in range(n_trials):
        whole = simulate(n_groups, size, rng)
        holed = hide(whole, rng).reshape(-1, 4) * UNITS
        drawn = VBMatrixImputer(random_effects=[0]).fit(holed).sample(holed, m, seed)
        fits = map(analyse, (drawn / UNITS).reshape(m, *whole.shape))
        slopes, errors, sds = map(np.array, zip(*fits, strict=True))
        unholed, _, sd = analyse(whole)
        for k, dof in enumerate(
            [n_groups * (size - 1) - 1, n_groups - 3, n_groups - 3]
        ):
            pooled = pool(slopes[:, k], errors[:, k], df=dof, level=0.95)
            covered = pooled["lower"] < SLOPES[k] < pooled["upper"]
            bias = pooled["mean"] - unholed[k]
            results.append([*covered, *bias, *pooled["std"], sds.mean(), sd])
    coverage, bias, std, ours, theirs = np.reshape(results, (-1, 3, 5)).mean(axis=0).T
    return [
        f"{n_groups} groups of {size}",
        n_trials,
        *(f"{share:.3f}" for share in coverage),
        ", ".join(f"{b:+.2f}" for b in bias / std),
        f"{ours[0] / theirs[0]:.3f}",
    ]


def run(data: Path | None, n_trials: int = 400) -> None:
    slopes = ["x within", "x between", "Trait between"]
    print_table(
        "Pooled 95% intervals, for rows in groups",
        ["Table", "Trials", *slopes, "Bias / SE", "sd between / full table's"],
        [row(30, 30, n_trials), row(200, 4, n_trials)],
    )
