"""The settings and diagnostics that the two matrix estimators share."""

from sk_tempered._base import TemperedEstimator
from sk_tempered._utils.validation import check_count, check_positive
from sk_tempered._utils.warnings import warn_unconverged
from sk_tempered.completion._solver.ascent import Settings, Solution
from sk_tempered.completion._solver.moments import Moments
from sk_tempered.completion._solver.noise import NoiseModel
from sk_tempered.completion._solver.prior import Hyperprior

_HELD_SWEEPS = 2


class LowRankEstimator(TemperedEstimator):
    """Base of the estimators that fit the low-rank model."""

    alpha: float
    max_rank: int
    prior_shape: float
    prior_rate: float
    max_iter: int
    tol: float
    verbose: int

    def _settings(self, family: type[Moments], noise: NoiseModel) -> Settings:
        for name in ("alpha", "prior_shape", "prior_rate"):
            check_positive(name, getattr(self, name))
        check_count("max_rank", self.max_rank, minimum=0)
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol, zero=True)
        return Settings(
            family=family,
            hyperprior=Hyperprior(self.prior_shape, self.prior_rate),
            noise=noise,
            held_sweeps=_HELD_SWEEPS,
            max_iter=self.max_iter,
            tol=self.tol,
            verbose=self.verbose,
        )

    def _store_path(self, solution: Solution) -> None:
        self.elbo_path_ = solution.elbo_path
        self.elbo_ = float(solution.elbo_path[-1])
        self.n_iter_ = len(solution.elbo_path)
        if not solution.converged:
            warn_unconverged(
                f"{type(self).__name__} was still improving after max_iter="
                f"{self.max_iter} sweeps. Raise max_iter or tol."
            )
