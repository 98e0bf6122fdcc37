"""Stochastic approximation EM with Langevin kernels, for your models and for ours."""

from sk_tempered.saem._ard import ARDLogisticSAEM
from sk_tempered.saem._diagnostics import effective_sample_size, split_r_hat
from sk_tempered.saem._em import run_em
from sk_tempered.saem._engine import run_saem
from sk_tempered.saem._gradient_check import check_gradient
from sk_tempered.saem._langevin import LangevinLogisticRegression
from sk_tempered.saem._model import LatentModel
from sk_tempered.saem._posterior import SampledPosterior
from sk_tempered.saem._result import SAEMResult, Trace
from sk_tempered.saem._schedule import PowerDecay

__all__ = [
    "ARDLogisticSAEM",
    "LangevinLogisticRegression",
    "LatentModel",
    "PowerDecay",
    "SAEMResult",
    "SampledPosterior",
    "Trace",
    "check_gradient",
    "effective_sample_size",
    "run_em",
    "run_saem",
    "split_r_hat",
]
