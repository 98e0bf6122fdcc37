"""Simulated studies with known parameters, for NonlinearMixedSAEM."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from sk_tempered import NonlinearMixedSAEM

SUBJECT, X_VALUE, WEIGHT = range(3)


def oral_dose(X, ka, V, CL):
    time, k = X[:, X_VALUE], CL / V
    return 320 * ka / (V * (ka - k)) * (np.exp(-k * time) - np.exp(-ka * time))


def growth(X, top, middle, width):
    return top / (1 + np.exp((middle - X[:, X_VALUE]) / width))


def dose_response(X, base, effect, half):
    return base + effect * X[:, X_VALUE] / (half + X[:, X_VALUE])


def decay(X, top, rate):
    return top * np.exp(-rate * X[:, X_VALUE])


def viral_load(X, top, rate):
    """Return log10 of a fast phase and a slow one."""
    time = X[:, X_VALUE]
    return np.log10(top * (np.exp(-rate * time) + 0.002 * np.exp(-0.08 * time)))


def risk(X, level, slope):
    return expit(level + slope * X[:, X_VALUE])


@dataclass(frozen=True)
class Design:
    curve: Callable[..., np.ndarray]
    typical: dict[str, float]
    stds: dict[str, float]
    noise: dict[str, float]
    points: list[float]
    positive: list[str]
    rows: tuple[int, int] | None = None  # fewest and most of the points a subject gets
    slopes: dict[str, float] = field(default_factory=dict)  # on a weight near 70
    correlation: float = 0.0
    wrong: bool = False  # skewed effects, and noise with heavy tails or overdispersion
    kind: str | None = None  # "bernoulli" or "poisson", in place of normal noise
    limit: float | None = None  # below which y is censored
    n_subjects: int = 30

    def simulate(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return X, y, and a second y of the same subjects."""
        low, high = self.rows or (len(self.points),) * 2
        counts = rng.integers(low, high + 1, n)
        subject = np.repeat(np.arange(n), counts)
        points = [np.sort(rng.choice(self.points, c, replace=False)) for c in counts]
        X = np.c_[subject, np.concatenate(points), rng.normal(70, 12, n)[subject]]
        q = len(self.stds)
        u = (rng.gamma(8, size=(n, q)) - 8) / 8**0.5 if self.wrong else None
        u = rng.normal(size=(n, q)) if u is None else u
        u = u @ np.linalg.cholesky(np.where(np.eye(q), 1, self.correlation)).T
        effects = dict(
            zip(self.stds, (u * [*self.stds.values()])[subject].T, strict=True)
        )
        values = {}
        for name, typical in self.typical.items():
            shift = effects.get(name, 0) + self.slopes.get(name, 0) * X[:, WEIGHT]
            is_log = name in self.positive
            values[name] = typical * np.exp(shift) if is_log else typical + shift
        return X, *self._responses(self.curve(X, **values), rng)

    def _responses(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = 2, len(mean)
        if self.kind == "bernoulli":
            return rng.binomial(1, mean, shape)
        if self.kind == "poisson":
            return rng.poisson(mean * rng.gamma(4, 1 / 4, shape) ** self.wrong)
        std = np.hypot(
            self.noise.get("constant", 0), self.noise.get("proportional", 0) * mean
        )
        errors = (
            rng.standard_t(8, shape) * 0.75**0.5
            if self.wrong
            else rng.normal(size=shape)
        )
        return mean + std * errors

    def model(self, **settings: Any) -> NonlinearMixedSAEM:
        return NonlinearMixedSAEM(
            self.curve,
            {name: 1.5 * value for name, value in self.typical.items()},
            group=SUBJECT,
            random=list(self.stds),
            positive=self.positive,
            correlated=bool(self.correlation),
            covariates={name: [WEIGHT] for name in self.slopes},
            noise=self.kind
            or ("combined" if len(self.noise) == 2 else min(self.noise)),
            censored_below=self.limit,
            **settings,
        )

    def truth(self) -> np.ndarray:
        """Return the true values, in the order of the summary."""
        n_pairs = len(self.stds) * (len(self.stds) - 1) // 2 if self.correlation else 0
        parts = self.typical, self.slopes, self.stds, self.noise
        values = [value for part in parts for value in part.values()]
        return np.array([*values, *[self.correlation] * n_pairs])


_ORAL = {
    "curve": oral_dose,
    "typical": {"ka": 1.5, "V": 30.0, "CL": 2.8},
    "stds": {"ka": 0.6, "V": 0.15, "CL": 0.3},
    "points": [0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24],
    "positive": ["ka", "V", "CL"],
}

_COUNTS = {
    "curve": decay,
    "typical": {"top": 8.0, "rate": 0.3},
    "stds": {"top": 0.6, "rate": 0.4},
    "noise": {},
    "points": [0, 1, 2, 4, 7, 10],
    "positive": ["top", "rate"],
    "kind": "poisson",
    "n_subjects": 40,
}

DESIGNS = {
    "Oral dose": Design(**_ORAL, noise={"constant": 0.7}),
    "Oral dose, 1 to 5 rows": Design(
        **_ORAL, noise={"proportional": 0.15}, rows=(1, 5)
    ),
    "Growth, correlated": Design(
        growth,
        {"top": 200.0, "middle": 700.0, "width": 300.0},
        {"top": 30.0, "middle": 100.0},
        {"constant": 8.0},
        [100, 400, 650, 900, 1200, 1400, 1700],
        positive=[],
        correlation=0.5,
    ),
    "Dose-response, covariate": Design(
        dose_response,
        {"base": 5.0, "effect": 20.0, "half": 0.004},
        {"base": 1.5, "effect": 0.3, "half": 0.5},
        {"constant": 0.7, "proportional": 0.08},
        [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3],
        positive=["effect", "half"],
        slopes={"half": 0.015},
    ),
    "Decay, wrong distributions": Design(
        decay,
        {"top": 1e4, "rate": 0.3},
        {"top": 0.4, "rate": 0.3},
        {"proportional": 0.2},
        [0, 1, 2, 4, 7, 10],
        positive=["top", "rate"],
        rows=(2, 6),
        wrong=True,
    ),
    "Viral load, 40% censored": Design(
        viral_load,
        {"top": 1e5, "rate": 0.5},
        {"top": 1.0, "rate": 0.3},
        {"constant": 0.25},
        [0, 2, 4, 7, 10, 14, 21, 28],
        positive=["top", "rate"],
        limit=2.4,
        n_subjects=40,
    ),
    "0 and 1": Design(
        risk,
        {"level": 1.0, "slope": -0.4},
        {"level": 1.5},
        {},
        [0, 1, 2, 3, 4, 6, 8, 10],
        positive=[],
        kind="bernoulli",
        n_subjects=40,
    ),
    "Counts": Design(**_COUNTS),
    "Counts, skewed effects and overdispersion": Design(**_COUNTS, wrong=True),
}
