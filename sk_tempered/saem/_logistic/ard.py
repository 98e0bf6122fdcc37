"""Logistic regression that learns which features are relevant."""

from typing import Any, Self

from numpy.typing import ArrayLike

from sk_tempered._base import atomic
from sk_tempered._table.pairing import paired
from sk_tempered._typing import MatrixLike, RandomStateLike
from sk_tempered._utils.validation import check_positive, make_generator
from sk_tempered.saem._engine.saem import run_saem
from sk_tempered.saem._engine.schedule import Schedule
from sk_tempered.saem._logistic.base import SampledLogisticRegression
from sk_tempered.saem._logistic.evidence import log_marginal_likelihood
from sk_tempered.saem._logistic.relevance import RelevanceModel
from sk_tempered.saem._logistic.sampling import sample_posterior


class ARDLogisticSAEM(SampledLogisticRegression):
    """Bayesian logistic regression with automatic relevance determination.

    Coefficient ``j`` has the prior ``N(0, 1 / precision_[j])``. SAEM with a Langevin
    kernel finds the precisions that the data favour, which shrinks irrelevant features
    toward zero. A separate, exact (MALA) run at those precisions then gives the draws
    that predictions average over. Neither the unit nor the origin of a column matters.

    For more than two classes, wrap it in ``OneVsRestClassifier``.

    Parameters
    ----------
    alpha : float, default=1.0
        Power of the likelihood. It is not scikit-learn's penalty: smaller means more
        cautious.
    prior_df : float, default=3.0
        Degrees of freedom of a Gamma hyperprior, with a learned scale, that pulls the
        precisions together, each in its column's robust unit. 0 is pure maximum
        marginal likelihood, which prunes harder and tends to overfit.
    kernel : {"mala", "ula"}, default="mala"
        The transitions inside SAEM.
    step_size : "auto", float or callable, default="auto"
        The ``eta`` of ``z + eta D gradient + sqrt(2 eta D) noise`` inside SAEM, or a
        function from the iteration to it. Under "curvature" it has no units, and ULA
        needs it below 2. "auto" is 0.1 over the largest preconditioned curvature for
        ULA, and tuned to an acceptance rate of 0.574 for MALA.
    preconditioner : {"curvature", "diagonal", "prior"} or None, default="curvature"
        The ``D`` of that step. "curvature" inverts the posterior's average Hessian, or
        above 1000 features its diagonal, as "diagonal" always does. "prior" is
        ``1 / (precision + 0.01)``, and None the identity.
    intercept_scale : float, default=10.0
        Prior standard deviation of the linear predictor at the column centres, which
        are weighted means with outliers capped. So shifting a column changes nothing.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    class_weight : dict, "balanced" or None, default=None
        Factors on the classes' log-likelihood, as in scikit-learn.
    max_iter : int, default=1000
        Most SAEM iterations to make.
    tol : float, default=0.01
        Stop early once an iteration of exact EM is known to change no precision by more
        than this fraction. At ``max_iter``, warn if the change exceeds ``tol`` by more
        than its Monte Carlo error.
    gain : "auto", float or callable, default="auto"
        Weight of each iteration's statistics: a number in (0, 1], or a function from
        the iteration to one. "auto" is ``sk_tempered.saem.PowerDecay()``.
    n_transitions : int, default=5
        Transitions in each iteration.
    burn_in : int, default=200
        Transitions before the first iteration, and before each final chain's draws.
    n_chains : int, default=4
        Number of chains.
    n_draws : "auto" or int, default="auto"
        Draws to keep from each chain. "auto" is 250, or fewer (down to 50) where they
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
    precision_ : ndarray of shape (n_coef,)
        Prior precisions of the coefficients, in the columns' own units.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share in the prior variance of the linear predictor, with
        outliers capped. A constant column has 0, as does one of rounding noise.
    log_marginal_likelihood_, log_marginal_likelihood_std_ : float
        Log of the tempered likelihood's integral over the fitted prior, by bridge
        sampling, and the standard error of that estimate.
    trace_ : Trace
        The precisions, log-joint, acceptance rate and step size by iteration.
    converged_ : bool
        Whether SAEM passed its convergence test.
    acceptance_rate_, step_size_ : float
        SAEM's mean acceptance probability in its second half, and its last step size.
        ULA takes every move whatever that probability is.
    n_iter_ : int
        SAEM iterations made.
    n_steps_ : int
        Langevin transitions made in all.
    classes_ : ndarray of shape (2,)
        The labels.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    References
    ----------
    S. Gruffaz, K. Kim, A. Durmus and J. R. Gardner, *Stochastic approximation with
    biased MCMC for expectation maximization*, arXiv:2402.17870.

    Examples
    --------
    >>> import numpy as np
    >>> from sk_tempered import ARDLogisticSAEM
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 10))
    >>> y = 2 * X[:, 3] - 2 * X[:, 7] + rng.logistic(size=300) > 0
    >>> model = ARDLogisticSAEM(random_state=0).fit(X, y)
    >>> np.flatnonzero(model.feature_importances_ > 0.1)
    array([3, 7])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        prior_df: float = 3.0,
        kernel: str = "mala",
        step_size: Schedule | str = "auto",
        preconditioner: str | None = "curvature",
        intercept_scale: float = 10.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        tol: float = 0.01,
        gain: Schedule | str = "auto",
        n_transitions: int = 5,
        burn_in: int = 200,
        n_chains: int = 4,
        n_draws: int | str = "auto",
        thin: int | str = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.prior_df = prior_df
        self.kernel = kernel
        self.step_size = step_size
        self.preconditioner = preconditioner
        self.intercept_scale = intercept_scale
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.gain = gain
        self.n_transitions = n_transitions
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
        """Learn the precisions, then draw from the posterior that they give.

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
        check_positive("prior_df", self.prior_df, zero=True)
        rng = make_generator(self.random_state)
        design = self._read(X, y, sample_weight)
        is_diagonal = self.preconditioner == "diagonal"
        exact = self._sampler_settings(
            design,
            usual_draws=250,
            kernel="mala",
            step_size=None,
            preconditioner="diagonal" if is_diagonal else "curvature",
        )
        model = RelevanceModel(
            design,
            self.intercept_scale,
            self.prior_df,
            self.preconditioner,
            self._terms.layout.scale,
        )
        result = run_saem(
            model,
            kernel=self.kernel,
            step_size=self.step_size,
            gain=self.gain,
            max_iter=self.max_iter,
            burn_in=self.burn_in,
            n_transitions=self.n_transitions,
            tol=self.tol,
            random_state=rng,
            verbose=self.verbose,
        )
        sample = sample_posterior(
            design, model.precision(result.parameters), exact, rng, result.latent
        )
        evidence = log_marginal_likelihood(sample, rng)

        self._store(design, sample)
        self.precision_ = result.parameters["precision"]
        self.feature_importances_ = self._terms.by_column(
            model.importances(result.parameters)
        )
        self.log_marginal_likelihood_, self.log_marginal_likelihood_std_ = evidence
        self.trace_ = result.trace
        self.converged_ = result.converged
        self.acceptance_rate_ = result.acceptance_rate
        self.step_size_ = result.step_size
        self.n_iter_ = result.n_iter
        self.n_steps_ = result.n_steps + sample.n_steps
        return self
