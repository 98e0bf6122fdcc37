"""A posterior known through Markov chain draws."""

from dataclasses import dataclass

import numpy as np

from sk_tempered._typing import Array, RandomStateLike
from sk_tempered._utils.intervals import tail_levels
from sk_tempered._utils.validation import check_count, make_generator
from sk_tempered.posterior import Posterior
from sk_tempered.saem._mcmc.diagnostics import effective_sample_size, split_r_hat


@dataclass(frozen=True, eq=False, repr=False)
class SampledPosterior(Posterior):
    """The ``posterior_`` of the Langevin estimators: draws, and their diagnostics.

    Attributes
    ----------
    draws : ndarray of shape (n_chains, n_draws, n_parameters)
        In the user's coordinates, intercept first.
    log_joint : ndarray of shape (n_chains, n_draws)
        Tempered log-likelihood plus log-prior at each draw.
    has_intercept : bool
        Whether the first parameter is an intercept.
    """

    draws: Array
    log_joint: Array
    has_intercept: bool

    @property
    def mean(self) -> Array:
        """Means of the draws, of shape (n_parameters,)."""
        return self._pooled.mean(axis=0)

    @property
    def std(self) -> Array:
        """Standard deviations of the draws, of shape (n_parameters,)."""
        return self._pooled.std(axis=0, ddof=1)

    @property
    def effective_sample_size(self) -> Array:
        """Effective number of draws for each mean, of shape (n_parameters,)."""
        return effective_sample_size(self.draws)

    @property
    def r_hat(self) -> Array:
        """Split R-hat, of shape (n_parameters,). Near 1 if the chains agree."""
        return split_r_hat(self.draws)

    def covariance(self) -> Array:
        """Return the covariance of the draws.

        Returns
        -------
        ndarray of shape (n_parameters, n_parameters)
            In the order of ``mean``.
        """
        return np.atleast_2d(np.cov(self._pooled, rowvar=False))

    def sample(self, n: int = 1, random_state: RandomStateLike = None) -> Array:
        """Pick stored draws at random, with repeats only if ``n`` exceeds their number.

        Parameters
        ----------
        n : int, default=1
            Number of draws.
        random_state : int, RandomState, Generator or None, default=None
            Source of the choice.

        Returns
        -------
        ndarray of shape (n, n_parameters)
            The draws.
        """
        check_count("n", n, minimum=0)
        pooled = self._pooled
        return make_generator(random_state).choice(pooled, n, replace=n > len(pooled))

    def interval(self, level: float = 0.9) -> Array:
        """Return equal-tailed credible intervals, from quantiles of the draws.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each interval.

        Returns
        -------
        ndarray of shape (n_parameters, 2)
            Lower and upper ends.
        """
        return np.quantile(self._pooled, tail_levels(level), axis=0).T

    def sign_probability(self) -> Array:
        """Return the share of draws in which each parameter has the sign of its mean.

        Returns
        -------
        ndarray of shape (n_parameters,)
            Between 0 and 1.
        """
        return ((self._pooled > 0) == (self.mean > 0)).mean(axis=0)

    def to_dict(self) -> dict[str, Array]:
        """Return the draws by variable. For ArviZ, see :func:`sk_tempered.to_arviz`.

        Returns
        -------
        dict
            ``"coef"`` of shape (n_chains, n_draws, n_features) and, if the model has
            one, ``"intercept"`` of shape (n_chains, n_draws).
        """
        draws = np.array(self.draws)
        if self.has_intercept:
            return {"intercept": draws[..., 0], "coef": draws[..., 1:]}
        return {"coef": draws}

    @property
    def _pooled(self) -> Array:
        return np.asarray(self.draws).reshape(-1, self.draws.shape[-1])

    def __repr__(self) -> str:
        return "SampledPosterior({} chains, {} draws, {} parameters)".format(
            *self.draws.shape
        )
