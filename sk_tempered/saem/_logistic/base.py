"""What the two sampled classifiers share: reading data, storing draws, predicting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_expit, ndtri
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from sk_tempered._classifier import PredictiveClassifierMixin
from sk_tempered._kernels.langevin import log_mean_sigmoid
from sk_tempered._linear import LinearModel
from sk_tempered._table import read_features
from sk_tempered._table.inputs import (
    check_no_overflow,
    check_same_length,
)
from sk_tempered._table.labels import (
    check_binary,
    encode_classes,
    known_indices,
    read_labels,
)
from sk_tempered._terms.model import Design as Rows
from sk_tempered._terms.plan import Specification, plan_terms
from sk_tempered._typing import Array, MatrixLike
from sk_tempered._utils.lazy import refuse_dask
from sk_tempered._utils.threads import spans
from sk_tempered._utils.validation import (
    check_count,
    check_flag,
    check_memory,
    check_n_jobs,
    check_option,
    check_positive,
)
from sk_tempered._utils.warnings import warn
from sk_tempered.posterior import Summary, summarize
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.geometry import PRECONDITIONERS
from sk_tempered.saem._logistic.leverage import dominated_columns
from sk_tempered.saem._logistic.sampling import Sample, SamplerSettings
from sk_tempered.saem._mcmc.kernels import KERNELS
from sk_tempered.saem._mcmc.posterior import SampledPosterior

_MAX_STORED_NUMBERS = 2**23
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly over the unit interval


class SampledLogisticRegression(PredictiveClassifierMixin, LinearModel):
    """A binary logistic regression whose posterior is a set of draws."""

    alpha: float
    kernel: str
    preconditioner: str | None
    intercept_scale: float
    fit_intercept: bool
    class_weight: Any
    burn_in: int
    n_chains: int
    n_draws: int | str
    thin: int | str
    n_jobs: int | None
    n_features_in_: int
    verbose: int

    def predict_log_proba(self, X: MatrixLike) -> Array:
        """Return the log of the class probabilities, averaged over the stored draws.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Accurate far into the tails, with columns in the order of ``classes_``.
        """
        check_is_fitted(self)
        refuse_dask(self, X)
        design, draws = self._design(X), self.posterior_._pooled
        n_rows, log_proba = design.X.shape[0], np.empty((2, design.X.shape[0]))
        for rows in spans(n_rows, 1 + 2**18 // len(draws)):
            logits = self._logits(design, rows)
            for signed, out in zip((-logits, logits), log_proba[:, rows], strict=True):
                log_mean_sigmoid(signed, signed.max(axis=1), out)
        return log_proba.T

    def summary(self, level: float = 0.9) -> Summary:
        """Tabulate the posterior of the intercept and the coefficients.

        Parameters
        ----------
        level : float, default=0.9
            Posterior probability inside each credible interval.

        Returns
        -------
        Summary
            The usual columns, then the draws' effective sample size ``ess`` and their
            split ``r_hat``.
        """
        check_is_fitted(self)
        posterior = self.posterior_
        names, rows = self._terms.effects(posterior.has_intercept)
        effects = (rows @ posterior._pooled.T).T.reshape(*posterior.draws.shape[:2], -1)
        posterior = SampledPosterior(
            effects, posterior.log_joint, posterior.has_intercept
        )
        diagnostics = {"ess": posterior.effective_sample_size, "r_hat": posterior.r_hat}
        return summarize(posterior, names, level, **diagnostics)

    def _logits(self, design: Rows, rows: slice | Array) -> Array:
        """Return the logits of some rows, with a column for each stored draw."""
        draws, first = self.posterior_._pooled, int(self.posterior_.has_intercept)
        with np.errstate(over="ignore", invalid="ignore"):
            logits = design.X[rows] @ draws[:, first:].T + draws[:, :first].sum(axis=1)
        check_no_overflow(logits)
        if design.unknown is not None:  # each draw takes another of its quantiles
            mean, variance = (part[0, rows, None] for part in design.unknown)
            levels = (0.5 + np.arange(len(draws)) * _GOLDEN) % 1.0
            logits = logits + mean + np.sqrt(variance) * ndtri(levels)
        return np.ascontiguousarray(logits)

    def _draw(
        self, n: int, X: MatrixLike, y: Any, exposure: Any, random_state: Any
    ) -> Bunch:
        draws = Bunch(parameters=np.array(self.posterior_._pooled), spreads={})
        if y is not None:
            design = self._design(X)
            signs = 2.0 * known_indices(self.classes_, read_labels(y)) - 1.0
            draws.log_likelihood = lambda rows: log_expit(
                signs[rows] * self._logits(design, rows).T
            )
        return draws

    def _replicate(
        self, X: MatrixLike, exposure: Any, n: int, rng: np.random.Generator
    ) -> Array:
        if exposure is not None:
            raise ValueError(f"{type(self).__name__} has no log link, so no exposure.")
        draws, design = rng.choice(self.posterior_._pooled, n), self._design(X)
        first = int(self.posterior_.has_intercept)
        logits = design.X @ draws[:, first:].T + draws[:, :first].sum(axis=1)
        return (rng.logistic(logits.T) > 0).astype(np.intp)

    def _column_moments(self) -> tuple[Array, Array]:
        return self._moments

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_shared_settings(self) -> None:
        check_positive("alpha", self.alpha)
        check_option("kernel", self.kernel, KERNELS)
        check_option("preconditioner", self.preconditioner, PRECONDITIONERS)
        check_positive("intercept_scale", self.intercept_scale)
        check_flag("fit_intercept", self.fit_intercept)
        check_count("burn_in", self.burn_in, minimum=0)
        check_count("n_chains", self.n_chains)
        check_count("n_draws", self.n_draws, minimum=8, also=["auto"])
        check_count("thin", self.thin, also=["auto"])
        check_n_jobs(self.n_jobs)

    def _read(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Design:
        """Validate the training data, and set ``classes_``."""
        refuse_dask(self, X, y, sample_weight)
        labels = read_labels(y)
        table = read_features(self, X, reset=True)
        check_same_length(table.n_rows, len(labels))
        self.classes_, codes, weights = encode_classes(
            labels, sample_weight, self.class_weight
        )
        check_binary(self.classes_)
        self._terms = plan_terms(table, weights, Specification())
        X = self._terms.matrix(table)
        if not X.shape[1]:
            raise ValueError("X has no predictors: all its cells are missing.")
        X = X if X.dtype in (np.float32, np.float64) else X.astype(np.float64)
        stored = X.data.nbytes * 6 if sparse.issparse(X) else X.nbytes * 2
        check_memory(
            "X and the sampler's copy of it",
            stored,
            "Use TemperedVBLogisticRegression, which makes no copy, or float32.",
        )
        return Design(X, codes, self.alpha * weights, self.fit_intercept)

    def _sampler_settings(
        self, design: Design, usual_draws: int, **transitions: Any
    ) -> SamplerSettings:
        affordable = max(_MAX_STORED_NUMBERS // (self.n_chains * design.size), 50)
        automatic = min(usual_draws, affordable)
        n_draws = automatic if self.n_draws == "auto" else int(self.n_draws)
        check_memory(
            f"{self.n_chains} chains of {n_draws:,} x {design.size:,} draws",
            3 * 8.0 * self.n_chains * n_draws * design.size,  # with R-hat's temporaries
            "Lower n_draws or n_chains; raising thin lengthens a run at no such cost.",
        )
        return SamplerSettings(
            n_chains=self.n_chains,
            n_draws=n_draws,
            burn_in=self.burn_in,
            thin=None if self.thin == "auto" else int(self.thin),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            **transitions,
        )

    def _store(self, design: Design, sample: Sample) -> None:
        """Keep the draws, which this moves to the user's coordinates."""
        dominated = dominated_columns(design, sample)
        design.uncentre(sample.positions)
        first, self._moments = (
            design.n_intercepts,
            (design.units.centre, design.units.rms**2),
        )
        self.posterior_ = SampledPosterior(
            sample.positions, sample.log_joint, bool(first)
        )
        mean = self.posterior_.mean
        self.intercept_ = mean[:1] if first else np.zeros(1)
        self.coef_ = mean[None, first:]
        self.coef_std_ = self.posterior_.std[None, first:]
        if dominated:
            names = [self._terms.names[j] for j in dominated]
            warn(
                f"A few outliers fix the coefficients of {names}, against what the "
                "other rows say. If they are errors or codes for a missing value, "
                "replace them; otherwise transform those columns."
            )
