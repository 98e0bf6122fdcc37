"""What an estimator asks of a fit."""

from typing import Any, NamedTuple

from sk_tempered._typing import RandomStateLike
from sk_tempered.glm._sgd import StepRule


class Settings(NamedTuple):
    """An estimator's checked parameters."""

    alpha: float
    family: str
    prior_scale: Any
    intercept_scale: Any
    fit_intercept: bool
    solver: str
    step_rule: StepRule
    batch_size: int | None
    max_iter: int | None
    tol: float
    random_state: RandomStateLike
    verbose: int
    noise_variance: Any = 1.0
