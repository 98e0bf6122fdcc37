"""The full family beside NumPyro's NUTS and full-rank SVI, on the same posterior."""

import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoMultivariateNormal
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from benchmarks.harness import datasets, print_table, race, split
from sk_tempered import TemperedVBLogisticRegression

N_WARM_UP, N_DRAWS, N_SVI_STEPS = 1000, 1000, 20_000


def model(Z, y):
    scales = jnp.ones(Z.shape[1]).at[0].set(10.0)
    theta = numpyro.sample("theta", dist.Normal(0.0, scales).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=Z @ theta), obs=y)


def timed_loop(step, state, length):
    """Compile the whole loop, and only then time it."""
    loop = jax.jit(
        lambda state: jax.lax.scan(lambda s, _: step(s), state, length=length)
    )
    compiled = loop.lower(state).compile()
    times = []
    while sum(times) < 5:  # short runs are repeated, to steady them
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(state))
        times.append(time.perf_counter() - start)
    return result, float(np.median(times))


def nuts(Z, y):
    initialise, transition = hmc(
        lambda t: -log_density(model, (Z, y), {}, {"theta": t})[0]
    )
    state = initialise(jnp.zeros(Z.shape[1]), N_WARM_UP, rng_key=jax.random.key(0))

    def step(state):
        state = transition(state)
        return state, state.z

    (_, draws), seconds = timed_loop(step, state, N_WARM_UP + N_DRAWS)
    return np.asarray(draws[N_WARM_UP:], dtype=float), seconds


def full_rank_svi(Z, y):
    guide = AutoMultivariateNormal(model)
    adam = numpyro.optim.Adam(lambda step: 0.01 * 0.01 ** (step / N_SVI_STEPS))
    svi = SVI(model, guide, adam, Trace_ELBO())
    state = svi.init(jax.random.key(0), Z, y)
    (state, _), seconds = timed_loop(lambda s: svi.update(s, Z, y), state, N_SVI_STEPS)
    q = guide.get_posterior(svi.get_params(state))
    return (
        np.asarray(q.loc, dtype=float),
        np.asarray(q.scale_tril, dtype=float),
        seconds,
    )


def elbo(Z, y, mean, factor):
    """Score any Gaussian by one rule: 601 points across each row's predictor."""
    grid = np.linspace(-8, 8, 601)
    weights = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()
    margins = ((2 * y - 1) * (Z @ mean))[:, None]
    logits = margins + np.linalg.norm(Z @ factor, axis=1)[:, None] * grid
    scales = np.r_[10.0, np.ones(len(mean) - 1)]
    relative = factor / scales[:, None]
    kl = (np.sum(relative**2) + np.sum((mean / scales) ** 2) - len(mean)) / 2
    kl -= np.linalg.slogdet(relative)[1]
    return float(-(np.logaddexp(0, -logits) @ weights).sum() - kl)


def row(name, X, y):
    X, _, y, _ = split(X, y)
    ours, Z = TemperedVBLogisticRegression(prior_scale=1.0), np.c_[np.ones(len(X)), X]
    seconds = race({"ours": partial(ours.fit, X, y)}, rounds=51)["ours"]
    q = ours.posterior_
    draws, nuts_seconds = nuts(jnp.asarray(Z), y)
    *svi, svi_seconds = full_rank_svi(jnp.asarray(Z), y)
    lead = elbo(Z, y, q.mean, np.linalg.cholesky(q.covariance())) - elbo(Z, y, *svi)
    ratios = q.std / draws.std(axis=0)
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return name, seconds, nuts_seconds / seconds, spread, svi_seconds / seconds, lead


def run(data: Path | None) -> None:
    names = "breast_cancer", "phishing_onehot", "german_onehot"
    header = (
        "Data",
        "Ours, s",
        "NUTS / ours",
        "Our sds / NUTS's",
        "SVI / ours",
        "ELBO lead",
    )
    rows = [row(*entry) for entry in datasets(names, data)]
    print_table("Full family, fixed prior, against NumPyro", header, rows)
