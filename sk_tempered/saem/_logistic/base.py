"""What the two sampled classifiers share: reading data, storing draws, predicting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sk_tempered._base import TemperedEstimator
from sk_tempered._classifier import PredictiveClassifierMixin
from sk_tempered._kernels.langevin import log_mean_sigmoid
from sk_tempered._table.inputs import (
    check_no_overflow,
    check_numeric_columns,
    check_same_length,
    with_nan,
)
from sk_tempered._table.labels import check_binary, encode_classes, read_labels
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
from sk_tempered.posterior import Summary, parameter_names, summarize
from sk_tempered.saem._logistic.design import Design
from sk_tempered.saem._logistic.far_cells import overruled_features
from sk_tempered.saem._logistic.geometry import PRECONDITIONERS
from sk_tempered.saem._logistic.sampling import Sample, SamplerSettings
from sk_tempered.saem._mcmc.kernels import KERNELS
from sk_tempered.saem._mcmc.posterior import SampledPosterior

_ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}

_MAX_STORED_NUMBERS = 2**23


class SampledLogisticRegression(PredictiveClassifierMixin, TemperedEstimator):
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
        check_numeric_columns(X)
        X = validate_data(self, with_nan(X), reset=False, **_ACCEPTED)
        draws = self.posterior_._pooled
        coef = np.ascontiguousarray(draws[:, -X.shape[1] :].T)
        intercept = draws[:, 0] if self.posterior_.has_intercept else 0.0
        log_proba = np.empty((2, X.shape[0]))
        for rows in spans(X.shape[0], 1 + 2**18 // len(draws)):
            with np.errstate(over="ignore", invalid="ignore"):
                logits = np.ascontiguousarray(X[rows] @ coef + intercept)
            check_no_overflow(logits)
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
        diagnostics = {"ess": posterior.effective_sample_size, "r_hat": posterior.r_hat}
        return summarize(posterior, parameter_names(self), level, **diagnostics)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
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
        check_numeric_columns(X)
        X = validate_data(self, with_nan(X), **_ACCEPTED)
        check_same_length(X.shape[0], len(labels))
        self.classes_, codes, weights = encode_classes(
            labels, sample_weight, self.class_weight
        )
        check_binary(self.classes_)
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
        overruled = overruled_features(design, sample)
        design.uncentre(sample.positions)
        first = design.n_intercepts
        self.posterior_ = SampledPosterior(
            sample.positions, sample.log_joint, bool(first)
        )
        mean = self.posterior_.mean
        self.intercept_ = mean[:1] if first else np.zeros(1)
        self.coef_ = mean[None, first:]
        self.coef_std_ = self.posterior_.std[None, first:]
        if overruled:
            names = [parameter_names(self)[first + j] for j in overruled]
            warn(
                f"A few far cells fix the coefficients of {names}, against what the "
                "other rows say. If they are errors or codes for a missing value, "
                "replace them; otherwise transform those columns."
            )
