"""Write nuts_breast_cancer.json, the long NUTS run that the accuracy suites read."""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

N_WARM_UP, N_DRAWS = 2000, 100_000


def model(Z, y, alpha):
    scales = np.append(10**0.5, np.ones(Z.shape[1] - 1))
    theta = numpyro.sample("theta", dist.Normal(0.0, scales).to_event(1))
    numpyro.factor("y", alpha * dist.Bernoulli(logits=Z @ theta).log_prob(y).sum())


def moments(alpha: float) -> dict[str, list[float]]:
    X, y = load_breast_cancer(return_X_y=True)
    Z = np.column_stack([np.ones(len(y)), scale(X)])
    mcmc = MCMC(
        NUTS(model), num_warmup=N_WARM_UP, num_samples=N_DRAWS, progress_bar=False
    )
    mcmc.run(jax.random.key(0), Z, y, alpha)
    draws = np.asarray(mcmc.get_samples()["theta"])
    return {"mean": draws.mean(axis=0).tolist(), "sd": draws.std(axis=0).tolist()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder to give to --data")
    path = parser.parse_args().folder / "nuts_breast_cancer.json"
    if path.exists():
        parser.error(f"{path} exists already")
    path.parent.mkdir(parents=True, exist_ok=True)
    numpyro.enable_x64()
    reference = {f"alpha={alpha}": moments(alpha) for alpha in (1.0, 0.5)}
    path.write_text(json.dumps(reference), "utf-8")
