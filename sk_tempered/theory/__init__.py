"""The guarantees of tempering as tools: divergences, risk bounds and certificates."""

from sk_tempered.glm import GibbsVBClassifier
from sk_tempered.theory._bounds import (
    concentration_bound,
    expected_risk_bound,
    high_probability_risk_bound,
    misspecified_risk_bound,
    required_sample_size,
    sgd_gap_bound,
    sgd_risk_bound,
    sgd_step_size,
)
from sk_tempered.theory._certificate import (
    pac_bayes_bound,
    randomized_error,
    risk_certificate,
)
from sk_tempered.theory._distributions import (
    Bernoulli,
    Categorical,
    MultivariateNormal,
    Normal,
    Poisson,
)
from sk_tempered.theory._divergences import (
    kl_divergence,
    renyi_divergence,
    squared_hellinger,
)
from sk_tempered.theory._rates import (
    curvature_risk_bound,
    lipschitz_rate,
    matrix_prior_rate,
    matrix_rate,
)
from sk_tempered.theory._risk import renyi_risk

__all__ = [
    "Bernoulli",
    "Categorical",
    "GibbsVBClassifier",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "concentration_bound",
    "curvature_risk_bound",
    "expected_risk_bound",
    "high_probability_risk_bound",
    "kl_divergence",
    "lipschitz_rate",
    "matrix_prior_rate",
    "matrix_rate",
    "misspecified_risk_bound",
    "pac_bayes_bound",
    "randomized_error",
    "renyi_divergence",
    "renyi_risk",
    "required_sample_size",
    "risk_certificate",
    "sgd_gap_bound",
    "sgd_risk_bound",
    "sgd_step_size",
    "squared_hellinger",
]
