"""The distributions of a response given its curve. Each owns all that depends on y."""

from typing import Any

from sk_tempered._utils.validation import check_option
from sk_tempered.saem._nonlinear.responses.base import Mixture, Observed, Response
from sk_tempered.saem._nonlinear.responses.discrete import Bernoulli, Poisson
from sk_tempered.saem._nonlinear.responses.normal import Normal, PowerNormal

__all__ = ["Mixture", "Observed", "Response", "choose_response"]

_RESPONSES: dict[str, Response] = {
    "constant": Normal(["constant"]),
    "proportional": Normal(["proportional"]),
    "combined": Normal(["constant", "proportional"]),
    "power": PowerNormal(["power"]),
    "bernoulli": Bernoulli(),
    "poisson": Poisson(),
}


def choose_response(noise: str, below: Any, above: Any) -> Response:
    """Return the distribution that the estimator's settings name."""
    check_option("noise", noise, _RESPONSES)
    response = _RESPONSES[noise]
    is_censored = below is not None or above is not None
    return response.censored(below, above) if is_censored else response
