"""Logistic regression by sampling the tempered posterior."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sk_tempered._base import atomic
from sk_tempered._table.pairing import paired
from sk_tempered._typing import MatrixLike, RandomStateLike
from sk_tempered._utils.validation import check_positive, make_generator
from sk_tempered.saem._logistic.base import SampledLogisticRegression
from sk_tempered.saem._logistic.design import precision_of
from sk_tempered.saem._logistic.sampling import sample_posterior


class LangevinLogisticRegression(SampledLogisticRegression):
    """Draws from the tempered posterior of a logistic regression with a fixed prior.

    With MALA the draws are exact up to Monte Carlo error, so this is the check on a
    variational fit with the same ``alpha``, ``prior_scale`` and ``intercept_scale``.

    For more than two classes, wrap it in ``OneVsRestClassifier``.

    Parameters
    ----------
    alpha : float, default=1.0
        Power of the likelihood. It is not scikit-learn's penalty: smaller means more
        cautious.
    prior_scale : float, default=1.0
        Prior standard deviation of each coefficient. Columns are not rescaled.
    kernel : {"mala", "ula"}, default="mala"
        MALA is exact. ULA never rejects a move, and its draws are too wide by an amount
        of the order of the step size.
    step_size : "auto" or float, default="auto"
        The ``eta`` of ``z + eta D gradient + sqrt(2 eta D) noise``. Under "curvature"
        it has no units, and ULA needs it below 2. "auto" is tuned to an acceptance rate
        of 0.574 for MALA, and is 0.1 over the largest preconditioned curvature for ULA.
    preconditioner : {"curvature", "diagonal", "prior"} or None, default="curvature"
        The ``D`` of that step. "curvature" inverts the posterior's average Hessian, or
        above 1000 features its diagonal, as "diagonal" always does. "prior" is
        ``1 / (precision + 0.01)``, and None the identity.
    intercept_scale : float, default=10.0
        Prior standard deviation of the linear predictor at the column centres, which
        are weighted means with far cells capped. So shifting a column changes nothing.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    class_weight : dict, "balanced" or None, default=None
        Factors on the classes' log-likelihood, as in scikit-learn.
    burn_in : int, default=400
        Transitions of each chain before its draws, during which the step size and the
        preconditioner adapt.
    n_chains : int, default=4
        Number of chains.
    n_draws : "auto" or int, default="auto"
        Draws to keep from each chain. "auto" is 1000, or fewer (down to 50) where they
        would take more than 64 MB in all.
    thin : "auto" or int, default="auto"
        Transitions for each kept draw. "auto" is 3 to 10, by the number of features,
        and doubles up to three times while split R-hat is above 1.1.
    n_jobs : int, default=None
        Threads that run the chains; -1 for all cores. The draws don't depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Source of all draws.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    coef_, coef_std_ : ndarray of shape (1, n_coef)
        Posterior means and standard deviations.
    coef_names_ : ndarray of shape (n_coef,)
        Their names: one for each numeric column, and for each level of a category.
    intercept_ : ndarray of shape (1,)
        Posterior mean of the intercept.
    posterior_ : SampledPosterior
        The draws, with their effective sample size and split R-hat.
    acceptance_rate_ : float
        Mean acceptance probability after burn-in. ULA takes every move whatever it is.
    step_size_ : float
        The step size after burn-in.
    n_iter_ : int
        Transitions made by each chain.
    n_steps_ : int
        Transitions made in all.
    classes_ : ndarray of shape (2,)
        The labels.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    Examples
    --------
    >>> from sk_tempered import LangevinLogisticRegression
    >>> X, y = [[-2], [-1], [1], [2]], [0, 0, 1, 1]
    >>> model = LangevinLogisticRegression(random_state=0).fit(X, y)
    >>> model.posterior_
    SampledPosterior(4 chains, 1000 draws, 2 parameters)
    >>> model.predict_proba([[3]]).round(1)
    array([[0.1, 0.9]])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        prior_scale: float = 1.0,
        kernel: str = "mala",
        step_size: float | str = "auto",
        preconditioner: str | None = "curvature",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        burn_in: int = 400,
        n_chains: int = 4,
        n_draws: int | str = "auto",
        thin: int | str = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.prior_scale = prior_scale
        self.kernel = kernel
        self.step_size = step_size
        self.preconditioner = preconditioner
        self.intercept_scale = intercept_scale
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.burn_in = burn_in
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.thin = thin
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic
    @paired
    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Draw from the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. A frame may hold text, categories, dates and missing cells.
            Sparse input stays sparse, and float32 stays float32.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' log-likelihood. They are not normalised.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_shared_settings()
        check_positive("prior_scale", self.prior_scale)
        check_positive("step_size", self.step_size, also=["auto"])
        rng = make_generator(self.random_state)
        design = self._read(X, y, sample_weight)
        precision = np.full(self._terms.width, precision_of(self.prior_scale))
        settings = self._sampler_settings(
            design,
            usual_draws=1000,
            kernel=self.kernel,
            step_size=None if self.step_size == "auto" else float(self.step_size),
            preconditioner=self.preconditioner,
        )
        sample = sample_posterior(
            design,
            design.prior_precision(self.intercept_scale, precision),
            settings,
            rng,
        )

        self._store(design, sample)
        self.acceptance_rate_ = sample.acceptance_rate
        self.step_size_ = sample.step_size
        self.n_iter_ = sample.n_steps // self.n_chains
        self.n_steps_ = sample.n_steps
        return self
