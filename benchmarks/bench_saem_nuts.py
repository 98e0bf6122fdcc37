"""Effective samples a second of ARD's final run, beside NumPyro's NUTS."""

import time
from pathlib import Path

import jax
import numpy as np
from numpyro.infer.hmc import hmc

from benchmarks.bench_saem import jax_log_density
from benchmarks.harness import datasets, print_table, split
from sk_tempered import ARDLogisticSAEM
from sk_tempered.saem import effective_sample_size
from sk_tempered.saem._design import Design
from sk_tempered.saem._sampling import SamplerSettings, sample_posterior

N_NUTS_DRAWS = 400


def nuts(X, y, precision):
    """Return draws and the seconds they took, without compiling and warm-up."""
    log_density = jax_log_density(X, y, precision)
    initialise, transition = hmc(lambda z: -log_density(z), algo="NUTS")

    def step(state, _):
        state = transition(state)
        return state, state.z

    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=N_NUTS_DRAWS))
    state = initialise(
        np.zeros(len(precision)), N_NUTS_DRAWS, rng_key=jax.random.key(0)
    )
    state, _ = jax.block_until_ready(loop(state))
    loop.lower(state).compile()
    start = time.perf_counter()
    draws = np.asarray(loop(state)[1])
    return draws[None], time.perf_counter() - start


def final_run(X, y, precision):
    """Return draws and the seconds they took, with set-up and warm-up."""
    settings = SamplerSettings("mala", None, "curvature", 4, 250, 200, None)
    start = time.perf_counter()
    design = Design(X, y, np.ones(len(y)), fit_intercept=True)
    sample = sample_posterior(design, precision, settings, np.random.default_rng(0))
    return sample.positions, time.perf_counter() - start


def row(name, X, y):
    X, _, y, _ = split(X, y)
    # ARD pins a constant column's coefficient, at a scale that would cripple NUTS.
    X = X[:, np.ptp(X, axis=0) > 0]
    precision = np.r_[0.01, ARDLogisticSAEM(random_state=0).fit(X, y).precision_]
    rates = []
    for sampler in (nuts, final_run):
        draws, seconds = sampler(X, y, precision)
        rates.append(np.quantile(effective_sample_size(draws), [0, 0.5]) / seconds)
    (peer_least, peer_median), (least, median) = rates
    return (
        name,
        peer_least,
        least,
        least / peer_least,
        peer_median,
        median,
        median / peer_median,
    )


def run(data: Path | None) -> None:
    names = ["breast_cancer", "german_onehot", "phishing_onehot"]
    print_table(
        "Effective samples a second: the worst coefficient, then the median one",
        ["data", *["NUTS", "final run", "ratio"] * 2],
        [row(*entry) for entry in datasets(names, data)],
    )
