"""What a table of effects is made from: an estimate, and its errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from sk_tempered._storage import record
from sk_tempered._typing import Array
from sk_tempered.glm._gaussian.posterior import GaussianPosterior

#: Whence the estimate: Jeffreys's prior for all that the user left to the model, the
#: same on the summed rows alone, or the posterior under a stated or a learned prior.
Source = Literal["jeffreys", "summed", "stated", "learned"]


@record("glm.error")
class Error(NamedTuple):
    """One measure of the estimate's error, with Student's degrees of freedom."""

    coefficients: GaussianPosterior  # centred at the estimate
    dof: Array | float = np.inf  # for the intercept and each column, as the user's
    #: The covariances of the likelihood's q estimated hyperparameters: with the
    #: coefficients, flattened and in the fit's coordinates, and then with each other.
    parameters: Array | None = None
    parameter_dof: Array | float = np.inf


@record("glm.estimates")
@dataclass(frozen=True, eq=False)
class Estimates:
    """Effects, with the model's own error and any robust ones.

    ``undetermined`` and ``unreplicated`` stand for subspaces: a combination of the
    coefficients has a part in one if that gives it a variance.
    """

    source: Source
    model: Error
    sandwiches: Sequence[Error] = ()
    unseen: Error | None = None  # the part of the model's that no score can show
    parameters: Array = field(default_factory=lambda: np.empty(0))
    undetermined: GaussianPosterior | None = None  # by the rows
    unreplicated: GaussianPosterior | None = None  # determined by one cluster alone
    prior_std: Array | None = None  # if not the fit's: inf where nothing is shrunk
    n_rows: tuple[int, int] = (0, 0)  # those used, and those left out for their holes
    converged: bool = True
    dispersion: float = 1.0  # Pearson's, where the model leaves y's scale free
    unit_weight: float = 1.0  # the weight that was taken for 1
    prefers_sandwich: bool = True  # whether robust="auto" consults the sandwiches
    mixed: Any = None  # with groupings, what tabulates their variance components
    #: How far Firth's term has moved the estimate, in the order of `Error.parameters`.
    correction: Array | None = None

    def errors(self, robust: bool | str) -> list[Error]:
        """Return the errors of which each effect is to get the largest."""
        if robust == "auto":
            return [self.model, *(self.sandwiches if self.prefers_sandwich else ())]
        if not robust:
            return [self.model]
        if not self.sandwiches:
            raise ValueError(
                "This fit has no sandwich errors. They need a likelihood, one call of "
                "fit and no partial_fit after it, and a table that is not shrunk."
            )
        return [*self.sandwiches, *([self.unseen] if self.unseen else [])]
